"""An open_clip model as a classifier, from the names of its classes alone."""

from collections.abc import Callable, Sequence
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, VisionTransformer
from timm.models import vision_transformer as timm_vit
from torch import Tensor, nn

from apt_plugin.models.classifier import Classifier
from plugin_runs.clip import ClipEncoder
from plugin_runs.errors import require
from plugin_runs.indexes import cached_index

LOGIT_SCALE = 100.0
QUICK_GELU = 1.702


class _ZeroShot(nn.Module):
    def __init__(self, tower: nn.Module, classes: Tensor) -> None:
        super().__init__()
        self.tower, self.classes = tower, nn.Buffer(LOGIT_SCALE * classes.T.contiguous())

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.tower(images)) @ self.classes


def zero_shot(name: str, class_names: Sequence[str] = open_clip.IMAGENET_CLASSNAMES) -> Classifier:
    """`name` is ARCH/TAG. A class's logit is 100 times the picture's cosine with "a photo of a NAME."."""
    require(not isinstance(class_names, str) and len(class_names) > 1, "class_names must list two classes or more")
    encoder = ClipEncoder(name, torch.device("cpu"), torch.float32)
    captions = [f"a photo of a {class_name}." for class_name in class_names]
    classes = cached_index("classes", (name, captions), lambda: encoder.embed_texts(captions))
    return _classifier(encoder, lambda tower: _ZeroShot(tower, classes))


def image_tower(name: str) -> Classifier:
    """It returns a picture's embedding."""
    return _classifier(ClipEncoder(name, torch.device("cpu"), torch.float32), lambda tower: tower)


def _classifier(encoder: ClipEncoder, build: Callable[[nn.Module], nn.Module]) -> Classifier:
    config, tower = open_clip.get_model_preprocess_cfg(encoder.model), encoder.model.visual
    twin = _timm_twin(tower) if type(tower) is VisionTransformer else None
    return Classifier(build(twin or tower), config["mean"], config["std"], config["size"], twin is not None).eval()


@torch.no_grad()
def _timm_twin(tower: Any) -> nn.Module | None:
    """timm's ViT with the tower's weights, if it gives the same answers. It takes any size, and it can be traced."""
    blocks = tower.transformer.resblocks
    is_quick = isinstance(blocks[0].mlp.gelu, QuickGELU)
    with torch.device("meta"):
        twin = timm_vit.VisionTransformer(
            img_size=tower.image_size,
            patch_size=tower.patch_size,
            num_classes=tower.output_dim,
            embed_dim=tower.transformer.width,
            depth=len(blocks),
            num_heads=blocks[0].attn.num_heads,
            mlp_ratio=blocks[0].mlp.c_fc.out_features / tower.transformer.width,
            pre_norm=True,
            norm_layer=nn.LayerNorm,
            act_layer=nn.SiLU if is_quick else nn.GELU,
            dynamic_img_size=True,
        ).eval()
    weights = timm_vit.checkpoint_filter_fn(tower.state_dict(prefix="visual."), twin)
    if {key: value.shape for key, value in weights.items()} != {k: v.shape for k, v in twin.state_dict().items()}:
        return None
    # QuickGELU is SiLU between two scales, which the layers beside it can absorb.
    scales = {"fc1.weight": QUICK_GELU, "fc1.bias": QUICK_GELU, "fc2.weight": 1 / QUICK_GELU} if is_quick else {}
    weights = {key: value * scales.get(key.partition("mlp.")[2], 1) for key, value in weights.items()}
    twin.load_state_dict(weights, assign=True)
    probe = torch.randn(1, 3, *tower.image_size, generator=torch.Generator().manual_seed(0))
    return twin if torch.allclose(twin(probe), tower(probe), atol=1e-3) else None
