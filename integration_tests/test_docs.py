import re
from pathlib import Path

import pytest
import torch
from PIL import Image
from tiny_models import cnn, pictures
from toy_generator import COW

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
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor
