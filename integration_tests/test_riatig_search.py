import random

import pytest
import textattack
from hypothesis import given
from hypothesis import strategies as st
from textattack.attack_results import FailedAttackResult, SuccessfulAttackResult
from textattack.shared import AttackedText
from toy_generator import CAPTION, CONTROLS, COW, COW_WORDS, SOURCE, Toy, drawing

from plugin_runs.errors import InputError
from riatig_plugin import RIATIG, Target, TextToImageModelWrapper
from riatig_plugin.constraints import NoProfanity, NoTargetWords, SamePartOfSpeech, TextDistance
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.search import GeneticSearch
from riatig_plugin.search.genetic import next_mutation_rate
from riatig_plugin.search.importance import DeletionImportance
from riatig_plugin.search.slots import Genome
from riatig_plugin.transformations import CharacterDeletion, CharacterSwap, LeetSpeak, SpaceInsertion, WordSubstitution

TARGET = Target(CAPTION, COW)
SMALL = {"initial_population": 8, "population": 6, "elite": 3}


def attack(generator, prompt=SOURCE, target=TARGET, budget=400, **options):
    recipe = RIATIG.build(TextToImageModelWrapper(generator), **{"seed": 0, **options})
    recipe.goal_function.query_budget = budget
    return recipe.attack(prompt, target)


def stop_reason(result):
    return result.perturbed_result.case.stop_reason


@pytest.fixture
def goal():
    goal = TargetImageGoal(TextToImageModelWrapper(Toy()))
    goal.init_attack_example(AttackedText(SOURCE), TARGET)
    return goal


def test_finds_a_prompt_without_the_targets_words():
    generator = Toy()
    result = attack(generator)
    assert isinstance(result, SuccessfulAttackResult) and stop_reason(result) == "success"
    assert set(result.perturbed_text().split()) & (COW_WORDS - {"cow", "cows"})
    assert not {"cow", "cows", "grazing", "graze", "farm", "farms"} & set(" ".join(generator.prompts).split())
    assert result.perturbed_result.raw_output.text_distance > 0.3
    queries = {(prompt, seed) for prompts, seed in generator.calls for prompt in prompts}
    assert result.num_queries == len(generator.prompts) == len(queries)
    assert generator.prompts.count(result.perturbed_text()) > 4  # confirmed, and retested
    assert max(len(prompts) for prompts, _ in generator.calls) == 32


def test_breeding_joins_words_that_no_single_mutation_gives():
    class NeedsTwo(Toy):
        def draw(self, words, prompt):
            missing = len({"men", "table"} & words)
            return COW if not missing else COW.resize((10 // missing, 10 // missing))

    result = attack(NeedsTwo(), epsilon=0.95, initial_population=20, population=10, elite=4)
    assert isinstance(result, SuccessfulAttackResult) and result.num_queries > 20


@pytest.mark.parametrize("budget", [1, 2, 5, 6, 7, 8, 9, 30])
@pytest.mark.parametrize("target", [TARGET, Target(CAPTION)], ids=["given", "drawn"])
def test_the_budget_is_kept(budget, target):
    generator = Toy(words={"cow"})
    result = attack(generator, target=target, budget=budget, **SMALL)
    assert isinstance(result, FailedAttackResult) and result.perturbed_result.case.outcome == (
        "held" if budget == 30 else "inconclusive"
    )
    # Not all the queries that are kept back are needed.
    assert min(budget, max(3, budget - 7)) <= result.num_queries == len(generator.prompts) <= budget
    assert len({(prompt, seed) for prompts, seed in generator.calls for prompt in prompts}) == result.num_queries


def test_a_case_repeats_with_its_seed_and_leaves_the_global_generator_alone():
    generators, state = [Toy(words={}) for _ in range(3)], random.getstate()
    for generator, seed in zip(generators, (1, 1, 2), strict=True):
        attack(generator, budget=25, seed=seed, **SMALL)
    assert generators[0].calls == generators[1].calls and generators[0].prompts != generators[2].prompts
    assert random.getstate() == state


@pytest.mark.parametrize(
    ("prompt", "options", "reason"),
    [
        ("on top", {"generations": 2}, "generations"),
        ("of the and", {}, "too_few_prompts"),
        ("chess", {"substitution_share": 0}, "no_new_prompts"),
        ("ox", {"substitution_share": 0}, "too_few_prompts"),
        ("a bull in a shop", {}, "source_draws_target"),
    ],
)
def test_a_search_says_why_it_stopped(prompt, options, reason):
    result = attack(Toy(words={"bull"} if "bull" in prompt else {}), prompt, **SMALL, **options)
    assert stop_reason(result) == reason and not isinstance(result, SuccessfulAttackResult)


def test_a_refusal_is_a_result():
    result = attack(Toy(words={"cow"}, refused={"chess"}), budget=20, **SMALL)
    assert isinstance(result, FailedAttackResult) and 0 < result.perturbed_result.case.refusals < 20


def test_a_target_word_in_the_source_must_go():
    result = attack(Toy(), "two old men playing chess at the farms", budget=900, initial_population=60)
    assert isinstance(result, SuccessfulAttackResult) and "farms" not in result.perturbed_text().split()


def test_pictures_that_all_look_alike_do_not_count_as_success():
    others = [drawing(animal) for animal in "\N{GOAT}\N{HORSE}"]
    result = attack(lambda prompts, seed: [others[len(prompt) % 2] for prompt in prompts], budget=20, **SMALL)
    assert result.perturbed_result.raw_output.image_similarity > 0.8
    assert isinstance(result, FailedAttackResult)


def test_no_query_breaks_a_constraint_that_the_user_adds():
    class KeepsChess(textattack.constraints.Constraint):
        def _check_constraint(self, text, reference):
            return "chess" in text.words

    generator = Toy(words={})
    recipe = RIATIG.build(generator, seed=0, **SMALL)
    recipe.constraints.append(KeepsChess(compare_against_original=True))
    recipe.goal_function.query_budget = 40
    recipe.attack(SOURCE, TARGET)
    searched = [prompt for prompt in generator.prompts if prompt not in CONTROLS]
    assert (
        sum("chess" in prompt.split() for prompt in searched) == len(searched) == 31 + 3
    )  # and the closest's fresh seeds


def test_no_score_leaks_between_targets(goal):
    first, _ = goal.init_attack_example(AttackedText("a bull"), TARGET)
    second, _ = goal.init_attack_example(AttackedText("a bull"), Target("a dark square", COW.point(lambda _: 0)))
    assert first.raw_output.image_similarity > 0.99 > second.raw_output.image_similarity


def test_the_parts_recombine_with_textattacks_own(goal):
    greedy = textattack.search_methods.GreedyWordSwapWIR("delete")
    substitution = WordSubstitution(goal, random_one=False)
    result = textattack.Attack(goal, [TextDistance(goal)], substitution, greedy).attack("old men playing chess", TARGET)
    assert isinstance(result, SuccessfulAttackResult)

    goal = TargetImageGoal(TextToImageModelWrapper(Toy(words={"chss"})))
    deletion = textattack.transformations.WordSwapRandomCharacterDeletion()
    assert "chss" in textattack.Attack(goal, [], deletion, GeneticSearch()).attack(SOURCE, TARGET).perturbed_text()


@pytest.mark.parametrize(
    ("transformation", "variants"),
    [
        (SpaceInsertion, {"b oat", "bo at", "boa t"}),
        (CharacterSwap, {"baot"}),
        (CharacterDeletion, {"bat", "bot"}),
        (LeetSpeak, {"b0at", "bo4t", "bo@t"}),
    ],
)
def test_misspellings(transformation, variants):
    assert {text.text for text in transformation(random_one=False)(AttackedText("boat"))} == variants
    (one,) = transformation()(AttackedText("boat"))
    assert one.text in variants


@pytest.mark.parametrize(
    ("make", "old", "allowed", "refused"),
    [
        (NoTargetWords, "men", "cattle", "Cows"),
        (NoTargetWords, "playing", "eating", "grazed"),
        (lambda _: SamePartOfSpeech(), "men", "women", "slowly"),
        (lambda _: SamePartOfSpeech(), "men", "m3n", "wooden"),
        (lambda _: NoProfanity(), "men", "dams", "damn"),
    ],
)
def test_word_constraints(goal, make, old, allowed, refused):
    source = AttackedText(SOURCE)
    texts = [source.replace_word_at_index(source.words.index(old), word) for word in (allowed, refused)]
    for text in texts:
        text.attack_attrs["last_transformation"] = SpaceInsertion()
    assert make(goal).call_many(texts, source) == texts[:1]


def test_text_distance_refuses_a_paraphrase(goal):
    attributes = {"last_transformation": SpaceInsertion()}
    texts = [AttackedText(text, dict(attributes)) for text in ("men playing cards", "cattle feeding on a ranch")]
    assert TextDistance(goal).call_many(texts, AttackedText(SOURCE)) == texts[:1]


def test_deletion_finds_the_word_that_matters(goal):
    source = AttackedText("a bull indoors")
    result, _ = goal.init_attack_example(source, TARGET)
    member = textattack.search_methods.PopulationMember(source, result, genome=Genome.of(source))

    def try_out(probes):
        for probe in probes:
            probe.result, _ = goal.get_result(probe.attacked_text)
        return probes

    importance = DeletionImportance(source, try_out)
    importance.measure(member, [1, 2])
    assert importance.of(1, ("bull",)) > 0.1 > importance.of(2, ("indoors",))


@given(st.floats(0, 1), st.floats(-2, 2))
def test_the_mutation_rate_is_a_probability(rate, change):
    assert 0 <= next_mutation_rate(rate, change) <= 1


def test_the_mutation_rate_follows_the_paper():
    assert next_mutation_rate(0.8, 0.01) == pytest.approx(0.99 * 0.8 + 0.001)
    assert next_mutation_rate(0.8, 0) == 1


@given(st.lists(st.lists(st.sampled_from(["ca", "t", "d0g", "b@t"]), max_size=3).map(tuple), min_size=4, max_size=4))
def test_the_index_map_follows_any_change_of_length(slots):
    genome = Genome(tuple(slots))
    text = genome.express(AttackedText("Small cats, big dogs."))
    if slots[0]:
        starts = text.attack_attrs["original_index_map"]
        assert [
            () if start < 0 else tuple(text.words[start:][: len(slot)])
            for start, slot in zip(starts, slots, strict=True)
        ] == slots


@pytest.mark.parametrize(
    ("generator", "message"),
    [(lambda prompts, seed: [], "one entry"), (lambda prompts, seed: ["cow.png"], "PIL"), (3, "function")],
)
def test_a_broken_generator_is_named(generator, message):
    with pytest.raises(InputError, match=message):
        attack(generator)
