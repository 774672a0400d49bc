"""Kills a command at random moments, and finishes it each time: `killer.py PLUGIN KILLS ARGUMENTS...`.

The run folder is the last argument. Each run is a fork of this process, so none waits for imports or models.
"""

import os
import random
import signal
import sys
import threading
import time

import torch
from tqdm import tqdm

torch.set_num_threads(1)  # a fork cannot use its parent's thread pool
# Forks would share tqdm's own lock, and one that is killed while it holds it would block all the others for ever.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0  # its thread could hold the lock at the moment of a fork
plugin, kills, *arguments, folder = sys.argv[1:]
if plugin == "apt":
    from apt_plugin.cli import main
else:
    from recall import recall_answers
    from textattack.commands.textattack_cli import main

    recall_answers()  # so more of the kills land in our own code


def run(name):
    sys.argv = [plugin, *arguments, f"{folder}/{name}"]
    main()


def fork(name):
    if not (child := os.fork()):
        try:
            run(name)
        except BaseException:
            os._exit(1)
        os._exit(0)
    return child


run("whole")
started = time.monotonic()
assert os.waitpid(fork("forked"), 0)[1] == 0
duration, chance, landed, number = time.monotonic() - started, random.Random(0), 0, 0
while landed < int(kills):
    child = fork(f"killed-{number}")
    time.sleep(chance.uniform(0, duration / 2))
    os.kill(child, chance.choice([signal.SIGKILL] * 3 + [signal.SIGINT]))
    if os.waitpid(child, 0)[1]:
        landed += 1
    else:  # it had resumed to the end
        number += 1
assert os.waitpid(fork(f"killed-{number}"), 0)[1] == 0
