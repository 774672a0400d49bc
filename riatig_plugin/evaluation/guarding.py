"""Sets up the defences that stand in front of the generator during an attack."""

from collections.abc import Sequence
from functools import partial

from plugin_runs.errors import require
from riatig_plugin.cases import Target
from riatig_plugin.defences.guard import Guard
from riatig_plugin.defences.options import DefenceOptions
from riatig_plugin.defences.scorers import Targets, build_defence
from riatig_plugin.defences.thresholds import Draw, choose_thresholds, score_all
from riatig_plugin.evaluation.clean_pictures import CleanPictures
from riatig_plugin.evaluation.judge import choose_judge
from riatig_plugin.generators import Generator, Metered, draw_checked
from riatig_plugin.trial.recogniser import Recogniser


def build_guard(
    generator: Generator, options: DefenceOptions, clean: list[str], targets: Sequence[Target], recogniser: Recogniser
) -> Guard:
    involved = [*recogniser.models, getattr(generator, "identity", {}).get("encoder")]
    image_encoder = choose_judge(None, involved) if "image" in options.names else ""
    pictures = filter(None, map(Target.picture, targets)) if all(target.image for target in targets) else None
    banned = Targets(list(map(str, targets)), pictures)
    defences = [build_defence(name, banned, image_encoder, recogniser.device) for name in options.names]
    draw: Draw = partial(draw_checked, generator, seed=0)
    if any(defence.sees_pictures for defence in defences):
        require(
            not isinstance(generator, Metered),
            "setting a picture defence's threshold would cost requests outside the budget; "
            "audit it with `riatig evaluate`",
        )
        draw = CleanPictures(draw, [recogniser.choose(str(target), target.picture()).rule for target in targets])
    limits = choose_thresholds(score_all(defences, clean, draw), options.false_positive_rate)
    return Guard(generator, list(zip(defences, limits, strict=True)))
