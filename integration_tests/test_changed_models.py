"""No old figure is shown as a changed model's, and moving a project changes nothing."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from apt_plugin import evaluate, load_model, run
from apt_plugin.attack import loop
from apt_plugin.cli import main as apt_attack
from apt_plugin.data.pictures import to_batch
from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder

MODEL = """
import json, pathlib, torch, tiny_models
from steps import prepare

HERE = pathlib.Path(__file__).parent
GAIN = json.loads((HERE / "gain.json").read_text())

class Mine(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.net, self.mean = tiny_models.cnn(), json.loads((HERE / "mean.json").read_text())
        self.net.load_state_dict(torch.load(HERE / weights))

    def forward(self, x):
        x = x.clamp(0, 1.0)
        return self.net(prepare(x - self.mean) * GAIN)

def first(): return Mine("first.pt")
def second(): return Mine("second.pt")
"""
FIRST, SECOND = "python:m.py:first", "python:m.py:second"
QUICK = {"data": "photos", "steps": 2, "batch_size": 2}


@pytest.fixture
def project(tmp_path_factory, monkeypatch):
    def make():
        monkeypatch.chdir(tmp_path_factory.mktemp("project"))
        tiny_models.save_pictures("photos", tiny_models.pictures())
        Path("m.py").write_text(MODEL)
        Path("steps.py").write_text("def prepare(x):\n    return x.clamp(max=1.0)\n")
        Path("mean.json").write_text("0.1")
        Path("gain.json").write_text("1.0")
        for seed, name in enumerate(("first.pt", "second.pt")):
            torch.save(tiny_models.cnn(seed).state_dict(), name)

    return make


def change(kind, chance):
    """All but the last are too small to show in any prediction."""
    if kind == "weight":
        for name in ("first.pt", "second.pt"):
            weights = torch.load(name)
            values = chance.choice([value for value in weights.values() if value.is_floating_point()]).view(-1)
            values[chance.randrange(len(values))] += 1e-6
            torch.save(weights, name)
    else:
        name, old, new = {
            "constant": ("mean.json", "0.1", f"0.100000{chance.randint(1, 9)}"),
            "line": ("m.py", "1.0)", f"1.{chance.randint(1, 9)})"),
            "imported line": ("steps.py", "1.0)", f"1.{chance.randint(1, 9)})"),
            "global": ("gain.json", "1.0", f"{chance.choice([-1, 1]) * chance.uniform(1.01, 3)}"),
        }[kind]
        Path(name).write_text(Path(name).read_text().replace(old, new))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(kind=st.sampled_from(["weight", "constant", "line", "imported line", "global"]), seed=st.integers(0, 999))
def test_one_small_change_makes_another_model(project, kind, seed):
    project()
    surrogate, victim = run("run", surrogates=[FIRST], victims=[SECOND], **QUICK)["models"]
    folder = RunFolder("run")
    folder.replace_records(r | {"predictions": r["predictions"] | {victim: -1}} for r in folder.records())  # marked
    change(kind, random.Random(seed))

    with pytest.raises(InputError, match="the surrogate has changed"):
        run("run", surrogates=[FIRST], victims=[SECOND], **QUICK)
    summary, model = evaluate("run", [SECOND]), load_model(SECOND)
    for record in folder.records():
        assert record["predictions"][victim] == model(to_batch([folder.image(record["image"])], "cpu")).argmax()
        assert record["predictions"][f"{victim} (earlier version 1)"] == -1
    assert summary["transfer"]["targeted"] == summary["models"][victim]["targeted"]
    assert evaluate("run", [SECOND]) == summary and summary["models"][surrogate]["white_box"]


def test_a_run_that_continues_with_a_retrained_victim_does_not_mix_the_two(project):
    project()
    _, victim = run("run", surrogates=[FIRST], victims=[SECOND], **QUICK)["models"]
    RunFolder("run").replace_records(RunFolder("run").records()[:2])
    torch.save(tiny_models.cnn(2).state_dict(), "second.pt")
    continued, fresh = (run(name, surrogates=[FIRST], victims=[SECOND], **QUICK) for name in ("run", "fresh"))
    assert continued["transfer"] == fresh["transfer"]
    assert continued["models"][f"{victim} (earlier version 1)"]["targeted"]["total"] == 2


def test_a_retrained_surrogate_is_a_victim(project):
    project()
    (name,) = run("run", surrogates=[FIRST], victims=[], **QUICK)["models"]
    shutil.copy("second.pt", "first.pt")
    models = evaluate("run", [FIRST])["models"]
    assert {key: entry["white_box"] for key, entry in models.items()} == {
        f"{name} (earlier version 1)": True,
        name: False,
    }


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_moving_the_project_changes_nothing(project, tmp_path, monkeypatch, move):
    project()
    before = run("run", surrogates=[FIRST], victims=[SECOND], **QUICK)
    RunFolder("run").replace_records(RunFolder("run").records()[:2])
    move(Path.cwd(), tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    Path("m.py").write_text(f"# A comment, and Windows' line ends\n{MODEL}", newline="\r\n")
    assert run("run", surrogates=[FIRST], victims=[SECOND], **QUICK)["models"] == before["models"]
    assert evaluate("run", [FIRST, SECOND])["models"] == before["models"]


def test_two_folders_may_have_modules_of_one_name(project):
    project()
    first, images = load_model(FIRST), tiny_models.pictures()
    project()
    Path("steps.py").write_text("def prepare(x):\n    return -x\n")
    assert not torch.allclose(first(images), load_model(FIRST)(images))


@pytest.mark.parametrize("calls", [0, 1])
def test_a_run_continues_with_the_smaller_batch_that_it_advises(project, monkeypatch, capsys, calls):
    def small_memory(clean):
        if len(clean) > 1 and next(room, None) is None:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return heap(clean)

    project()
    heap, room = loop.retained_heap, iter(range(calls))
    monkeypatch.setattr(loop, "retained_heap", small_memory)
    command = ["run", "--run-dir=run", "--surrogate", FIRST, "--victims", SECOND, "--data=photos", "--steps=2"]
    with pytest.raises(SystemExit, match="2"):
        apt_attack([*command, "--batch-size=2"])
    assert "lower --batch-size" in capsys.readouterr().err
    apt_attack([*command, "--batch-size=1"])
    assert len(RunFolder("run").records()) == 4


def test_python_writes_what_the_command_does(project):
    project()
    apt_attack(["run", "--run-dir=command", "--surrogate", FIRST, "--victims", SECOND, "--data=photos", "--steps=2"])
    run("python", surrogates=[FIRST], victims=[SECOND], data="photos", steps=2)
    files = [{path.relative_to(name): path for path in Path(name).rglob("*.*")} for name in ("command", "python")]
    assert files[0].keys() == files[1].keys()
    for name in (name for name in files[0] if name.suffix == ".png"):
        assert files[0][name].read_bytes() == files[1][name].read_bytes()
    command, python = (RunFolder(name).config("apt") | {"started": None} for name in ("command", "python"))
    assert command == python


UNTOUCHED = """
import ctypes, json, os, random, numpy, torch, tiny_models, toy_generator, apt_plugin, riatig_plugin
attack, prompts = apt_plugin.run, riatig_plugin.run

def state():
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return generators, dict(os.environ), torch.is_grad_enabled(), torch.get_num_threads(), torch.initial_seed()

asked, find = [], ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: asked.append(name) or find(library, name)
before = state()
attack("apt", surrogates=["resnet18"], victims=[], size=128, steps=1, limit=1)
prompts("riatig", toy_generator.Toy(), query_budget=3)
print()
print(json.dumps([[now == then for now, then in zip(state(), before)], "mallopt" in asked]))
"""


def test_a_call_leaves_the_process_as_it_was(tmp_path):
    program = f"import sys; sys.path.append({str(Path(__file__).parent)!r}){UNTOUCHED}"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[True] * 5, False]
