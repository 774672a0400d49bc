import copy

import numpy as np
import pytest
import torch
from art.attacks.evasion import AutoAttack
from art.defences.preprocessor import JpegCompression, SpatialSmoothing
from art.defences.preprocessor.preprocessor import Preprocessor
from art.defences.trainer import AdversarialTrainer
from art.estimators.classification import PyTorchClassifier
from art.metrics import adversarial_accuracy
from tiny_models import CLASSES, cnn, linear, pictures
from torch import nn

from apt_plugin import APT
from apt_plugin.art import APTAttack, success_curve
from apt_plugin.attack.methods import METHODS, Method
from plugin_runs.errors import InputError

X, TARGETS = pictures().numpy(), np.array([0, 1, 2, 3])


def classifier(model=None, shape=(3, 16, 16), **options):
    options = {"clip_values": (0, 1), "device_type": "cpu", **options}
    return PyTorchClassifier(model or linear(), nn.CrossEntropyLoss(), shape, CLASSES, **options)


def plain(estimator, **options):
    return APTAttack(
        estimator, **{"max_iter": 10, "method": Method(), "precision": "fp32", "verbose": False, **options}
    )


def strong(estimator, **options):
    return plain(estimator, **{"eps": 0.25, "eps_step": 0.04, "loss": "margin", "targeted": False, **options})


def direction(model, shape=X.shape):
    return model[1].weight.detach().numpy()[TARGETS].reshape(shape)


@pytest.mark.parametrize("method", METHODS)
def test_gives_the_same_images_as_the_torchattacks_class(method):
    model = cnn()
    attack = APT(model, steps=6, method=method, seed=7)
    attack.set_mode_targeted_by_label(quiet=True)
    expected = attack(torch.from_numpy(X), torch.from_numpy(TARGETS)).numpy()
    assert not np.array_equal(expected, X)
    assert np.array_equal(
        APTAttack(classifier(model), max_iter=6, method=method, seed=7).generate(X, TARGETS), expected
    )


@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize(
    ("scale", "clip_values"),
    [(1, (0, 1)), (255, (0, 255)), (1, None), (1, (np.zeros((3, 1, 1)), np.array([1.0, 2.0, 4.0]).reshape(3, 1, 1)))],
)
def test_ranges_layouts_and_per_channel_preprocessing(scale, clip_values, channels_first):
    x, std = X * scale, np.array([0.2, -0.3, 0.4])  # the negative value flips one channel of the optimum
    signs = np.sign(std).reshape(3, 1, 1)
    if not channels_first:
        x, signs = x.transpose(0, 2, 3, 1), signs.reshape(3)
        if clip_values and np.ndim(clip_values[0]):
            clip_values = tuple(bound.reshape(3) for bound in clip_values)
    estimator = classifier(
        shape=x.shape[1:], clip_values=clip_values, channels_first=channels_first, preprocessing=(np.full(3, 0.5), std)
    )
    eps = scale * 16 / 255
    best = x + eps * signs * np.sign(direction(estimator.model, x.shape))
    adversarial = plain(estimator, eps=eps, eps_step=eps / 8, batch_size=3).generate(x, TARGETS)
    np.testing.assert_allclose(adversarial, best.clip(*clip_values) if clip_values else best, atol=1e-5 * scale)


class Mirror(Preprocessor):
    def __call__(self, x, y=None):
        assert isinstance(x, np.ndarray)
        return x[..., ::-1].copy(), y

    def estimate_gradient(self, x, grad):
        return grad[..., ::-1].copy()


def test_a_numpy_defence_supplies_its_own_gradient():
    estimator = classifier(preprocessing_defences=Mirror())
    best = (X + 16 / 255 * np.sign(direction(estimator.model))[..., ::-1]).clip(0, 1)
    np.testing.assert_allclose(plain(estimator).generate(X, TARGETS), best, atol=1e-6)


@pytest.mark.parametrize(
    "defence",
    [
        JpegCompression((0, 1), quality=90, channels_first=True),
        SpatialSmoothing(channels_first=True),
    ],
)
def test_attacks_through_arts_defences(defence):
    estimator = classifier(preprocessing_defences=defence)
    adversarial = plain(estimator, method="apt-rdi-ti", eps=0.25, eps_step=0.04).generate(X, TARGETS)
    assert (estimator.predict(adversarial) - estimator.predict(X))[range(4), TARGETS].min() > 0.1


@pytest.mark.parametrize("shape", [(16, 16), (3, 16, 16), (4, 1, 16, 16)])
def test_a_mask_holds_after_smoothing(shape):
    mask = np.random.default_rng(0).integers(2, size=shape)
    changed = APTAttack(classifier(cnn()), max_iter=1, batch_size=3).generate(X, TARGETS, mask=mask) != X
    allowed = np.broadcast_to(mask, X.shape) == 1
    assert not changed[~allowed].any() and changed[allowed].mean() > 0.5


@pytest.mark.parametrize("labels", [TARGETS[:, None], np.eye(CLASSES)[TARGETS], TARGETS.tolist(), TARGETS * 1.0])
def test_label_forms(labels):
    attack = plain(classifier())
    assert np.array_equal(attack.generate(X, labels), attack.generate(X, TARGETS))
    assert not np.array_equal(attack.generate(X, labels), X)


def test_set_params_keeps_the_old_value_when_it_refuses():
    attack = plain(classifier())
    attack.set_params(eps=0.01)
    with pytest.raises(InputError):
        attack.set_params(eps=-1)
    assert np.abs(attack.generate(X, TARGETS) - X).max() == pytest.approx(0.01, abs=1e-6)


@pytest.mark.parametrize(
    ("estimator", "x", "y", "message"),
    [
        (classifier(clip_values=(0, 255)), X * 255, TARGETS, "eps=16"),
        (classifier(clip_values=None), X * 255, TARGETS, "eps=16"),
        (classifier(), X * 255, TARGETS, "clip_values"),
        (classifier(), X.transpose(0, 2, 3, 1), TARGETS, "input_shape"),
        (classifier(), X, [0, 1, 2, -1], "0 to 4"),
        (classifier(), X, [0, 1], "shape"),
        (classifier(), X, None, "targeted=False"),
    ],
)
def test_bad_input_is_named(estimator, x, y, message):
    with pytest.raises(InputError, match=message):
        plain(estimator).generate(x, y)


def test_in_auto_attack():
    estimator = classifier()
    labels = estimator.predict(X).argmax(1)
    attacks = [copy.deepcopy(strong(estimator, targeted=True))]
    adversarial = AutoAttack(estimator, eps=0.25, attacks=attacks).generate(X, labels)
    assert (estimator.predict(adversarial).argmax(1) != labels).all()


def test_in_adversarial_accuracy():
    estimator = classifier()
    assert adversarial_accuracy(estimator, X, attack_crafter=strong(estimator)) == 0


def test_in_adversarial_training():
    model = cnn()
    estimator = classifier(model, optimizer=torch.optim.Adam(model.parameters(), 0.01))
    attack = plain(estimator, eps=0.01, eps_step=0.005, max_iter=2, targeted=False, loss="ce")

    def robust_loss():
        return estimator.compute_loss(attack.generate(X, TARGETS), np.eye(CLASSES)[TARGETS]).mean()

    before = robust_loss()
    AdversarialTrainer(estimator, attack, ratio=1.0).fit(X, np.eye(CLASSES)[TARGETS], batch_size=4, nb_epochs=15)
    assert estimator.compute_loss(X, np.eye(CLASSES)[TARGETS]).mean() < robust_loss() < before / 2


def test_success_rises_with_eps():
    estimator = classifier()
    attack = strong(estimator)
    curve = success_curve(attack, X, estimator.predict(X).argmax(1), [0, 0.3])
    assert [point["count"] for point in curve.values()] == [0, 4]
    assert attack.eps == 0.25
