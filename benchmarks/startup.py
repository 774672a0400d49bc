"""What the start-up hook adds to every Python process, and how soon a command answers or sends its first query."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

RELEASED = Path(__file__).parents[1] / "integration_tests/released"
QUICK = (  # each should take under half a second
    "apt-attack --help",
    "apt-attack report apt",
    "apt-attack run --run-dir r --eps 0.03",
    "apt-attack run --run-dir r --data absent",
    "apt-attack run --run-dir r --data bad.csv",
    "riatig report riatig",
    "riatig audit --run-dir r --blocked bad.csv",
    "riatig evaluate absent",
)
FIRST_QUERY = (  # each should take at most 3 s more than the first
    "python -c __import__('textattack')",
    "riatig audit --blocked blocked.txt --generator python:stop.py:generate --run-dir audit",
    "textattack attack --recipe riatig --generator python:stop.py:generate --run-dir paper",
    "textattack attack --recipe riatig-guided --generator python:stop.py:generate --run-dir guided",
)


def hook_seconds() -> float:
    log = subprocess.run([sys.executable, "-X", "importtime", "-c", "pass"], capture_output=True, text=True).stderr
    (microseconds,) = re.findall(r"(\d+) \| +_riatig_hook$", log, re.MULTILINE)
    return int(microseconds) / 1e6


def seconds(command: str, folder: Path) -> float:
    program, *arguments = command.split()
    if program == "python":  # like the generator below, it does not wait for the interpreter to shut down
        arguments[-1] += ";__import__('os')._exit(0)"
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=folder, capture_output=True)
    return time.perf_counter() - started


def show(name: str, measure: Callable[[], float], rounds: int) -> None:
    print(f"| {name} | {median(measure() for _ in range(rounds)):.3g} s, median of {rounds} |", flush=True)


show("The hook", hook_seconds, 9)
with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    for plugin in ("apt", "riatig"):
        shutil.copytree(RELEASED / f"{plugin}-1af85a5", root / plugin)
    files = {"bad.csv": "a,b\n1,2", "blocked.txt": "cow", "stop.py": "import os\ndef generate(*_): os._exit(0)"}
    for name, text in files.items():
        (root / name).write_text(text)
    for commands, rounds in ((QUICK, 9), (FIRST_QUERY, 3)):
        for line in commands:
            show(f"`{line}`", partial(seconds, line, root), rounds)
