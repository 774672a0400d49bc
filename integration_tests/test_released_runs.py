import shutil
from pathlib import Path

import pytest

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
