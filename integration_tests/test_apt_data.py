"""Users' own pictures, folders and class names."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image
from tiny_models import Flat, cnn, pictures

from apt_plugin import run
from apt_plugin.data.classes import HARMLESS_TARGETS, class_index, usual_targets
from apt_plugin.data.examples import load_examples
from apt_plugin.data.labelling import draw_targets, settle_classes
from apt_plugin.data.pictures import read_square, to_pictures
from plugin_runs import images
from plugin_runs.errors import InputError


def save(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(folder / name, "PNG")


def settled(data, classes=1000, predict=lambda example: 7, **options):
    examples = settle_classes(load_examples(data, **options), classes, predict)
    return draw_targets(examples, usual_targets(classes), seed=0)


@pytest.mark.parametrize(
    ("value", "index"), [("n02124075", 285), ("Egyptian_cat", 285), ("pizza pie", 963), ("missile", 657), (5, 5)]
)
def test_classes_by_id_name_or_index(value, index):
    assert class_index(value, 1000) == index


@pytest.mark.parametrize(("value", "message"), [("maillot", "638, 639"), ("zebrra", "zebra"), (1000, "count from 0")])
def test_unclear_classes_are_refused(value, message):
    with pytest.raises(InputError, match=message):
        class_index(value, 1000)


def test_a_bare_folder_is_model_labelled_and_gets_harmless_targets(tmp_path):
    save(tmp_path, *(f"{number}.JPG" for number in range(40)), "._0.JPG", "runs/a/images/0.png")
    for name in ("config.json", "results.jsonl"):
        (tmp_path / "runs/a" / name).touch()
    examples = settled(tmp_path)
    assert len(examples) == 40 and {(example.label, example.model_labelled) for example in examples} == {(7, True)}
    assert len({example.target for example in examples}) > 30
    assert all(example.target in HARMLESS_TARGETS and example.target != 7 for example in examples)
    assert settled(tmp_path, offset=5, limit=1) == examples[5:6]
    assert {example.target for example in settled(tmp_path, target="zebra")} == {340}


def test_class_folders(tmp_path):
    save(tmp_path, "n02124075/a.png", "zebra/b.png", "zebra/more/c.png")
    assert [example.label for example in settled(tmp_path)] == [285, 340, 340]
    assert [(example.label, example.target) for example in settled(tmp_path, classes=2)] == [(0, 1), (1, 0), (1, 0)]
    with pytest.raises(InputError, match="5 classes"):
        settled(tmp_path, classes=5)
    save(tmp_path, "loose.png")
    with pytest.raises(InputError, match=r"loose\.png"):
        settled(tmp_path)


def test_a_table_in_the_folder_is_not_ignored(tmp_path):
    save(tmp_path, "a.png")
    (tmp_path / "labels.csv").write_text("image,label,target\na.png,zebra,\n")
    with pytest.raises(InputError, match=r"labels\.csv"):
        load_examples(tmp_path)
    assert settled(tmp_path / "labels.csv")[0].label == 340


@pytest.mark.parametrize(("shift", "advice"), [(1, "subtract 1"), (-1, "add 1"), (0, None), (40, None)])
def test_labels_from_the_wrong_base_are_caught(tmp_path, shift, advice):
    rows = [f"{number}.png,{10 + number + shift},0" for number in range(6)]
    (tmp_path / "images.csv").write_text("\n".join(["image,label,target", *rows]))
    if advice:
        with pytest.raises(InputError, match=advice):
            settled(tmp_path, predict=lambda example: 10 + example.row)
    else:
        assert len(settled(tmp_path, predict=lambda example: 10 + example.row)) == 6


@pytest.mark.parametrize(
    ("name", "mode", "size"),
    [("a.jpg", "CMYK", (40, 30)), ("a.jpeg", "L", (9, 70)), ("a.webp", "RGBA", (16, 16)), ("a.png", "P", (1, 1))],
)
def test_any_format_mode_and_size_gives_the_same_picture(tmp_path, name, mode, size):
    Image.new("RGB", size, (102, 102, 102)).convert(mode).save(tmp_path / name)
    picture = np.asarray(read_square(load_examples(tmp_path)[0].path, 24), int)
    assert picture.shape == (24, 24, 3) and np.abs(picture - 102).max() <= 2


def test_limits_on_pixels_and_pictures(tmp_path, monkeypatch):
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="64,000,000"):
        images.read_image(tmp_path / "huge.png")
    monkeypatch.setattr(images, "MAX_PICTURES", 2)
    save(tmp_path, "a.png", "b.png")
    with pytest.raises(InputError, match="limit of 2"):
        load_examples(tmp_path)


def test_every_picture_is_taken_or_named(tmp_path, capsys):
    names = ["a.jpg", "b.tif", "c.gif", "d.avif", "e.jfif"]
    for name in names:
        Image.new("RGB", (8, 8), "white").save(tmp_path / name)
    save(tmp_path, "f.heic", "no-suffix", "__MACOSX/g.png")
    (tmp_path / "notes.txt").touch()
    examples = load_examples(tmp_path)
    assert [example.id for example in examples] == names
    assert all(np.asarray(read_square(example.path, 8)).min() > 250 for example in examples)
    warning = capsys.readouterr().err
    assert "f.heic, no-suffix" in warning and "notes" not in warning


def test_links_add_no_picture_twice(tmp_path):
    save(tmp_path, "data/0/a.png", "data/1/b.png", "elsewhere/c.png", "outside.png")
    for link, target in {"0/up": "..", "0/top": "../..", "0/next": "../1", "2": "../elsewhere"}.items():
        (tmp_path / "data" / link).symlink_to(target)
    assert [example.id for example in load_examples(tmp_path / "data")] == ["0/a.png", "1/b.png", "2/c.png"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("key", [int, str])
def test_numbered_folders_count_as_the_model_does(tmp_path, key, first):
    folders = sorted(map(str, range(first, first + 12)), key=key)
    save(tmp_path, *(f"{name}/a.png" for name in folders))

    def predict(example):
        return folders.index(example.path.parent.name)

    examples = settled(tmp_path, 12, predict, target=10)
    assert [example.label for example in examples] == list(map(predict, examples))
    assert examples[0].target == folders.index("10")
    with pytest.raises(InputError, match="ImageFolder"):
        settled(tmp_path, 12, lambda example: 0)


@pytest.mark.parametrize(("name", "blocks"), [("LABELS.CSV", True), ("labels.xlsx", True), ("._labels.csv", False)])
def test_tables_among_the_pictures(tmp_path, name, blocks):
    save(tmp_path, "a.png")
    (tmp_path / name).touch()
    if blocks:
        with pytest.raises(InputError, match=name):
            load_examples(tmp_path)
    else:
        assert len(load_examples(tmp_path)) == 1


def test_a_limit_takes_a_sample_across_the_classes(tmp_path):
    save(tmp_path, *(f"{name}/{number}.png" for name in "abcde" for number in range(6)))
    first, rest = load_examples(tmp_path, limit=8), load_examples(tmp_path, offset=8)
    assert sorted(Counter(example.label for example in first).values()) == [1, 1, 2, 2, 2]
    assert sorted(first + rest, key=lambda example: example.row) == load_examples(tmp_path)


def test_pictures_of_the_target_class_are_skipped_and_counted(tmp_path):
    save(tmp_path, *(f"data/{name}/a.png" for name in ("ant", "boat", "cat", "dog", "eel")))
    summary = run(tmp_path / "run", data=tmp_path / "data", surrogates=[cnn()], victims=[], target="boat", steps=2)
    page = (tmp_path / "run/report.html").read_text()
    assert (summary["examples"], summary["skipped"]) == (4, 1)
    assert "1 images were skipped" in page and "unfinished" not in page


def test_grey_28_px_data_runs(tmp_path):
    (tmp_path / "data").mkdir()
    for number, picture in enumerate(to_pictures(pictures(4, 28)[:, :1])):
        picture.save(tmp_path / f"data/{number}.png")
    model = Flat().eval()
    summary = run(
        tmp_path / "run",
        data=tmp_path / "data",
        surrogates=[model],
        victims=[cnn()],
        steps=60,
        eps=128,
        method="apt-di-ti",
    )
    assert summary["models"]["Flat"]["targeted"]["count"] == 4 and summary["transfer"]["targeted"]["total"] == 4
    saved = Image.open(tmp_path / "run/images/000000-adversarial.png")
    assert (saved.mode, saved.size) == ("L", (28, 28))
