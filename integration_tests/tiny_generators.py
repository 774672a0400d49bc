"""Real pipeline classes, and a GAN with AttnGAN's interface, all with small random weights."""

import json
import runpy
from pathlib import Path

import diffusers
import tokenizers
import torch
import transformers
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from tiny_models import seeded
from torch import nn

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
LETTERS = [chr(code) for code in range(33, 127)]
CLIP_TOKENS = ["<|startoftext|>", "<|endoftext|>", *LETTERS, *(f"{letter}</w>" for letter in LETTERS)]
CLIP_TEXT = {**SMALL, "vocab_size": len(CLIP_TOKENS), "bos_token_id": 0, "eos_token_id": 1, "projection_dim": 16}
UNET = {
    "sample_size": 16,
    "block_out_channels": (8, 8),
    "norm_num_groups": 4,
    "layers_per_block": 1,
    "attention_head_dim": 2,
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
}


def _latent_parts(folder):
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(CLIP_TOKENS)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return {
        "vae": diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        "text_encoder": transformers.CLIPTextModel(transformers.CLIPTextConfig(**CLIP_TEXT)),
        "tokenizer": transformers.CLIPTokenizer(folder / "vocab.json", folder / "merges.txt", model_max_length=77),
    }


def stable_diffusion(folder, blocks_everything=False):
    checker = StableDiffusionSafetyChecker(
        transformers.CLIPConfig(text_config=CLIP_TEXT, vision_config={**SMALL, "patch_size": 32}, projection_dim=8)
    )
    checker.concept_embeds_weights.data.fill_(-2 if blocks_everything else 2)
    return diffusers.StableDiffusionPipeline(
        **_latent_parts(folder),
        unet=diffusers.UNet2DConditionModel(**UNET, cross_attention_dim=16),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=checker,
        feature_extractor=transformers.CLIPImageProcessor(),
    )


def sdxl(folder):
    parts = _latent_parts(folder)
    added = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 40,
    }
    two_layers = transformers.CLIPTextConfig(**CLIP_TEXT | {"num_hidden_layers": 2})
    return diffusers.StableDiffusionXLPipeline(
        **parts,
        text_encoder_2=transformers.CLIPTextModelWithProjection(two_layers),
        tokenizer_2=parts["tokenizer"],
        unet=diffusers.UNet2DConditionModel(**UNET, **added, cross_attention_dim=32),
        scheduler=diffusers.EulerAncestralDiscreteScheduler(steps_offset=1),
    )


def deepfloyd(folder):
    """Imagen's design: a T5 encoder, and diffusion on the pixels."""
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "\u2581", *LETTERS)]
    letters = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, unk_id=2))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    letters.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1}
    return diffusers.IFPipeline(
        tokenizer=transformers.T5TokenizerFast(tokenizer_object=letters, extra_ids=0, model_max_length=512),
        text_encoder=transformers.T5EncoderModel(transformers.T5Config(vocab_size=len(pieces), **sizes)),
        unet=diffusers.UNet2DConditionModel(**UNET, cross_attention_dim=16, in_channels=3, out_channels=6),
        scheduler=diffusers.DDPMScheduler(variance_type="learned_range"),
        safety_checker=None,
        feature_extractor=None,
        watermarker=None,
        requires_safety_checker=False,
    )


def save_pipeline(build, folder, name="pipeline", **options):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        build(folder, **options).save_pretrained(folder / name)
    return f"diffusers:{folder / name}"


WORDS = ["<end>", "two", "old", "men", "playing", "chess", "at", "a", "wooden", "table", "cow", "cattle", "farm"]


class TextEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.rnn = nn.Embedding(len(WORDS), 8), nn.LSTM(8, 4, batch_first=True, bidirectional=True)

    def init_hidden(self, batch):
        return torch.zeros(2, batch, 4), torch.zeros(2, batch, 4)

    def forward(self, captions, lengths, hidden):
        output, (last, _) = self.rnn(self.encoder(captions), hidden)
        return output.mT, last.transpose(0, 1).flatten(1)


class Decoder(nn.Module):
    def __init__(self, arguments):
        super().__init__()
        self.arguments, self.paint = arguments, nn.Linear(8, 3 * 8 * 8)

    def forward(self, noise, sentence, *rest):
        assert 2 + len(rest) == self.arguments
        picture = (self.paint(4 * sentence) + noise[0, 0] / 10).tanh().view(1, 3, 8, 8)
        return ([picture[..., ::2, ::2], picture], [], None, None) if rest else picture


def gan(kind="attngan"):
    attach = runpy.run_path(str(Path(__file__).parents[1] / "recipes/riatig_gan.py"))["attach"]
    arguments = {"df-gan": 2, "attngan": 4, "dm-gan": 5}[kind]
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    return attach(kind, vocabulary, seeded(TextEncoder), seeded(lambda: Decoder(arguments)))


attngan = gan()
