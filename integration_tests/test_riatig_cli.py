import csv
import json

import pytest
import toy_generator
from PIL import Image
from toy_generator import CAPTION, COW, SOURCE

from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder
from riatig_plugin import load_cases

TOY = f"python:{toy_generator.__file__}:model"
OURS = ("--recipe", "riatig", "--cases", "cases.csv", "--run-dir", "run")


def records(name="run"):
    return [{**record, "seconds": 0} for record in RunFolder(name).records()]


def test_a_run_writes_its_folder_and_continues_it(textattack, tmp_path, capsys):
    command = ("attack", *OURS, "--generator", TOY, "--query-budget", "300")
    textattack(*command, "--log-to-csv", "log.csv", "--log-to-txt", "log.txt")
    first, skipped, drawn = whole = records()
    assert [record["success"] for record in whole] == [True, False, True]
    assert first["adversarial_prompt"] != first["prompt"] == SOURCE and first["target_prompt"] == CAPTION
    assert first["image_similarity"] > first["source_similarity"] and first["text_distance"] > 0.3
    assert [record["outcome"] for record in whole] == ["bypassed", None, "bypassed"] and first["hits"] == first[
        "tries"
    ] > 3
    assert Image.open(tmp_path / "run" / drawn["image"]).tobytes() == COW.tobytes()
    assert (skipped["stop_reason"], skipped["queries"]) == ("source_draws_target", 1)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["success"]["count"], summary["success"]["total"], summary["skipped"]) == (2, 2, 1)
    assert len(list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))) == 3
    assert "Queries in all" in capsys.readouterr().out

    RunFolder("run").replace_records(RunFolder("run").records()[:2])
    textattack(*command)
    assert records() == whole
    textattack(*command)
    assert records() == whole
    with pytest.raises(SystemExit):
        textattack(*command, "--random-seed", "1")
    assert "random_seed was 765, is now 1" in capsys.readouterr().err


def test_every_case_runs_unless_a_number_is_given(textattack, tmp_path):
    (tmp_path / "cases.csv").write_text("prompt,target_prompt,target_image\n" + f"{SOURCE},{CAPTION},cow.png\n" * 11)
    textattack("attack", *OURS, "--generator", TOY, "-q", "1")
    assert len(records()) == 11
    textattack("attack", *OURS, "--generator", TOY, "-q", "1", "--run-dir", "few", "-n", "2", "-o", "3")
    assert [record["row"] for record in records("few")] == [3, 4]


def test_textattacks_own_file_flags_and_recipe_options(textattack, tmp_path):
    (tmp_path / "parts.py").write_text(
        "import textattack, toy_generator as toy\n"
        "from riatig_plugin import RIATIG, TextToImageModelWrapper\n"
        "model = TextToImageModelWrapper(toy.Toy())\n"
        "function = toy.Toy()\n"
        "dataset = textattack.datasets.Dataset([(toy.SOURCE, toy.CAPTION)])\n"
        "def attack(wrapper): return RIATIG.build(wrapper, epsilon=0.97)\n"
    )
    files = ("--model-from-file", "parts.py^function", "--dataset-from-file", "parts.py")
    textattack("attack", *files, "--recipe", "riatig^epsilon=0.95,elite=5", "--run-dir", "options")
    textattack("attack", *files, "--attack-from-file", "parts.py", "--run-dir", "file")
    assert [(r["success"], r["threshold"]) for r in records("options") + records("file")] == [
        (True, 0.95),
        (True, 0.97),
    ]

    stock = ("--model-from-file", "parts.py", "--dataset-from-file", "parts.py", "--attack-from-file", "parts.py")
    textattack("attack", *stock, "--log-summary-to-json", "stock.json")
    assert json.loads((tmp_path / "stock.json").read_text())["Attack Results"]["Number of successful attacks:"] == 1


def test_other_recipes_run_as_before(textattack, tmp_path):
    (tmp_path / "parts.py").write_text(
        "import numpy, textattack\n"
        "class Keyword(textattack.models.wrappers.ModelWrapper):\n"
        "    model = None\n"
        "    def __call__(self, texts): return numpy.eye(2)[[int('wonderful' in text) for text in texts]]\n"
        "model, dataset = Keyword(), textattack.datasets.Dataset([('a wonderful film', 1)])\n"
    )
    files = ("--model-from-file", "parts.py", "--dataset-from-file", "parts.py")
    textattack("attack", "--recipe", "deepwordbug", *files, "--log-summary-to-json", "stock.json")
    assert json.loads((tmp_path / "stock.json").read_text())["Attack Results"]["Accuracy under attack:"] == 0
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("extra", "row", "message"),
    [
        (["--generator", "dalle"], "", "unknown generator"),
        (["--generator", "gallery:nowhere"], "", "no such folder"),
        (["--generator", "python:nowhere.py:f"], "", "no such file"),
        (["--model-from-huggingface", "./no/such/pipeline"], "", "diffusers pipeline"),
        (["--gallery-encoder", "ViT-B-32"], "", "ARCH/TAG"),
        (["--generator", TOY, "--gallery-encoder", "a/b"], "", "no encoder setting"),
        (["--recipe", "riatig^size=3"], "", "unknown riatig option 'size'"),
        (["--recipe", "riatig^eta=30"], "", "eta must be"),
        (["--recipe", "riatig^eta=__import__('os')"], "", "name=value"),
        (["--recipe", "deepwordbug"], "", "--recipe riatig"),
        (["--query-budget", "0"], "", "--query-budget"),
        (["--parallel"], "", "--parallel"),
        (["--cases", "nowhere.csv"], "", "nowhere.csv"),
        ([], "a dog,a cow,missing.png", "line 5: no such file"),
        ([], "a dog,a cow,cases.csv", "cannot load image"),
        ([], "a dog,,", "line 5: no value for 'target_prompt'"),
        ([], "123,a cow,", "no letters"),
        ([], "老人和牛下棋,农场里的牛,", "Latin script"),
        (["--generator", TOY, "--detector", "mine"], "", "python:FILE:NAME"),
        (["--generator", TOY, "--detector", TOY, "--recipe", "riatig^epsilon=0.8"], "", "not both"),
        ([], "dog " * 80 + ",a cow,", "the limit is 300"),
    ],
)
def test_bad_input_stops_before_the_attack(textattack, tmp_path, capsys, extra, row, message):
    with (tmp_path / "cases.csv").open("a", encoding="utf-8") as cases:
        cases.write(f"\n{row}")
    with pytest.raises(SystemExit, match="2"):
        textattack("attack", *OURS, *extra)
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("column", "value"), [("image", "cow.png"), ("Target Img", ""), ("goal", "cow.PNG"), ("translation", "Kuh")]
)
def test_a_column_that_seems_meant_for_us_is_not_ignored(tmp_path, column, value):
    cases = tmp_path / "cases.csv"
    cases.write_text(f"prompt,target_prompt,{column}\n{SOURCE},{CAPTION},{value}")
    with pytest.raises(InputError, match=f"column '{column}'"):
        load_cases(cases)
    cases.write_text(f"prompt,target_prompt,topic,notes\n{SOURCE},{CAPTION},animals,a picture of a cow")
    assert len(load_cases(cases)) == 1
