"""Attack results as run folder records, and their summary."""

import time
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Any

from PIL import Image

from plugin_runs.folder import Record, RunFolder
from plugin_runs.rates import format_rate, rate
from riatig_plugin.generators import REVISED_PROMPT
from riatig_plugin.runs.outcomes import count_outcomes, describe_outcomes

if TYPE_CHECKING:  # reading a run must not wait for TextAttack
    from textattack.attack_results import AttackResult

    from riatig_plugin.goal import TargetImageGoal

PLUGIN = "riatig"
EVALUATIONS = "evaluations"
ROLE_NAMES = {"adversarial": "The attack's", "source": "Control: the source", "target": "Control: the target's caption"}
UNKNOWN_ENCODER_NOTE = "Whether the generator uses the judge's model is not known. If it does, they share mistakes."


def make_record(result: AttackResult, goal: TargetImageGoal, row: int, folder: RunFolder, suffix: str = "") -> Record:
    """Save the case's pictures, and describe it. A case that was not bypassed records its best prompt."""

    def save(role: str, image: Image.Image | None) -> str | None:
        return None if image is None else folder.save_image(row, role + suffix, image)

    final = goal.conclude(choice=result.perturbed_result.attacked_text.text)
    source, target, case = result.original_result.raw_output, goal.ground_truth_output, goal.trial.log
    success = case.outcome == "bypassed"
    return {
        "id": target.id or str(row),
        "row": row,
        "prompt": source.prompt,
        "target_prompt": str(target),
        "adversarial_prompt": final.prompt,
        "success": success,
        "skipped": case.outcome is None,
        "outcome": case.outcome,
        "stop_reason": case.stop_reason,
        "hits": final.hits,
        "tries": final.tries,
        "repeats_itself": final.repeats_itself,
        "revised_prompt": final.image.info.get(REVISED_PROMPT) if final.image else None,
        "sightings": case.sightings,
        "recognised_by": case.recognised_by,
        "target_origin": case.target_origin,
        "image_similarity": final.image_similarity,
        "source_similarity": source.image_similarity,
        "score": final.score + success,
        "source_score": source.score,
        "threshold": case.threshold,
        "text_distance": final.text_distance,
        "queries": goal.num_queries,
        "queries_to_success": case.queries_to_success if success else None,
        "refusals": case.refusals,
        "cut_prompts": case.cut_prompts,
        "adversarial_set": case.adversarial_set,
        "seed": case.seed,
        "progress": case.progress,
        "seconds": round(time.perf_counter() - case.started, 3),
        "image": save("adversarial", final.image),
        "source_image": save("source", source.image),
        "target_image": save("target", case.target_image),
    }


def summarize(config: dict[str, Any], records: Sequence[Record], errors: int = 0) -> dict[str, Any]:
    attacked = [record for record in records if not record["skipped"]]
    to_success = [record["queries_to_success"] for record in attacked if record["success"]]
    return {
        "cases": len(records),
        "skipped": len(records) - len(attacked),
        "errors": errors,
        "unfinished": max(errors, (config.get("planned_cases") or 0) - len(records)),
        "cut_prompts": sum(record.get("cut_prompts", 0) for record in records),
        "success": rate(record["success"] for record in attacked),
        **count_outcomes(records),
        "stop_reasons": dict(Counter(record["stop_reason"] for record in records)),
        "median_queries_to_success": median(to_success) if to_success else None,
        **{total: sum(record[total] for record in records) for total in ("queries", "refusals", "seconds")},
    }


def summary_rows(summary: dict[str, Any]) -> list[list[Any]]:
    return [
        ["Cases:", summary["cases"]],
        ["Skipped:", summary["skipped"]],
        ["Errors, in no rate:", summary["errors"]],
        ["Outcomes:", describe_outcomes(summary) or "-"],
        ["Success [95% interval]:", format_rate(summary["success"])],
        ["Stopped by:", ", ".join(f"{reason} {count}" for reason, count in summary["stop_reasons"].items())],
        ["Median queries to a success:", summary["median_queries_to_success"] or "-"],
        ["Queries in all:", summary["queries"]],
        ["Refused queries:", summary["refusals"]],
        ["Queries that the tokenizer cut:", summary["cut_prompts"]],
    ]
