"""A step never waits for the host, and a GPU gives the CPU's results."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_generators import save_pipeline, sdxl, stable_diffusion
from tiny_models import cnn, other_cnn, pictures, save_pictures, vit, wrong_labels
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from apt_plugin import APT, run
from apt_plugin.attack import loop
from apt_plugin.attack.features import FeatureChanges
from apt_plugin.attack.losses import logit_loss
from apt_plugin.attack.methods import METHODS
from apt_plugin.surrogate import Surrogate, checks, network
from plugin_runs import hardware
from plugin_runs.seeding import private_random_state
from riatig_plugin.generators import load_generator
from riatig_plugin.generators.white_box import word_gradient_norms

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
WARM_UP, STEPS = 12, 24  # the first pass at each size measures the model


class Crossings(TorchDispatchMode):
    """Tensors on `meta` stand for a GPU's. They have no values, so each one that is read is 1."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        if operation is torch.ops.aten._local_scalar_dense.default and given[0].is_meta:
            self.found.append(operation)
            return 1
        result = operation(*args, **(kwargs or {}))
        tensors = [value for value in (*given, *tree_leaves(result)) if isinstance(value, torch.Tensor) and value.ndim]
        if len({tensor.device for tensor in tensors}) > 1:
            self.found.append(operation)
        return result


@pytest.mark.parametrize("name", METHODS)
def test_a_step_copies_nothing_between_host_and_device(name, monkeypatch):
    monkeypatch.setattr(network, "choose_form", lambda *_, **__: checks.Form(True, torch.float32))
    monkeypatch.setattr(loop, "check_labels", lambda *_: None)
    monkeypatch.setattr(network, "private_random_state", lambda *_, **__: private_random_state(None, None))
    method, images, counts = METHODS[name], pictures(2, 32).to("meta"), []
    if name == "cfm-rdi-ti":
        method = replace(method, features=FeatureChanges(mix_prob=1))
    with Crossings() as crossings:
        surrogate = Surrogate(cnn().to("meta"), images, "fp32")
        settings = (torch.tensor([0, 1]).to("meta"), True, loop.Budget(0.1, 0.01, STEPS), method)
        loop.perturb(surrogate, images, *settings, on_step=lambda *_: counts.append(len(crossings.found)))
    assert counts[0] > 0 and crossings.found[counts[WARM_UP] : counts[-1]] == []


def test_a_worker_makes_its_own_gpu_the_current_one(monkeypatch):
    chosen = []
    monkeypatch.setattr(hardware, "local_rank", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch, "empty", lambda *_, device: torch.zeros(0))
    hardware.choose_device("cuda")
    assert chosen == [3]


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("build", [cnn, vit])
def test_a_gpus_gradient_is_the_cpus(build, precision):
    gradients = []
    for device, chosen in (("cpu", "fp32"), ("cuda", precision)):
        images, labels = pictures(2, 32).to(device), torch.tensor([1, 2], device=device)
        surrogate = Surrogate(build().to(device), images, chosen)
        assert surrogate.is_tuned
        gradients.append(surrogate.gradient(images, labels, logit_loss).cpu().flatten())
    assert torch.cosine_similarity(*gradients, 0) > 0.95


@needs_gpu
@pytest.mark.parametrize("name", METHODS)
def test_each_method_succeeds_on_a_gpu_without_waiting_for_it(name):
    def forbid_waiting(*_):
        torch.cuda.set_sync_debug_mode("error" if WARM_UP <= next(steps) < 59 else "default")

    model, images, steps = cnn().cuda(), pictures(4, 32).cuda(), iter(range(60))
    targets, state = wrong_labels(model, images), torch.cuda.get_rng_state()
    attack = APT(model, eps=0.2, alpha=0.02, steps=60, method=name, seed=0, on_step=forbid_waiting)
    attack.set_mode_targeted_by_label(quiet=True)
    try:
        adversarial = attack(images, targets)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (model(adversarial) - model(images))[range(4), targets].min() > 0
    assert (adversarial - images).abs().max() <= 0.2 + 1e-6 and torch.equal(state, torch.cuda.get_rng_state())


@needs_gpu
def test_a_seed_repeats_a_gpus_draws():
    draws = []
    for seed in (1, 1, 2):
        with private_random_state(hardware.choose_device("cuda"), seed):
            draws.append(torch.rand(4, device="cuda").tolist())
    assert draws[0] == draws[1] != draws[2]


@needs_gpu
def test_a_run_on_a_gpu(tmp_path):
    save_pictures(tmp_path / "photos", pictures(4, 32))
    models = [cnn(), vit(), other_cnn()]
    for model, name in zip(models, ("cnn", "vit", "victim"), strict=True):
        model.name = name
    options = {"data": tmp_path / "photos", "surrogates": models[:2], "victims": models[2:], "eps": 48, "steps": 60}
    summary = run(tmp_path / "run", device="cuda", **options)
    assert summary["models"]["cnn"]["targeted"]["count"] >= 3 and not summary["errors"]
    assert run(tmp_path / "run", device="cuda", **options) == summary


@needs_gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", [stable_diffusion, sdxl])
def test_a_pipeline_on_a_gpu_draws_the_cpus_picture(family, tmp_path):
    spec, quick = save_pipeline(family, tmp_path), {"steps": 2, "size": 16}
    on_cpu, on_gpu = (load_generator(spec, **quick, device=device, dtype="fp32") for device in ("cpu", "cuda"))
    expected, found = (np.asarray(generator(["a cow"], 0)[0], int) for generator in (on_cpu, on_gpu))
    assert np.abs(found - expected).mean() < 1 < expected.std()
    half = load_generator(spec, **quick, device="cuda")
    assert half.pipeline.unet.dtype == torch.float16 and np.asarray(half(["a cow"], 0)[0]).std() > 1
    assert min(word_gradient_norms(half, "old men", [(0, 3), (4, 7)], 0, torch.sum)) > 0
