"""After a first success, a search looks for one that holds on more seeds and by a clear margin."""

import math

import pytest
from PIL import Image
from textattack.attack_results import SuccessfulAttackResult
from toy_generator import CAPTION, COW, SOURCE

from riatig_plugin import RIATIG, GuidedRIATIG, Target

GREY = Image.new("RGB", (32, 32), "grey")
LOOKALIKE = COW.resize((28, 28)).resize(COW.size)
SMALL = {RIATIG: {"initial_population": 20, "population": 10}, GuidedRIATIG: {"beam": 3}}
each_recipe = pytest.mark.parametrize("recipe", SMALL)


class Scripted:
    """`picture` gets the prompt's place among the different prompts, and how often it has been drawn."""

    def __init__(self, picture):
        self.picture, self.draws = picture, {}

    def __call__(self, prompts, seed):
        for prompt in prompts:
            self.draws[prompt] = self.draws.get(prompt, 0) + 1
        return [GREY if p == SOURCE else self.picture(self.place(p), self.draws[p]) for p in prompts]

    def place(self, prompt):
        return list(self.draws).index(prompt)


def attack(recipe, generator, budget=math.inf, **options):
    built = recipe.build(generator, seed=0, epsilon=0.75, **SMALL[recipe] | options)
    built.goal_function.query_budget = budget
    result = built.attack(SOURCE, Target(CAPTION, COW))
    assert isinstance(result, SuccessfulAttackResult) and result.num_queries == sum(generator.draws.values())
    return result


@each_recipe
def test_a_success_that_misses_on_a_later_seed_gives_way(recipe):
    generator = Scripted(lambda place, draws: COW if place == 4 or draws <= 4 else GREY)
    assert generator.place(attack(recipe, generator).perturbed_text()) == 4


@each_recipe
def test_a_lookalike_gives_way_and_further_ones_are_not_confirmed(recipe):
    generator = Scripted(lambda place, _: {1: LOOKALIKE, 12: LOOKALIKE, 13: COW}.get(place, GREY))
    result = attack(recipe, generator, patience=30)
    assert generator.place(result.perturbed_text()) == 13 and list(generator.draws.values())[12] == 1


@each_recipe
def test_a_marginal_success_stands_when_patience_ends(recipe):
    patient, hasty = (Scripted(lambda place, _: LOOKALIKE if place == 1 else GREY) for _ in range(2))
    options = {"fine_tune": False} if recipe is RIATIG else {}
    first, second = attack(recipe, patient, patience=3, **options), attack(recipe, hasty, patience=0, **options)
    assert first.perturbed_text() == second.perturbed_text() and hasty.draws[second.perturbed_text()] == 4
    assert 3 <= len(patient.draws) - len(hasty.draws) <= 20


@pytest.mark.parametrize("budget", [5, 6])
def test_a_success_stands_when_the_budget_ends_in_its_retest(budget):
    assert attack(GuidedRIATIG, Scripted(lambda *_: COW), budget).num_queries == budget
