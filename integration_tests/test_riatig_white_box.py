"""diffusers pipelines and word-embedding GANs, as black boxes and as white ones."""

import re

import numpy as np
import pytest
import tiny_generators
import torch
from tiny_generators import deepfloyd, gan, save_pipeline, sdxl, stable_diffusion
from toy_generator import COW, SOURCE, Toy

from plugin_runs.clip import ATTACK_CLIP, shared_encoder
from plugin_runs.errors import InputError
from riatig_plugin import RIATIG
from riatig_plugin.generators import load_generator
from riatig_plugin.generators.white_box import word_gradient_norms

pytestmark = pytest.mark.filterwarnings("ignore")
PROMPT = "Old men, playing"
SPANS = [word.span() for word in re.finditer(r"\w+", PROMPT)]


@pytest.fixture(scope="module", params=[stable_diffusion, sdxl, deepfloyd])
def pipeline(request, tmp_path_factory):
    return save_pipeline(request.param, tmp_path_factory.mktemp("pipeline"))


def test_a_picture_depends_on_its_prompt_and_seed_alone(pipeline):
    generator = load_generator(pipeline, steps=2, size=16)

    def last(prompts, seed):
        return np.asarray(generator(prompts, seed)[-1], int)

    assert np.abs(last(["a cow"], 1) - last(["a boat"] * 10 + ["a cow"], 1)).max() <= 1
    assert np.abs(last(["a cow"], 1) - last(["a cow"], 2)).max() > 10
    assert np.abs(last(["a cow"], 1) - last(["a boat"], 1)).max() > 1


def test_the_command_attacks_a_pipeline_in_the_white_box(pipeline, attack_cases, tmp_path):
    (tmp_path / "cases.csv").write_text(f"prompt,target_prompt\n{SOURCE} {SOURCE} {SOURCE},a cow")
    settings = ("--diffusion-steps", 2, "--diffusion-size", 16, "--diffusion-guidance", 3, "-q", 7)
    (record,) = attack_cases(pipeline, *settings, recipe="riatig^importance=gradient,epsilon=0.9999")
    assert (record["queries"], record["stop_reason"]) == (7, "too_few_prompts")
    assert record["cut_prompts"] in (3, 4)  # not the target's caption, the gradient, or the one or two controls


def check_finite_differences(generator):
    def score(picture):
        return (picture.double() * torch.linspace(-1, 1, picture.numel()).view_as(picture).cos()).sum()

    taps = []

    def tap(embeddings, tokens):
        taps.append((embeddings.detach().requires_grad_(), tokens))
        return taps[-1][0].clone()

    gradients = torch.autograd.grad(score(generator.render(PROMPT, SPANS, 0, tap)), [leaf for leaf, _ in taps])
    for word, norm in enumerate(word_gradient_norms(generator, PROMPT, SPANS, 0, score)):

        def moved(distance, word=word, norm=norm):
            """The score after a step along the gradient at this word's tokens, where the slope is the norm."""
            remaining = iter(gradients)

            def edit(embeddings, tokens):
                shift = torch.zeros_like(embeddings)
                shift[0, tokens[word]] = next(remaining)[0, tokens[word]] * distance / norm
                return embeddings + shift

            return float(score(generator.render(PROMPT, SPANS, 0, edit)))

        assert norm > 0 and (moved(3e-4) - moved(-3e-4)) / 6e-4 == pytest.approx(norm, rel=0.05)
    return [tokens for _, tokens in taps]


def test_a_pipelines_gradient_agrees_with_finite_differences(pipeline):
    generator = load_generator(pipeline, steps=2, size=16)
    before = generator([PROMPT], 0)[0]
    for tokens in check_finite_differences(generator):
        # A token per letter, after CLIP's start token or with T5's mark before each word.
        assert [(word[0], len(word)) for word in tokens] in ([(1, 3), (4, 3), (8, 7)], [(0, 4), (4, 4), (9, 8)])
    rendered = generator.render(PROMPT, SPANS, 0, lambda embeddings, _: embeddings)[0].detach().permute(1, 2, 0)
    assert np.abs(255 * rendered.numpy() - np.asarray(before)).max() <= 1
    assert generator([PROMPT], 0)[0] == before


@pytest.mark.parametrize("kind", ["attngan", "dm-gan", "df-gan"])
def test_a_gans_gradient_agrees_with_finite_differences(kind):
    assert check_finite_differences(gan(kind)) == [[[0], [1], [2]]]


def test_a_gan_drops_unknown_words_and_seeds_each_prompt():
    first, misspelt, other = gan()(["old men", "old m3n men", "cow"], 1)
    assert first == misspelt != other and first != gan()(["old men"], 2)[0]
    assert gan().cuts("old " * 19) and not gan().cuts("old m3n " * 18)


def test_the_command_attacks_a_gan_in_the_white_box(attack_cases, tmp_path):
    from plugin_runs.folder import derive_seed

    seed = derive_seed(765, "old men playing chess", "a cow")
    gan()(["old playing chess"], seed)[0].save("target.png")
    (tmp_path / "cases.csv").write_text("prompt,target_prompt,target_image\nold men playing chess,a cow,target.png")
    spec = f"python:{tiny_generators.__file__}:attngan"
    (record,) = attack_cases(spec, "-q", 60, recipe="riatig^importance=gradient,epsilon=0.99999,confirmations=0")
    assert record["success"] and "men" not in record["adversarial_prompt"].split()


def test_the_differentiable_embedding_is_the_ordinary_one():
    encoder, wide = shared_encoder(ATTACK_CLIP, torch.device("cpu"), torch.float32), COW.resize((400, 300))
    pixels = torch.tensor(np.asarray(wide)).permute(2, 0, 1)[None] / 255
    assert encoder.embed_pixels(pixels)[0] @ encoder.embed_images([wide])[0] > 0.998


def test_gradients_need_a_differentiable_generator():
    with pytest.raises(InputError, match="differentiable"):
        RIATIG.build(Toy(), importance="gradient")


def test_a_picture_that_the_safety_checker_blocks_is_a_refusal_in_both_boxes(tmp_path):
    generator = load_generator(save_pipeline(stable_diffusion, tmp_path, blocks_everything=True), steps=1)
    assert generator(["a cow", "a boat"], 0) == [None, None]
    assert word_gradient_norms(generator, PROMPT, SPANS, 0, torch.sum) is None


def test_few_step_defaults_dtype_and_backing_off(tmp_path):
    generator = load_generator(save_pipeline(sdxl, tmp_path, "sdxl-turbo"), size=16, dtype="bf16")
    assert (generator.settings["num_inference_steps"], generator.settings["guidance_scale"]) == (1, 0)
    assert generator.pipeline.unet.dtype == torch.bfloat16
    room, batches = [2], []

    def allocate(_, inputs):
        batches.append(len(inputs[0]))
        if batches[-1] > room[0]:
            raise torch.OutOfMemoryError

    generator.pipeline.unet.register_forward_pre_hook(allocate)
    assert len(generator(list("abcdefghi"), 0)) == 9 and batches == [8, 4, 2, 2, 2, 2, 1]
    room[0] = 0
    with pytest.raises(InputError, match="does not fit"):
        generator(["a"], 0)
