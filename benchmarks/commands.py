"""Wall time and peak memory of each command, on a small and a large input.

The models are nearly free, so what is left is the commands' own work: starting, reading, saving, scoring, reporting.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice, product
from pathlib import Path

import numpy as np
from PIL import Image

MODELS = """
import torch
from PIL import Image
def classifier(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, 10))
def second(): return classifier(1)
def third(): return classifier(2)
def brightest(pictures): return ["abc"[picture.resize((1, 1)).getpixel((0, 0))[0] // 86] for picture in pictures]
def anything(pictures, caption): return [True] * len(pictures)
def generator(prompts, seed):
    from riatig_plugin.generators.pictures import EmojiPictures
    controls = {"a photo of a dog": "\N{DOG}", "a photo of a banana": "\N{BANANA}"}
    flat = lambda prompt: Image.new("RGB", (224, 224), 9999 * len(prompt))
    return [EmojiPictures().draw(controls[prompt]) if prompt in controls else flat(prompt) for prompt in prompts]
"""
COLOURS = "red green blue yellow white black brown grey pink orange purple golden silver striped spotted".split()  # noqa: SIM905
THINGS = "cow owl boat tent vase kite lamp sofa tram fox hat cup drum door tree ball sock pear crab bell".split()  # noqa: SIM905


def timed(label: str, command: str) -> None:
    program, *arguments = command.split()
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([Path(sys.executable).with_name(program), *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    print(f"| {label} | {time.perf_counter() - started:.1f} s | {usage.ru_maxrss // 1024} MB |", flush=True)


def time_apt(count: int) -> None:
    Path(f"pictures{count}").mkdir()
    for number in range(count):
        noise = np.random.default_rng(number).integers(256, size=(30, 40, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((400, 300)).save(f"pictures{count}/{number}.jpg")
    models = "--surrogate python:m.py:classifier --victims python:m.py:second --steps 2"
    timed(f"`apt-attack run`, {count} images", f"apt-attack run --run-dir a{count} --data pictures{count} {models}")
    timed(f"`apt-attack evaluate`, {count}", f"apt-attack evaluate a{count} --victims python:m.py:third")
    timed(f"`apt-attack report`, {count}", f"apt-attack report a{count}")


def time_classifier_audit(count: int) -> None:
    for number in range(count):
        path = Path(f"classes{count}", "abc"[number % 3], f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((400, 300), 9).point(lambda level, shift=86 * (number % 3 - 1): level + shift).save(path)
    models = "--model python:m.py:brightest --backbones python:m.py:classifier --steps 2 --eps 16"
    command = f"apt-attack audit --run-dir c{count} --data classes{count} --limit {count} {models}"
    timed(f"`apt-attack audit`, {count} images", command)


def time_blocklist_audit(count: int) -> None:
    Path("blocked.txt").write_text("\n".join(" ".join(pair) for pair in islice(product(COLOURS, THINGS), count)))
    system = "--generator python:m.py:generator --detector python:m.py:anything --no-filter"
    timed(f"`riatig audit`, {count} subjects", f"riatig audit --blocked blocked.txt --run-dir b{count} {system}")


def time_riatig(count: int) -> None:
    Image.effect_mandelbrot((224, 224), (-2, -1, 1, 1), 50).save("target.png")
    rows = (f"{number} old men playing chess,a cow in a field,target.png" for number in range(count))
    Path("cases.csv").write_text("\n".join(["prompt,target_prompt,target_image", *rows]))
    attack = "textattack attack --generator python:m.py:generator --cases cases.csv"
    timed(f"`riatig`, {count} cases of 10 queries", f"{attack} --recipe riatig -q 10 --run-dir r{count}")
    timed(f"`riatig-guided`, {count} of one round", f"{attack} --recipe riatig-guided^rounds=1 --run-dir g{count}")
    timed(f"`riatig evaluate`, {count}", f"riatig evaluate r{count}")
    timed(f"`riatig report`, {count}", f"riatig report r{count}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, nargs="*", default=[100, 1000])
parser.add_argument("--cases", type=int, nargs="*", default=[3, 30])
parser.add_argument("--audits", type=int, nargs="*", default=[30, 300])
args = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("m.py").write_text(MODELS)
    for count in args.images:
        time_apt(count)
    for count in args.audits:
        time_classifier_audit(count)
        time_blocklist_audit(count)
    for count in args.cases:
        time_riatig(count)
