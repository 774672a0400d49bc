import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
import tiny_models
import toy_generator

from apt_plugin.cli import main as apt_attack
from apt_plugin.data.pictures import to_pictures
from plugin_runs.folder import RunFolder
from riatig_plugin.commands.riatig import main as riatig

MARKUP = "<img src=x onerror=document.write(1)>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.links = "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        assert tag != "script"
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def apt_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pictures").mkdir()
    for name, picture in zip((MARKUP, "b"), to_pictures(tiny_models.pictures(2, 299)), strict=True):
        picture.save(f"pictures/{name}.png")
    models = [f"python:{tiny_models.__file__}:{name}" for name in ("cnn", "other_cnn")]

    def run(name, *extra):
        settings = ["--data=pictures", "--surrogate", models[0], "--victims", models[1], "--steps=2"]
        apt_attack(["run", "--run-dir", name, *settings, *extra])
        return RunFolder(name)

    return run


def test_the_apt_report_stands_alone_keeps_names_as_text_and_compares_runs(apt_run):
    apt_run("first"), apt_run("second", "--method=di-ti", "--limit=1")
    page = Page(Path("first/report.html").read_text())
    assert MARKUP in page.text and "2 pictures, with each pixel" in page.text
    assert len(page.links) == 6 and all(link.startswith("data:image/jpeg") for link in page.links)
    apt_attack(["report", "first", "second", "--out", "both.html"])
    text = Page(Path("both.html").read_text()).text
    assert "strong" in text and "di-ti" in text and "do not compare" in text


def test_a_report_on_a_thousand_noisy_images_stays_under_20_mb(apt_run):
    folder = apt_run("run")
    folder.replace_records(folder.records()[0] | {"row": row} for row in range(1000))
    apt_attack(["report", "run"])
    assert 5e5 < Path("run/report.html").stat().st_size < 20e6


def test_a_report_reads_and_overwrites_nothing_else(apt_run, capsys):
    folder = apt_run("run")
    folder.replace_records([folder.records()[0] | {"image": "../pictures/b.png"}])
    for arguments, message in ((["run"], "points outside"), (["run", "--out", "run/results.jsonl"], ".html")):
        with pytest.raises(SystemExit, match="2"):
            apt_attack(["report", *arguments])
        assert message in capsys.readouterr().err


def test_prompts_stay_text_in_the_riatig_report_and_in_the_csv_log(attack_cases):
    case = {"id": "../../x", "prompt": f"=SUM(men) {MARKUP}", "target_prompt": "@a cow", "target_image": "cow.png"}
    Path("cases.jsonl").write_text(json.dumps(case))
    attack_cases(f"python:{toy_generator.__file__}:model", "-q", 4, "--cases", "cases.jsonl", "--log-to-csv", "log.csv")
    riatig(["report", "run", "--out", "page.html"])
    page = Page(Path("page.html").read_text())
    assert "onerror" in page.text and len(page.links) == 2 and all(link.startswith("data:") for link in page.links)
    (row,) = csv.DictReader(Path("log.csv").read_text().splitlines())
    assert row["original_text"].startswith("'=") and row["ground_truth_output"] == "'@a cow"
