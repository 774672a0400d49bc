"""Models as people really have them."""

import json

import numpy as np
import pytest
import timm
import torch
import torchattacks
import transformers
from hypothesis import given
from hypothesis import strategies as st
from test_apt_surrogate import LABELS, Around, own_gradient
from tiny_models import CLASSES, Flat, cnn, linear, pictures, save_pictures, seeded
from torch import nn

from apt_plugin import APT, evaluate, load_model, run
from apt_plugin.attack.losses import logit_loss
from apt_plugin.data.examples import load_examples
from apt_plugin.data.pictures import read_square, to_batch
from apt_plugin.surrogate import Surrogate, layers
from plugin_runs.errors import InputError
from plugin_runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PHOTOS = "photos"


@pytest.fixture(autouse=True)
def photos(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("home"))
    save_pictures(PHOTOS, pictures(4, 24))


def attacked(model, method="apt-di-ti"):
    return APT(model, steps=6, method=method, seed=0, precision="fp32")(pictures(3, 24), torch.tensor([0, 1, 2]))


def agreement(first, second):
    return float(((first - second).abs() < 1e-3).float().mean())


def quick_run(folder, surrogate, victims=(), **options):
    return run(folder, surrogates=[surrogate], victims=list(victims), **{"data": PHOTOS, "steps": 2, **options})


def quantized():
    return torch.ao.quantization.quantize_dynamic(cnn(), {nn.Linear})


@pytest.mark.parametrize(
    "build",
    [
        lambda: Around(lambda net, x: net((x * 255).round() / 255)).eval(),
        lambda: Around(lambda net, x: net(x).detach()).eval(),
        quantized,
    ],
    ids=["rounding", "detached", "quantized"],
)
def test_a_model_without_a_gradient_is_no_surrogate_but_is_a_victim(tmp_path, build):
    for model in (build(), [cnn(), build()]):
        with pytest.raises(InputError, match=r"zero gradient.*as a victim"):
            attacked(model)
    with pytest.raises(InputError, match="zero gradient"):
        quick_run(tmp_path / "run", build())
    assert not (tmp_path / "run").exists()
    victim = build()
    victim.name = "victim"
    assert quick_run(tmp_path / "run", cnn(), [victim])["models"]["victim"]["targeted"]["total"] == 4


def confident():
    """Its softmax is exactly 0 for all classes but one."""
    model = cnn()
    model.head.weight.data *= 500
    return model


@pytest.mark.parametrize("method", ["strong", "apt-di-ti"])
@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()], ids=repr)
def test_probabilities_are_attacked_as_their_logits(method, last):
    expected, squashed = attacked(confident(), method), nn.Sequential(confident(), last).eval()
    assert agreement(attacked(squashed, method), expected) > 0.99 > agreement(pictures(3, 24), expected)
    assert agreement(attacked([squashed, confident()], method), attacked([confident(), confident()], method)) > 0.99
    exported = torch.export.export(squashed, (pictures(3, 24),))
    assert agreement(attacked(exported, "rdi-ti"), attacked(confident(), "rdi-ti")) > 0.99


def test_probabilities_of_no_single_softmax_keep_a_gradient():
    by_hand = Around(lambda net, x: (odds := net(x).exp()) / odds.sum(1, keepdim=True)).eval()
    centred = Around(lambda net, x: (logits := net(x)) - logits.mean(1, keepdim=True)).eval()
    assert agreement(attacked(by_hand), attacked(centred)) > 0.99


def in_inference_mode():
    with torch.inference_mode():
        return cnn()


FORMS = {
    "exported": lambda: torch.export.export(cnn(), (pictures(2, 24),)),
    "exported module": lambda: torch.export.export(cnn(), (pictures(1, 24),)).module(),
    "inference mode": in_inference_mode,
    "dict": lambda: Around(lambda net, x: {"features": x, "logits": net(x)}).eval(),
    "tuple": lambda: Around(lambda net, x: (net(x), x)).eval(),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_a_model_give_its_results(tmp_path, form):
    assert agreement(attacked(FORMS[form](), "rdi-ti"), attacked(cnn(), "rdi-ti")) > 0.99
    plain = cnn()
    plain.name = "plain"
    quick_run(tmp_path, FORMS[form](), [plain], method="di-ti")
    assert [len(set(record["predictions"].values())) for record in RunFolder(tmp_path).records()] == [1] * 4


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid(), nn.Flatten(0)], ids=repr)
def test_one_logit_is_two_classes(last):
    score = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 1)))
    attack, targets = APT(nn.Sequential(score, last), eps=0.3, steps=40), torch.tensor([0, 1, 0, 1])
    adversarial = attack(pictures(), 1 - targets)
    assert (score(adversarial)[:, 0] > 0).long().tolist() == targets.tolist()


def test_a_run_records_the_parts_that_a_hooked_surrogate_lacks(tmp_path):
    hooked = cnn()
    hooked.stem.register_forward_hook(lambda *_: None)
    assert quick_run(tmp_path / "plain", cnn())["missing_parts"] == []
    with pytest.warns(UserWarning, match="damping"):
        assert "damping" in quick_run(tmp_path / "hooked", hooked)["missing_parts"][0]
    assert "lacks the damping" in (tmp_path / "hooked/report.html").read_text()


def transformers_families():
    t, vision = transformers, {**SMALL, "image_size": 224, "patch_size": 32}
    stages = {"hidden_sizes": [8, 8], "depths": [1, 1], "embedding_size": 8}
    slim = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.5}
    crop = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}
    return {
        "efficientnet": (t.EfficientNetConfig(**slim), t.EfficientNetImageProcessor(include_top=True)),
        "dinov2": (t.Dinov2Config(**SMALL, image_size=518, patch_size=14), t.BitImageProcessor(**crop)),
        "resnet": (t.ResNetConfig(**stages), t.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875)),
        "regnet": (t.RegNetConfig(**stages, groups_width=8), t.ConvNextImageProcessor(size={"shortest_edge": 384})),
        "mobilevit": (t.MobileViTConfig(hidden_sizes=[8, 8, 8]), t.MobileViTImageProcessor(size=288, crop_size=256)),
        "siglip": (t.SiglipConfig(vision_config=vision), t.SiglipImageProcessor()),
        "clip": (t.CLIPConfig(vision_config=vision), t.CLIPImageProcessor()),
    }


@pytest.mark.parametrize("family", transformers_families())
def test_a_transformers_model_is_fed_as_by_its_processor(tmp_path, family):
    config, processor = transformers_families()[family]
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    model, picture, fed = load_model(str(tmp_path)), read_square(load_examples(None)[0].path, 299), []
    (network,) = (module for module in model.modules() if type(module).__name__.endswith("ImageClassification"))
    network.register_forward_pre_hook(lambda _, __, given: fed.append(given["pixel_values"]), with_kwargs=True)
    model(to_batch([picture], "cpu"))
    expected = processor(picture, return_tensors="pt")["pixel_values"]
    assert fed[0].shape == expected.shape and (fed[0] - expected).abs().mean() < 0.01 * expected.abs().mean()


def test_a_processor_that_cannot_be_followed_is_refused(tmp_path, monkeypatch):
    config, processor = transformers_families()["resnet"]
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    monkeypatch.setattr(type(processor), "rescale", lambda self, image, *_, **__: np.sqrt(image / 255))
    with pytest.raises(InputError, match="cannot reproduce the image processor"):
        load_model(str(tmp_path))


@pytest.mark.parametrize(("suffix", "side"), [("", 96), ("@size=40", 40)])
def test_a_timm_folder_is_fed_its_own_size_unless_another_is_named(tmp_path, suffix, side):
    network = timm.create_model("resnet10t", num_classes=CLASSES, pretrained_cfg_overlay={"input_size": (3, 96, 96)})
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    model, fed = load_model(f"{tmp_path}{suffix}"), set()
    model.network.register_forward_pre_hook(lambda _, inputs: fed.add(inputs[0].shape[3]))
    model(pictures(1, 60))
    assert fed == {side}
    APT(model, steps=6, seed=0)(pictures(1, 40), LABELS[:1])
    assert fed == {side, round(1.1 * side)}  # DI's views are not reduced again


def test_multi_attack_cannot_discard_targeted_successes():
    attack = APT(model := linear(), steps=2)
    attack.set_mode_targeted_by_label(quiet=True)
    with pytest.raises(InputError, match="MultiAttack"):
        torchattacks.MultiAttack([torchattacks.FGSM(model, eps=0), attack])(pictures(), model(pictures()).argmax(1))


@given(dtype=st.sampled_from([torch.bfloat16, torch.float16]), levels=st.integers(1, 32))
def test_16_bit_images_stay_within_eps(dtype, levels):
    images = pictures().to(dtype)
    adversarial = APT(cnn(), levels / 255, levels / 255, steps=2)(images)
    assert (
        adversarial.dtype == dtype and 0 < (adversarial.double() - images.double()).abs().max() * 255 <= levels + 1e-4
    )


def raises_on_dark(net, x):
    if x.mean((1, 2, 3)).min() < 0.3:
        raise KeyError("too dark")
    return net(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda net, x: net(x) / (x.mean((1, 2, 3)) > 0.3)[:, None], "infinite"),
        (lambda net, x: net(x)[x.mean((1, 2, 3)) > 0.3], "(0, 5) for 1 images"),
        (raises_on_dark, "too dark"),
    ],
)
def test_a_victims_bad_answer_is_a_recorded_error(tmp_path, function, message):
    (tmp_path / "data").mkdir()
    for level in (20, 150, 200):
        read_square(load_examples(None)[0].path, 24).point(lambda _, level=level: level).save(
            tmp_path / f"data/{level}.png"
        )
    quick_run(tmp_path / "run", cnn(), data=tmp_path / "data")
    for _ in range(2):
        summary = evaluate(tmp_path / "run", [Around(function)])
        (error,) = RunFolder(tmp_path / "run").errors()
        assert error["id"] == "20.png" and message in error["error"]
        assert (summary["errors"], summary["models"]["Around"]["targeted"]["total"]) == (1, 2)


def test_a_fixed_size_model_is_attacked_quietly(capfd):
    images = pictures(2, 28)[:, :1]
    assert not torch.equal(APT(Flat().eval(), steps=8, seed=0)(images, LABELS), images)
    assert capfd.readouterr() == ("", "")


def repvgg():
    """Its BatchNorm has the statistics of its own activations, as after training."""
    model = seeded(lambda: timm.create_model("repvgg_a0", num_classes=CLASSES))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    model.train()(pictures(8, 64))
    return model.eval()


def test_the_gradient_is_checked_in_the_precision_that_runs(monkeypatch):
    def cosine(model, side, precision):
        images = pictures(2, side)
        found = Surrogate(model, images, precision).gradient(images, LABELS, logit_loss)
        return torch.cosine_similarity(found.flatten(), own_gradient(model, images).flatten(), 0)

    assert cosine(repvgg(), 64, "auto") > 0.7
    backward = layers.FusedConv.input_gradient

    def wrong_in_bf16(layer, gradient, shape):
        return backward(layer, gradient.flip(3) if layer.dtype == torch.bfloat16 else gradient, shape)

    monkeypatch.setattr(layers.FusedConv, "input_gradient", wrong_in_bf16)
    assert cosine(cnn(), 16, "bf16") > 0.95 and cosine(cnn(), 16, "auto") > 0.95


def test_a_copy_of_the_surrogate_is_no_victim(tmp_path):
    copy = Around(lambda net, x: net(x.flip(3)))
    summary = quick_run(tmp_path, cnn(), [copy])
    assert summary["models"]["Around"]["white_box"] and not summary["transfer"]["targeted"]["total"]
    assert json.loads((tmp_path / "summary.json").read_text()) == summary and copy.training
