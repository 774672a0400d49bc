"""Attack a data set into a run folder."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from more_itertools import chunked, consume
from tqdm import tqdm

from apt_plugin.attack.methods import build_method
from apt_plugin.data.classes import IMAGENET_CLASSES, read_class_names, usual_targets
from apt_plugin.data.examples import Example, load_examples
from apt_plugin.data.labelling import draw_targets, settle_classes
from apt_plugin.data.pictures import read_square, to_batch, to_pictures
from apt_plugin.models.hints import Hints
from apt_plugin.models.named import Model, NamedModel, load, name_of
from apt_plugin.runs.kinds import APT_RUNS
from apt_plugin.runs.options import PAPER_SIZE, RunOptions
from apt_plugin.runs.scoring import check_same_classes, distinct, score, score_finished
from apt_plugin.runs.summary import Summary
from apt_plugin.runs.versions import take_known_name
from apt_plugin.surrogate import Surrogate, borrowed
from apt_plugin.torchattacks import APT
from plugin_runs.errors import InputError, require
from plugin_runs.folder import Record, derive_seed, fingerprint
from plugin_runs.hardware import choose_device, describe_hardware, fitting_in_memory, precision_name, resolve_precision
from plugin_runs.images import image_digest, read_image
from plugin_runs.plan import Plan
from plugin_runs.runner import Runner
from plugin_runs.workers import is_leader


def run(run_dir: str | Path, options: RunOptions | None = None, **changes: Any) -> Summary:
    """`apt-attack run`: attack, save and score what the folder does not have yet. Keywords are `RunOptions`' fields."""
    options = replace(options or RunOptions(), **changes)
    runner, device = Runner(APT_RUNS, run_dir), choose_device(options.device)
    examples = load_examples(options.data, options.offset, options.limit, options.target)
    settings = _settings(options, examples, device)
    runner.check(Plan(settings))
    with ExitStack() as stack:
        named = distinct([*options.surrogates, *options.victims], stack)
        names = settings["classes"] or []
        models, hints = _load(named, examples, names, options, settings["size"], device)
        surrogates = models[: len(set(map(name_of, options.surrogates)))]
        for model in models:
            check_same_classes(model, models[0].classes)
            if runner.folder.has_results:
                take_known_name(model, runner.config())
        job = _Job(runner, options, settings["size"], surrogates, models, hints.class_names)
        examples = settle_classes(examples, hints.classes, job.predict, names)
        job.attack_all(draw_targets(examples, usual_targets(hints.classes), options.seed), settings)
    return runner.summary()


def _load(
    named: Sequence[Model],
    examples: Sequence[Example],
    names: Sequence[str],
    options: RunOptions,
    size: int,
    device: torch.device,
) -> tuple[list[NamedModel], Hints]:
    """The first model says how many classes there are, which a function of labels cannot."""

    def one(model: Model) -> NamedModel:
        return NamedModel(name_of(model), load(model, device, hints), (size, size), device)

    hints = Hints(names, len(names) or IMAGENET_CLASSES, options.mean, options.std)
    first = one(named[0])
    require(len(names) in (0, first.classes), f"--classes has {len(names)} names, and the surrogate {first.classes}")
    folders = examples[0].class_folders
    if not names and len(folders) == first.classes != IMAGENET_CLASSES and not all(map(str.isdecimal, folders)):
        names = folders
    hints = replace(hints, class_names=names, classes=first.classes)
    return [first, *map(one, named[1:])], hints


def _settings(options: RunOptions, examples: Sequence[Example], device: torch.device) -> dict[str, Any]:
    """What decides the results, besides the surrogates. Reading each picture here finds a bad one before the attack."""
    method = build_method(options.method, patch_prob=options.patch_prob)
    require(
        method.averaging is None or options.step_size == RunOptions.step_size,
        f"the method {options.method!r} takes no step size; to set one, choose another --method, such as apt-di-ti",
    )
    pictures = (read_image(example.path) for example in examples)
    digests, sides = zip(*((image_digest(picture), min(picture.size)) for picture in pictures), strict=True)
    plain = ("method", "eps", "step_size", "steps", "offset", "seed", "target")
    return {name: getattr(options, name) for name in plain} | {
        "size": options.size or min(PAPER_SIZE, max(sides)),
        "patch_prob": method.patch_prob,
        "patch_size": method.patch_size,
        "method_revision": method.revision,
        "precision": resolve_precision(options.precision, device),
        "device": device.type,
        "classes": read_class_names(options.classes) if options.classes else None,
        "limit": len(examples),
        "data": fingerprint([(e.id, e.label, e.target) for e in examples], digests, examples[0].class_folders),
    }


@dataclass
class _Job:
    runner: Runner
    options: RunOptions
    size: int
    surrogates: list[NamedModel]
    models: list[NamedModel]  # the surrogates, then the other victims
    class_names: Sequence[str]

    def predict(self, example: Example) -> int:
        picture = read_square(example.path, self.size)
        return int(torch.stack([model.logits([picture]) for model in self.surrogates]).mean(0).argmax())

    def attack_all(self, examples: Sequence[Example], settings: dict[str, Any]) -> None:
        options, runner = self.options, self.runner
        skipped = [example.id for example in examples if example.label == example.target]
        examples = [example for example in examples if example.label != example.target]
        require(examples, f"every picture is in the target class already, as {skipped[:1]} is")
        plan = self._plan(examples[0], settings, skipped)
        with runner.running(plan, catch_up=self._score_finished):
            # A batch is always attacked whole, since its images share random draws and, in some methods, features.
            batches = runner.unfinished(chunked(examples, options.batch_size))
            total = len(batches) * options.steps
            quiet = {} if is_leader() else {"disable": True}
            with tqdm(total=total, desc=options.method, unit="step", mininterval=1, **quiet) as progress:
                consume(runner.add_records(batches, partial(self._attack, self._make_attack(progress.update))))

    def _score_finished(self) -> None:
        for model in self.models:
            score_finished(self.runner, model)

    def _plan(self, example: Example, settings: dict[str, Any], skipped: list[str]) -> Plan:
        surrogates = self.surrogates
        roles = [f"surrogate {number}" for number in range(1, len(surrogates) + 1)] if surrogates[1:] else ["surrogate"]
        return Plan(
            settings | {"surrogate_count": len(surrogates)},
            {role: model.identity for role, model in zip(roles, surrogates, strict=True)},
            labels={
                "surrogates": [model.name for model in surrogates],
                "victims": [model.name for model in self.models[len(surrogates) :]],
                "batch_size": self.options.batch_size,
            },
            facts={
                "classes": surrogates[0].classes,
                "class_names": self.class_names,
                "skipped": skipped,
                "applied": {model.name: self._applied_to(model, example) for model in surrogates},
                "hardware": describe_hardware(surrogates[0].device),
            },
        )

    def _applied_to(self, model: NamedModel, example: Example) -> dict[str, Any]:
        """This also finds a surrogate without a gradient, before anything is written."""
        method = build_method(self.options.method)
        image = to_batch([read_square(example.path, self.size).convert(self.surrogates[0].mode)] * 2, model.device)
        try:
            with torch.inference_mode(False), torch.enable_grad(), borrowed(model.module):
                surrogate = Surrogate(model.module, image, self.options.precision, full_view=method.full_view(image))
        except InputError as error:
            raise InputError(f"the surrogate {model.name!r} cannot be used: {error}") from error
        missing = [
            part for member in surrogate.members if method.features for part in method.features.missing_on(member)
        ]
        return {"precision": precision_name(surrogate.members[0].dtype), "missing": list(dict.fromkeys(missing))}

    def _make_attack(self, note_step: Callable[[], object]) -> APT:
        options = self.options
        attack = APT(
            [model.module for model in self.surrogates],
            eps=options.eps / 255,
            alpha=options.step_size / 255,
            steps=options.steps,
            method=options.method,
            patch_prob=options.patch_prob,
            precision=options.precision,
            on_step=lambda *_: note_step(),
        )
        attack.set_device(self.surrogates[0].device)
        attack.set_mode_targeted_by_label(quiet=True)
        return attack

    def _attack(self, attack: APT, batch: Sequence[Example]) -> list[Record]:
        folder = self.runner.folder
        pictures = [read_square(example.path, self.size).convert(self.surrogates[0].mode) for example in batch]
        attack.seed = derive_seed(self.options.seed, batch[0].row)
        started = time.perf_counter()
        with fitting_in_memory(len(batch)):
            results = to_pictures(attack(to_batch(pictures, attack.device), torch.tensor([e.target for e in batch])))
        seconds = (time.perf_counter() - started) / len(batch)
        records = [
            {
                "id": example.id,
                "row": example.row,
                "label": example.label,
                "model_labelled": example.model_labelled,
                "target": example.target,
                "image": folder.save_image(example.row, "adversarial", result),
                "clean_image": folder.save_image(example.row, "clean", picture),
                "seconds": round(seconds, 3),
            }
            for example, picture, result in zip(batch, pictures, results, strict=True)
            if example.row not in self.runner.finished
        ]
        for model in self.models:
            score(folder, records, model)
        return records
