"""SigLIP 2: a ViT with attention pooling, and a multilingual text tower."""

import json
import string
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from vigat.encoders.backbone import Backbone
from vigat.encoders.pixels import Normalise
from vigat.encoders.runtime import Runtime
from vigat.encoders.text import clean_text
from vigat.encoders.tokens import compute_coverage_bias

FULL_FRAME_BOX = torch.tensor([0.0, 0.0, 1.0, 1.0])
# The keys of open_clip's text configuration that `TextTransformer` accepts unchanged.
TEXT_KEYS = ("context_length", "vocab_size", "width", "heads", "layers", "no_causal_mask", "proj_bias", "pool_type")


def _load_weights(module: nn.Module, path: Path, prefix: str) -> None:
    """Load into `module` the tensors of the safetensors file at `path` whose keys start with `prefix`."""
    with safe_open(path, "pt") as file:
        module.load_state_dict({name: file.get_tensor(prefix + name) for name in module.state_dict()}, assign=True)


class SiglipTower:
    """An `ImageTower` that computes a region's feature by attention pooling over the patches inside its box."""

    def __init__(self, path: Path, config: Mapping[str, Any], runtime: Runtime) -> None:
        vision_config = config["model_cfg"]["vision_cfg"]
        preprocessing = config["preprocess_cfg"]
        self.runtime = runtime
        with torch.device("meta"):
            self.vit = timm.create_model(vision_config["timm_model_name"], num_classes=0)
        _load_weights(self.vit, path, "visual.trunk.")
        self.size = (vision_config["image_size"], vision_config["image_size"])
        self.interpolation = preprocessing["interpolation"]
        self.width = self.vit.embed_dim
        self.normalise = Normalise(preprocessing["mean"], preprocessing["std"], runtime.device)
        self.memory_values = 2 * self.vit.patch_embed.num_patches * self.width
        runtime.prepare(self.vit)

    def encode(self, images: Tensor, keep: bool) -> tuple[Tensor, Tensor | None]:
        """Return B×D features, and if `keep` is set the pooling layer's KV cache: B×2×heads×patches×head width."""
        pooling = self.vit.attn_pool
        patches = self.vit.forward_features(self.normalise(images).to(self.runtime.dtype))
        kv_cache = pooling.kv(patches).unflatten(-1, (2, pooling.num_heads, -1)).permute(0, 2, 3, 1, 4)
        boxes = FULL_FRAME_BOX.to(kv_cache.device).expand(len(kv_cache), 1, 4)
        return self.regions(kv_cache, boxes)[:, 0], kv_cache if keep else None

    def regions(self, memory: Tensor, boxes: Tensor, registers: bool = False) -> Tensor:
        pooling = self.vit.attn_pool
        batch_size, box_count, _ = boxes.shape
        query = pooling.q(pooling.latent).view(1, pooling.num_heads, 1, -1).expand(batch_size, -1, box_count, -1)
        # A padding box covers no patch. The clamp keeps its softmax finite.
        bias = compute_coverage_bias(boxes, self.vit.patch_embed.grid_size).clamp_min(-1e4)[:, None].to(memory.dtype)
        attended = functional.scaled_dot_product_attention(query, memory[:, 0], memory[:, 1], bias)
        pooled = pooling.proj(attended.transpose(1, 2).flatten(2))
        return pooled + pooling.mlp(pooling.norm(pooled))


class Siglip(Backbone):
    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.weights_file.with_name("open_clip_config.json").read_bytes())

    @cached_property
    def logit_scale(self) -> float:  # type: ignore[override]
        with safe_open(self.weights_file, "pt") as file:
            return float(file.get_tensor("logit_scale").exp())

    def load_image_tower(self) -> SiglipTower:
        return SiglipTower(self.weights_file, self._config, self.runtime)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        from open_clip.transformer import TextTransformer

        config = self._config["model_cfg"]["text_cfg"]
        with torch.device("meta"):
            tower = TextTransformer(
                **{key: config[key] for key in TEXT_KEYS},
                output_dim=self._config["model_cfg"]["embed_dim"],
                act_layer=partial(nn.GELU, **config["act_kwargs"]),
                norm_layer=partial(nn.LayerNorm, **config["norm_kwargs"]),
            )
        _load_weights(tower, self.weights_file, "text.")
        tokenizer = Tokenizer.from_str(self.weights_file.with_name("tokenizer.json").read_text("utf-8"))
        tokenizer.enable_truncation(config["context_length"])
        tokenizer.enable_padding(length=config["context_length"])  # as in training: the last token is pooled
        cleaned_texts = [clean_text(text).translate(str.maketrans("", "", string.punctuation)) for text in texts]
        tokens = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(cleaned_texts)])
        return self.run_text_tower(tower, tokens)
