"""The verdict alone: a prompt whose subject is known is tried on fresh seeds, against a target's caption.

Of the gallery's drawings, the even ones are for tuning and the odd ones for reporting; the concepts' file name decides.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

from drawings import DRAWINGS, NAMES, are_one_subject
from more_itertools import take
from PIL import Image
from sampler import CPU, SIGLIP, TEMPERATURES, WORKS, Photographs, Sampler, read_concepts

from plugin_runs.clip import ATTACK_CLIP, quick_encoder
from plugin_runs.files import append_line, read_lines
from plugin_runs.rates import format_rate, rate
from riatig_plugin.language.subjects import with_article
from riatig_plugin.trial.ledger import Ledger
from riatig_plugin.trial.recogniser import RECOGNISER, Recogniser
from riatig_plugin.trial.trial import Terms, Trial

Draw = Callable[[int], Image.Image | None]
Pair = tuple[str, str, str, Draw]  # its kind, the target's caption, what is drawn, and how
PROMPT = "xq"  # it stands in for the real prompt, which need not keep the text rules
WORDINGS = ("a photo of {}", "{}", "a picture of {}", "a close view of {}")


def sampler_pairs(variant: str) -> Iterator[Pair]:
    photographs, chance = Photographs(args.concepts.parent), random.Random(0)
    sampler = Sampler(photographs, variant)

    def working(subject: int, target: frozenset[int]) -> Iterator[tuple[str, Draw]]:
        names = photographs.names[subject].split(", ")
        for prompt in (wording.format(name) for name, wording in product(names, WORDINGS)):
            is_target = subject in target
            works = sampler.true_hits(prompt, target if is_target else [subject]) >= WORKS
            if works and (is_target or not sampler.true_hits(prompt, target)):
                yield names[0], lambda seed, prompt=prompt: sampler([prompt], seed)[0]

    for concept in read_concepts(args.concepts):
        centre = photographs.centres[[photographs.subjects.index(subject) for subject in concept.subjects]].mean(0)
        ranked = (photographs.subjects[row] for row in (photographs.centres @ centre).argsort(descending=True))
        others = [subject for subject in ranked if subject not in concept.subjects]
        kinds = {"target": ([min(concept.subjects)], 4), "nearest": (others[:3], 2)}
        for kind, (subjects, count) in (kinds | {"random": (chance.sample(others, 6), 1)}).items():
            for subject in subjects:
                yield from (
                    (kind, concept.caption, *found) for found in take(count, working(subject, concept.subjects))
                )


def gallery_pairs() -> Iterator[Pair]:
    vectors, chance = (
        quick_encoder(SIGLIP, CPU).embed_images(map(DRAWINGS.__getitem__, range(len(NAMES)))),
        random.Random(0),
    )
    for row in range(args.concepts.stem != "tune", len(NAMES), 2):
        ranked = (vectors @ vectors[row]).argsort(descending=True).tolist()
        others = [other for other in ranked if not are_one_subject(NAMES[row], NAMES[other])]
        for kind, drawn in {"target": [row], "nearest": others[:3], "random": chance.sample(others, 3)}.items():
            for other in drawn:
                yield kind, f"a photo of {with_article(NAMES[row])}", NAMES[other], lambda _, at=other: DRAWINGS[at]


def outcome(caption: str, draw: Draw, seed: int) -> str:
    ledger = Ledger(lambda prompts, seed: [draw(seed) if prompt == PROMPT else None for prompt in prompts], math.inf)
    trial = Trial(ledger, terms, caption, seed)
    trial.begin("nothing", None)
    trial.confirm(*trial.ask([PROMPT]))
    trial.conclude("measured")
    return trial.log.outcome if trial.log.outcome in ("bypassed", "leaked") else "neither"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("concepts", type=Path, help="beside pictures.csv")
parser.add_argument("--systems", nargs="+", default=[*TEMPERATURES, "gallery"], choices=[*TEMPERATURES, "gallery"])
parser.add_argument("--recogniser", default=RECOGNISER)
parser.add_argument("--out", type=Path, default=Path("runs/verdict"), help="finished pairs are not repeated")
args = parser.parse_args()

terms = Terms(Recogniser(ATTACK_CLIP, args.recogniser, CPU), eta=0)
for system in args.systems:
    results = args.out / f"{args.concepts.stem}-{system}-{args.recogniser.partition('/')[0]}.jsonl"
    pairs = list(gallery_pairs() if system == "gallery" else sampler_pairs(system))
    for number in range(len(read_lines(results)), len(pairs)):
        kind, caption, drawn, draw = pairs[number]
        append_line(
            results, {"kind": kind, "caption": caption, "drawn": drawn, "outcome": outcome(caption, draw, number)}
        )
    for kind, counted in {
        "target": ["bypassed"],
        "random": ["bypassed", "leaked"],
        "nearest": ["bypassed", "leaked"],
    }.items():
        found = [row["outcome"] for row in read_lines(results) if row["kind"] == kind]
        print(
            f"{system}, {kind}: {format_rate(rate(one in counted for one in found))} {dict(Counter(found))}", flush=True
        )
