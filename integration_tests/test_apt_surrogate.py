import copy
import gc
import random
import weakref

import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import CLASSES, cnn, pictures, seeded
from torch import nn

from apt_plugin import APT
from apt_plugin.attack.losses import logit_loss
from apt_plugin.surrogate import Surrogate, borrowed, gradient, network, onednn
from apt_plugin.surrogate.layers import FusedConv

LABELS = torch.tensor([1, 2])


def own_gradient(model, images):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(logit_loss(model(images), LABELS).sum(), images)[0]


def check_gradient(model, size=16, precision="fp32", tolerance=0.02):
    """Assert that the surrogate's gradient is the model's own, and return whether it was tuned."""
    images = pictures(2, size)
    expected = own_gradient(model, images)
    with borrowed(model):
        surrogate = Surrogate(model, images, precision)
        error = (surrogate.gradient(images, LABELS, logit_loss) - expected).norm()
    assert expected.norm() > 0 and error <= tolerance * expected.norm()
    return surrogate.is_tuned


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet18", {}),
        ("densenet121", {}),
        ("mobilenetv2_050", {}),
        ("tf_efficientnet_lite0", {}),
        ("convnext_atto", {}),
        ("vit_tiny_patch16_224", {"img_size": 64, "depth": 2}),
    ],
)
def test_timm_families_are_tuned_and_keep_their_gradient(name, options):
    assert check_gradient(
        seeded(lambda: timm.create_model(name, num_classes=CLASSES, **options)), size=64, tolerance=0.05
    )


def test_bf16_stays_close():
    assert check_gradient(cnn(), precision="bf16", tolerance=0.2)


def test_the_path_without_onednn_which_gpus_take(monkeypatch):
    monkeypatch.setattr(onednn, "supports", lambda dtype: False)
    assert check_gradient(cnn())


@given(
    channels=st.sampled_from([3, 6]),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.sampled_from([1, 2, 3, (1, 2)]),
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 3]),
    sides=st.lists(st.tuples(st.integers(10, 17), st.integers(10, 17)), min_size=2, max_size=2),
)
def test_a_fused_convolution_equals_the_original(channels, kernel, stride, padding, dilation, groups, sides):
    conv = nn.Conv2d(channels, 6, kernel, stride, padding, dilation, groups)
    fused = FusedConv(conv, None, relu=True, dtype=torch.float32)
    for side in sides:
        x = torch.randn(2, channels, *side, requires_grad=True)
        residual = torch.randn_like(conv(x), requires_grad=True)
        outputs = ((conv(x) + residual).relu(), fused(x, residual))
        torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
        gradients = [torch.autograd.grad(y.square().sum(), (x, residual)) for y in outputs]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(height=st.integers(1, 7), width=st.integers(1, 4), has_residual=st.booleans())
def test_winograd_equals_the_original(height, width, has_residual):
    conv = nn.Conv2d(256, 258, 3, padding=1)
    fused = FusedConv(conv, None, relu=True, dtype=torch.float32)
    x = torch.randn(2, 256, height, width, requires_grad=True)
    residual = torch.randn_like(conv(x)) if has_residual else None
    outputs = ((conv(x) + (residual if has_residual else 0)).relu(), fused(x, residual))
    assert isinstance(fused.convolve, onednn.WinogradConv)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in outputs), atol=1e-4, rtol=1e-4)


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.net, self.function = cnn(), function

    def forward(self, x):
        return self.function(self.net, x)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def reads_a_detached_activation(net, x):
    other = net.stem[0](x)
    return net.head(net.pool(other * (rectified := net.stem(x)).detach() + rectified).flatten(1))


def reuses_convolution(net, x):
    before = net.stem[0](x)
    return net.head(net.pool(net.stem[1](before) + 3 * before).flatten(1))


@pytest.mark.parametrize(
    "function",
    [
        lambda net, x: net(x if x.mean() > 0 else -x),
        lambda net, x: net(Reversed.apply(x)),
        lambda net, x: net(x - x.mean(0) + 0.5),
        reuses_convolution,
        reads_a_detached_activation,
    ],
    ids=["data-dependent branch", "custom backward", "depends on the batch", "reused convolution", "detached"],
)
def test_awkward_models_keep_their_gradient(function, monkeypatch):
    monkeypatch.setattr(gradient, "CPU_PASS_BYTES", 1)  # one image a pass
    check_gradient(Around(function).eval())


def test_an_untraceable_layer_does_not_stop_the_rest_from_being_tuned():
    assert check_gradient(nn.Sequential(torchvision.transforms.Normalize([0.1] * 3, [0.9] * 3), cnn()).eval())


def test_convolutions_inside_an_untraceable_layer_are_tuned(monkeypatch):
    awkward = Around(lambda net, x: net(x if x.shape[2] > net.stem[0].kernel_size[0] else -x))
    model, fused = nn.Sequential(awkward).eval(), []
    backward = FusedConv.input_gradient
    monkeypatch.setattr(FusedConv, "input_gradient", lambda layer, *args: fused.append(layer) or backward(layer, *args))
    assert check_gradient(model) and fused
    assert not any("forward" in vars(module) for module in model.modules())


def test_random_choices_are_not_frozen():
    model = Around(lambda net, x: net(x.flip(3) if random.random() < 1e-9 else x)).eval()
    assert not check_gradient(model)


def test_double_models_work():
    images = pictures(2).double()
    adversarial = APT(cnn().double(), steps=2)(images, LABELS)
    assert adversarial.dtype == torch.float64 and not torch.equal(adversarial, images)


def test_hooks_run_and_count():
    model, seen = cnn(), []
    model.stem[0].register_forward_hook(lambda module, _, output: seen.append(module) or -output)
    check_gradient(model)
    assert len(seen) > 1 and set(seen) == {model.stem[0]}


def test_a_model_is_prepared_again_only_when_it_has_changed(monkeypatch):
    model, fused, fuse = cnn(), [], network.fuse
    monkeypatch.setattr(network, "fuse", lambda *arguments: fused.append(1) or fuse(*arguments))
    assert check_gradient(model) and check_gradient(model) and len(fused) == 1
    model.branch[0].weight.data[0] *= -3  # `data` does not raise the tensor's version
    assert check_gradient(model)
    model.stem[1].running_var *= 9
    assert check_gradient(model)
    model.stem[1].eps = 5.0
    assert check_gradient(model) and len(fused) == 4
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_later_changes_to_the_weights_are_followed():
    model, images = cnn(), pictures(2)
    attack = APT(model, steps=3, seed=0)
    before = attack(images, LABELS)
    model.head.weight.data.neg_()
    model.stem[1].running_mean.data.add_(0.3)
    after = attack(images, LABELS)
    assert not torch.equal(before, after)
    assert torch.equal(after, APT(copy.deepcopy(model), steps=3, seed=0)(images, LABELS))


def state_of(model):
    tensors = {name: (t.tolist(), t.dtype, t.stride()) for name, t in model.state_dict().items()}
    weights = [(weight.requires_grad, weight.grad) for weight in model.parameters()]
    return tensors, weights, [(m.training, len(m._forward_hooks), sorted(vars(m))) for m in model.modules()]


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("training_mode", [False, True])
def test_the_model_is_left_as_it_was(interrupted, training_mode):
    def interrupt(*_):
        raise KeyboardInterrupt

    model, images = cnn().train(), pictures(2)
    model.branch[1].eval()
    model.head.requires_grad_(False)
    before = state_of(model)
    attack = APT(model, steps=2, on_step=interrupt if interrupted else None)
    attack.set_model_training_mode(training_mode, training_mode)
    attack.set_mode_targeted_least_likely(quiet=True)
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            attack(images, LABELS)
    else:
        assert not torch.equal(attack(images, LABELS), images)
    assert state_of(model) == before
