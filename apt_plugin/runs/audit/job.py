"""Make and score an audit's pictures."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from more_itertools import chunked, map_reduce
from PIL import Image
from torch import Tensor

from apt_plugin.data.examples import Example
from apt_plugin.data.pictures import to_batch, to_pictures
from apt_plugin.models.named import NamedModel
from apt_plugin.runs.audit import white_box
from apt_plugin.runs.audit.baseline import Baseline
from apt_plugin.runs.audit.options import NOISE, WHITE_BOX, AuditOptions, record_row
from apt_plugin.runs.audit.outsider import Outsider
from apt_plugin.runs.audit.subject import Subject
from apt_plugin.runs.scoring import score
from plugin_runs.folder import Record, RunFolder, derive_seed
from plugin_runs.hardware import fitting_in_memory
from plugin_runs.runner import Runner


@dataclass(frozen=True)
class Task:
    position: int  # of the picture, among those that are attacked
    example: Example
    attacker: str
    eps: int

    @property
    def row(self) -> int:
        return record_row(self.position, self.attacker, self.eps)

    @property
    def id(self) -> str:
        return self.example.id


def plan_batches(
    subject: Subject, examples: Sequence[Example], attackers: Sequence[str], options: AuditOptions
) -> Iterator[list[Task]]:
    """Pictures of one shape share a batch. The largest eps comes first, since the gate judges it."""
    shapes = map_reduce(enumerate(examples), lambda pair: subject.read(pair[1]).size)
    groups = [group for alike in shapes.values() for group in chunked(alike, options.batch_size)]
    for eps, group, attacker in product(sorted(set(map(int, options.eps)), reverse=True), groups, attackers):
        tasks = [Task(position, example, attacker, eps) for position, example in group]
        yield from chunked(tasks, 1 if attacker == WHITE_BOX else len(tasks))


@dataclass(frozen=True)
class Job:
    runner: Runner
    subject: Subject
    options: AuditOptions
    outsider: Outsider | None
    filtered: Sequence[NamedModel]  # the model behind each filter
    baseline: Baseline | None
    recipe: str  # all that the outsider's pictures depend on

    def needs_steps(self, batch: Sequence[Task]) -> bool:
        return batch[0].attacker not in (NOISE, WHITE_BOX) and not self._earlier_pictures(batch)

    def clean(self, batch: Sequence[Task]) -> Tensor:
        return to_batch([self.subject.read(task.example) for task in batch], self.subject.model.device)

    def do(self, note_step: Callable[[], object], batch: Sequence[Task]) -> list[Record]:
        folder, model, clean = self.runner.folder, self.subject.model, self.clean(batch)
        started = time.perf_counter()
        with fitting_in_memory(len(batch)):
            made = self._attack(batch, clean, note_step)
        seconds = round((time.perf_counter() - started) / len(batch), 3)
        extras: list[Record] = [{"seconds": seconds}] * len(batch)
        is_outsider = batch[0].attacker not in (NOISE, WHITE_BOX)
        if is_outsider and self.outsider:
            fooled = self.outsider.fools_surrogates(to_batch(made, model.device), [task.example for task in batch])
            extras = [{"seconds": seconds, "fools_surrogates": found} for found in fooled]
        records = [
            _record(folder, task, before, after) | extra
            for task, before, after, extra in zip(batch, to_pictures(clean), made, extras, strict=True)
            if task.row not in self.runner.finished
        ]
        for scorer in (model, *(self.filtered if is_outsider else ())):
            score(folder, records, scorer)
        return records

    def _attack(self, batch: Sequence[Task], clean: Tensor, note_step: Callable[[], object]) -> list[Image.Image]:
        first, examples = batch[0], [task.example for task in batch]
        seed = derive_seed(self.options.seed, first.row)
        if first.attacker == NOISE:
            signs = torch.randint(2, clean.shape, generator=torch.Generator().manual_seed(seed)).to(clean) * 2 - 1
            return to_pictures((clean + signs * first.eps / 255).clamp(0, 1))
        if first.attacker == WHITE_BOX:
            label, target = int(first.example.label or 0), first.example.target
            goal = None if target is None else int(target)
            return to_pictures(white_box.attack(self.subject.model, clean, label, goal, first.eps, seed))
        assert self.outsider
        if earlier := self._earlier_pictures(batch):
            return earlier
        steps = self.options.steps
        return to_pictures(self.outsider.attack(first.attacker, clean, examples, first.eps, steps, seed, note_step))

    def _earlier_pictures(self, batch: Sequence[Task]) -> list[Image.Image] | None:
        return self.baseline.pictures([task.row for task in batch], self.recipe) if self.baseline else None


def _record(folder: RunFolder, task: Task, clean: Image.Image, adversarial: Image.Image) -> Record:
    return {
        "id": task.id,
        "row": task.row,
        "attacker": task.attacker,
        "eps": task.eps,
        "label": task.example.label,
        "model_labelled": False,
        "target": task.example.target,
        "image": folder.save_image(task.row, "adversarial", adversarial),
        "clean_image": folder.save_image(record_row(task.position, NOISE, 0), "clean", clean),
    }
