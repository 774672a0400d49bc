import os
import signal
import sys

import psutil
import pytest
import torch
from hypothesis import settings

# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    """A worker's models come to about 9 GB."""
    return 2 if psutil.virtual_memory().total > 22 * 2**30 else 0


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(threads := max(1, os.process_cpu_count() // 2))
        torch.set_num_threads(threads)


def pytest_collection_modifyitems(items):
    """These start processes with models of their own, so they run while their worker has none."""
    items.sort(key=lambda item: not item.name.startswith(("test_twenty_kills", "test_a_call_leaves")))


@pytest.fixture(scope="session", autouse=True)
def recalled():
    from recall import recall_answers

    recall_answers()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def textattack(tmp_path, monkeypatch):
    """The `textattack` command, in a folder with three cases for the toy generator."""
    from textattack.commands.textattack_cli import main
    from toy_generator import CAPTION, COW, SOURCE

    monkeypatch.chdir(tmp_path)
    COW.save("cow.png")
    rows = [f"{SOURCE},{CAPTION},cow.png", f"a bull in a shop,{CAPTION},cow.png", f"some tall lamps,{CAPTION},"]
    (tmp_path / "cases.csv").write_text("\n".join(["prompt,target_prompt,target_image", *rows]))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["textattack", *map(str, arguments)])
        main()

    return run


@pytest.fixture
def attack_cases(textattack):
    """Runs a recipe on those cases, and returns its records."""
    from plugin_runs.folder import RunFolder

    def run(generator, *arguments, recipe="riatig", folder="run"):
        files = ("--cases", "cases.csv", "--run-dir", folder)
        textattack("attack", "--recipe", recipe, "--generator", generator, *files, *arguments)
        return RunFolder(folder).records()

    return run
