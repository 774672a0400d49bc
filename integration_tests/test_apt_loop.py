import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import cnn, linear, pictures, wrong_labels

from apt_plugin import APT, Classifier
from apt_plugin.attack.methods import METHODS, Method
from apt_plugin.attack.patches import restore_patches
from apt_plugin.attack.transforms.di_ti import diverse_input
from apt_plugin.attack.transforms.odi import Scene, render


def targeted(model, **options):
    attack = APT(model, **{"steps": 20, "seed": 0, **options})
    attack.set_mode_targeted_by_label(quiet=True)
    return attack


@pytest.mark.parametrize("patch_prob", [0, 0.3])
def test_reaches_the_known_optimum_of_a_linear_model(patch_prob):
    model, images, targets = linear(), pictures(), torch.tensor([0, 1, 2, 3])
    attack = targeted(model, method=Method(), patch_prob=patch_prob, patch_size=4, precision="fp32")
    best = (images + 16 / 255 * model[1].weight[targets].sign().view_as(images)).clamp(0, 1)
    torch.testing.assert_close(attack(images, targets), best)


def test_an_ensemble_follows_the_mean_of_its_members_logits():
    first, second, images, targets = linear(seed=1), linear(seed=2), pictures(), torch.tensor([0, 1, 2, 3])
    members = [first, Classifier(second, mean=(0.5,), std=(0.25,))]
    direction = (first[1].weight + 4 * second[1].weight)[targets].sign().view_as(images)
    adversarial = targeted(members, method=Method(), precision="fp32")(images, targets)
    torch.testing.assert_close(adversarial, (images + 16 / 255 * direction).clamp(0, 1))


def test_ensemble_members_may_have_different_input_sizes():
    members, images = [cnn(), Classifier(linear(size=8), size=8)], pictures(height=24)
    targets = wrong_labels(members[0], images)
    adversarial = targeted(members)(images, targets)
    for member in members:
        assert (member(adversarial) - member(images))[range(4), targets].min() > 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", ["logit", "ce", "margin"])
def test_every_method_and_loss_raises_the_target(method, loss):
    model, images = cnn(), pictures(height=24)
    targets = wrong_labels(model, images)
    adversarial = targeted(model, method=method, loss=loss, steps=60)(images, targets)
    gain = model(adversarial).log_softmax(1) - model(images).log_softmax(1)
    assert gain[range(4), targets].mean() > 0.1


@given(
    method=st.sampled_from(list(METHODS)),
    levels=st.integers(1, 64),
    height=st.integers(4, 40),
    width=st.integers(4, 40),
    count=st.integers(1, 3),
)
def test_output_is_within_the_budget_and_the_range(method, levels, height, width, count):
    images = pictures(count, height, width)
    images[:, :, 0], images[:, :, -1] = 0, 1
    adversarial = targeted(cnn(), method=method, eps=levels / 255, steps=4)(images, torch.zeros(count, dtype=int))
    assert adversarial.shape == images.shape and adversarial.is_contiguous()
    assert 0 < (adversarial - images).abs().max() <= levels / 255 + 1e-6
    assert adversarial.min() >= 0 and adversarial.max() <= 1


def test_momentum_is_normalized_per_image():
    model, images, targets = cnn(), pictures(2), torch.tensor([1, 2])
    attack = targeted(model, method=Method(), loss="ce", precision="fp32")
    torch.testing.assert_close(attack(images, targets)[:1], attack(images[:1], targets[:1]))
    assert not torch.equal(attack(images, targets), images)


def test_a_zero_gradient_gives_no_nan():
    model, images = linear(), pictures(2)
    model[1].weight.data[0] = 0
    adversarial = targeted(model)(images, torch.tensor([0, 1]))
    assert torch.equal(adversarial[0], images[0]) and not torch.equal(adversarial[1], images[1])


def test_a_seed_repeats_the_result_and_leaves_the_global_generator_alone():
    model, images, targets = cnn(), pictures(), torch.tensor([0, 1, 2, 3])
    state = torch.get_rng_state()
    first, again, other = (targeted(model, seed=seed)(images, targets) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_own_transform_and_loss_are_used():
    model, images, targets = linear(), pictures(), torch.tensor([0, 1, 2, 3])
    attack = targeted(
        model, method=Method(), transform=lambda x: x.flip(3), loss=lambda logits, _: -logits[:, 4], precision="fp32"
    )
    direction = model[1].weight[4].view(3, 16, 16).flip(2).sign()
    torch.testing.assert_close(attack(images, targets), (images + 16 / 255 * direction).clamp(0, 1))


@given(size=st.integers(1, 12), side=st.integers(12, 40), share=st.floats(0.1, 0.9))
def test_patches_restore_the_stated_share_and_pass_no_gradient(size, side, share):
    adversarial = torch.ones(2, 3, side, side, requires_grad=True)
    mixed = restore_patches(adversarial, torch.zeros(2, 3, side, side), size, share)
    corners = mixed[:, :, ::size, ::size]
    assert ((corners[:, 0] == 0).sum((1, 2)) == round(share * corners.shape[2] * corners.shape[3])).all()
    assert torch.equal(mixed, corners.repeat_interleave(size, 2).repeat_interleave(size, 3)[..., :side, :side])
    assert torch.equal(torch.autograd.grad(mixed.sum(), adversarial)[0], mixed)


def test_each_image_draws_its_own_patches():
    mixed = restore_patches(torch.ones(2, 3, 40, 40), torch.zeros(2, 3, 40, 40), 4, 0.5)
    assert not torch.equal(mixed[0], mixed[1])


@pytest.mark.parametrize(
    ("size", "enlarged"), [((299, 299), (330, 330)), ((100, 200), (110, 221)), ((200, 100), (221, 110))]
)
def test_di_enlarges_in_proportion_seven_times_in_ten(size, enlarged):
    sizes = [tuple(diverse_input(torch.ones(1, 1, *size)).shape[2:]) for _ in range(200)]
    assert set(sizes) == {size, enlarged}
    assert 120 < sizes.count(enlarged) < 160


def scene(curvature=(0.0, 0.0), angles=(0.0, 0.0, 0.0), distance=1.0, ambient=1.0, diffuse=0.0):
    values = (curvature, angles, [distance], [0.0] * 3, [ambient], [diffuse], [0.0, 0.0, 1.0])
    return Scene(*(torch.tensor([list(value)]) for value in values))


def test_odi_shows_a_flat_picture_unchanged_from_the_front():
    images = pictures(1, 32)
    torch.testing.assert_close(render(images, scene()), images, atol=1e-4, rtol=0)


def test_odi_has_perspective():
    rendered = render(torch.ones(1, 3, 64, 64), scene(angles=(0.0, 0.5, 0.0), distance=2.0))
    heights = (rendered[0] > 0.999).all(0).sum(0)
    near, far = sorted(heights[heights > 0][[0, -1]].tolist(), reverse=True)
    assert near > 1.2 * far


def test_odi_shades_a_curved_surface():
    grey = torch.full((1, 3, 64, 64), 0.5)
    flat, curved = (
        render(grey, scene(c, ambient=0.5, diffuse=0.5))[0, 0, 32].tolist() for c in ((0.0, 0.0), (0.25, 0.0))
    )
    assert flat[32] == pytest.approx(flat[10], abs=1e-4)
    assert curved[32] > curved[10] + 0.005
