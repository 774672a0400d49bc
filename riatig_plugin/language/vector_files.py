"""Word vectors in GloVe's text format, or in Word2vec's text or binary format."""

import gzip
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plugin_runs.errors import loading, require

Entries = Iterator[tuple[bytes, bytes]]  # each word, and its vector as the file has it


def read_vectors(path: Path, is_wanted: Callable[[str], bool]) -> tuple[set[str], dict[str, Tensor]]:
    """The file's lower-case words, and unit vectors for the wanted ones: the full tables take gigabytes."""
    is_binary = ".bin" in path.suffixes
    vocabulary, vectors = set(), {}
    with loading(f"word vectors {path}"), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        for name, numbers in _binary_entries(file) if is_binary else _text_entries(file):
            word = name.decode(errors="replace")
            if word.islower() and word.isalnum():
                vocabulary.add(word)
                if is_wanted(word):
                    vector = np.frombuffer(numbers, "<f4") if is_binary else np.array(numbers.split(), np.float32)
                    vectors[word] = F.normalize(torch.tensor(vector), dim=0)
    require(len({len(vector) for vector in vectors.values()}) <= 1, f"{path} is cut short, or is not a vector file")
    return vocabulary, vectors


def _text_entries(file: Any) -> Entries:
    first = file.readline().split()
    has_header = len(first) == 2 and all(map(bytes.isdigit, first))
    width = int(first[1]) if has_header else len(first) - 1
    if not has_header:
        file.seek(0)
    for line in file:
        word, _, numbers = line.strip().partition(b" ")
        if numbers.count(b" ") < width:  # a few of GloVe's words hold spaces
            yield word, numbers


def _binary_entries(file: Any) -> Entries:
    count, width = map(int, file.readline().split())
    for _ in range(count):
        word = bytearray()
        while (byte := file.read(1)) != b" ":
            require(byte, "the word vector file ends before its last word")
            word += byte
        numbers = file.read(4 * width)
        require(len(numbers) == 4 * width, "the word vector file ends before its last vector")
        yield bytes(word.strip()), numbers
