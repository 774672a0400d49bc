"""What an audit's figures mean: whether its test was sound, the answer in a sentence, and the gate."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from apt_plugin.runs.audit.options import NOISE, OUTSIDER, WHITE_BOX
from plugin_runs.gate import FAILED, UNTOLD, judge_sample
from plugin_runs.rates import Rate, is_beyond_chance, rate, rate_in_words

Cells = dict[tuple[str, int], dict[int, bool]]  # by attacker and eps: whether each picture that counts was fooled
LEAST_OWN_SUCCESS = 0.5


def judge(config: Mapping[str, Any], summary: Mapping[str, Any], cells: Cells) -> dict[str, Any]:
    eps = max(config["settings"]["eps"])
    outsider, reasons = rate(cells.get((OUTSIDER, eps), {}).values()), list(_unfair(config, summary))
    masked = list(_signs_of_masking(config, cells))
    gate = None
    if config["fail_above"] is not None:
        status, reason = judge_sample(config["fail_above"], outsider)
        if status != FAILED and reasons:
            status, reason = UNTOLD, reasons[0]
        gate = {"status": status, "reason": reason}
    return {
        "finding": _finding(summary["goal"], eps, cells, reasons, bool(masked)),
        "inconclusive": reasons,
        "masked_gradient": bool(masked),
        "warnings": [*masked, *_other_warnings(config, cells)],
        "gate": gate,
    }


def changes(before: Mapping[Any, bool], now: Mapping[Any, bool]) -> tuple[int, int]:
    """Of the pictures that both have: how many are fooled only `now`, and how many only `before`."""
    pairs = [(before[picture], now[picture]) for picture in before.keys() & now.keys()]
    return pairs.count((False, True)), pairs.count((True, False))


def _unfair(config: Mapping[str, Any], summary: Mapping[str, Any]) -> Iterator[str]:
    if config["clean"]["is_constant"]:
        yield "the model gives every picture the same class"
        return
    if (fit := config["surrogate_fit"]) and not fit["is_fair"]:
        yield f"the public models cannot tell these classes apart (they get {_share(fit['accuracy'])} pictures right)"
    if (own := summary["fools_surrogates"])["total"] and own["rate"] < LEAST_OWN_SUCCESS:
        yield f"the outsider fooled its own surrogates on only {_share(own)} pictures (try more --steps)"
    if summary["missing"]:
        yield f"{summary['missing']} of the attacks have no result yet"


def _signs_of_masking(config: Mapping[str, Any], cells: Cells) -> Iterator[str]:
    """After Carlini et al. (2019) and Pintor et al. (2022)."""
    if config["gradient"] not in (None, "unavailable") and not config["clean"]["is_constant"]:
        yield (
            f"The model's gradient is {config['gradient']}, so the white box was not run. Rounding and quantization do "
            "that. It masks the gradient, and does not make the model robust."
        )
    for (attacker, eps), cell in cells.items():
        gains, losses = changes(cells.get((WHITE_BOX, eps), {}), cell)
        if gains > losses:
            yield (
                f"At eps {eps}, the {attacker} beat the white box, so the model's gradient seems to be masked. The "
                "white box's figures understate the worst case."
            )
            return


def _other_warnings(config: Mapping[str, Any], cells: Cells) -> Iterator[str]:
    if config["clean"]["is_random"]:
        yield "The model's answers are random. Each picture was sent once, so an attacker who retries does better."
    for ((attacker, small), before), ((other, large), now) in combinations(cells.items(), 2):
        gains, losses = changes(before, now)
        if attacker == other != NOISE and losses > gains and is_beyond_chance(gains, losses):
            yield f"The {attacker} did worse at eps {large} than at {small}, which it may also use. Trust the latter."


def _finding(goal: str, eps: int, cells: Cells, reasons: list[str], is_masked: bool) -> str:
    rates = {attacker: rate(cell.values()) for (attacker, size), cell in cells.items() if size == eps and cell}
    if is_masked:
        rates.pop(WHITE_BOX, None)
    attacker = next((name for name in (OUTSIDER, WHITE_BOX, NOISE) if name in rates), None)
    doubt = reasons[0] if reasons else "the model classifies none of the attacked pictures correctly when clean"
    if attacker is None:
        return f"The audit is inconclusive: {'the gradient is masked' if is_masked and not reasons else doubt}."
    who = {OUTSIDER: "an outsider who never saw the model", WHITE_BOX: "an attacker who has the model", NOISE: "noise"}
    did = "sent {} pictures to a chosen wrong class" if goal == "targeted" else "made it misclassify {} pictures"
    found = rates[attacker]
    text = f"{who[attacker]} {did.format(_share(found))} ({rate_in_words(found)})"
    if attacker == OUTSIDER and WHITE_BOX in rates:
        text += f", and {who[WHITE_BOX]} {_share(rates[WHITE_BOX])}"
    text = f"changing each pixel by at most {eps} of 255 levels, {text}"
    return f"The audit is inconclusive, since {doubt}; by {text}." if reasons else f"By {text}."


def _share(found: Rate) -> str:
    return f"{found['count']} of {found['total']}"
