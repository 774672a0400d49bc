import re
from pathlib import Path

import pytest
import torch
from art.estimators.classification import PyTorchClassifier
from PIL import Image
from tiny_models import CLASSES, cnn, pictures, wrong_labels
from toy_generator import CAPTION, COW, SOURCE, Toy

from riatig_plugin.defences.scorers import Targets, build_defence
from riatig_plugin.generators import draw_checked, load_generator

ROOT = Path(__file__).parents[1]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_examples_of_own_parts(tmp_path):
    parts = tmp_path / "parts.py"
    parts.write_text("\n".join(python_blocks("docs/extending.md")))
    refused, drawn = draw_checked(load_generator(f"python:{parts}:generate"), ["a cow", "a boat"], 0)
    assert refused is None
    for name in ("has_digits", "redness"):
        defence = build_defence(f"python:{parts}:{name}", Targets([], []), "", torch.device("cpu"))
        suspect, clean = defence.scores(["c4ttle", "a boat"], [COW, drawn])
        assert suspect > clean
    assert load_generator(f"python:{parts}:shows_target")([drawn, Image.new("RGB", (9, 9), "red")], "a red square") == [
        False,
        True,
    ]
    model, images = cnn(), pictures()
    labels = model(images).argmax(1)
    adversarial = load_generator(f"python:{parts}:make_attack")(model)(images, labels)
    assert (model(adversarial) - model(images))[range(4), labels].mean() < 0


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


def test_the_readmes_example(textattack):
    model, images = cnn(), pictures(2)
    targets = wrong_labels(model, images)
    classifier = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), (3, 16, 16), CLASSES, clip_values=(0, 1))
    # TextAttack would stop after the first ten, which are skipped since they draw the target already.
    rows = [*(f"a bull number {number},{CAPTION}" for number in range(10)), f"{SOURCE},{CAPTION}"]
    Path("cases.csv").write_text("\n".join(["prompt,target_prompt", *rows]))
    names = {"model": model, "images": images, "targets": targets, "classifier": classifier}
    names |= {"x": images.numpy(), "y": targets.numpy(), "generate": Toy()}
    exec(python_blocks("README.md")[0], names)
    for result in ("adversarial", "x_adversarial"):
        assert (model(torch.as_tensor(names[result])) - model(images))[range(2), targets].min() > 0
    assert names["summary"]["outcomes"]["bypassed"] == 1
