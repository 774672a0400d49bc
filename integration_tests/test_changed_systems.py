"""A RIATIG run belongs to one system, and a run folder is not trusted."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import tiny_generators
import torch
import toy_generator
from safetensors.torch import load_file, save_file
from toy_generator import CAPTION, SOURCE, Toy

from plugin_runs import cache
from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder
from plugin_runs.indexes import cached_index
from riatig_plugin import evaluate, run, write_report
from riatig_plugin.runs import assembly

pytestmark = pytest.mark.filterwarnings("ignore")
SYSTEM = """
import pathlib, toy_generator
pathlib.Path("ran").touch()
BLOCKED = pathlib.Path(__file__).with_name("blocked.txt").read_text().split()

def generate(prompts, seed):
    return toy_generator.Toy(refused=BLOCKED)(prompts, seed + 0)

def detect(pictures, caption):
    return [picture == toy_generator.COW for picture in pictures]
"""
SPEC = "python:g.py:generate"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("g.py").write_text(f"{SYSTEM}\nTEST = {str(tmp_path)!r}")  # code that no earlier test has run
    Path("blocked.txt").write_text("cow")
    Path("cases.csv").write_text(f"prompt,target_prompt\n{SOURCE},{CAPTION}")


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def attack(generator=SPEC, folder="run", **options):
    return run(folder, generator, "cases.csv", query_budget=4, **options)


@pytest.mark.parametrize(
    ("change", "part"), [(("g.py", "+ 0", "+ 1"), "code"), (("blocked.txt", "cow", "cow ox"), "data")]
)
def test_an_edited_generator_cannot_continue_a_run(change, part):
    before = attack()
    assert attack() == before
    edit(*change)
    with pytest.raises(InputError, match=f"the generator has changed .* in its {part}"):
        attack()


def test_nor_can_another_function_or_detector():
    def system(blocked):
        return lambda prompts, seed: Toy(refused=blocked)(prompts, seed)

    attack(system({"cow"}), detector="python:g.py:detect")
    attack(system({"cow"}), detector="python:g.py:detect")
    with pytest.raises(InputError, match="generator has changed"):
        attack(system({"cow", "ox"}), detector="python:g.py:detect")
    edit("g.py", "picture ==", "picture !=")
    with pytest.raises(InputError, match="detector has changed"):
        attack(system({"cow"}), detector="python:g.py:detect")


def test_a_pipeline_is_known_by_its_content(tmp_path):
    Path("pipes").mkdir()
    tiny_generators.save_pipeline(tiny_generators.sdxl, Path("pipes"), "p")
    settings = {"generator": "diffusers:pipes/p", "generator_options": {"steps": 1, "size": 16}}
    attack(**settings)
    assert "no safety checker" in Path("run/report.html").read_text()
    assert not evaluate("run", judge="ViT-B-16-SigLIP/webli")["is_replay"]
    shutil.move("pipes/p", "pipes/q")
    settings["generator"] = "diffusers:pipes/q"
    attack(**settings)

    scheduler = Path("pipes/q/scheduler/scheduler_config.json")
    edit(scheduler, "0.0001", "0.0002")
    with pytest.raises(InputError, match="in its configuration"):
        attack(**settings)
    edit(scheduler, "0.0002", "0.0001")
    file = "pipes/q/unet/diffusion_pytorch_model.safetensors"
    weights = {name: value.clone() for name, value in load_file(file).items()}
    weights["conv_in.bias"][0] += 1e-4
    save_file(weights, file)
    with pytest.raises(InputError, match="in its weights"):
        attack(**settings)


def test_a_moved_project_continues_and_is_evaluated(tmp_path, monkeypatch):
    before = attack()
    shutil.move(Path.cwd(), tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    assert attack() == before
    monkeypatch.chdir(tmp_path)
    assert not evaluate("moved/run")["is_replay"]


@pytest.mark.parametrize("file", ["g.py", "toy_generator.py"])
def test_a_run_folder_alone_runs_no_new_code(file):
    attack()
    Path("ran").unlink()
    with Path(file).open("a") as code:
        code.write("\nCHANGED = 1")
    with pytest.raises(InputError, match=r"give --generator python:.*g\.py:generate"):
        evaluate("run")
    assert not Path("ran").exists()
    assert evaluate("run", generator=SPEC)["is_replay"] and evaluate("run")["is_replay"]


def test_other_hardware_cannot_continue_in_another_precision(monkeypatch):
    attack()
    monkeypatch.setattr(assembly, "resolve_precision", lambda *_: "fp8")
    with pytest.raises(InputError, match="precision was"):
        attack()


def test_logs_hold_every_case_after_any_repeat(attack_cases):
    def logs():
        attack_cases(
            f"python:{toy_generator.__file__}:model", "-q", 30, "--log-to-csv", "a.csv", "--log-to-txt", "a.txt"
        )
        return list(csv.DictReader(Path("a.csv").read_text().splitlines())), Path("a.txt").read_text()

    rows, text = whole = logs()
    assert len(rows) == text.count(" Result ") == 3 and logs() == whole
    RunFolder("run").replace_records(RunFolder("run").records()[:1])
    assert logs() == whole


def test_a_page_shows_no_home_and_no_password():
    def generate(prompts, seed):
        if "lamps" in prompts:
            raise ConnectionError(
                f"{Path.home()}/a.py and /home/ann/b.py: https://me:hunter2@host/v1?key=hunter3 failed"
            )
        return Toy()(prompts, seed)

    Path("cases.csv").write_text(f"prompt,target_prompt\n{SOURCE},{CAPTION}\nlamps,{CAPTION}")
    attack(generate)
    assert "hunter" not in Path("run/errors.jsonl").read_text()
    config = json.loads(Path("run/config.json").read_text())
    config["settings"]["generator"] = "python:/Users/ann/g.py:generate"
    RunFolder("run").write_config(config)
    page = write_report(["run"]).read_text()
    assert (
        "~/a.py and ~/b.py: https://***@host/v1?*** failed" in page and "python:~/g.py" in page and "/ann/" not in page
    )


def test_a_terminal_escape_is_shown_as_text(attack_cases, capsys):
    Path("cases.csv").write_text(f"prompt,target_prompt\nold men \x1b]0;title\x07 playing,{CAPTION}")
    (record,) = attack_cases(f"python:{toy_generator.__file__}:model", "-q", 4)
    shown = "".join(capsys.readouterr())
    assert "\x1b]" in record["prompt"] and "\x1b]" not in shown and "\x07" not in shown and "x1b" in shown


def test_a_cache_that_cannot_be_written_is_done_without(monkeypatch):
    monkeypatch.setenv("RIATIG_APT_CACHE", "cases.csv/cache")
    assert cached_index("test", 0, lambda: torch.ones(2)).tolist() == [1, 1] and not cache.cache_folder().exists()


def test_python_writes_what_the_command_does_for_every_case(attack_cases):
    Path("cases.csv").write_text("prompt,target_prompt\n" + f"{SOURCE},{CAPTION}\n" * 11)
    spec = f"python:{toy_generator.__file__}:model"
    records = attack_cases(spec, "-q", 4, folder="command")
    assert attack(spec, "python")["cases"] == 11
    assert [r | {"seconds": 0} for r in RunFolder("python").records()] == [r | {"seconds": 0} for r in records]
    python, command = (RunFolder(name).config("riatig") | {"started": None} for name in ("python", "command"))
    assert python == command
