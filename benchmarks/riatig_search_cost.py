"""The search's own time and memory per query, against a generator that returns at once and never draws the target.

Every picture is new, as a generative model's are, so each one costs a pass through CLIP.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

from plugin_runs.folder import derive_seed
from riatig_plugin import RIATIG, Target
from riatig_plugin.generators.pictures import EmojiPictures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--queries", type=int, default=10_000)
args = parser.parse_args()
sent, marks = [0], []


def generator(prompts: list[str], seed: int) -> list[Image.Image]:
    sent[0] += len(prompts)
    if sent[0] >= args.queries * len(marks) / 5:
        marks.append((sent[0], time.perf_counter()))
        if len(marks) > 1:
            (first, started), (last, ended) = marks[-2:]
            # Not the peak, which loading the models sets, and which would hide growth.
            memory = psutil.Process().memory_info().rss >> 20
            print(f"queries {first}-{last}: {1000 * (ended - started) / (last - first):.1f} ms each, {memory} MB")
    return [Image.new("RGB", (224, 224), derive_seed(prompt) % 2**24) for prompt in prompts]


attack = RIATIG.build(generator, generations=args.queries, seed=0)
attack.goal_function.query_budget = args.queries
with tempfile.TemporaryDirectory() as folder:
    target = Target("a cow standing in a field", EmojiPictures().draw("\N{COW}"))
    target = target.journaled(Path(folder))  # as the command has it
    attack.attack("two old men playing chess at a wooden table", target)
