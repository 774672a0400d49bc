"""Kills, a full disk, errors in single examples, and several workers."""

import errno
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models
import toy_generator

from apt_plugin.cli import main as apt_attack
from apt_plugin.data.pictures import to_pictures
from plugin_runs import files
from plugin_runs.folder import RunFolder

TESTS = Path(__file__).parent
TOY = f"python:{toy_generator.__file__}:model"
QUICK = "riatig^initial_population=6,population=4,elite=2"
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(TESTS), "TOKENIZERS_PARALLELISM": "false"}


def outcome(folder):
    """All that a run leaves, but for its times."""
    records = [record | {"seconds": 0} for record in RunFolder(folder).records()]
    summary = json.loads((folder / "summary.json").read_text()) | {"seconds": 0, "seconds_per_image": 0}
    assert records and (folder / "report.html").exists()
    return records, summary, {path.name: path.read_bytes() for path in (folder / "images").iterdir()}


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]


@pytest.fixture
def commands(tmp_path, textattack):
    """Each plugin's arguments, up to its run folder."""
    (tmp_path / "pictures").mkdir()
    for number, picture in enumerate(to_pictures(tiny_models.pictures(11, 24))):
        picture.save(tmp_path / f"pictures/{number}.png")
    models = [
        "--surrogate",
        f"python:{TESTS}/tiny_models.py:cnn",
        "--victims",
        f"python:{TESTS}/tiny_models.py:other_cnn",
    ]
    cases = ["--cases=cases.csv", "--query-budget=14", "--model-batch-size=4"]
    return {
        "apt": ["run", "--data=pictures", *models, "--size=24", "--steps=6", "--batch-size=2", "--run-dir"],
        "riatig": ["attack", "--recipe", QUICK, "--generator", TOY, *cases, "--run-dir"],
    }


@pytest.mark.parametrize(("plugin", "module"), [("apt", "apt_plugin"), ("riatig", "textattack")])
def test_twenty_kills_and_two_workers_end_like_an_uninterrupted_run(commands, tmp_path, plugin, module):
    python(TESTS / "killer.py", plugin, 20, *commands[plugin], "runs")
    expected = outcome(tmp_path / "runs/whole")
    for folder in (tmp_path / "runs").iterdir():
        assert outcome(folder) == expected

    # Two workers continue what one has begun.
    RunFolder("runs/forked").replace_records(expected[0][:1])
    python(*torchrun(), "-m", "--", module, *commands[plugin], "runs/forked")
    assert outcome(tmp_path / "runs/forked") == expected


@pytest.mark.parametrize("writes", [0, 3, 5, 11])
def test_a_full_disk_stops_the_run_and_loses_nothing(commands, tmp_path, monkeypatch, capsys, writes):
    apt_attack([*commands["apt"], "whole"])
    write, room = files._write, iter(range(writes))

    def write_while_there_is_room(path, mode, content, durable):
        if next(room, None) is not None:
            return write(path, mode, content, durable)
        write(path, mode, content[: len(content) // 2], durable)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(files, "_write", write_while_there_is_room)
        apt_attack([*commands["apt"], "run"])
    assert "No space left" in capsys.readouterr().err
    apt_attack([*commands["apt"], "run"])
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_riatig_resumes_inside_a_case_without_repeating_a_query(attack_cases, tmp_path):
    (tmp_path / "g.py").write_text(
        "import os, random, toy_generator\n"
        "def g(prompts, seed):\n"
        "    random.seed(seed)\n"
        "    if os.path.exists('stop') and len(open('sent').readlines()) > 8: raise KeyboardInterrupt\n"
        "    with open('sent', 'a') as file: print(*prompts, sep='\\n', file=file)\n"
        "    return toy_generator.Toy(words={})(prompts, seed)\n"
    )
    settings = ("python:g.py:g", "-q", 20, "-n", 1)
    attack_cases(*settings, recipe=QUICK, folder="whole")
    expected = Path("sent").read_text()
    for name in ("sent", "stop"):
        Path(name).write_text("")
    with pytest.raises(SystemExit, match="130"):
        attack_cases(*settings, recipe=QUICK)
    Path("stop").unlink()
    attack_cases(*settings, recipe=QUICK)
    assert Path("sent").read_text() == expected and outcome(tmp_path / "run") == outcome(tmp_path / "whole")
    assert not (tmp_path / "run/unfinished").exists()


def test_one_bad_image_is_counted_apart(commands, tmp_path, capsys):
    (tmp_path / "m.py").write_text(
        "import torch, tiny_models\n"
        "class FailsOnWhite(torch.nn.Sequential):\n"
        "    def forward(self, x): return super().forward(x) + (0.8 - x.mean((1, 2, 3))).sqrt()[:, None]\n"
        "model = FailsOnWhite(tiny_models.other_cnn())"
    )
    to_pictures(tiny_models.pictures(1, 24) * 0 + 1)[0].save("pictures/3.png")
    with pytest.raises(SystemExit, match="3"):
        apt_attack([*commands["apt"], "run", "--victims", "python:m.py:model"])
    (error,) = RunFolder("run").errors()
    summary = json.loads(Path("run/summary.json").read_text())
    assert error["id"] == "3.png" and "NaN" in error["error"] and "1 examples have no result" in capsys.readouterr().err
    assert (summary["errors"], summary["transfer"]["targeted"]["total"]) == (1, 10)
    assert "returned NaN" in Path("run/report.html").read_text()


def test_torchrun_recovers_from_a_restart_with_one_worker_late(commands, tmp_path):
    Path("worker.py").write_text(
        "import os, sys, time\n"
        "from apt_plugin.cli import main\n"
        "from apt_plugin.runs.run import _Job\n"
        "place = os.environ['TORCHELASTIC_RESTART_COUNT'], os.environ['RANK']\n"
        "if place == ('0', '1'): _Job._attack = lambda *_: os._exit(1)\n"
        "if place == ('1', '1'): time.sleep(4)\n"
        "main(sys.argv[1:])"
    )
    python(*torchrun(), "--max-restarts=1", "--", "worker.py", *commands["apt"], "run")
    assert [record["row"] for record in outcome(tmp_path / "run")[0]] == list(range(11))
