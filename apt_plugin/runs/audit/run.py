"""An audit, from its checks to its folder."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from more_itertools import consume
from torch import nn
from tqdm import tqdm

from apt_plugin.data.classes import IMAGENET_CLASSES
from apt_plugin.data.examples import Example
from apt_plugin.data.pictures import to_batch
from apt_plugin.models.classifier import Ensemble
from apt_plugin.models.files import OnnxModel
from apt_plugin.models.hints import check_normalization
from apt_plugin.models.named import Model, NamedModel, name_of
from apt_plugin.models.victims import Filter
from apt_plugin.runs.audit import white_box
from apt_plugin.runs.audit.baseline import Baseline
from apt_plugin.runs.audit.clean_check import check_clean, has_skill
from apt_plugin.runs.audit.job import Job, Task, plan_batches
from apt_plugin.runs.audit.options import ALL_ATTACKERS, EXPECTING, FILTERS, NOISE, OUTSIDER, WHITE_BOX, AuditOptions
from apt_plugin.runs.audit.outsider import FOR_FITTED_HEADS, METHOD, Outsider, fit, load_backbones
from apt_plugin.runs.audit.subject import Subject, open_subject, read_labelled
from apt_plugin.runs.kinds import AUDITS
from apt_plugin.runs.scoring import distinct, score_finished
from apt_plugin.runs.summary import Summary
from plugin_runs.contents import identify
from plugin_runs.folder import fingerprint
from plugin_runs.hardware import choose_device, describe_hardware, resolve_precision
from plugin_runs.images import image_digest, read_image
from plugin_runs.plan import Plan
from plugin_runs.rates import format_rate, rate
from plugin_runs.runner import Runner
from plugin_runs.showing import tell
from plugin_runs.workers import is_leader

LEAST_SURROGATE_SKILL = 0.5  # the share of the way from guessing to perfection
BACKBONES = "set of backbones"  # an audit has none until it has an outsider
GRADIENT_PROBES, IMAGENET_SAMPLE = 4, 64
PASSES_PER_GRADIENT = 3  # what a white-box step costs, in predictions


def audit(model: Model, data: str | Path, run_dir: str | Path, **settings: Any) -> Summary:
    """`apt-attack audit`. The keywords are `AuditOptions`' fields. The summary's `finding` is the answer."""
    options = AuditOptions(**settings)
    check_normalization(options.mean, options.std, [model])
    runner, device = Runner(AUDITS, run_dir), choose_device(options.device)
    examples = read_labelled(data, options.target)
    fixed = _settings(options, examples, device)
    runner.check(Plan(fixed))
    baseline = Baseline(options.baseline, fixed) if options.baseline else None
    with ExitStack() as stack:
        distinct([model], stack)
        subject = open_subject(model, examples, options, device)
        if runner.folder.has_results:
            subject.model.name = runner.config()["settings"]["model"]  # its identity decides whether it is the same
        _audit(runner, subject, options, fixed, baseline)
    return runner.summary()


def _settings(options: AuditOptions, examples: Sequence[Example], device: torch.device) -> dict[str, Any]:
    """What decides the results, besides the models. Reading each picture here finds a bad one before the attack."""
    contents = [(e.id, e.label, e.target, image_digest(read_image(e.path))) for e in examples]
    return {
        "data": fingerprint(contents),
        "goal": "untargeted" if options.untargeted else "targeted",
        "target": options.target,
        "steps": options.steps,
        "seed": options.seed,
        "method_revision": METHOD.revision,
        "precision": resolve_precision("auto", device),
        "device": device.type,
    }


def _audit(
    runner: Runner, subject: Subject, options: AuditOptions, fixed: dict[str, Any], baseline: Baseline | None
) -> None:
    model, examples = subject.model, subject.to_attack(options)
    fixed = fixed | {"size": subject.frame.size, "class_order": fingerprint(subject.names)}
    runner.check(Plan(fixed, {"model": model.identity}))
    facts: dict[str, Any] = {"clean": check_clean(subject), "gradient": _gradient(subject), "surrogate_fit": None}
    tell(f"Clean accuracy: {format_rate(facts['clean']['accuracy'])}")
    wanted = {*options.attackers, *map(EXPECTING.get, options.expect)} - {WHITE_BOX if facts["gradient"] else ""}
    attackers = [] if facts["clean"]["is_constant"] else [name for name in ALL_ATTACKERS if name in wanted]

    outsider, identities = None, {"model": model.identity}
    if set(attackers) - {NOISE, WHITE_BOX}:
        backbones = load_backbones(options.backbones, model.device, own_heads=subject.is_imagenet)
        identities[BACKBONES] = {"weights": [identify(backbone)["weights"] for backbone in backbones]}
        outsider, facts["surrogate_fit"] = _make_outsider(subject, backbones, not options.untargeted)
    recipe = fingerprint(fixed | {"class_order": subject.is_imagenet}, identities.get(BACKBONES), model.mode)
    filtered = [model.behind(Filter(*setting), "@{}={}".format(*setting)) for setting in FILTERS.items() if outsider]
    job = Job(runner, subject, options, outsider, filtered, baseline, recipe)

    scope = {"eps": sorted(set(map(int, options.eps))), "attackers": attackers, "limit": len(examples)}
    labels = scope | {"model": model.name, "surrogates": list(map(name_of, options.backbones))}
    facts |= {"classes": model.classes, "class_names": subject.names, "hardware": describe_hardware(model.device)}
    facts |= {"fail_above": options.fail_above, "baseline": baseline.describe() if baseline else None}
    plan = Plan(fixed, identities, labels, facts | {"recipe": recipe})
    known = runner.config()["identities"] if runner.folder.has_results else identities
    checked = replace(plan, identities={role: identities[role] for role in identities if role in known})
    with runner.running(checked, catch_up=partial(_catch_up, runner, plan, [model, *filtered])):
        batches = runner.unfinished(plan_batches(subject, examples, attackers, options))
        slow = list(filter(job.needs_steps, batches))
        if batches:
            tell(_expected_time(job, batches, slow, facts["clean"]["seconds"]))
        quiet = {} if is_leader() and slow else {"disable": True}
        with tqdm(total=len(slow) * options.steps, desc=OUTSIDER, unit="step", mininterval=1, **quiet) as progress:
            consume(runner.add_records(batches, partial(job.do, progress.update)))


def _gradient(subject: Subject) -> str | None:
    """Why there can be no white box, if there cannot."""
    model = subject.model
    if model.is_opaque or any(isinstance(part, OnnxModel) for part in model.module.modules()):
        return "unavailable"
    probes = subject.examples[:GRADIENT_PROBES]
    images = [to_batch([subject.read(example)], model.device) for example in probes]
    return white_box.gradient_fault(model, images, [int(example.label or 0) for example in probes])


@torch.no_grad()
def _make_outsider(subject: Subject, backbones: list[nn.Module], targeted: bool) -> tuple[Outsider, dict[str, Any]]:
    """For ImageNet's classes, the public models keep their own heads."""
    device = subject.model.device
    if subject.is_imagenet:
        surrogates, classes, ensemble = backbones, list(range(IMAGENET_CLASSES)), Ensemble(backbones)
        sample = subject.examples[:IMAGENET_SAMPLE]
        accuracy = rate(
            int(ensemble(to_batch([subject.frame.read(e.path)], device)).argmax()) == e.label for e in sample
        )
    else:
        classes, places = list(subject.present), {index: place for place, index in enumerate(subject.present)}
        labels = [places[int(example.label or 0)] for example in subject.examples]
        found = fit(backbones, subject.examples, labels, subject.frame, device)
        surrogates, accuracy = found.surrogates, found.accuracy
    is_fair = has_skill(accuracy["rate"] or 0, len(classes), LEAST_SURROGATE_SKILL)
    method = FOR_FITTED_HEADS if targeted and not subject.is_imagenet else METHOD
    return Outsider(surrogates, classes, targeted, method), {"accuracy": accuracy, "is_fair": is_fair}


def _catch_up(runner: Runner, plan: Plan, scorers: Sequence[NamedModel]) -> None:
    """An audit may be continued with more pictures, attackers or eps, and with another gate or baseline."""
    config = runner.config()
    now = plan.as_config()
    runner.folder.write_config(config | now | {"identities": config["identities"] | now["identities"]})
    for scorer in scorers:
        score_finished(runner, scorer, bool if scorer is scorers[0] else lambda record: "fools_surrogates" in record)


def _expected_time(
    job: Job, batches: Sequence[Sequence[Task]], slow: Sequence[Sequence[Task]], predicting: float
) -> str:
    seconds = predicting * (1 + len(job.filtered)) * sum(map(len, batches))
    for attacker in dict.fromkeys(batch[0].attacker for batch in slow):
        own = [batch for batch in slow if batch[0].attacker == attacker]
        assert job.outsider
        step = job.outsider.seconds_per_step(attacker, job.clean(own[0]), [task.example for task in own[0]])
        seconds += step * job.options.steps * sum(map(len, own))
    most = sum(batch[0].attacker == WHITE_BOX for batch in batches) * white_box.STEPS * PASSES_PER_GRADIENT * predicting
    more = f", and up to {math.ceil(most / 60)} more if the model resists the white box" if most else ""
    return f"Expected time: about {math.ceil(seconds / 60)} min{more}."
