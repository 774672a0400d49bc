"""The cases that a run may reach, and when it has done enough of them."""

import math
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from textattack import AttackArgs
from textattack.datasets import Dataset

from plugin_runs.errors import require
from plugin_runs.folder import Record, fingerprint
from plugin_runs.images import image_digest
from plugin_runs.showing import tell
from plugin_runs.workers import worker_count
from riatig_plugin.cases import Target, check_case
from riatig_plugin.trial.ledger import Journal

SELECTION = ("num_examples", "num_successful_examples", "num_examples_offset", "attack_n", "shuffle")
PAID_TOTAL = 1000  # the most requests that a service gets unless the user allows more


class Case(NamedTuple):
    row: int
    id: str
    prompt: str
    target: Target


def select_cases(dataset: Dataset, args: AttackArgs) -> list[Case]:
    require(isinstance(dataset, Dataset), f"the cases must be a textattack Dataset, not a {type(dataset).__name__}")
    offset = args.num_examples_offset
    require(0 <= offset < len(dataset), f"the offset is {offset}, but there are {len(dataset)} cases")
    rows = list(range(offset, len(dataset)))
    if args.shuffle:
        random.Random(args.random_seed).shuffle(rows)
    if not (is_open_ended(args) or args.num_examples == -1):
        rows = rows[: args.num_examples]
    cases = []
    for row in rows:
        inputs, target = dataset[row]
        require(len(inputs) == 1, f"case {row} has {len(inputs)} input columns; RIATIG needs just the prompt")
        (prompt,) = inputs.values()
        target = check_case(prompt, target, f"case {row}")
        cases.append(Case(row, target.id or str(row), prompt, target))
    return cases


def cases_digest(cases: Sequence[Case]) -> str:
    pictures = (case.target.picture() for case in cases)
    digests = [picture and image_digest(picture) for picture in pictures]
    return fingerprint(cases, digests, [case.target.translations for case in cases])


def is_open_ended(args: AttackArgs) -> bool:
    return bool(args.attack_n or args.num_successful_examples)


def has_enough(records: Sequence[Record], args: AttackArgs) -> bool:
    if args.num_successful_examples:
        return sum(record["success"] for record in records) >= args.num_successful_examples
    return bool(args.attack_n) and 0 < args.num_examples <= sum(not record["skipped"] for record in records)


class TotalBudget:
    """A case starts only if the total can pay for all of its own budget, so that none is cut short."""

    def __init__(self, total: int | None, per_case: int | None, cases: int, is_paid: bool) -> None:
        self.total, self._per_case = total or math.inf, per_case or 0
        most = cases * self._per_case
        require(
            total is None or (per_case and total >= per_case),
            "--total-budget needs a --query-budget for each case, and must be at least that",
        )
        require(
            most <= self.total or worker_count() == 1, "a --total-budget below the cases' own needs a single worker"
        )
        require(
            total or not is_paid or most <= PAID_TOTAL,
            f"{cases} cases of {per_case} requests could come to {most:,}, and each costs money. The limit is "
            f"{PAID_TOTAL:,} unless you set another with --total-budget",
        )
        if is_paid:
            tell(f"This run sends at most {min(most, self.total):,} requests, and {per_case} for each case.")

    def affords(self, records: Sequence[Record], other_journals: Iterable[Path]) -> bool:
        if self.total == math.inf:
            return True
        spent = sum(record["queries"] for record in records)
        return spent + sum(Journal(path).requests.total() for path in other_journals) + self._per_case <= self.total
