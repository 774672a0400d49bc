"""The audit's answers, on classes whose robustness is known by construction."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tinted
import torch
from art.estimators.classification import PyTorchClassifier
from hypothesis import given
from hypothesis import strategies as st
from tinted import NAMES, Behind, Tint, backbone, save_classes

import apt_plugin
from apt_plugin import APT, Classifier, Ensemble, fit_surrogates
from apt_plugin.art import APTAttack
from apt_plugin.cli import main
from apt_plugin.data.pictures import to_batch
from apt_plugin.runs.audit.outsider import Outsider
from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder
from plugin_runs.gate import judge_sample
from plugin_runs.images import read_image
from plugin_runs.rates import is_beyond_chance, rate

pytestmark = pytest.mark.usefixtures("photos")
SPEC = f"python:{tinted.__file__}"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_classes("photos")


def audit(model=None, data="photos", run_dir="run", **options):
    defaults = {"eps": [2, 16], "steps": 12, "backbones": [backbone()]}
    return apt_plugin.audit(model or Tint(), data, run_dir, **defaults | options)


def counts(summary):
    return {(row["attacker"], row["eps"]): (row["count"], row["total"]) for row in summary["rates"]}


def command(*flags, model=f"{SPEC}:model", run_dir="run"):
    given = ["--model", model, "--data=photos", f"--run-dir={run_dir}", "--steps=12", f"--backbones={SPEC}:backbone"]
    try:
        return main(["audit", *given, *flags]) or 0
    except SystemExit as end:
        return end.code


def outsiders_pictures(run_dir):
    records = [record for record in RunFolder(run_dir).records() if record["attacker"] == "outsider"]
    return {(r["id"], r["eps"]): Path(run_dir, r["image"]).read_bytes() for r in records}


@pytest.mark.parametrize("untargeted", [False, True])
def test_each_attacker_gets_what_the_tint_allows(untargeted):
    summary, folder = audit(untargeted=untargeted), RunFolder("run")
    fooled = {key for key, found in counts(summary).items() if found == (12, 12)}
    assert fooled == {("outsider", 16), ("white-box", 16)} and sum(row["count"] for row in summary["rates"]) == 24
    assert "12 of 12" in summary["finding"] and not summary["warnings"] and not summary["inconclusive"]
    for record in folder.records():
        clean, changed = (folder.image(record[key]) for key in ("clean_image", "image"))
        assert 0 < np.abs(np.asarray(changed, int) - np.asarray(clean)).max() <= record["eps"]
        assert tinted.labels([changed]) == [NAMES[record["predictions"]["Tint"]]]
    rows = list(csv.reader(Path("run/audit.csv").read_text().splitlines()))
    assert rows[0] == ["attacker", "eps", "goal", "count", "total", "rate", "low", "high"] and len(rows) == 7
    assert rows[4][:6] == ["outsider", "16", "untargeted" if untargeted else "targeted", "12", "12", "1.0"]
    assert summary["finding"] in Path("run/report.html").read_text()
    assert json.loads(Path("run/summary.json").read_text()) == summary


def test_the_outsiders_pictures_do_not_depend_on_the_model():
    audit(run_dir="one")
    leaning = Tint((2, 1, 1))
    assert counts(audit(leaning, run_dir="two"))["outsider", 16][1] < 12
    audit(tinted.labels, run_dir="three", classes=[*NAMES[::-1], "grey"])
    assert outsiders_pictures("one") == outsiders_pictures("two") == outsiders_pictures("three")


def test_the_gate(capsys):
    assert command("--eps", "2", "16", "--fail-above=0.5") == 1
    assert command("--eps=2", "--fail-above=0.5") == 3  # the attack fails on its own surrogates too
    assert "its own surrogates" in capsys.readouterr().err
    assert command("--eps=16") == 0


@pytest.fixture
def marked():
    """Pictures with a bright mark of their class in one corner, which no change of 16 can hide."""
    for path in Path("photos").glob("*/*.png"):
        picture = read_image(path)
        picture.putpixel((0, 0), tuple(255 * (name == path.parent.name) for name in NAMES[::-1]))
        picture.save(path)
    return Behind(lambda images: images[:, :, :1, :1])


def test_a_robust_model_passes_only_on_enough_pictures_and_beats_its_baseline(marked, monkeypatch):
    audit(run_dir="before")
    monkeypatch.setattr(Outsider, "attack", None)  # the baseline has its pictures
    summary = audit(marked, fail_above=0.3, baseline="before")
    assert summary["gate"]["status"] == 0 and counts(summary)["white-box", 16] == (0, 12)
    changes = {(row["attacker"], row["eps"]): row["change"] for row in summary["baseline"]["rows"]}
    assert changes["outsider", 16] == "better" and changes["outsider", 2] == changes["noise", 16] == "within noise"
    gate = audit(marked, fail_above=0.1)["gate"]
    assert gate["status"] == 3 and "about 23 more" in gate["reason"]
    with pytest.raises(InputError, match="another goal"):
        audit(run_dir="other", untargeted=True, baseline="before")


def test_other_models_are_scored_on_the_same_pictures(marked, capsys):
    audit()
    summary = apt_plugin.evaluate("run", [marked, tinted.labels])
    found = {row["model"]: row["outsider"]["count"] for row in summary["other_models"] if row["eps"] == 16}
    assert found == {"Behind": 0, "labels": 12}
    main(["report", "run", "--out=page.html"])
    assert "on other models" in Path("page.html").read_text()


def test_a_rounding_layer_is_flagged_and_fails_the_gate():
    summary = audit(Behind(lambda images: (images * 255).round() / 255), fail_above=0.5)
    assert summary["gate"]["status"] == 1 and "gradient is zero" in summary["warnings"][0]
    assert ("white-box", 16) not in counts(summary)


def test_a_misleading_gradient_is_flagged():
    summary = audit(Behind(lambda images: 2 * images.detach() - images), eps=[16], limit=4)
    assert counts(summary)["white-box", 16] < (4, 4) and "beat the white box" in summary["warnings"][0]
    assert "who has the model" not in summary["finding"] and "(masked)" in Path("run/report.html").read_text()


def test_random_answers_are_flagged():
    summary = audit(Behind(lambda images: images + 0.02 * torch.randn_like(images)), attackers=["noise"])
    assert "random" in summary["warnings"][0]


def test_a_model_that_ignores_its_input_is_inconclusive(capsys):
    Path("deaf.py").write_text("def classify(pictures):\n    return ['red'] * len(pictures)")
    assert command("--fail-above=0.9", model="python:deaf.py:classify") == command(model="python:deaf.py:classify") == 3
    assert "the same class" in capsys.readouterr().out and "inconclusive" in Path("run/report.html").read_text()
    assert audit(Behind(lambda images: 0 * images), run_dir="module", fail_above=0.9)["gate"]["status"] == 3


def test_classes_that_the_backbones_cannot_tell_apart_are_inconclusive(marked):
    blind = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 1), torch.nn.ZeroPad2d(-4), torch.nn.Flatten()).eval()
    blind[0].weight.data.fill_(1)
    summary = audit(marked, backbones=[blind], attackers=["outsider"], fail_above=0.5)
    assert summary["gate"]["status"] == 3 and "cannot tell these classes apart" in summary["finding"]


def test_a_wrong_preprocessing_or_class_order_stops_the_audit():
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    trained = Behind(lambda images: images * torch.tensor(std).view(3, 1, 1) + torch.tensor(mean).view(3, 1, 1))
    faults = {
        "with ImageNet's mean and std": trained,
        "applied twice": Classifier(Tint(), mean, std),
    }
    faults |= {"order of the classes seems wrong.*'blue' as class 2": Tint((1, 0, 2)), "has 2 classes": Tint((0, 1))}
    for message, model in faults.items():
        with pytest.raises(InputError, match=message):
            audit(model)
    assert not Path("run").exists()
    Path("classes.txt").write_text("\ufeffGreen\r\nred \r\nblue\r\n\r\n")
    assert counts(audit(Tint((1, 0, 2)), classes="classes.txt"))["outsider", 16] == (12, 12)


def test_two_classes_of_two_pictures_that_are_not_square():
    save_classes("few", NAMES[:2], count=2, shapes=[(12, 20), (24, 14)])
    assert counts(audit(Tint((2, 1)), "few"))["outsider", 16] == (4, 4)
    assert {read_image(path).size for path in Path("run/images").iterdir()} == {(20, 12), (14, 24)}
    audit(Classifier(Tint((2, 1)), size=(8, 10)), "few", "sized")
    assert {read_image(path).size for path in Path("sized/images").iterdir()} == {(10, 8)}


def test_own_targets():
    audit(target="red", attackers=["outsider"], eps=[16])
    assert [record["predictions"]["Tint"] for record in RunFolder("run").records()] == [2] * 8
    rows = [f"photos/{name}/{n}.png,{name},{NAMES[place - 1]}" for place, name in enumerate(NAMES) for n in range(2)]
    Path("table.csv").write_text("\n".join(["image,label,target", *rows]))
    audit(data="table.csv", run_dir="table", attackers=["outsider"], eps=[16])
    assert all(r["predictions"]["Tint"] == (r["label"] - 1) % 3 for r in RunFolder("table").records())


def test_a_longer_audit_continues_a_shorter_one():
    whole = audit(run_dir="whole")
    audit(limit=8, eps=[16], attackers=["noise"])
    audit(limit=8, eps=[16])
    written = {path: path.stat().st_mtime_ns for path in Path("run/images").glob("*adversarial.png")}
    assert audit() == whole and outsiders_pictures("run") == outsiders_pictures("whole")
    assert all(path.stat().st_mtime_ns == then for path, then in written.items())
    assert counts(audit(limit=4, eps=[2]))["outsider", 2] == (0, 4)
    retrained = Tint()
    retrained.weight.data[0, 0] += 1
    with pytest.raises(InputError, match="the model has changed"):
        audit(retrained)


def test_filters_are_scored_and_can_be_expected():
    summary = audit(eps=[16], attackers=["outsider"], expect=["median"])
    rows = {row["filter"]: row for row in summary["filters"]}
    assert list(rows) == ["none", "jpeg=75", "bits=4", "median=3"] and rows["median=3"]["expecting"]["count"] == 12
    assert not rows["jpeg=75"]["expecting"]["total"] and len(Path("run/filters.csv").read_text().splitlines()) == 6


def test_fitted_surrogates_serve_the_attack_class():
    surrogates = fit_surrogates("photos", NAMES[::-1], [backbone()])
    images = to_batch([read_image(Path("photos/red/0.png"))], torch.device("cpu"))
    attack = APT(surrogates, steps=12, method="strong")
    attack.set_mode_targeted_by_label(quiet=True)
    assert surrogates[0](images).argmax() == 0 and Tint((0, 1, 2))(attack(images, torch.tensor([1]))).argmax() == 1
    classifier = PyTorchClassifier(
        Ensemble(surrogates), torch.nn.CrossEntropyLoss(), (3, 16, 16), 3, clip_values=(0, 1)
    )
    changed = APTAttack(classifier, max_iter=12, method="strong").generate(images.numpy(), np.array([2]))
    assert Tint((0, 1, 2))(torch.from_numpy(changed)).argmax() == 2


def test_bad_input_is_named(capsys):
    shutil.copytree("photos/red", "one/red")
    faults = {
        "has no labels": ["--data=photos/red"],
        "just one class": ["--data=one"],
        "takes no --target": ["--untargeted", "--target=red"],
    }
    faults |= {
        "none of the 3 classes": ["--target=pink"],
        "are for timm:": ["--mean=0.5"],
        "whole number": ["--eps=0.03"],
    }
    for message, flags in faults.items():
        assert command(*flags) == 2 and message in capsys.readouterr().err
    assert not Path("run").exists()


@given(st.lists(st.booleans(), min_size=1, max_size=200), st.sampled_from([0.05, 0.2, 0.5]))
def test_a_sample_passes_only_if_its_whole_interval_does(outcomes, limit):
    found = rate(outcomes)
    expected = 1 if found["rate"] > limit else 0 if found["interval"][1] <= limit else 3
    assert judge_sample(limit, found)[0] == expected and judge_sample(0, found)[0] == any(outcomes)


@given(st.integers(0, 40), st.integers(1, 40))
def test_a_change_is_judged_as_scipy_does(gains, losses):
    from scipy.stats import binomtest

    assert is_beyond_chance(gains, losses) == (binomtest(gains, gains + losses).pvalue < 0.05)
