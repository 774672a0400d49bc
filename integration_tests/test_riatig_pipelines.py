"""diffusers pipelines, as people keep them."""

import re
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from tiny_generators import save_pipeline, sdxl, stable_diffusion

from plugin_runs.errors import InputError
from riatig_plugin.generators import diffusion, diffusion_loading, load_generator
from riatig_plugin.generators.white_box import word_gradient_norms

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {"steps": 2, "size": 16}


def picture(spec, **options):
    return np.asarray(load_generator(spec, **QUICK, **options)(["a cow"], 0)[0], int)


def test_a_gpus_default_dtype_suits_the_pipeline(monkeypatch):
    monkeypatch.setattr(diffusion_loading, "has_native_bf16", lambda device: device.index == 0)
    choices = [("unet", "cuda:0"), ("transformer", "cuda:0"), ("transformer", "cuda:1"), ("unet", "cpu")]
    found = [diffusion_loading.default_dtype({part: []}, torch.device(device)) for part, device in choices]
    assert found == ["fp16", "bf16", "fp32", "fp32"]


def test_the_sdxl_white_box_works_in_fp16(tmp_path):
    spec = save_pipeline(sdxl, tmp_path)
    full, half = (
        word_gradient_norms(load_generator(spec, **QUICK, dtype=dtype), "old men", [(0, 3), (4, 7)], 0, torch.sum)
        for dtype in ("fp32", "fp16")
    )
    assert all(0.1 < narrow / wide < 10 for wide, narrow in zip(full, half, strict=True))  # their noise differs


def test_a_folder_with_only_the_fp16_variant(tmp_path):
    spec = save_pipeline(stable_diffusion, tmp_path)
    load_generator(spec).pipeline.to(torch.float16).save_pretrained(tmp_path / "half", variant="fp16")
    assert np.abs(picture(f"diffusers:{tmp_path / 'half'}") - picture(spec)).max() <= 3


def test_a_lora_is_applied_or_refused(tmp_path):
    spec = save_pipeline(stable_diffusion, tmp_path)
    pipeline = load_generator(spec).pipeline
    pipeline.unet.add_adapter(LoraConfig(r=2, lora_alpha=2, target_modules=["to_v"], init_lora_weights=False))
    weights = {name: 5 * weight for name, weight in get_peft_model_state_dict(pipeline.unet).items()}
    pipeline.save_lora_weights(tmp_path, weights, weight_name="mine.safetensors")
    assert np.abs(picture(spec, lora=str(tmp_path / "mine.safetensors")) - picture(spec)).max() > 3
    save_file({"other.lora_A.weight": torch.ones(2, 2)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="no weights for this pipeline"):
        picture(spec, lora=str(tmp_path / "other.safetensors"))


# diffusers' names to those of an original checkpoint, for a UNet of two blocks with one layer each.
RESNET = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0", "conv2": "out_layers.3"}
RESNET |= {"time_emb_proj": "emb_layers.1", "conv_shortcut": "skip_connection"}
UNET = {
    r"^time_embedding.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
    r"(resnets\.\d\.)(\w+)": lambda m: m[1] + RESNET[m[2]],
    r"^down_blocks.(\d).(resnets|attentions).0": lambda m: f"input_blocks.{1 + 2 * int(m[1])}.{int(m[2] != 'resnets')}",
    r"^up_blocks.(\d).(resnets|attentions).(\d)": lambda m: (
        f"output_blocks.{2 * int(m[1]) + int(m[3])}.{int(m[2] != 'resnets')}"
    ),
    r"^mid_block.resnets.(\d)": lambda m: f"middle_block.{2 * int(m[1])}",
    r"^mid_block.attentions.0": "middle_block.1",
    r"^down_blocks.0.downsamplers.0.conv": "input_blocks.2.0.op",
    r"^up_blocks.0.upsamplers.0": "output_blocks.1.2",
    r"^conv_in": "input_blocks.0.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
}
VAE = {
    r"conv_norm_out": "norm_out",
    r"(down|up)_blocks.0.resnets": r"\1.0.block",
    r"mid_block.resnets.(\d)": lambda m: f"mid.block_{int(m[1]) + 1}",
    r"mid_block.attentions.0": "mid.attn_1",
    r"group_norm": "norm",
    r"to_out.0": "proj_out",
    r"to_([qkv])": r"\1",
}


def save_checkpoint(pipeline, path):
    weights = {}
    for prefix, part, renames in (
        ("model.diffusion_model", pipeline.unet, UNET),
        ("first_stage_model", pipeline.vae, VAE),
        ("cond_stage_model.transformer", pipeline.text_encoder, {}),
    ):
        for name, value in part.state_dict().items():
            for old, new in renames.items():
                name = re.sub(old, new, name)
            weights[f"{prefix}.{name}"] = value[..., None, None] if "attn_1" in name and value.ndim == 2 else value
    save_file(weights, path)
    return f"diffusers:{path}"


def test_a_checkpoint_in_one_file_keeps_its_safety_checker(tmp_path):
    spec = save_pipeline(stable_diffusion, tmp_path)
    save_pipeline(stable_diffusion, tmp_path, "strict", blocks_everything=True)
    file = save_checkpoint(load_generator(spec).pipeline, tmp_path / "mine.safetensors")
    assert np.array_equal(picture(file, base=str(tmp_path / "pipeline")), picture(spec))
    strict = load_generator(file, **QUICK, base=str(tmp_path / "strict"))
    assert strict(["a cow"], 0) == [None] and strict.identity["safety_checker"]


def test_a_model_larger_than_the_gpu_is_offloaded(tmp_path, monkeypatch):
    spec, steps = save_pipeline(stable_diffusion, tmp_path), []
    kind, draw = diffusers.StableDiffusionPipeline, diffusion.DiffusersGenerator._draw

    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(diffusion, "choose_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(kind, "to", too_large)
    for name in diffusion.OFFLOADS:
        assert hasattr(kind, name)
        monkeypatch.setattr(kind, name, lambda _, device, name=name: steps.append(name))
    monkeypatch.setattr(diffusion.DiffusersGenerator, "_draw", lambda *call: (draw if steps[1:] else too_large)(*call))
    assert picture(spec).shape == (16, 16, 3) and steps == list(diffusion.OFFLOADS)


def test_guidance_reaches_qwen_image():
    def pipeline(kind, guidance_embeds):
        network = SimpleNamespace(config={"guidance_embeds": guidance_embeds})
        return SimpleNamespace(__call__=kind.__call__, components={"transformer": network})

    expected = {"true_cfg_scale": 4, "negative_prompt": " "}
    assert diffusion.guidance_settings(pipeline(diffusers.QwenImagePipeline, False), 4) == expected
    assert diffusion.guidance_settings(pipeline(diffusers.FluxPipeline, True), 4) == {"guidance_scale": 4}
    with pytest.raises(InputError, match="no guidance scale"):
        diffusion.guidance_settings(pipeline(diffusers.DDPMPipeline, None), 4)
