"""Reports and refusals do not wait for the large libraries."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from timm.data import ImageNetInfo

from apt_plugin.attack.methods import METHODS
from apt_plugin.cli import METHOD_NAME
from apt_plugin.data.classes import imagenet_names

RELEASED = Path(__file__).with_name("released")
MAINS = {"apt-attack": "apt_plugin.cli", "riatig": "riatig_plugin.commands.riatig"}
PROGRAM = """
import sys
from {} import main
try:
    main(sys.argv[1:])
finally:
    print("loaded:", sorted({{"torch", "numpy", "nltk", "textattack"}} & set(sys.modules)))
"""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("apt-attack report apt", "Saved"),
        ("apt-attack report apt apt", "Saved"),
        ("riatig report riatig", "Saved"),
        ("apt-attack run --run-dir r --eps 0.03", "whole number"),
        ("apt-attack run --run-dir r --method weak", "unknown method"),
        ("apt-attack run --run-dir r --data absent", "no such file"),
        ("apt-attack run --run-dir r --data bad.csv", "no header"),
        ("apt-attack run --run-dir r --victims python:absent.py:f", "no such file"),
        ("apt-attack audit --run-dir r --data apt/images --model onnx:absent.onnx", "no such file"),
        ("apt-attack audit --run-dir r --data apt/images --model resnet18 --limit 0", "limit"),
        ("apt-attack evaluate absent --victims resnet18", "not a run folder"),
        ("riatig audit --run-dir r --blocked absent", "no such file"),
        ("riatig audit --run-dir r --blocked bad.csv", "no header"),
        ("riatig audit --run-dir r --blocked good.txt --generator python:absent.py:f", "no such file"),
        ("riatig audit --run-dir r --blocked good.txt --generator dalle", "unknown generator"),
        ("riatig audit --run-dir r --blocked good.txt --generator gallery:absent", "no such folder"),
        ("riatig audit --run-dir r --blocked good.txt --generator diffusers:./absent", "no such file or folder"),
        ("riatig evaluate riatig --generator diffusers:absent.safetensors", "no such file or folder"),
        ("riatig audit --run-dir r --blocked good.txt --query-budget 1", "4 or more"),
        ("riatig evaluate absent", "not a run folder"),
        ("riatig evaluate riatig --captions absent", "absent"),
        ("riatig evaluate riatig --fail-above 5", "from 0 to 1"),
    ],
)
def test_no_large_library_is_loaded(command, message, tmp_path):
    for plugin in ("apt", "riatig"):
        shutil.copytree(RELEASED / f"{plugin}-1af85a5", tmp_path / plugin)
    (tmp_path / "bad.csv").write_text("a,b\n1,2")
    (tmp_path / "good.txt").write_text("cow")
    program, *arguments = command.split()
    found = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(MAINS[program]), *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert message in found.stdout + found.stderr and "loaded: []" in found.stdout
    assert found.returncode == (0 if message == "Saved" else 2)


def test_the_light_lists_are_the_libraries_own():
    assert imagenet_names() == [names.partition(",")[0] for names in ImageNetInfo().label_descriptions()]
    assert all(map(METHOD_NAME.fullmatch, METHODS))
