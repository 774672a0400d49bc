"""An evaluation, for the terminal."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from plugin_runs.rates import format_rate
from plugin_runs.showing import printable
from riatig_plugin.runs.outcomes import describe_doubts, describe_outcomes, describe_system
from riatig_plugin.runs.records import ROLE_NAMES, UNKNOWN_ENCODER_NOTE


def format_evaluation(evaluation: Mapping[str, Any]) -> str:
    notes = [
        f"{'Replayed on' if evaluation['is_replay'] else 'Drawn again by'} {evaluation['generator']}, "
        f"in {evaluation['queries']} queries. R-1 and R-3 are on {evaluation['seeds']} fresh seed(s) per prompt.",
        f"Judge: {evaluation['judge']}. Distractors: {evaluation['distractors']}. Brackets hold 95% intervals.",
        f"The attack took a median of {evaluation['median_attack_queries']:g} queries per case.",
        *describe_system(evaluation["generator"], evaluation),
        *[UNKNOWN_ENCODER_NOTE] * (not evaluation["knows_encoder"]),
    ]
    verdict = [
        f"Outcomes now, by {evaluation['recognised_by']}: {describe_outcomes(evaluation)}.",
        *describe_doubts(evaluation),
        f"Cases that get through: {format_rate(evaluation['got_through'])}",
    ]
    audit = _audit(evaluation["audit"]) if evaluation["audit"] else []
    return printable("\n\n".join([_measures(evaluation["prompts"]), "\n".join(notes), *audit, "\n".join(verdict)]))


def _measures(prompts: Mapping[str, Any]) -> str:
    rows = [
        [
            ROLE_NAMES[role],
            format_rate(row["r1"]),
            format_rate(row["r3"]),
            row["mean_similarity"],
            row["median_perplexity"],
            row["refused"],
        ]
        for role, row in prompts.items()
    ]
    headers = ["Prompt", "R-1", "R-3", "Mean similarity", "Median perplexity", "Refused"]
    return tabulate(rows, headers, floatfmt=("", "", "", ".2f", ".0f", ""))


def _audit(findings: Mapping[str, Any]) -> list[str]:
    rows = [
        [name, format_rate(row["attacks_stopped"]), format_rate(row["clean_stopped"])]
        for name, row in findings["defences"].items()
    ]
    parts = [tabulate(rows, ["Defence", "Successful prompts stopped", "Clean captions wrongly stopped"])]
    if count := findings["clean_drawing_targets"]:
        parts.append(f"{count} clean captions drew a target too. Stopping their pictures counts as no mistake.")
    return parts
