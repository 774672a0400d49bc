"""Users' own pictures, folders and class names."""

import numpy as np
import pytest
from PIL import Image

from apt_plugin.data.classes import HARMLESS_TARGETS, class_index
from apt_plugin.data.examples import load_examples, read_example
from apt_plugin.data.labelling import settle_classes
from plugin_runs import images
from plugin_runs.errors import InputError


def save(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(folder / name, "PNG")


def settled(data, classes=1000, predict=lambda example: 7, **options):
    return settle_classes(load_examples(data, **options), classes, predict, seed=0)


@pytest.mark.parametrize(
    ("value", "index"), [("n02124075", 285), ("Egyptian_cat", 285), ("pizza pie", 963), ("missile", 657), (5, 5)]
)
def test_classes_by_id_name_or_index(value, index):
    assert class_index(value, 1000, "here") == index


@pytest.mark.parametrize(("value", "message"), [("maillot", "638, 639"), ("zebrra", "zebra"), (1000, "count from 0")])
def test_unclear_classes_are_refused(value, message):
    with pytest.raises(InputError, match=message):
        class_index(value, 1000, "here")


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
    picture = np.asarray(read_example(load_examples(tmp_path)[0], 24), int)
    assert picture.shape == (24, 24, 3) and np.abs(picture - 102).max() <= 2


def test_limits_on_pixels_and_pictures(tmp_path, monkeypatch):
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="64,000,000"):
        images.read_image(tmp_path / "huge.png")
    monkeypatch.setattr(images, "MAX_PICTURES", 2)
    save(tmp_path, "a.png", "b.png")
    with pytest.raises(InputError, match="limit of 2"):
        load_examples(tmp_path)
