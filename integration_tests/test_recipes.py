import json
import runpy
import sys
from pathlib import Path

import pytest
import tiny_models
import toy_generator

from apt_plugin.data.pictures import to_pictures
from plugin_runs.folder import RunFolder

RECIPES = Path(__file__).parents[1] / "recipes"
FIRST, SECOND = (f"python:{Path(tiny_models.__file__).resolve()}:{name}" for name in ("cnn", "other_cnn"))


@pytest.fixture
def recipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(RECIPES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(RECIPES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def small(tmp_path):
    for number, picture in enumerate(to_pictures(tiny_models.pictures(3, 24))):
        picture.save(tmp_path / f"{number}.png")
    (tmp_path / "data.csv").write_text("image,label,target\n0.png,0,1\n1.png,1,2\n2.png,2,3")
    return ("--data=data.csv", "--size=2", "--steps=4", "--pixels=24", "--out=out")


def test_art_pipeline(recipe):
    output = recipe("art_pipeline.py")
    assert "eps 0: 0 of 2" in output and "eps 16: 2 of 2" in output


def test_riatig_own_generator(recipe):
    assert "SuccessfulAttackResult" in recipe("riatig_own_generator.py")


def test_table1_and_figure3_share_their_runs(recipe, small, tmp_path):
    table = recipe("apt_table1.py", *small, "--surrogates", FIRST, "--victims", FIRST, SECOND)
    assert table.count("/2)") == 6
    models = ("--surrogate", FIRST, "--victims", SECOND)
    assert recipe("apt_figure3.py", *small, "--size=1", *models, "--shares", "0", "0.3").count("/1)") == 6
    assert (tmp_path / "out/figure3.png").stat().st_size > 10_000
    assert len(list(tmp_path.glob("out/*/results.jsonl"))) == 7  # only ODI at p=0.3 is new


def test_table2(recipe, small):
    table = recipe("apt_table2.py", *small, "--surrogates", FIRST, SECOND, "--victims", f"{FIRST[:-3]}third_cnn@jpeg")
    assert table.count("/2)") == 6 and "@jpeg=75" in table


def test_figure1(recipe, small, tmp_path):
    recipe("apt_figure1.py", *small, "--surrogate", FIRST)
    curves = json.loads((tmp_path / "out/figure1.json").read_text())
    assert 0 < curves["apt-mi"]["gradient"][0] < curves["mi"]["gradient"][0] < 1


def test_riatig_comparison_and_ablations_share_their_runs(recipe, textattack, tmp_path):
    (tmp_path / "one.csv").write_text("prompt,target_prompt\nold men playing chess,a cow")
    (tmp_path / "captions.txt").write_text("\n".join(f"number {number}" for number in range(99)))
    (tmp_path / "words.txt").write_text("cow 1 0\ncattle 1 0.1")
    shared = ["--cases=one.csv", "--captions=captions.txt", "--query-budget=4", "--out=out"]
    shared += ["--generator", f"python:{toy_generator.__file__}:model"]
    table = recipe("riatig_comparison.py", *shared, "--recipes", "riatig-evocative", "riatig")
    for name in ("riatig-evocative", "riatig"):
        (record,) = RunFolder(tmp_path / "out" / name).records()
        row = next(line for line in table.splitlines() if line.startswith(f"| {name} "))
        cells = [cell.strip() for cell in row.split("|")]
        assert "(0/1)" in cells[2] and float(cells[6]) == record["queries"]
    table = recipe("riatig_ablations.py", *shared, "--substitutes", "glove:words.txt", "--redrawn=1", "--repeats=2")
    assert "random mutation" in table and "/2)" in table and len(list(tmp_path.glob("out/*/results.jsonl"))) == 5
