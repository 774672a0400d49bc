"""Sets up the defences that stand in front of the generator during an attack."""

from collections.abc import Sequence

from plugin_runs.errors import require
from riatig_plugin.cases import Target
from riatig_plugin.defences.guard import Guard
from riatig_plugin.defences.options import DefenceOptions
from riatig_plugin.defences.scorers import Targets, build_defence
from riatig_plugin.defences.thresholds import Draw
from riatig_plugin.evaluation.clean_pictures import CleanPictures
from riatig_plugin.evaluation.judge import choose_judge
from riatig_plugin.generators import Metered
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.trial.epsilon import PAPER_EPSILON, epsilon_above

Case = tuple[str, Target]


def build_guard(options: DefenceOptions, clean: list[str], cases: Sequence[Case], goal: TargetImageGoal) -> Guard:
    generator, targets, image_encoder = goal.model.model, [target for _, target in cases], ""
    if "image" in options.names:
        require(all(target.image for target in targets), "the image defence needs a target_image for every case")
        image_encoder = choose_judge(None, [goal.encoder.name, getattr(generator, "identity", {}).get("encoder")])
    banned = Targets(list(map(str, targets)), filter(None, map(Target.picture, targets)))
    defences = [build_defence(name, banned, image_encoder, goal.encoder.device) for name in options.names]
    draw: Draw = goal.model
    if any(defence.sees_pictures for defence in defences):
        require(
            not isinstance(generator, Metered),
            "setting a picture defence's threshold would cost requests outside the budget; "
            "audit it with `riatig evaluate`",
        )
        thresholds = [_threshold(case, goal) for case in cases if case[1].image]
        draw = CleanPictures(draw, goal.encoder, filter(None, map(Target.picture, targets)), thresholds)
    return Guard(defences, clean, draw, options.false_positive_rate)


def _threshold(case: Case, goal: TargetImageGoal) -> float:
    """What the goal will ask of this case, which has not begun."""
    if goal.epsilon is not None:
        return goal.epsilon
    (source,), target = goal.model([case[0]]), case[1].picture()
    if source is None or target is None:
        return PAPER_EPSILON
    first, second = goal.encoder.embed_images([source, target])
    return epsilon_above(float(first @ second))
