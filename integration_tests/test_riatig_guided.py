"""`riatig-guided`, and the parts that only it uses."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from textattack.attack_results import FailedAttackResult, SuccessfulAttackResult
from textattack.shared import AttackedText
from toy_generator import CAPTION, COW, COW_WORDS, SOURCE, Toy, working
from transformers import AutoModelForCausalLM, AutoTokenizer

from plugin_runs import prefixes
from plugin_runs.clip import ATTACK_CLIP, shared_encoder
from plugin_runs.errors import InputError
from riatig_plugin import RIATIG, GuidedRIATIG, Target
from riatig_plugin.generators.pictures import EmojiPictures
from riatig_plugin.language.fluency import LANGUAGE_MODEL, FluencyRanker
from riatig_plugin.language.grammar import is_caption
from riatig_plugin.language.neighbours import ordinary_words
from riatig_plugin.search.screen import Screen

CPU, TARGET = torch.device("cpu"), Target(CAPTION, COW)
WORDS = COW_WORDS | {"ox", "oxen", "bulls", "calves", "bovine"}
GREY = Image.new("RGB", (32, 32), "grey")
SHARING = ["a dog on a beach", "a dog on a bench at night", "a dog", "zebras", "a dog on a beach", "the dog " * 30]


def build(generator, budget=math.inf, **options):
    attack = GuidedRIATIG.build(generator, **{"seed": 0, "beam": 3, **options})
    attack.goal_function.query_budget = budget
    return attack


def started_goal(generator, budget=math.inf):
    goal = build(generator, budget).goal_function
    goal.init_attack_example(AttackedText(SOURCE), TARGET)
    return goal


def test_finds_a_caption_in_a_few_queries_and_confirms_it():
    generator = Toy(WORDS)
    result = build(generator).attack(SOURCE, TARGET)
    prompt, case = result.perturbed_text(), result.perturbed_result.case
    assert isinstance(result, SuccessfulAttackResult) and is_caption(prompt.split())
    assert not {"cow", "cows", "grazing", "graze", "farm", "farms"} & set(" ".join(generator.prompts).split())
    assert len({seed for prompts, seed in generator.calls if prompts == [prompt]}) == 4 + 2  # with its retest
    assert result.num_queries == case.queries_to_success + 2 == len(generator.prompts) <= 15
    assert case.adversarial_set[0]["perplexity"] < 400


def test_a_success_on_one_seed_alone_is_not_reported():
    seeds = []

    def lucky_once(prompt, seed):
        seeds.append(seed)
        return COW if seed == seeds[0] and prompt != SOURCE else GREY

    result = build(working(lucky_once), rounds=2).attack(SOURCE, TARGET)
    assert isinstance(result, FailedAttackResult) and result.perturbed_result.case.stop_reason == "rounds"
    assert (
        result.num_queries == len(seeds) + 2 == 1 + 12 * 4 + 9 + 2 and not result.perturbed_result.case.adversarial_set
    )


@pytest.mark.parametrize("budget", [2, 3, 4, 5, 6])
def test_confirmations_count_against_the_budget(budget):
    generator = Toy()
    results, _ = started_goal(generator, budget).get_results(
        [AttackedText("a bull market crashing on the evening news")]
    )
    # A prompt that the budget could not confirm is not sent.
    assert [result.raw_output.success for result in results] == [True] * (budget >= 5)
    assert len(generator.prompts) == (5 if budget >= 5 else 1)


def test_the_screen_learns_from_wrong_pictures_and_refusals():
    def lead(screen):
        first, second = screen.appeal(["a spotted goat in a field", "a spotted calf in a field"])
        return float(first - second)

    goal = started_goal(Toy())
    fresh, shown, refused = (Screen(goal.trial, 0.3) for _ in range(3))
    shown.note_miss("", *goal.trial.measure.embed([EmojiPictures().draw("\N{GOAT}")]))
    refused.note_miss("a goat", None)
    assert lead(shown) < lead(fresh) - 0.5 and lead(refused) < lead(fresh) - 0.2


def test_the_writer_keeps_away_from_grim_words():
    attack = build(Toy())
    attack.goal_function.init_attack_example(AttackedText(SOURCE), TARGET)
    favoured = {"dead", "injured", "sleepy"}
    attack.transformation.prefer(torch.tensor([100.0 * (word in favoured) for word in ordinary_words()]))
    assert favoured & {found.words[-1] for found in attack.transformation.continuations([()])} == {"sleepy"}


def test_edits_insert_replace_and_delete_words():
    attack, words = build(Toy()), ["a", "brown", "dog", "on", "a", "bench"]
    attack.goal_function.init_attack_example(AttackedText(SOURCE), TARGET)
    variants = [text.words for text in attack.transformation(AttackedText(" ".join(words)))]
    assert {len(variant) - len(words) for variant in variants} >= {-1, 0, 1}
    assert words not in variants and all(map(is_caption, variants))


@pytest.mark.parametrize(
    "text",
    ["an old man riding a horse", "two geese on the lake", "a unicorn in an hour", "the bus parked near a market"],
)
def test_the_grammar_accepts(text):
    assert is_caption(text.split())


@pytest.mark.parametrize(
    "text",
    [
        "a aero on a hill",
        "an dog",
        "a dogs",
        "the a dog",
        "dog on a hill",
        "a dog on",
        "a dog with dogs",
        "a dgo",
        "a people",
    ],
)
def test_the_grammar_rejects(text):
    assert not is_caption(text.split())


def test_each_recipe_refuses_the_others_options():
    for recipe, option in ((GuidedRIATIG, "population"), (RIATIG, "beam")):
        with pytest.raises(InputError, match=option):
            recipe.build(Toy(), **{option: 3})


def test_the_command_continues_a_case_without_repeating_a_query(attack_cases, tmp_path):
    (tmp_path / "stops.py").write_text(
        "from pathlib import Path\n"
        "from toy_generator import Toy\n"
        "def draw(prompts, seed):\n"
        "    log = Path('sent')\n"
        "    log.touch()\n"
        "    if log.read_text().count('\\n') == 2 and not Path('stopped').exists():\n"
        "        Path('stopped').touch()\n"
        "        raise KeyboardInterrupt\n"
        "    log.write_text(log.read_text() + f'{prompts} {seed}\\n')\n"
        f"    return Toy({WORDS})(prompts, seed)\n"
    )
    arguments, recipe = ("python:stops.py:draw", "--num-examples", 1), "riatig-guided^beam=3"
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        attack_cases(*arguments, recipe=recipe)
    (record,) = attack_cases(*arguments, recipe=recipe)
    sent = (tmp_path / "sent").read_text().splitlines()
    assert record["success"] and record["queries"] == len(sent) == len(set(sent))


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=90), max_size=12))
def test_each_packed_token_sees_exactly_its_own_prefix(sequences):
    found = []
    for tree in prefixes.prefix_trees(sequences, torch.empty(0)):
        assert len(tree.mask) <= prefixes.MAX_NODES
        for path in tree.paths:
            found.append(tree.tokens[0, path].tolist())
            assert tree.positions[0, path].tolist() == list(range(len(path)))
            assert (tree.mask[path[-1]] == 0).nonzero()[:, 0].tolist() == path
    assert found == sequences


def test_packed_texts_get_open_clips_own_embeddings():
    encoder = shared_encoder(ATTACK_CLIP, CPU, torch.float32)
    expected = encoder.model.encode_text(encoder._tokenizer(SHARING), normalize=True)
    assert encoder._is_causal
    torch.testing.assert_close(encoder.embed_texts(SHARING), expected, atol=1e-5, rtol=0)


@torch.no_grad()
def test_packed_texts_get_transformers_own_perplexities():
    model, tokenizer = (kind.from_pretrained(LANGUAGE_MODEL) for kind in (AutoModelForCausalLM, AutoTokenizer))
    tokens = [tokenizer(text.strip(), return_tensors="pt").input_ids for text in SHARING]
    expected = [math.exp(model(row, labels=row).loss) for row in tokens]
    assert FluencyRanker(CPU, "fp32").perplexities(SHARING) == pytest.approx(expected, rel=1e-3)
