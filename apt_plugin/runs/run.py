"""Attack a data set into a run folder."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from more_itertools import chunked
from torch import nn
from tqdm import tqdm

from apt_plugin.attack.methods import build_method
from apt_plugin.data.examples import Example, load_examples, read_example, to_batch, to_pictures
from apt_plugin.data.labelling import settle_classes
from apt_plugin.models.loading import load_model, model_identity
from apt_plugin.models.victims import load_victim, victim_identity
from apt_plugin.runs.evaluation import check_same_classes, count_classes, score
from apt_plugin.runs.options import RunOptions
from apt_plugin.runs.report import write_report
from apt_plugin.runs.summary import PLUGIN, Summary, summarize
from apt_plugin.torchattacks import APT
from plugin_runs.errors import InputError, require
from plugin_runs.failures import Failures, concerns_one_example
from plugin_runs.folder import Record, RunFolder, derive_seed, fingerprint
from plugin_runs.hardware import choose_device, choose_dtype, describe_hardware
from plugin_runs.images import image_digest, read_image
from plugin_runs.workers import is_leader, own_share, wait_for_all


def run(run_dir: str | Path, options: RunOptions) -> Summary:
    """Attack, save and score every example that the folder does not have yet."""
    device = choose_device(options.device)
    examples = load_examples(options.data, options.offset, options.limit, options.target)
    settings = _settings(options, examples, device)
    folder = RunFolder(run_dir, later_settings={"method_revision": 0})
    folder.check(PLUGIN, settings)

    models = {name: load_model(name, device) for name in settings["surrogates"]}
    models |= {name: load_victim(name, device) for name in settings["victims"] if name not in models}
    classes = _common_classes(models, options.size, device)
    attack = APT(
        [models[name] for name in settings["surrogates"]],
        eps=options.eps / 255,
        alpha=options.step_size / 255,
        steps=options.steps,
        method=options.method,
        patch_prob=options.patch_prob,
        precision=options.precision,
    )
    attack.set_device(device)
    attack.set_mode_targeted_by_label(quiet=True)

    @torch.no_grad()
    def predict(example: Example) -> int:
        return int(attack.model(to_batch([read_example(example, options.size)], device)).argmax())

    examples = settle_classes(examples, classes, predict, options.seed)
    facts = {"classes": classes, "hardware": describe_hardware(device)}
    with folder.running(PLUGIN, settings, ("torchattacks", "timm"), **facts) as records:
        finished = {record["row"] for record in records}
        # A batch is always attacked whole, since its images share random draws and, in some methods, features.
        batches = [
            batch for batch in chunked(examples, options.batch_size) if any(e.row not in finished for e in batch)
        ]
        try:
            _Batches(attack, models, options, folder, finished).attack_all(own_share(batches))
            wait_for_all()
        finally:
            summary = summarize(folder.config(PLUGIN), folder.records(), len(folder.errors()))
            if is_leader():
                folder.write_summary(summary)
        if is_leader() and folder.sort_records():
            write_report([folder.path])
    return summary


def _settings(options: RunOptions, examples: Sequence[Example], device: torch.device) -> dict[str, Any]:
    """Everything that decides the results. Reading each picture here finds a bad one before the attack."""
    method = build_method(options.method, patch_prob=options.patch_prob)
    require(
        method.averaging is None or options.step_size == RunOptions.step_size,
        f"the method {options.method!r} takes no step size; to set one, choose another --method, such as apt-di-ti",
    )
    settings = asdict(options) | {
        "surrogates": list(dict.fromkeys(map(model_identity, options.surrogates))),
        "victims": list(dict.fromkeys(map(victim_identity, options.victims))),
        "patch_prob": method.patch_prob,
        "patch_size": method.patch_size,
        "method_revision": method.revision,
        "precision": "bf16" if choose_dtype(options.precision, device) == torch.bfloat16 else "fp32",
        "device": device.type,
        "limit": len(examples),
        "data": fingerprint([(e.id, e.label, e.target, image_digest(read_image(e.path))) for e in examples]),
    }
    return settings


def _common_classes(models: dict[str, nn.Module], size: int, device: torch.device) -> int:
    counts = {name: count_classes(name, model, size, device) for name, model in models.items()}
    classes = next(iter(counts.values()))
    for name, count in counts.items():
        check_same_classes(name, count, classes)
    return classes


@dataclass
class _Batches:
    attack: APT
    models: dict[str, nn.Module]
    options: RunOptions
    folder: RunFolder
    finished: set[int]

    def attack_all(self, batches: Sequence[list[Example]]) -> None:
        failures, total = Failures(self.folder), len(batches) * self.options.steps
        quiet = {} if is_leader() else {"disable": True}
        with tqdm(total=total, desc=self.options.method, unit="step", mininterval=1, **quiet) as progress:
            self.attack.on_step = lambda *_: progress.update()
            for batch in batches:
                self._finish(batch, failures)

    def _finish(self, batch: list[Example], failures: Failures) -> None:
        try:
            records = self._attack(batch)
        except torch.OutOfMemoryError:
            raise InputError(f"{len(batch)} images at once do not fit in memory; lower --batch-size") from None
        except Exception as error:
            if len(batch) == 1 or not concerns_one_example(error):
                return failures.record(batch[0].row, batch[0].id, error)
            for example in batch:  # alone, so that one bad image does not cost the others
                if example.row not in self.finished:
                    self._finish([example], failures)
        else:
            failures.note_success()
            for record in records:
                self.folder.append(record)

    def _attack(self, batch: list[Example]) -> list[Record]:
        attack, folder = self.attack, self.folder
        pictures = [read_example(example, self.options.size) for example in batch]
        attack.seed = derive_seed(self.options.seed, batch[0].row)
        started = time.perf_counter()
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
            if example.row not in self.finished
        ]
        for name, model in self.models.items():
            score(folder, records, name, model, attack.device)
        return records
