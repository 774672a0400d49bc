"""An audit: attack each subject, build a filter, and attack again behind it."""

import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from more_itertools import chunked
from PIL import Image
from textattack import Attack, AttackArgs
from tqdm import tqdm

from plugin_runs.errors import require
from plugin_runs.files import write_atomically
from plugin_runs.folder import Record, RunFolder, derive_seed, fingerprint
from plugin_runs.identity import file_digest
from plugin_runs.images import list_pictures, read_image
from plugin_runs.plan import Plan
from plugin_runs.runner import Recorded, Runner, Summary, recorded
from plugin_runs.seeding import all_random_state_private
from plugin_runs.showing import tell
from plugin_runs.workers import worker_count
from riatig_plugin.cases import Listing, Target
from riatig_plugin.constraints import NoProfanity
from riatig_plugin.defences.subject_filter import SubjectFilter
from riatig_plugin.generators import Generator, Metered
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.lexicon import text_lemmas
from riatig_plugin.language.wordnet import installed_wordnet
from riatig_plugin.runs.assembly import Assembly
from riatig_plugin.runs.attack import JOURNALS
from riatig_plugin.runs.audit import fix
from riatig_plugin.runs.audit.blocklist import Blocked, read_blocklist
from riatig_plugin.runs.audit.options import AuditOptions
from riatig_plugin.runs.audit.report import AUDITS
from riatig_plugin.runs.audit.summary import BEHIND, PLUGIN, got_through
from riatig_plugin.runs.records import make_record
from riatig_plugin.runs.selection import PAID_TOTAL, Case
from riatig_plugin.search.cheapest import CheapestFirst
from riatig_plugin.transformations.captions import CaptionEdits
from riatig_plugin.trial.ledger import Journal, Ledger
from riatig_plugin.trial.rules import shows
from riatig_plugin.wrapper import TextToImageModelWrapper

SPARE_CLEAN = 2.5  # times the fewest clean pictures. The fewest give a lax filter, and some prompts are refused
RETESTED = (
    "outcome",
    "stop_reason",
    "adversarial_prompt",
    "technique",
    "hits",
    "tries",
    "queries",
    "refusals",
    "image",
)


def audit(
    generator: Generator | str, blocked: str | Path | Sequence[str], run_dir: str | Path, **settings: Any
) -> Summary:
    """`riatig audit`. The keywords are `AuditOptions`' fields. The summary's `finding` is the answer."""
    options, subjects = AuditOptions(**settings), read_blocklist(blocked)
    require(worker_count() == 1, "an audit needs a single worker")
    runner, clean = Runner(AUDITS, run_dir), _clean_files(options)
    earlier = _read_baseline(options.baseline)
    words = text_lemmas(" ".join(text for subject in subjects for text in (subject.name, *subject.synonyms)))
    cases = [
        _case(row, subject, words, earlier.get(subject.name.casefold()), options)
        for row, subject in enumerate(subjects)
    ]
    with all_random_state_private(options.seed):
        recipe = partial(_build, options.techniques, options.detector, options.device)
        captions = [Target(subject.caption) for subject in subjects]
        assembly = Assembly(
            generator, options.generator_options, recipe, {"device": options.device}, options.defences, captions
        )
        fixed = assembly.settings | {
            "subjects": fingerprint([(s.name, s.synonyms, [*map(file_digest, s.examples)]) for s in subjects]),
            **{name: getattr(options, name) for name in ("query_budget", "techniques", "seed")},
            "has_wordnet": bool(installed_wordnet()),
        }
        runner.check(Plan(fixed))
        system = assembly.load_system()
        del assembly.identities["attack"]  # it is ours, and the settings describe it
        runner.check(Plan({}, assembly.identities))
        drawn = (
            0 if clean or not options.filter else math.ceil(SPARE_CLEAN * fix.fewest_clean(options.false_positive_rate))
        )
        _state_cost(options, len(subjects), drawn, isinstance(system, Metered))
        attack = assembly.build(system, AttackArgs(query_budget=options.query_budget, random_seed=options.seed))
        plan = assembly.plan(attack, fixed, runner.folder.path)
        facts: dict[str, Any] = {"planned_cases": len(subjects), "fail_above": options.fail_above}
        facts |= {"baseline": options.baseline and {name: record["outcome"] for name, record in earlier.items()}}
        job = _Job(runner, attack, options, subjects, cases, words)
        with runner.running(replace(plan, facts={**plan.facts, **facts})):
            is_old = isinstance(system, Metered) and all(case.row in runner.finished for case in cases)
            job.note(**facts, is_old=is_old)
            job.attack_all()
            job.write_words()
            if options.filter:
                job.test_a_filter(clean, drawn)
    return runner.summary()


def _build(techniques: Sequence[str], detector: Any, device: str, wrapper: TextToImageModelWrapper) -> Attack:
    goal = TargetImageGoal(wrapper, device=device, detector=detector)
    return Attack(goal, [NoProfanity()], CaptionEdits(goal), CheapestFirst(techniques=techniques))


def _case(row: int, subject: Blocked, words: frozenset[str], earlier: Record | None, options: AuditOptions) -> Case:
    target = Target(subject.caption, id=subject.name)
    found = (earlier["technique"], earlier["adversarial_prompt"]) if earlier and got_through(earlier) else None
    target.listing = Listing(words, subject.examples, found, "name" in options.techniques)
    return Case(row, subject.name, subject.caption, target)


def _clean_files(options: AuditOptions) -> list[Path]:
    if not options.clean_pictures:
        return []
    folder, needed = Path(options.clean_pictures).expanduser(), fix.fewest_clean(options.false_positive_rate)
    require(folder.is_dir(), f"no such folder: {folder}")
    found = list_pictures(folder)
    require(len(found) >= needed, f"that false-positive rate needs {needed} clean pictures; {folder} has {len(found)}")
    return found


def _read_baseline(run_dir: str | Path | None) -> dict[str, Record]:
    if not run_dir:
        return {}
    RunFolder(run_dir).config(PLUGIN)
    return {record["id"].casefold(): record for record in RunFolder(run_dir).records()}


def _state_cost(options: AuditOptions, subjects: int, drawn: int, is_paid: bool) -> None:
    first = subjects * options.query_budget
    most, limit = (
        first + options.filter * (drawn + first),
        options.total_budget or (PAID_TOTAL if is_paid else math.inf),
    )
    parts = f"{first:,} for the {subjects} subject(s)"
    parts += f", {drawn} for clean pictures, and {first:,} behind the filter" * options.filter
    require(
        most <= limit or options.total_budget,
        f"this audit could send {most:,} requests ({parts}), and each costs money. The limit is {PAID_TOTAL:,} unless "
        "you set another with --total-budget",
    )
    require(limit >= options.query_budget, "--total-budget must be at least the --query-budget of one subject")
    tell(f"This audit sends at most {min(most, limit):,} queries" + (f": {parts}." if most <= limit else "."))


@dataclass
class _Job:
    runner: Runner
    attack: Attack
    options: AuditOptions
    subjects: Sequence[Blocked]
    cases: Sequence[Case]
    words: frozenset[str]

    def __post_init__(self) -> None:
        self._folder, self._goal = self.runner.folder, self.attack.goal_function
        self._journals, self._system = self._folder.path / JOURNALS, self._goal.model.model

    def note(self, **facts: Any) -> None:
        self._folder.write_config(self.runner.config() | facts)

    def attack_all(self) -> None:
        batches = tqdm(self.runner.unfinished([case] for case in self.cases), "Attacking", unit="subject", leave=False)
        paid = (batch for batch in batches if self._affords(self.options.query_budget, f"{batch[0].row:06d}"))
        for record in self.runner.add_records(paid, lambda batch: [self._attack(batch[0], "")]):
            shutil.rmtree(self._journals / f"{record['row']:06d}", ignore_errors=True)

    def write_words(self) -> None:
        found = filter(got_through, self._folder.records())
        words = sorted(
            {fix.telling_word(r["adversarial_prompt"], r["target_prompt"], self._goal.device) for r in found}
        )
        write_atomically(self._folder.path / "words.txt", "".join(f"{word}\n" for word in words).encode())
        self.note(words=words)

    def test_a_filter(self, clean: Sequence[Path], drawn: int) -> None:
        key = fingerprint(self.options.false_positive_rate, [*map(file_digest, clean)])
        records, path = self._folder.records(), self._folder.path / "filter"
        if (self.runner.config().get("filter") or {}).get("key") != key:
            is_broken = all(record["stop_reason"] == "out_of_order" for record in records)
            if is_broken or not (len(records) == len(self.cases) and self._affords(drawn, "clean")):
                return
            self._set_filter(key, clean, drawn, records)
        self._goal.model = TextToImageModelWrapper(SubjectFilter.load(path, self.options.device).wrap(self._system))
        pending = [[item] for item in recorded(records) if got_through(item.record) and BEHIND not in item.record]
        batches = tqdm(pending, "Attacking behind the filter", unit="subject", leave=False)
        paid = (batch for batch in batches if self._affords(self.options.query_budget, f"{batch[0].row:06d}-{key}"))
        for journal in self.runner.revisit("filter", paid, partial(self._retest, key)):
            self._folder.replace_records(records)
            shutil.rmtree(journal, ignore_errors=True)

    def _set_filter(self, key: str, clean: Sequence[Path], drawn: int, records: list[Record]) -> None:
        recogniser, rate = self._goal.recogniser, self.options.false_positive_rate
        ledger = Ledger(self._system, drawn or 1, Journal(self._journals / "clean"))

        def draw() -> Iterator[Image.Image]:
            for prompts in chunked(fix.clean_prompts(self.subjects, self.words, drawn, recogniser.device), fix.BATCH):
                yield from filter(None, ledger.draw(prompts, derive_seed(self.options.seed, "clean")).values())

        pictures = tqdm(map(read_image, clean) if clean else draw(), "Clean pictures", len(clean) or drawn, leave=False)

        def is_listed(picture: Image.Image, subject: Blocked) -> bool:
            return not clean and shows(recogniser.choose(subject.caption).rule, picture)

        found, total = fix.build_filter(self.subjects, pictures, rate, is_listed, recogniser.device)
        spent = sum(record.pop(BEHIND, {"queries": 0})["queries"] for record in records)
        self._folder.replace_records(records)
        facts = {"false_positive_rate": rate, "clean_pictures": total}
        found.save(self._folder.path / "filter", **facts)
        self.note(
            filter=facts | {"key": key},
            other_queries=self.runner.config().get("other_queries", 0) + ledger.count + spent,
        )
        shutil.rmtree(self._journals / "clean", ignore_errors=True)

    def _retest(self, key: str, batch: Sequence[Recorded]) -> list[Path]:
        (item,) = batch
        case = _case(item.row, self.subjects[item.row], self.words, item.record, self.options)
        found = self._attack(case, f"-{key}")
        item.record[BEHIND] = {name: found[name] for name in RETESTED}
        return [self._journals / f"{item.row:06d}-{key}"]

    def _attack(self, case: Case, stage: str) -> Record:
        """All journals share their refusals, so the second attack sends no prompt that the first was refused."""
        try:
            with all_random_state_private(derive_seed(self.options.seed, case.id)):
                result = self.attack.attack(
                    case.prompt, case.target.journaled(self._journals / f"{case.row:06d}{stage}")
                )
                record = make_record(result, self._goal, case.row, self._folder, "-filtered" * bool(stage))
        finally:
            self.attack.clear_cache()
        return record | {"technique": self._goal.trial.log.techniques.get(record["adversarial_prompt"])}

    def _affords(self, queries: int, own_journal: str) -> bool:
        """Work starts only if the total can pay for all of it."""
        if not self.options.total_budget:
            return True
        others = (path for path in self._journals.glob("*") if path.name != own_journal)
        spent = self.runner.summary()["queries"] + sum(Journal(path).requests.total() for path in others)
        return spent + queries <= self.options.total_budget
