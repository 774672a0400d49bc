import json
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
import transformers
from PIL import Image

from apt_plugin import APT, load_model
from apt_plugin.cli import main
from apt_plugin.data.examples import load_examples
from apt_plugin.data.pictures import to_batch, to_pictures
from apt_plugin.runs.summary import summarize
from plugin_runs.folder import RunFolder

MODELS = Path(tiny_models.__file__).resolve()
SURROGATE, VICTIM = f"python:{MODELS}:cnn", f"python:{MODELS}:other_cnn"


@pytest.fixture
def table(tmp_path):
    images = tiny_models.pictures(5, 24)
    labels = tiny_models.cnn()(images).argmax(1).tolist()
    lines = ["image,label,target"]
    for number, picture in reversed(list(enumerate(to_pictures(images)))):  # not the order of the files
        picture.save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{labels[number]},{(labels[number] + 1 + number % 2) % 5}")
    (tmp_path / "data.csv").write_text("\n".join(lines))
    return tmp_path / "data.csv"


def attack(table, *extra, name="run"):
    folder = table.parent / name
    models = ["--surrogate", SURROGATE, "--victims", VICTIM]
    main(
        [
            "run",
            "--run-dir",
            str(folder),
            "--data",
            str(table),
            *models,
            "--size=24",
            "--steps=12",
            "--batch-size=2",
            *extra,
        ]
    )
    return RunFolder(folder)


def without_times(folder):
    return [
        {**record, "seconds": 0, "png": (folder.path / record["image"]).read_bytes()} for record in folder.records()
    ]


def test_a_run_saves_what_it_scores(table, capsys):
    folder = attack(table, "--eps", "16/255")
    records = folder.records()
    assert [record["id"] for record in records] == [f"{number}.png" for number in (4, 3, 2, 1, 0)]
    for record in records:
        clean, saved = Image.open(table.parent / record["id"]), Image.open(folder.path / record["image"])
        assert np.abs(np.asarray(saved, int) - np.asarray(clean, int)).max() == 16
        assert record["clean_predictions"][SURROGATE] == record["label"]
        for name, prediction in record["predictions"].items():
            assert load_model(name)(to_batch([saved], "cpu")).argmax() == prediction
    summary = json.loads((folder.path / "summary.json").read_text())
    assert summary["models"][SURROGATE]["white_box"] and summary["transfer"]["targeted"]["total"] == 5
    assert folder.config("apt")["format_version"] == 1
    assert f"{SURROGATE} *" in capsys.readouterr().out


def test_the_same_command_continues_a_run(table):
    expected = without_times(attack(table, name="whole"))
    folder = attack(table)
    results = folder.path / "results.jsonl"
    results.write_bytes(b"".join(results.read_bytes().splitlines(keepends=True)[:4])[:-20])
    assert without_times(attack(table)) == expected


def test_other_settings_are_refused_and_lose_nothing(table, capsys):
    folder = attack(table)
    before = folder.records()
    with pytest.raises(SystemExit):
        attack(table, "--eps", "8")
    assert "eps was 16, is now 8" in capsys.readouterr().err
    assert folder.records() == before


def test_evaluate_adds_victims_with_defences(table):
    folder = attack(table)
    main(["evaluate", str(folder.path), "--victims", f"{VICTIM}@bits=1", f"{SURROGATE}@jpeg", f"{VICTIM}@median"])
    for record in folder.records():
        saved = to_batch([Image.open(folder.path / record["image"])], "cpu")
        assert record["predictions"][f"{VICTIM}@bits=1"] == tiny_models.other_cnn()(saved.round()).argmax()
    summary = json.loads((folder.path / "summary.json").read_text())
    assert summary["models"][f"{SURROGATE}@jpeg=75"]["white_box"]
    assert summary["transfer"]["targeted"]["total"] == 15


@pytest.mark.parametrize(
    ("extra", "row", "message"),
    [
        (["--victims", "resnet5O"], "", "unknown model 'resnet5O'"),
        (["--victims", "resnet18.no_such_tag"], "", "resnet18.no_such_tag"),
        (["--victims", f"python:{MODELS}:seven_classes"], "", "7 classes"),
        (["--victims", f"python:{MODELS}:linear"], "", "24 px"),
        (["--victims", f"{VICTIM}@blur"], "", "unknown defence"),
        (["--eps", "0.06"], "", "16/255"),
        (["--method", "fgsm"], "", "unknown method"),
        (["--device", "gpu"], "", "device 'gpu'"),
        (["--offset", "5"], "", "5 rows"),
        (["--data", "nowhere"], "", "no such file"),
        ([], "missing.png,0,1", "missing.png"),
        ([], "data.csv,0,1", "cannot load image"),
        ([], "0.png,0,9", "0 to 4"),
        ([], "0.png,-1,1", "line 7"),
        ([], "0.png,cat,1", "give 'cat' as a number"),
        ([], "0.png,,1", "no label for ['0.png']"),
        ([], "0.png,1,1", "own class"),
    ],
)
def test_bad_input_stops_before_the_attack(table, capsys, extra, row, message):
    table.write_text(f"{table.read_text()}\n{row}")
    with pytest.raises(SystemExit, match="2"):
        attack(table, *extra)
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not (table.parent / "run").exists()


def test_nips_labels_count_from_one(tmp_path):
    (tmp_path / "images.csv").write_text("ImageId,URL,TrueLabel,TargetClass\nabc,x,306,1000\n")
    (example,) = load_examples(tmp_path)
    assert (example.path, example.label, example.target) == (tmp_path / "images/abc.png", 305, 999)


def test_rates_over_all_images_and_over_the_correctly_classified():
    def record(clean, attacked):
        predictions = {"clean_predictions": {"s": 0, "v": clean}, "predictions": {"s": 1, "v": attacked}}
        return {"label": 0, "target": 1, "seconds": 1, **predictions}

    summary = summarize({"settings": {"surrogates": ["s"]}}, [record(0, 1), record(0, 0), record(2, 1), record(2, 2)])
    assert {name: (rate["count"], rate["total"]) for name, rate in summary["transfer"].items()} == {
        "clean_accuracy": (2, 4),
        "targeted": (2, 4),
        "untargeted": (3, 4),
        "targeted_of_correct": (1, 2),
        "untargeted_of_correct": (1, 2),
    }


def test_a_transformers_folder_works_as_a_surrogate(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_labels=5, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=16).save_pretrained(tmp_path)
    model, images, labels = load_model(str(tmp_path)), tiny_models.pictures(2, 24), torch.tensor([0, 1])
    assert (model(APT(model, steps=10)(images, labels)) - model(images))[range(2), labels].max() < 0


def test_real_weights_are_fooled_on_the_sample_photographs(tmp_path):
    models = ["--surrogate", "resnet18.a1_in1k", "--victims", "resnet18"]
    main(["run", "--run-dir", str(tmp_path), *models, "--size=160", "--steps=80", "--limit=2"])
    for record in RunFolder(tmp_path).records():
        assert record["predictions"] == {"resnet18.a1_in1k": record["target"]}
        assert record["clean_predictions"] != record["predictions"]
