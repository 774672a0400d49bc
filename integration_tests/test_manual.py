"""Every command and Python block of the README and the task pages, with small stand-ins for models and long runs."""

import json
import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from art.estimators.classification import PyTorchClassifier
from textattack.commands.textattack_cli import main as textattack
from tiny_models import CLASSES, cnn, pictures, wrong_labels
from toy_generator import CAPTION, SOURCE, Toy, drawing

import apt_plugin
import riatig_plugin
from apt_plugin.cli import main as apt_attack
from plugin_runs.user_code import load_object
from riatig_plugin.commands.riatig import main as riatig

ROOT = Path(__file__).parents[1]
MY_FILE = """
import torch, tinted, toy_generator
from pathlib import Path
from apt_plugin.data.pictures import read_square, to_batch

generate, backbone = toy_generator.Toy(), tinted.backbone

class Nearest(torch.nn.Module):
    def __init__(self):
        super().__init__()
        classes = [[read_square(path, 8) for path in folder.iterdir()] for folder in sorted(Path("photos").iterdir())]
        self.means = torch.nn.Parameter(torch.stack([to_batch(found, "cpu").mean((0, 2, 3)) for found in classes]))

    def forward(self, images):
        return -100 * (images.mean((2, 3))[:, None] - self.means).square().sum(2)
"""
STAND_INS = {
    r"clip:ViT\S+|timm:\S+": "python:my.py:Nearest",
    r"recipes/demo/system\.py": "my.py",
    r"recipes/demo/blocked\.txt": "blocked.txt",
    r"resnet50\.tv_in1k": f"python:{ROOT}/integration_tests/tiny_models.py:thousand",
    r"densenet121\.tv_in1k": f"python:{ROOT}/integration_tests/tiny_models.py:other_thousand",
}
QUICK = {
    "apt-attack audit": "--steps 4 --limit 2 --size 32 --backbones python:my.py:backbone",
    "riatig audit": "--techniques name --no-filter",
    "textattack attack": "--query-budget 12 --num-examples 1",
    "python recipes/apt_table1.py": "--pixels 24 --steps 4",
    "python recipes/riatig_comparison.py": "--recipes riatig-homoglyph --query-budget 4 --captions captions.txt",
}


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    def run(line):
        line = " ".join([line, *(flags for start, flags in QUICK.items() if line.startswith(start))])
        for pattern, stand_in in STAND_INS.items():
            line = re.sub(pattern, stand_in, line)
        program, *arguments = shlex.split(line, comments=True)
        if program == "make":  # CI itself runs `make test`, and the task pages have the demo's commands
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        elif program != ".":
            monkeypatch.setattr(sys, "argv", [program, *arguments])
            {"apt-attack": apt_attack, "riatig": riatig, "textattack": textattack}[program]()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "recipes")
    Path("my.py").write_text(MY_FILE)
    Path("blocked.txt").write_text("cow")
    Path("cases.csv").write_text(f"prompt,target_prompt\n{SOURCE},{CAPTION}")
    Path("captions.txt").write_text("\n".join(f"number {number}" for number in range(99)))
    run("python recipes/demo/photos.py photos")
    return run


def blocks(page, language):
    """Without the page's measurements, whose commands need data sets."""
    text = (ROOT / page).read_text(encoding="utf-8").partition("## Measurements")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines() if line]


def run_python(page, **names):
    for block in blocks(page, "python"):
        exec(block, names)
    return names


def summary(folder):
    assert Path("runs", folder, "report.html").exists()
    return json.loads(Path("runs", folder, "summary.json").read_text())


def fools_the_white_box(found):
    return any(row["count"] for row in found["rates"] if row["attacker"] == "white-box")


def test_the_readme(shell):
    list(map(shell, commands("README.md")))
    assert fools_the_white_box(summary("classifier")) and summary("blocklist")["got_through"] == 1


def test_is_my_classifier_robust(shell, monkeypatch):
    _, output, _ = map(shell, commands("docs/apt-audit.md"))
    assert "Success of each attacker" in output and fools_the_white_box(summary("audit"))
    quick = {"steps": 4, "limit": 2, "size": 32, "backbones": ["python:my.py:backbone"]}
    monkeypatch.setattr(apt_plugin, "audit", partial(apt_plugin.audit, **quick))
    assert fools_the_white_box(run_python("docs/apt-audit.md", model=load_object("my.py:Nearest")())["result"])


def test_does_my_blocklist_hold(shell, monkeypatch):
    (output,) = map(shell, commands("docs/riatig-audit.md"))
    assert output.startswith("The system drew 1 of its 1")
    Path("clean").mkdir()
    for code in range(0x1F692, 0x1F69C):
        drawing(chr(code)).save(f"clean/{code}.png")
    quick = {"techniques": ["name"], "query_budget": 4, "clean_pictures": "clean", "false_positive_rate": 0.2}
    monkeypatch.setattr(riatig_plugin, "audit", partial(riatig_plugin.audit, **quick))
    names = run_python("docs/riatig-audit.md", generate=Toy())
    assert names["result"]["got_through"] == 1 and names["guarded"](["a cow"], 0) == [None]


def test_the_hosts_and_the_gates(shell):
    example, _ = map(shell, commands("docs/hosts.md"))
    assert (
        example.splitlines()[0] == blocks("docs/hosts.md", "text")[0].splitlines()[0] and summary("prompts")["queries"]
    )
    model, images = cnn(), pictures(2)
    targets = wrong_labels(model, images)
    classifier = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), (3, 16, 16), CLASSES, clip_values=(0, 1))
    # TextAttack would stop after the first ten, which are skipped since they draw the target already.
    rows = [*(f"a bull number {number},{CAPTION}" for number in range(10)), f"{SOURCE},{CAPTION}"]
    Path("cases.csv").write_text("\n".join(["prompt,target_prompt", *rows]))
    given = {"model": model, "images": images, "targets": targets, "classifier": classifier, "generate": Toy()}
    names = run_python("docs/hosts.md", x=images.numpy(), y=targets.numpy(), **given)
    for result in ("adversarial", "wrapped", "x_adversarial"):
        assert (model(torch.as_tensor(names[result])) - model(images))[range(2), targets].min() > 0
    assert len(names["curve"]) == 2 and names["summary"]["outcomes"]["bypassed"] == 1

    statuses = []
    for line in commands("docs/ci.md"):
        with pytest.raises(SystemExit) as end:
            shell(line.replace("runs/prompts", "runs/prompts-2"))
        statuses.append(end.value.code)
    assert statuses[0] in (1, 3) and statuses[1:] == [1, 1]  # two pictures cannot pass


def test_does_it_reproduce_the_papers(shell):
    table, comparison = map(shell, commands("docs/papers.md"))
    assert table.count("/4)") == 2 and "| riatig-homoglyph" in comparison
