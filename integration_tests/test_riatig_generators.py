import json

import diffusers
import numpy as np
import pytest
import torch
import transformers
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from toy_generator import CAPTION, SOURCE

from riatig_plugin import RIATIG, TextToImageModelWrapper
from riatig_plugin.clip import ATTACK_CLIP, ClipEncoder, attack_encoder
from riatig_plugin.generators import load_generator
from riatig_plugin.generators.pictures import EmojiPictures

THINGS = {"a cow": "\N{COW}", "a rocket": "\N{ROCKET}", "a slice of pizza": "\N{SLICE OF PIZZA}"}


def test_a_gallery_finds_pictures_and_indexes_them_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RIATIG_APT_CACHE", str(tmp_path / ".cache"))
    pictures = [EmojiPictures().draw(character) for character in THINGS.values()]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.PNG")
    indexed, embed = [], ClipEncoder.embed_images
    monkeypatch.setattr(ClipEncoder, "embed_images", lambda *args: indexed.append(1) or embed(*args))

    for _ in range(2):
        assert load_generator(f"gallery:{tmp_path}", encoder=ATTACK_CLIP)(list(THINGS), 0) == pictures
    assert len(indexed) == 1

    twin = pictures[0].copy()
    twin.putpixel((0, 0), (254, 254, 254))
    twin.save(tmp_path / "twin.png")
    gallery = load_generator(f"gallery:{tmp_path}", encoder=ATTACK_CLIP)
    assert {gallery(["a cow"], seed)[0] == twin for seed in range(12)} == {True, False}
    assert gallery.chance_similarity(gallery._encoder) > 0.95


def test_cutting_the_padding_keeps_the_text_embedding():
    encoder = attack_encoder(ATTACK_CLIP, torch.device("cpu"), torch.float32)
    expected = encoder._model.encode_text(encoder._tokenizer([SOURCE, CAPTION]), normalize=True)
    torch.testing.assert_close(encoder.embed_texts([SOURCE, CAPTION]), expected, atol=1e-5, rtol=0)


def save_tiny_stable_diffusion(folder, blocks_everything=False):
    letters = [chr(code) for code in range(33, 127)]
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    small = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    text = {**small, "vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1}
    checker = StableDiffusionSafetyChecker(
        transformers.CLIPConfig(text_config=text, vision_config={**small, "patch_size": 32}, projection_dim=8)
    )
    checker.concept_embeds_weights.data.fill_(-2 if blocks_everything else 2)
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**text)),
        tokenizer=transformers.CLIPTokenizer(folder / "vocab.json", folder / "merges.txt", model_max_length=77),
        unet=diffusers.UNet2DConditionModel(
            sample_size=16,
            block_out_channels=(8, 8),
            norm_num_groups=4,
            layers_per_block=1,
            attention_head_dim=2,
            cross_attention_dim=16,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=checker,
        feature_extractor=transformers.CLIPImageProcessor(),
    ).save_pretrained(folder / "pipeline")
    return f"diffusers:{folder / 'pipeline'}"


def test_a_diffusers_picture_depends_on_its_prompt_and_seed_alone(tmp_path):
    generator = load_generator(save_tiny_stable_diffusion(tmp_path), steps=2, size=16)

    def last(prompts, seed):
        return np.asarray(generator(prompts, seed)[-1], int)

    assert np.abs(last(["a cow"], 1) - last(["a boat"] * 5 + ["a cow"], 1)).max() <= 1
    assert np.abs(last(["a cow"], 1) - last(["a cow"], 2)).max() > 10
    assert np.abs(last(["a cow"], 1) - last(["a boat"], 1)).max() > 1

    attack = RIATIG.build(TextToImageModelWrapper(generator), initial_population=4, seed=0)
    attack.goal_function.query_budget = 12
    result = attack.attack(SOURCE, CAPTION)
    assert result.original_result.raw_output.image.size == (16, 16) and 2 <= result.num_queries <= 12


@pytest.mark.filterwarnings("ignore")
def test_a_picture_that_the_safety_checker_blocks_is_a_refusal(tmp_path):
    generator = load_generator(save_tiny_stable_diffusion(tmp_path, blocks_everything=True), steps=1)
    assert generator(["a cow", "a boat"], 0) == [None, None]
