"""What the start-up hook adds to every Python process (target: under 5 ms), and the time to `--help`."""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROUNDS = 20


def hook_milliseconds() -> float:
    log = subprocess.run([sys.executable, "-X", "importtime", "-c", "pass"], capture_output=True, text=True).stderr
    (microseconds,) = re.findall(r"(\d+) \| +_riatig_hook$", log, re.MULTILINE)
    return int(microseconds) / 1000


def help_milliseconds(command: str) -> float:
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name(command), "--help"], check=True, capture_output=True)
    return 1000 * (time.perf_counter() - started)


print(f"hook: {median(hook_milliseconds() for _ in range(ROUNDS)):.2f} ms, median of {ROUNDS}")
for command in ("apt-attack", "riatig"):
    print(f"{command} --help: {median(help_milliseconds(command) for _ in range(ROUNDS)):.0f} ms, median of {ROUNDS}")
