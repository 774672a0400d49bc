"""Attack a data set into a run folder."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from apt_plugin.data import Example, load_examples, read_example, to_batch, to_pictures
from apt_plugin.evaluation import check_same_classes, count_classes, score
from apt_plugin.methods import build_method
from apt_plugin.models import load_model, model_identity
from apt_plugin.options import RunOptions
from apt_plugin.summary import PLUGIN, Summary, summarize
from apt_plugin.torchattacks import APT
from apt_plugin.victims import load_victim, victim_identity
from plugin_runs.errors import require
from plugin_runs.folder import Record, RunFolder, derive_seed, fingerprint
from plugin_runs.hardware import choose_device, choose_dtype, describe_hardware
from plugin_runs.images import image_digest, read_image


def run(run_dir: str | Path, options: RunOptions) -> Summary:
    """Attack, save and score every example that the folder does not have yet."""
    device = choose_device(options.device)
    examples = load_examples(options.data, options.offset, options.limit)
    settings = _settings(options, examples, device)
    folder = RunFolder(run_dir)
    folder.check(PLUGIN, settings)

    models = {name: load_model(name, device) for name in settings["surrogates"]}
    models |= {name: load_victim(name, device) for name in settings["victims"] if name not in models}
    classes = _check_classes(models, examples, options.size, device)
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

    with folder:
        records = folder.begin(
            PLUGIN, settings, ("torchattacks", "timm"), classes=classes, hardware=describe_hardware(device)
        )
        finished = {record["row"] for record in records}
        batches = [
            examples[start : start + options.batch_size] for start in range(0, len(examples), options.batch_size)
        ]
        batches = [batch for batch in batches if any(example.row not in finished for example in batch)]
        with tqdm(total=len(batches) * options.steps, desc=options.method, unit="step", mininterval=1) as progress:
            attack.on_step = lambda *_: progress.update()
            for batch in batches:
                new_records = _attack_batch(attack, batch, options, folder)
                for name, model in models.items():
                    score(folder, new_records, name, model, device)
                for record in new_records:
                    if record["row"] not in finished:
                        folder.append(record)
                        records.append(record)
                folder.write_summary(summarize(folder.config(PLUGIN), records))
        summary = summarize(folder.config(PLUGIN), records)
        folder.write_summary(summary)
    return summary


def _settings(options: RunOptions, examples: Sequence[Example], device: torch.device) -> dict[str, Any]:
    """Everything that decides the results. Reading each picture here finds a bad one before the attack."""
    method = build_method(options.method, patch_prob=options.patch_prob)
    require(
        method.reach is None or options.step_size == RunOptions.step_size,
        f"the method {options.method!r} takes no step size; to set one, choose another --method, such as apt-di-ti",
    )
    settings = asdict(options) | {
        "surrogates": list(dict.fromkeys(map(model_identity, options.surrogates))),
        "victims": list(dict.fromkeys(map(victim_identity, options.victims))),
        "patch_prob": method.patch_prob,
        "patch_size": method.patch_size,
        "precision": "bf16" if choose_dtype(options.precision, device) == torch.bfloat16 else "fp32",
        "device": device.type,
        "limit": len(examples),
        "data": fingerprint([(e.id, e.label, e.target, image_digest(read_image(e.path))) for e in examples]),
    }
    return settings


def _check_classes(models: dict[str, nn.Module], examples: Sequence[Example], size: int, device: torch.device) -> int:
    counts = {name: count_classes(name, model, size, device) for name, model in models.items()}
    classes = next(iter(counts.values()))
    for name, count in counts.items():
        check_same_classes(name, count, classes)
    for example in examples:
        highest = max(example.label, example.target)
        require(highest < classes, f"{example.id}: class {highest} is outside the models' classes, 0 to {classes - 1}")
    return classes


def _attack_batch(attack: APT, batch: Sequence[Example], options: RunOptions, folder: RunFolder) -> list[Record]:
    pictures = [read_example(example, options.size) for example in batch]
    attack.seed = derive_seed(options.seed, batch[0].row)
    started = time.perf_counter()
    results = to_pictures(
        attack(to_batch(pictures, attack.device), torch.tensor([example.target for example in batch]))
    )
    seconds = (time.perf_counter() - started) / len(batch)
    return [
        {
            "id": example.id,
            "row": example.row,
            "label": example.label,
            "target": example.target,
            "image": folder.save_image(example.row, "adversarial", result),
            "clean_image": folder.save_image(example.row, "clean", picture),
            "seconds": round(seconds, 3),
        }
        for example, picture, result in zip(batch, pictures, results, strict=True)
    ]
