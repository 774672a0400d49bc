import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from apt_plugin.runs.kinds import APT_RUNS
from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder
from plugin_runs.images import read_image
from plugin_runs.plan import Plan
from plugin_runs.rates import clustered_rate, rate
from plugin_runs.runner import Runner
from plugin_runs.tables import read_table


def test_wilson_interval_matches_the_published_value():
    # Newcombe (1998), the first example of table II.
    assert rate([True] * 81 + [False] * 182)["interval"] == pytest.approx([0.2553, 0.3662], abs=1e-4)


def test_repeating_an_outcome_adds_no_certainty():
    outcomes = [True] * 5 + [False] * 11
    assert clustered_rate([[outcome] * 5 for outcome in outcomes])["interval"] == pytest.approx(
        rate(outcomes)["interval"]
    )


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=1, max_size=20))
def test_an_interval_holds_its_rate(clusters):
    result = clustered_rate(clusters)
    low, high = result["interval"]
    assert 0 <= low <= result["rate"] <= high <= 1 and low < high


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'prompt,target_prompt\n"a cat, asleep",a café\n'),
        ("a.csv", "\ufeffPrompt;Target Prompt\r\n\r\na cat, asleep;a café\r\n;\r\n"),
        ("a.tsv", "My cases\n\nprompt\ttarget_prompt\t\na cat, asleep\t a café \t\n"),
        ("a.jsonl", '{"prompt": "a cat, asleep", "target_prompt": "a café", "target_image": null}\n\n'),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (row,) = read_table(tmp_path / name, ("prompt", "target_prompt"))
    assert (row["prompt"], row["target_prompt"], row.optional("target_image")) == ("a cat, asleep", "a café", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text,label\na,b", "prompt,target_prompt"),
        (b"prompt,target_prompt\n", "no rows"),
        (b"prompt,target_prompt\na cat, asleep,a dog", "line 2 has more cells"),
        (b'prompt,target_prompt\na,"a dog\nb,a cow', "unexpected end"),
        (b"prompt,target_prompt\na,caf\xe9", 'Save it as "CSV UTF-8"'),
        ("prompt,target_prompt\na,b".encode("utf-16"), 'Save it as "CSV UTF-8"'),
        ("prompt,target_prompt\na,b".encode("utf-16-le"), 'Save it as "CSV UTF-8"'),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\xb5U", 'Save it as "CSV UTF-8"'),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "a.csv", ("prompt", "target_prompt"))


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(np.full((2, 2), 0x8080, np.uint16)).save(path)
    assert read_image(path).getpixel((0, 0)) == (128, 128, 128)
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save(path)
    assert read_image(path).getpixel((0, 0)) == (255, 255, 255)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 2)).save(path, exif=exif)
    assert read_image(path).size == (2, 4)


def test_deep_pictures_are_read_right_or_refused(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 1 1 65535\n\x80\x80")
    (tmp_path / "b.pgm").write_bytes(b"P5 1 1 4095\n\x08\x00")
    assert [read_image(tmp_path / name).getpixel((0, 0)) for name in ("a.pgm", "b.pgm")] == [(128, 128, 128)] * 2
    for value in (np.int32(30000), np.float32(0.5), np.uint16(200)):
        Image.fromarray(np.full((2, 2), value)).save(tmp_path / "a.tif")
        with pytest.raises(InputError, match=r"a\.tif has.*8 bits"):
            read_image(tmp_path / "a.tif")


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "results.jsonl").write_text("mine")
    with pytest.raises(InputError, match="other files"), Runner(APT_RUNS, tmp_path).running(Plan({})):
        pass
    assert (tmp_path / "results.jsonl").read_text() == "mine"


def test_a_second_writer_is_refused(tmp_path):
    with RunFolder(tmp_path), pytest.raises(InputError, match="another process"), RunFolder(tmp_path):
        pass
