"""Vision transformers and zero-shot models, as surrogates and as victims."""

import open_clip
import pytest
import torch
import torch.nn.functional as F
from test_apt_strong import changed_gradient
from test_apt_surrogate import LABELS, own_gradient
from tiny_models import pictures, vit

from apt_plugin import APT, load_model, zero_shot
from apt_plugin.attack.losses import logit_loss
from apt_plugin.data.examples import load_examples
from apt_plugin.data.pictures import read_square, to_batch
from apt_plugin.surrogate import Surrogate, borrowed
from apt_plugin.surrogate.layers import Branch, attention
from plugin_runs.errors import InputError

CLIP, NAMES = "ViT-B-32-quickgelu/openai", ["cat", "cup of coffee", "motorcycle", "rocket"]


@pytest.fixture(scope="module")
def photos():
    return [read_square(example.path, 224) for example in load_examples(None)]


@pytest.mark.parametrize("name", [CLIP, "ViT-B-16-SigLIP/webli"])
@torch.no_grad()
def test_a_zero_shot_model_gives_open_clips_own_logits(name, photos):
    own, preprocess = open_clip.create_model_from_pretrained(*name.split("/"))
    captions = open_clip.get_tokenizer(name.split("/")[0])([f"a photo of a {name}." for name in NAMES])
    seen = own.eval().encode_image(torch.stack(list(map(preprocess, photos))), normalize=True)
    logits = zero_shot(name, NAMES)(to_batch(photos, "cpu"))
    torch.testing.assert_close(logits, 100 * seen @ own.encode_text(captions, normalize=True).T, atol=0.01, rtol=0)
    assert logits.argmax(1).tolist() == [0, 1, 2, 3]


def test_clip_is_attacked_on_the_tuned_path_at_any_size(photos):
    model, images = zero_shot(CLIP, NAMES), to_batch(photos[:2], "cpu")
    with borrowed(model):
        (member,) = Surrogate(model, images, "auto").members
    assert member.is_tuned and member.input_size(torch.rand(2, 3, 160, 160)) == (160, 160)
    attack = APT(model, steps=16, method="strong", seed=0)
    attack.set_mode_targeted_by_label(quiet=True)
    gains = (model(attack(images, torch.tensor([3, 2]))) - model(images))[[0, 1], [3, 2]]
    assert gains.mean() > 3


def test_an_unknown_clip_is_named():
    with pytest.raises(InputError, match="unknown open_clip model 'ViT-B-32'; write ARCH/TAG"):
        load_model("clip:ViT-B-32")


@pytest.mark.parametrize("side", [32, 24])
def test_a_vits_tuned_gradient_is_its_own(side):
    model, images = vit(), pictures(2, side)
    with borrowed(model):
        surrogate = Surrogate(model, images, "fp32")
        torch.testing.assert_close(surrogate.gradient(images, LABELS, logit_loss), own_gradient(model, images))
    assert sum(type(layer) is Branch for layer in surrogate.members[0].layers()) == 4


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.ones(5, 5).triu().bool()}]
)
def test_plain_attention_is_pytorchs(options):
    inputs = torch.randn(3, 2, 2, 5, 4).unbind()
    torch.testing.assert_close(attention(*inputs, **options), F.scaled_dot_product_attention(*inputs, **options))


def test_softer_attention_is_that_of_smaller_queries():
    model, softened, images = vit(), vit(), pictures(2, 32)
    for block in (*model.blocks, *softened.blocks):
        block.attn.qkv.weight.data *= 10  # a new model attends to every token alike
    for block in softened.blocks:
        block.attn.qkv.weight.data[:16] *= 0.5
    found = changed_gradient(model, images, attention_gain=0.5)
    torch.testing.assert_close(found, own_gradient(softened, images), atol=1e-6, rtol=1e-3)
    assert (found - own_gradient(model, images)).norm() > 0.005 * found.norm()
