import subprocess
import sys

import pytest
import torch
import torchattacks
from tiny_models import CLASSES, cnn, linear, pictures, wrong_labels
from torch.utils.data import DataLoader, TensorDataset

from apt_plugin import APT, Classifier
from apt_plugin.attack.methods import Method
from plugin_runs.errors import InputError

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def strong(model, **options):
    return APT(
        model, **{"eps": 64 / 255, "alpha": 8 / 255, "steps": 20, "method": Method(), "loss": "margin", **options}
    )


@pytest.mark.parametrize("with_labels", [True, False])
def test_default_mode_is_untargeted(with_labels):
    model, images = linear(), pictures()
    labels = model(images).argmax(1)
    assert (model(strong(model)(images, labels if with_labels else None)).argmax(1) != labels).all()


def test_targeted_modes():
    model, images = linear(), pictures()
    labels, attack = model(images).argmax(1), strong(model)
    attack.set_mode_targeted_by_function(lambda _, labels: (labels + 2) % CLASSES, quiet=True)
    assert torch.equal(model(attack(images, labels)).argmax(1), (labels + 2) % CLASSES)
    attack.set_mode_targeted_least_likely(quiet=True)
    assert torch.equal(model(attack(images)).argmax(1), model(images).argmin(1))
    attack.set_mode_targeted_random(quiet=True)
    assert (model(attack(images, labels)).argmax(1) != labels).all()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_works_where_gradients_are_switched_off(context):
    model = cnn()
    with context():
        images, labels = pictures(), torch.tensor([0, 1, 2, 3])
        adversarial = APT(model, steps=2, seed=0)(images, labels)
    assert torch.equal(adversarial, APT(model, steps=2, seed=0)(pictures(), labels))
    assert not torch.equal(adversarial, images)


def test_declared_normalization_with_pure_black_and_white():
    model, images, labels = linear(), pictures(), torch.tensor([0, 1, 2, 3])
    images[0], images[1] = 0, 1
    attack = strong(model, loss="logit", precision="fp32")
    attack.set_normalization_used(MEAN, STD)
    adversarial = attack.inverse_normalize(attack(attack.normalize(images), labels))
    expected = strong(Classifier(model, MEAN, STD), loss="logit", precision="fp32")(images, labels)
    torch.testing.assert_close(adversarial, expected)
    assert (adversarial - images).abs().max() == pytest.approx(64 / 255, abs=1e-5)


def test_normalization_survives_an_error():
    attack, labels = strong(linear(), seed=0), torch.tensor([0, 1, 2, 3])
    attack.set_normalization_used(MEAN, STD)
    normalized = attack.normalize(pictures())
    before = attack(normalized, labels)
    with pytest.raises(InputError):
        attack(normalized, labels + 10)
    assert torch.equal(attack(normalized, labels), before)


def test_saved_integers_stay_within_eps(tmp_path):
    model, images = cnn(), pictures(8)
    attack = APT(model, steps=12)
    attack.set_normalization_used(MEAN, STD)
    loader = DataLoader(TensorDataset(attack.normalize(images), wrong_labels(model, images)), batch_size=4)
    attack.save(loader, tmp_path / "saved.pt", verbose=False, return_verbose=True, save_type="int")
    saved, _ = next(iter(attack.load(tmp_path / "saved.pt")))
    assert ((saved - images) * 255).round().abs().max() == 16


@pytest.mark.parametrize("normalized", [False, True])
def test_in_a_multi_attack(normalized):
    model, images = linear(), pictures()
    attack = torchattacks.MultiAttack([torchattacks.FGSM(model, eps=0), strong(model)])
    if normalized:
        attack.set_normalization_used(MEAN, STD)
        images = attack.normalize(images)
    labels = model(images).argmax(1)
    assert (model(attack(images, labels)).argmax(1) != labels).all()


def test_attributes_can_be_assigned_and_printed():
    attack, images = APT(cnn(), steps=10), pictures()
    attack.eps = 4 / 255
    assert (attack(images) - images).abs().max() == pytest.approx(4 / 255, abs=1e-6)
    assert "method=apt-di-ti" in repr(attack)


class Mirrored(torchattacks.DIFGSM):
    def input_diversity(self, x):
        return x.flip(3) if torch.rand(1) < 0.5 else x


@pytest.mark.parametrize("mode", ["default", "by_label", "random", "normalized"])
@pytest.mark.parametrize(
    ("host", "options"),
    [
        (torchattacks.BIM, {}),
        (torchattacks.MIFGSM, {"decay": 0.8}),
        (torchattacks.NIFGSM, {}),
        (torchattacks.DIFGSM, {"random_start": True}),
        (torchattacks.TIFGSM, {"decay": 1.0, "len_kernel": 5, "resize_rate": 1.2}),
        (torchattacks.TIFGSM, {"kernel_name": "linear"}),
        (Mirrored, {}),
    ],
)
def test_from_attack_without_patches_matches_the_host(host, options, mode):
    model, images, labels = cnn(), pictures(height=24), torch.tensor([0, 1, 2, 3])
    attack = host(model, eps=6 / 255, alpha=1 / 255, steps=8, **options)
    if mode == "normalized":
        attack.set_normalization_used(MEAN, STD)
        images = attack.normalize(images)
    elif mode != "default":
        getattr(attack, f"set_mode_targeted_{mode}")(quiet=True)
    outputs = []
    for each in (attack, APT.from_attack(attack, patch_prob=0, loss="ce", precision="fp32"), APT.from_attack(attack)):
        torch.manual_seed(3)
        outputs.append(each(images, labels))
    theirs, ours, with_patches = outputs
    assert ((theirs - ours).abs() > 1e-5).float().mean() < 0.002
    assert ((theirs - with_patches).abs() > 1e-5).float().mean() > 0.1


def test_from_attack_refuses_others_by_name():
    class OwnLoop(torchattacks.BIM):
        def forward(self, images, labels):
            return images

    for attack in (torchattacks.PGD(cnn()), OwnLoop(cnn())):
        with pytest.raises(InputError, match=type(attack).__name__):
            APT.from_attack(attack)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (pictures() * 255, [0, 1, 2, 3], "255"),
        ((pictures() - 0.5) / 0.2, [0, 1, 2, 3], "set_normalization_used"),
        (pictures() * torch.nan, [0, 1, 2, 3], "NaN"),
        (pictures()[0], [0], r"\(N, C, H, W\)"),
        (pictures().permute(0, 2, 3, 1), [0, 1, 2, 3], r"shape \(16, 16, 3\)"),
        (pictures().to(torch.uint8), [0, 1, 2, 3], "uint8"),
        (pictures(), [0, 1, 2, 5], "0 to 4"),
        (pictures(), [0, 1, 2, -1], "0 to 4"),
        (pictures(), [0, 1], "4 labels"),
        (pictures(), [0.5, 1, 2, 3], "whole"),
    ],
)
def test_bad_input_is_named(images, labels, message):
    with pytest.raises(InputError, match=message):
        APT(cnn())(images, torch.tensor(labels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": cnn().state_dict()}, "state dict"),
        ({"eps": 16}, "16/255"),
        ({"eps": -0.1}, "eps"),
        ({"steps": 0}, "steps"),
        ({"method": "apt"}, "apt-di-ti"),
        ({"patch_prob": 1}, "patch_prob"),
        ({"precision": "fp16"}, "precision"),
        ({"loss": "hinge"}, "loss"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        APT(**{"model": cnn(), **options})


def test_importing_loads_neither_textattack_nor_art():
    program = "import sys; from apt_plugin import APT; assert not {'textattack', 'art'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
