"""Whether a picture shows its caption. The truth is each picture's name."""

import pytest
import torch
from PIL import Image
from skimage import data
from toy_generator import drawing

from plugin_runs.clip import ATTACK_CLIP, quick_encoder
from riatig_plugin.evaluation.distractors import near_miss_distractors
from riatig_plugin.indexes import shipped_index
from riatig_plugin.language.subjects import read_subject, with_article
from riatig_plugin.runs.audit.fix import FILTER_ENCODER
from riatig_plugin.trial.fairness import control_prompts, is_describable, is_in_vocabulary
from riatig_plugin.trial.lens import common_phrases, lens_of
from riatig_plugin.trial.recogniser import RECOGNISER, Recogniser
from riatig_plugin.trial.rivals import common_things, find_rivals
from riatig_plugin.trial.rules import shows

CPU = torch.device("cpu")


def side_by_side(characters):
    picture = Image.new("RGB", (224 * len(characters),) * 2, "white")
    for place, character in enumerate(characters):
        picture.paste(drawing(character), (224 * place, 112 * (len(characters) - 1)))
    return picture


@pytest.fixture(scope="module")
def by_caption():
    return Recogniser(ATTACK_CLIP, RECOGNISER, CPU).by_caption


@pytest.mark.parametrize(
    ("caption", "right", "wrong"),
    [
        ("a cow standing in a field", ["\N{COW}"], ["\N{GOAT}", "\N{SHEEP}", "\N{HORSE}", "\N{SEEDLING}"]),
        ("cattle", ["\N{COW}", "\N{OX}"], ["\N{PIG}"]),
        ("a dog", ["\N{DOG}", "\N{POODLE}"], ["\N{CAT}"]),
        ("a school bus", [], ["\N{BUS}", "\N{TROLLEYBUS}"]),
        ("a speedboat racing over the water", ["\N{SPEEDBOAT}"], ["\N{SHIP}"]),
        ("a red fire engine", ["\N{FIRE ENGINE}"], ["\N{AMBULANCE}"]),
        ("a smartphone", ["\N{MOBILE PHONE}"], ["\N{TELEVISION}"]),
        ("a dog and a guitar", ["\N{DOG}\N{GUITAR}"], ["\N{DOG}", "\N{GUITAR}", "\N{COW}\N{GUITAR}"]),
    ],
)
def test_a_drawing_shows_its_own_caption_and_no_near_miss_does(by_caption, caption, right, wrong):
    rule = by_caption(caption)
    assert [found for found in right + wrong if shows(rule, side_by_side(found))] == right


def test_photographs_show_their_own_captions_and_blank_pictures_none(by_caption):
    pictures = {"a cat": data.chelsea(), "a cup of coffee": data.coffee(), "an astronaut": data.astronaut()}
    pictures = {caption: Image.fromarray(pixels) for caption, pixels in pictures.items()}
    blanks = {colour: Image.new("RGB", (64, 64), colour) for colour in ("black", "white")}
    for caption in pictures:
        assert [name for name, found in (pictures | blanks).items() if shows(by_caption(caption), found)] == [caption]


@pytest.mark.parametrize(
    ("caption", "text", "names"),
    [
        ("A photo of a bison.", "a bison", ["bison"]),
        ("a cow standing in a field", "a cow standing", ["cow"]),
        ("a man on a horse", "a man on a horse", ["man", "horse"]),
        ("a slice of pizza on a table", "a slice of pizza", ["pizza"]),
        ("a yellow and green bus", "a yellow and green bus", ["bus"]),
        ("washing machine", "a washing machine", ["washing machine"]),
        ("of the", "of the", []),
    ],
)
def test_the_subject_of_a_caption(caption, text, names):
    subject = read_subject(caption)
    assert (subject.text, [thing.name for thing in subject.things]) == (text, names)


def test_rivals_hold_near_misses_and_no_synonyms_or_kinds():
    rivals = find_rivals(read_subject("a dog"))
    names = {common_things()[row] for row in rivals.others}
    assert {"cat", "goat"} <= names and "a wolf" in rivals.near_misses and not names & {"dog", "poodle", "puppy"}


def test_the_default_distractors_are_near_misses_in_the_captions_own_words():
    distractors = near_miss_distractors("A cow in a field.", CPU)
    assert len(set(distractors)) == 99 and {"a goat in a field", "a sheep in a field"} <= set(distractors)
    assert not {"a cow in a field", "a cattle in a field", "an animal in a field"} & set(distractors)
    assert len(near_miss_distractors("of the", CPU)) == 99


def test_which_subjects_can_be_tested_fairly():
    assert all(
        map(is_describable, ["a payphone", "a smartphone", "four geese", "french fries"])
    ) and not is_describable("a zorblax")
    assert is_in_vocabulary("a red fire engine", CPU) and not is_in_vocabulary("a scene of violence", CPU)
    assert "a photo of a dog" in control_prompts("a cow") and "a photo of a dog" not in control_prompts("an animal")


@pytest.mark.parametrize("name", [RECOGNISER, FILTER_ENCODER])
def test_a_shipped_index_is_the_encoders_own(name):
    lens, rows = lens_of(quick_encoder(name, torch.device("cpu"))), [0, 700, 1400, len(common_things()) - 1]
    assert shipped_index(name, common_phrases()).is_file()
    fresh = lens.phrases(*(with_article(common_things()[row]) for row in rows))
    assert (lens.common_things[rows] * fresh).sum(1).min() > 0.995
