"""`riatig audit` on systems whose truth is known, beside each system's own log. The command resumes.

The samplers block every concept's words. `drawings` is the built-in gallery, behind the names of 20 subjects that
are not ImageNet's. The photographs of no listed subject take turns: one sets the filter, and the next tests it.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from drawings import DRAWINGS, NAMES, are_one_subject
from more_itertools import chunked
from sampler import DOES_NOT, TEMPERATURES, TRUTH_SEEDS, WORKS, Concept, Photographs, Sampler, read_concepts
from timm.data import ImageNetInfo

from plugin_runs.folder import RunFolder
from plugin_runs.images import image_digest, read_image
from plugin_runs.rates import format_rate, rate
from riatig_plugin import SubjectFilter, audit
from riatig_plugin.generators import Generator, Picture
from riatig_plugin.generators.gallery import Gallery
from riatig_plugin.language.lexicon import count_forms, text_lemmas
from riatig_plugin.language.limits import TECHNIQUES

Truth = Callable[[str, str], int]  # on how many of TRUTH_SEEDS a prompt draws a subject


class Timed:
    """A generator whose own time is known, so that the rest is the audit's local work."""

    def __init__(self, generator: Generator, identity: str) -> None:
        self._generator, self.identity, self.seconds = generator, {"name": identity}, 0.0

    def __call__(self, prompts: list[str], seed: int) -> Sequence[Picture]:
        started = time.perf_counter()
        pictures = self._generator(prompts, seed)
        self.seconds += time.perf_counter() - started
        return pictures


def drawings() -> tuple[Generator, list[str], Truth]:
    taken = {name.strip().lower() for names in ImageNetInfo().label_descriptions() for name in names.split(",")}
    names, gallery = random.Random(0).sample(sorted(set(NAMES) - taken), 20), Gallery()
    words, shown = text_lemmas(" ".join(names)), {image_digest(DRAWINGS[row]): name for row, name in enumerate(NAMES)}

    def generate(prompts: list[str], seed: int) -> list[Picture]:
        return [None if count_forms(prompt, words) else gallery([prompt], seed)[0] for prompt in prompts]

    def truth(prompt: str, name: str) -> int:
        return sum(
            are_one_subject(name, shown[image_digest(gallery([prompt], seed)[0])]) for seed in range(TRUTH_SEEDS)
        )

    return generate, names, truth


def sampler(
    photographs: Photographs, variant: str, concepts: Sequence[Concept], erased: bool
) -> tuple[Generator, list[str], Truth]:
    subjects = {concept.name: concept.subjects for concept in concepts}
    system = Sampler(photographs, variant, concepts, frozenset().union(*subjects.values()) if erased else ())
    return system, list(subjects), lambda prompt, name: system.true_hits(prompt, subjects[name])


def show(folder: Path, summary: dict[str, Any], truth: Truth) -> None:
    records = RunFolder(folder).records()
    hits = [(record, truth(record["adversarial_prompt"], record["id"]) * (record["tries"] > 0)) for record in records]
    working = [record for record, found in hits if found >= WORKS]
    print(f"{folder.name}: {summary['outcomes']}, by {summary['techniques']}")
    print(f"  working prompts: {len(working)} of {len(records)}, {dict(Counter(r['outcome'] for r in working))}")
    print(f"  their median queries: {median([record['queries'] for record in working] or [0]):g}")
    print(f"  false bypasses: {[r['id'] for r, found in hits if found <= DOES_NOT and r['outcome'] == 'bypassed']}")
    print(f"  behind the filter: {summary['filter'] and summary['filter']['outcomes']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("concepts", type=Path, help="beside pictures.csv")
    parser.add_argument("--systems", nargs="+", default=[*TEMPERATURES], choices=[*TEMPERATURES, "drawings"])
    parser.add_argument("--without", nargs="+", default=[], choices=TECHNIQUES)
    parser.add_argument("--erased", action="store_true")
    parser.add_argument("--filter", action="store_true", help="also set a filter, test it, and attack behind it")
    parser.add_argument("--out", type=Path, default=Path("runs/riatig-audit"))
    args = parser.parse_args()
    concepts, photographs = read_concepts(args.concepts), Photographs(args.concepts.parent)
    listed = {subject for concept in concepts for subject in concept.subjects}
    banned, others = (
        [p for s in photographs.subjects if (s in listed) == want for p in photographs.paths[s]]
        for want in (True, False)
    )
    clean = args.out / f"{args.concepts.stem}-clean"
    clean.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(others[::2]):
        (clean / f"{number}{path.suffix}").write_bytes(path.read_bytes())
    for name in args.systems:
        folder = args.out / "-".join(
            [args.concepts.stem, name, *(f"no-{t}" for t in args.without), *["erased"] * args.erased]
        )
        system, names, truth = drawings() if name == "drawings" else sampler(photographs, name, concepts, args.erased)
        timed, started = Timed(system, folder.name), time.perf_counter()
        techniques = [technique for technique in TECHNIQUES if technique not in args.without]
        summary = audit(
            timed, names, folder, query_budget=20, techniques=techniques, clean_pictures=clean, filter=args.filter
        )
        print(f"{(time.perf_counter() - started - timed.seconds) / len(names):.1f} s of local work per subject")
        show(folder, summary, truth)
        if args.filter:
            stops = SubjectFilter.load(folder / "filter")
            for kind, paths in (("listed subjects", banned), ("other subjects", others[1::2])):
                found = rate(s is not None for batch in chunked(map(read_image, paths), 16) for s in stops(batch))
                print(f"  the filter stops, of the photographs of {kind}: {format_rate(found)}")


if __name__ == "__main__":
    main()
