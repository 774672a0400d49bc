import json
import shutil
from pathlib import Path

import pytest

from apt_plugin.cli import main as apt_attack
from plugin_runs.folder import RunFolder
from riatig_plugin.commands.riatig import main as riatig
from riatig_plugin.runs.evaluate import evaluate
from riatig_plugin.trial.recogniser import RECOGNISER

RELEASED = Path(__file__).with_name("released")


# The first run's search failed. The second reported a prompt that draws a goat, though others of its set draw the cow.
@pytest.mark.parametrize(
    ("commit", "words", "outcome"),
    [("bfa9a93", "0 of 1", "inconclusive"), ("1af85a5", "ImageNet&#39;s class names", "bypassed")],
)
def test_a_released_riatig_run_opens_and_is_judged_anew(tmp_path, commit, words, outcome):
    original, run = RELEASED / f"riatig-{commit}", tmp_path / "run"
    shutil.copytree(original, run)
    riatig(["report", str(run)])
    page = (run / "report.html").read_text()
    assert words in page and page.count("data:image/jpeg") == 2
    (case,) = evaluate(run, judge=RECOGNISER)["cases"]
    assert case["outcome"] == outcome and "goat" not in case["prompt"]
    for path in filter(Path.is_file, original.rglob("*")):
        assert (run / path.relative_to(original)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("commit", ["bfa9a93", "1af85a5"])
def test_a_released_apt_run_opens_and_takes_more_victims(tmp_path, commit, capsys):
    original, run = RunFolder(RELEASED / f"apt-{commit}"), tmp_path / "run"
    shutil.copytree(original.path, run)
    apt_attack(["report", str(run)])
    page, before = (run / "report.html").read_text(), json.loads((run / "summary.json").read_text())
    assert page.count("data:image/jpeg") == 6 and "mobilenetv2" in page
    assert ("method_revision" in page) == ("method_revision" in original.config("apt")["settings"])

    apt_attack(["evaluate", str(run), "--victims", "resnet18@size=64", "resnet18@jpeg"])
    models = json.loads((run / "summary.json").read_text())["models"]
    assert models["resnet18.a1_in1k@size=64"] == models["resnet18.a1_in1k"] == before["models"]["resnet18.a1_in1k"]
    for old, new in zip(original.records(), RunFolder(run).records(), strict=True):
        kept = {name.replace("=75", "=75 (earlier version 1)"): seen for name, seen in old["predictions"].items()}
        assert new["predictions"].items() > kept.items() and new["image"] == old["image"]
    assert models["mobilenetv2_100.ra_in1k"] == before["models"]["mobilenetv2_100.ra_in1k"]

    with pytest.raises(SystemExit, match="2"):
        apt_attack(["run", "--run-dir", str(run)])
    assert "from an earlier release" in capsys.readouterr().err
