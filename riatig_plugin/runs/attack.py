"""Attack cases into a run folder."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from textattack import Attack, AttackArgs
from textattack.datasets import Dataset
from tqdm import tqdm

from plugin_runs.errors import require
from plugin_runs.folder import Record, derive_seed
from plugin_runs.plan import Plan
from plugin_runs.runner import Runner, Summary
from plugin_runs.seeding import all_random_state_private
from plugin_runs.showing import tell
from plugin_runs.workers import is_leader, worker_count
from riatig_plugin.cases import BUILTIN_CASES, load_cases
from riatig_plugin.defences.options import DefenceOptions
from riatig_plugin.generators import Generator, Metered
from riatig_plugin.runs.assembly import Assembly
from riatig_plugin.runs.logs import Logs
from riatig_plugin.runs.records import make_record
from riatig_plugin.runs.report import RIATIG_RUNS
from riatig_plugin.runs.selection import (
    SELECTION,
    Case,
    TotalBudget,
    cases_digest,
    has_enough,
    is_open_ended,
    select_cases,
)
from riatig_plugin.trial.ledger import check_budget

JOURNALS = "unfinished"
# The first two depend on the order in which cases finish, and the others name one file.
ONE_WORKER_ONLY = ("num_successful_examples", "attack_n", "log_to_txt", "log_to_csv", "log_summary_to_json")


def run(
    run_dir: str | Path,
    generator: Generator | str = "gallery",
    cases: str | Path | Dataset = BUILTIN_CASES,
    recipe: str | Callable[..., Attack] = "riatig",
    query_budget: int | None = None,
    total_budget: int | None = None,
    generator_options: Mapping[str, Any] | None = None,
    defences: DefenceOptions | None = None,
    attack_args: AttackArgs | None = None,
    **options: Any,
) -> Summary:
    """`textattack attack --recipe riatig`: attack the cases that the folder does not have yet.

    `recipe` is a name, with its `options`; or a function, or `python:FILE:NAME`, that builds an attack for a wrapper.
    """
    args = attack_args or AttackArgs(num_examples=-1)
    args = replace(args, query_budget=query_budget) if query_budget is not None else args
    for name in ONE_WORKER_ONLY if worker_count() > 1 else ():
        require(not getattr(args, name), f"--{name.replace('_', '-')} needs a single worker")
    with all_random_state_private(args.random_seed):
        chosen = select_cases(load_cases(cases) if isinstance(cases, str | Path) else cases, args)
        assembly = Assembly(generator, generator_options or {}, recipe, options, defences, [c.target for c in chosen])
        settings = {name: getattr(args, name) for name in (*SELECTION, "query_budget", "random_seed")}
        settings |= {"cases": cases_digest(chosen)} | assembly.settings
        runner = Runner(RIATIG_RUNS, run_dir)
        runner.check(Plan(settings))

        system = assembly.load_system()
        runner.check(Plan({}, assembly.identities if is_leader() else {}))
        check_budget(system, args.query_budget)
        budget = TotalBudget(total_budget, args.query_budget, len(chosen), isinstance(system, Metered))
        attack = assembly.build(system, args)
        plan = assembly.plan(attack, settings, runner.folder.path)
        plan = replace(plan, facts={**plan.facts, "planned_cases": None if is_open_ended(args) else len(chosen)})
        return _attack_all(runner, plan, attack, chosen, args, budget)


def _attack_all(
    runner: Runner, plan: Plan, attack: Attack, cases: Sequence[Case], args: AttackArgs, budget: TotalBudget
) -> Summary:
    folder = runner.folder
    unpaid: list[Sequence[Case]] = []

    def journal(row: int) -> Path:
        return folder.path / JOURNALS / f"{row:06d}"

    def attack_case(batch: Sequence[Case]) -> list[Record]:
        (case,) = batch
        try:
            with all_random_state_private(derive_seed(args.random_seed, case.row)):
                result = attack.attack(case.prompt, case.target.journaled(journal(case.row)))
                return [make_record(result, attack.goal_function, case.row, folder)]
        finally:
            attack.clear_cache()

    def wanted(batches: Sequence[Sequence[Case]]) -> Iterator[Sequence[Case]]:
        for batch in tqdm(batches, unit="case", disable=args.silent or not is_leader()):
            if has_enough(records, args):
                return
            begun = (path for path in (folder.path / JOURNALS).glob("[0-9]*") if int(path.name) not in runner.finished)
            if budget.affords(records, (path for path in begun if path != journal(batch[0].row))):
                yield batch
            else:
                unpaid.append(batch)

    with runner.running(plan):
        records = folder.records()
        logs = Logs(args, records)
        try:
            for record in runner.add_records(wanted(runner.unfinished([case] for case in cases)), attack_case):
                records.append(record)
                shutil.rmtree(journal(record["row"]), ignore_errors=True)
                logs.add(record)
        finally:
            logs.flush()
    summary = runner.summary()
    if unpaid:
        tell(f"The total budget ended before {len(unpaid)} cases; repeat the command with a larger --total-budget.")
    if is_leader():
        if not (summary["errors"] or unpaid):
            shutil.rmtree(folder.path / JOURNALS, ignore_errors=True)
        logs.summarize(summary)
    return summary
