"""CFM, S4ST and `strong`, and the parts that only they use."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from art.estimators.classification import PyTorchClassifier
from hypothesis import given
from hypothesis import strategies as st
from test_apt_surrogate import state_of
from tiny_models import CLASSES, cnn, linear, pictures, seeded, wrong_labels
from torch import nn

from apt_plugin import APT
from apt_plugin.art import APTAttack
from apt_plugin.attack.averaging import DualAveraging
from apt_plugin.attack.features import ChangedPasses, FeatureChanges
from apt_plugin.attack.losses import calibrated_loss, logit_loss, soft_margin_loss
from apt_plugin.attack.methods import METHODS, Method, build_method
from apt_plugin.attack.transforms import s4st
from apt_plugin.attack.transforms.views import RandomViews, working_size
from apt_plugin.models.classifier import Ensemble
from apt_plugin.surrogate import Surrogate, borrowed
from plugin_runs.errors import InputError

LABELS = torch.tensor([1, 2])


def changed_gradient(model, images, **changes):
    with borrowed(model):
        surrogate = Surrogate(model, images, "fp32")
        passes = ChangedPasses(images, FeatureChanges(**changes))
        return surrogate.gradient(images, LABELS, logit_loss, passes)


def by_hand(model, images, relu=torch.relu, branch=lambda y: y):
    images = images.clone().requires_grad_()
    x = relu(model.stem[:2](4 * (images - 0.5)))
    logits = 10 * model.head(model.pool(relu(branch(model.branch(x)) + x)).flatten(1))
    return torch.autograd.grad(logit_loss(logits, LABELS).sum(), images)[0]


def test_damping_scales_the_branch_and_not_the_shortcut():
    model, images = cnn(), pictures(2)
    expected = by_hand(model, images, branch=lambda y: 0.25 * y + 0.75 * y.detach())
    torch.testing.assert_close(changed_gradient(model, images, branch_gain=0.25), expected, atol=1e-5, rtol=1e-3)


def test_damping_finds_the_branch_beside_a_projected_shortcut():
    model, images = seeded(lambda: timm.create_model("resnet10t", num_classes=CLASSES)), pictures(2, 32)
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        block.bn2.weight.data.fill_(1)
    actual = changed_gradient(model, images, branch_gain=0.0)
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        block.bn2.register_forward_hook(lambda *call: call[2].detach())
    assert torch.cosine_similarity(actual.flatten(), changed_gradient(model, images).flatten(), 0) > 0.999


def test_the_smooth_derivative_leaves_the_forward_pass_alone():
    def relu(x):
        slope = torch.sigmoid(x / (0.4 * x.relu().mean())).detach()
        return x.relu().detach() + slope * (x - x.detach())

    model, images = cnn(), pictures(2)
    actual = changed_gradient(model, images, relu_width=0.4, relu_stride=1)
    torch.testing.assert_close(actual, by_hand(model, images, relu), atol=1e-5, rtol=1e-3)


def test_mixing_is_the_same_with_and_without_fusion():
    hooked, images, gradients = cnn(), pictures(2), []
    hooked.register_forward_hook(lambda *_: None)
    for model in (cnn(), hooked):
        torch.manual_seed(0)
        gradients.append(changed_gradient(model, images, mix_prob=1, mix_stride=2))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    assert gradients[0].norm() < 0.7 * changed_gradient(cnn(), images).norm()


def test_cfm_refuses_a_model_whose_layers_it_cannot_reach():
    model = torch.export.export(cnn(), (pictures(2),))
    with pytest.raises(InputError, match="CFM needs"):
        APT(model, steps=1, method="cfm-rdi-ti")(pictures(2), LABELS)
    assert not torch.equal(APT(model, steps=1, method="strong")(pictures(2), LABELS), pictures(2))


def test_an_interrupted_pass_leaves_an_unfused_model_as_it_was():
    def interrupt(logits, labels):
        raise KeyboardInterrupt

    model = cnn()
    model.register_forward_hook(lambda *_: None)
    before = state_of(model)
    with pytest.raises(KeyboardInterrupt):
        APT(model, method="strong", loss=interrupt)(pictures(2, 32), LABELS)
    assert state_of(model) == before


def test_dual_averaging_reaches_the_optimum_of_a_linear_model():
    model, images = linear(), pictures(2)
    attack = APT(model, steps=3, method=Method(averaging=DualAveraging(reach=(1, 1e6))), precision="fp32")
    best = (images - 16 / 255 * model[1].weight[LABELS].sign().view_as(images)).clamp(0, 1)
    torch.testing.assert_close(attack(images, LABELS), best)


@given(steps=st.integers(1, 6), eps=st.floats(0.01, 0.4))
def test_the_wider_early_radius_never_reaches_the_result(steps, eps):
    seen, images = [], pictures(2)
    attack = APT(cnn(), eps, steps=steps, method="strong", transform=lambda x: seen.append(x.detach()) or x.clone())
    result = attack(images, LABELS)
    assert (result - images).abs().max().item() == pytest.approx(eps, abs=1e-6)
    assert all(x.min() >= 0 and x.max() <= 1 for x in (*seen, result))
    assert steps == 1 or 1.3 * eps < (seen[1] - images).abs().max() < 2 * eps


def test_the_soft_margin_lowers_the_leading_rival_most():
    logits = torch.tensor([[9.0, 0.0, 1.0]], requires_grad=True)
    leader, target, other = torch.autograd.grad(soft_margin_loss(logits, LABELS[:1]).sum(), logits)[0][0]
    assert target == -1 and 1 > leader > 100 * other > 0


def test_a_wide_view_has_no_empty_border():
    views = RandomViews(widths=(2, 2), contrast=(1, 1), brightness=0, first_strength=1)
    assert views.at(0, 1, 1)(torch.ones(4, 3, 32, 32)).min() > 0.999


def test_strong_scales_with_eps():
    images = pictures(2) / 2 + 0.25
    settings = {"steps": 5, "method": "strong", "loss": "logit", "seed": 0}  # this loss has one gradient everywhere
    small, large = (APT(linear(), eps, **settings)(images, LABELS) for eps in (0.07, 0.14))
    torch.testing.assert_close(2 * (small - images), large - images, atol=1e-5, rtol=0)
    assert (large - images).abs().mean() > 0.06


@pytest.mark.parametrize(
    ("name", "options"),
    [("mobilenetv2_050", {}), ("convnext_atto", {}), ("vit_tiny_patch16_224", {"img_size": 64, "depth": 2})],
)
def test_strong_attacks_one_image_on_any_family(name, options):
    model, image = seeded(lambda: timm.create_model(name, num_classes=CLASSES, **options)), pictures(1, 64)
    label = model(image).argmax(1)
    settings = {"eps": 0.002, "steps": 3, "method": "strong", "precision": "fp32"}
    assert not torch.equal(APT(model, **settings)(image, label), image)
    # Random weights respond to nothing that survives a change of view.
    assert (model(APT(model, **settings, transform=torch.clone)(image, label)) - model(image))[0, label] < 0


@pytest.mark.parametrize("method", ["cfm-rdi-ti", "s4st", "strong"])
def test_both_hosts_give_the_same_images_and_art_keeps_its_mask(method):
    model, images = cnn(), pictures(2, 24)
    targets = wrong_labels(model, images)
    attack = APT(model, steps=6, method=method, seed=0)
    attack.set_mode_targeted_by_label(quiet=True)
    classifier = PyTorchClassifier(model, nn.CrossEntropyLoss(), (3, 24, 24), CLASSES, clip_values=(0, 1))
    twin = APTAttack(classifier, max_iter=6, method=method, seed=0, verbose=False)
    np.testing.assert_allclose(twin.generate(images.numpy(), targets.numpy()), attack(images, targets), atol=1e-6)
    change = twin.generate(images.numpy(), targets.numpy(), mask=np.arange(24) < 12) - images.numpy()
    assert change[..., :12].any() and not change[..., 12:].any()


@pytest.mark.parametrize(
    ("size", "expected"), [((299, 299), [224, 224]), ((32, 48), [32, 48]), ((598, 897), [448, 672])]
)
def test_the_working_size(size, expected):
    assert working_size(torch.empty(0, 3, *size)) == expected


def test_views_are_smaller_than_the_image_and_grow_stronger():
    images = torch.linspace(0, 1, 70).expand(64, 1, 70, 70)
    assert [RandomViews().at(step, 10, 1)(images).shape[3] for step in range(3)] == [60, 60, 60]
    for steps in (10, 1000):
        first, last = (
            (RandomViews(share=1, flip_prob=0).at(step, steps, 1)(images) - images).abs().mean()
            for step in (0, steps - 2)
        )
        assert 0 < 2 * first < last


@given(side=st.integers(1, 300), count=st.integers(2, 3))
def test_s4st_strips_cover_the_side_and_are_wide_enough(side, count):
    strips = s4st._strips(side, count)
    assert sum(strips) == side and min(strips) >= max(1, side * 30 / 224 - 1)


def test_s4st_shrinks_a_third_of_its_blocks_onto_black():
    areas = torch.stack([s4st._rescale(torch.ones(1, 1, 60, 60)).mean() for _ in range(1000)])
    assert 0.27 < (areas < 0.99).float().mean() < 0.36 and areas.min() > 0.26


def test_the_calibrated_loss_ignores_scale_and_survives_a_tie():
    logits = torch.tensor([[3.0, 1.0, 0.0], [2.0, 2.0, 1.0]])
    losses = calibrated_loss(logits, LABELS)
    assert losses.isfinite().all() and losses[0] == calibrated_loss(8 * logits, LABELS)[0]


@pytest.mark.parametrize("host", ["torchattacks", "ART"])
@pytest.mark.parametrize(("method", "together"), [("strong", 1), ("cfm-rdi-ti", 2)])
def test_strong_takes_its_surrogates_in_turn_and_others_take_their_mean(host, method, together, monkeypatch):
    def noting(self, images, labels, loss, around_pass, members):
        asked.append((tuple(map(self.members.index, members)), images.shape[2]))
        return gradient(self, images, labels, loss, around_pass, members)

    asked, gradient, models, images = [], Surrogate.gradient, [cnn(), cnn(seed=1)], pictures(2, 28)
    monkeypatch.setattr(Surrogate, "gradient", noting)
    if host == "ART":
        classifier = PyTorchClassifier(
            Ensemble(models), nn.CrossEntropyLoss(), (3, 28, 28), CLASSES, clip_values=(0, 1)
        )
        attack = APTAttack(classifier, max_iter=20, method=method, verbose=False)
        adversarial = torch.tensor(attack.generate(images.numpy(), LABELS.numpy()))
    else:
        attack = APT(models, steps=20, method=method)
        attack.set_mode_targeted_by_label(quiet=True)
        adversarial = attack(images, LABELS)
    assert {len(members) for members, _ in asked} == {together}
    assert together == 2 or set(asked) == {((0,), 24), ((1,), 24)}
    assert (Ensemble(models)(adversarial) - Ensemble(models)(images))[range(2), LABELS].min() > 0


def test_views_are_milder_at_a_small_eps():
    ramp = torch.linspace(0, 1, 32).expand(64, 3, 32, 32)
    none, small, full, large = (
        (RandomViews(share=1, flip_prob=0).at(8, 10, levels / 255)(ramp) - ramp).abs().mean()
        for levels in (0, 4, 16, 64)
    )
    assert none < small < 0.6 * full and large < 1.3 * full


def test_the_clean_class_can_be_pushed_down_too():
    model, images = cnn(), pictures(4)
    own, targets, found = model(images).argmax(1), wrong_labels(model, images), []
    for weight in (0, 2):
        attack = APT(
            model, steps=12, method=replace(METHODS["strong"], loss=logit_loss, own_class_weight=weight), seed=0
        )
        attack.set_mode_targeted_by_label(quiet=True)
        found.append(model(attack(images, targets))[range(4), own])
    assert found[1].mean() < found[0].mean() - 0.4


def test_a_users_loss_is_the_whole_loss():
    assert build_method("strong").own_class_weight > 0 == build_method("strong", loss="ce").own_class_weight
