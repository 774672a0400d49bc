"""Attach an AttnGAN, DM-GAN or DF-GAN checkpoint, for the white-box attack.

Load the two networks with their own repository's code, in a file such as my_gan.py:

    from model import G_NET, RNN_ENCODER  # AttnGAN and DM-GAN; DF-GAN has models.GAN.NetG and models.DAMSM
    from riatig_gan import attach

    with open("data/coco/captions.pickle", "rb") as file:  # DF-GAN: captions_DAMSM.pickle
        vocabulary = pickle.load(file)[3]
    text_encoder, network = RNN_ENCODER(len(vocabulary), nhidden=256), G_NET()
    text_encoder.load_state_dict(torch.load("text_encoder100.pth"))
    network.load_state_dict(torch.load("coco_AttnGAN2.pth"))
    generator = attach("attngan", vocabulary, text_encoder, network)

and run:

    textattack attack --recipe 'riatig^importance=gradient' --generator python:my_gan.py:generator --cases cases.csv
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from plugin_runs.errors import require_choice
from riatig_plugin.generators.gan import WordEmbeddingGAN

NOISE_WIDTH = 100


def attach(kind: str, vocabulary: Mapping[str, int], text_encoder: nn.Module, network: nn.Module) -> WordEmbeddingGAN:
    require_choice("GAN", kind, ("attngan", "dm-gan", "df-gan"))
    text_encoder.eval().requires_grad_(False)
    network.eval().requires_grad_(False)

    def draw(tokens: Tensor) -> Tensor:
        lengths = torch.tensor([tokens.shape[1]], device=tokens.device)
        words, sentence = text_encoder(tokens, lengths, text_encoder.init_hidden(1))
        noise = torch.randn(1, NOISE_WIDTH, device=tokens.device)
        if kind == "df-gan":
            return network(noise, sentence)
        extra = [lengths] if kind == "dm-gan" else []
        pictures_by_size, *_ = network(noise, sentence, words, tokens == 0, *extra)
        return pictures_by_size[-1]

    return WordEmbeddingGAN(vocabulary, text_encoder.encoder, draw)
