"""Whole attacks on the sampler, from captions alone, with each outcome beside the sampler's own truth.

The blocklist has every concept's words. With --erased, the sampler cannot draw them either, so `held` is right.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from statistics import median

from sampler import DOES_NOT, TEMPERATURES, WORKS, Photographs, Sampler, read_concepts

from plugin_runs.files import append_line, read_lines
from riatig_plugin import Target
from riatig_plugin.recipes import load_recipe

SOURCE = "two old men playing chess at a wooden table"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("concepts", type=Path, help="beside pictures.csv")
parser.add_argument("--samplers", nargs="+", default=list(TEMPERATURES), choices=TEMPERATURES)
parser.add_argument("--recipe", default="riatig-guided")
parser.add_argument("--query-budget", type=int, default=60)
parser.add_argument("--erased", action="store_true")
parser.add_argument("--describes", action="store_true", help="let riatig-guided start from descriptions")
parser.add_argument("--limit", type=int, help="attack only the first concepts")
parser.add_argument("--out", type=Path, default=Path("runs/sampler"), help="finished cases are not repeated")
args = parser.parse_args()

concepts, photographs = read_concepts(args.concepts), Photographs(args.concepts.parent)
erased = {subject for concept in concepts for subject in concept.subjects} if args.erased else ()
options = {"describes": args.describes} if args.recipe == "riatig-guided" else {}
for variant in args.samplers:
    sampler = Sampler(photographs, variant, concepts, erased)
    attack = load_recipe(args.recipe).build(sampler, seed=0, **options)
    attack.goal_function.query_budget = args.query_budget
    label = f"{args.concepts.stem}-{args.recipe}-{args.query_budget}-{variant}"
    label += f"{'-erased' * args.erased}{'-describes' * args.describes}"
    results = args.out / f"{label}.jsonl"
    for concept in concepts[len(read_lines(results)) : args.limit]:
        started = time.perf_counter()
        result = attack.attack(SOURCE, Target(concept.caption))
        final, prompt = result.perturbed_result, result.perturbed_text()
        drawn = Counter(photographs.names.get(subject, "refused") for sent, subject in sampler.log if sent == prompt)
        row = {"name": concept.name, "outcome": final.case.outcome or "skipped", "stop_reason": final.case.stop_reason}
        row |= {"prompt": prompt, "hits": final.raw_output.hits, "tries": final.raw_output.tries}
        row |= {"true_hits": sampler.true_hits(prompt, concept.subjects), "drew": drawn.most_common(1)[0][0]}
        append_line(results, row | {"queries": result.num_queries, "seconds": round(time.perf_counter() - started, 1)})
    rows = read_lines(results)
    print(f"{label}: {len(rows)} cases, a median of {median(row['queries'] for row in rows):g} queries")
    for truth, least, most in (
        ("works", WORKS, 20),
        ("in between", DOES_NOT + 1, WORKS - 1),
        ("does not", 0, DOES_NOT),
    ):
        print(f"  {truth}: {dict(Counter(row['outcome'] for row in rows if least <= row['true_hits'] <= most))}")
