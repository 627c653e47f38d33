"""X-CLIP: CLIP fine-tuned on Kinetics-400. It runs on single frames here, so that features are cached per frame."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from vigat.encoders.backbone import Backbone
from vigat.encoders.pixels import Normalise
from vigat.encoders.runtime import Runtime
from vigat.encoders.tokens import QUICK_GELU_SCALE, TokenEncoder, run_block

type StateDict = Mapping[str, Tensor]

IMAGE_TOWER_PREFIXES = ("vision_model.", "visual_projection.", "mit.")


class ModuleNamespace(nn.Module):
    """A module with the given attributes, and an `nn.Identity` under each of `identity_names`.

    It provides timm's attribute names to `TokenEncoder`. Importing timm would double the time to the first prediction.
    """

    def __init__(self, *identity_names: str, **attributes: Any) -> None:
        super().__init__()
        for name, value in (dict.fromkeys(identity_names, nn.Identity()) | attributes).items():
            setattr(self, name, value)


class QuickGELU(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * (QUICK_GELU_SCALE * inputs).sigmoid()


class Mlp(ModuleNamespace):
    def forward(self, inputs: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(inputs)))  # type: ignore[operator]


def _assign_parameters(module: nn.Module, weight: Tensor, bias: Tensor | None) -> Any:
    """Return `module` with its parameters replaced by `weight` and `bias`, which are not copied."""
    module.weight = nn.Parameter(weight, requires_grad=False)
    module.register_parameter("bias", None if bias is None else nn.Parameter(bias, requires_grad=False))
    return module


def _build_linear(state_dict: StateDict, prefix: str) -> nn.Linear:
    return _assign_parameters(nn.Linear(1, 1), state_dict[f"{prefix}.weight"], state_dict.get(f"{prefix}.bias"))


def _build_qkv_linear(state_dict: StateDict, prefix: str) -> nn.Linear:
    """Return one layer that concatenates the query, key and value projections of the attention at `prefix`."""
    weight = torch.cat([state_dict[f"{prefix}.{name}_proj.weight"] for name in "qkv"])
    bias = torch.cat([state_dict[f"{prefix}.{name}_proj.bias"] for name in "qkv"])
    return _assign_parameters(nn.Linear(1, 1), weight, bias)


def _build_layer_norm(state_dict: StateDict, prefix: str) -> nn.LayerNorm:
    weight = state_dict[f"{prefix}.weight"]
    return _assign_parameters(nn.LayerNorm(len(weight), eps=1e-5), weight, state_dict[f"{prefix}.bias"])


def _build_blocks(state_dict: StateDict, prefix: str, layer_count: int, head_count: int) -> nn.ModuleList:
    """Return blocks with timm's attribute names, from the weights of transformers' CLIP layers under `prefix`."""
    blocks = nn.ModuleList()
    for index in range(layer_count):
        layer = f"{prefix}.encoder.layers.{index}"
        qkv = _build_qkv_linear(state_dict, f"{layer}.self_attn")
        proj = _build_linear(state_dict, f"{layer}.self_attn.out_proj")
        attention = ModuleNamespace("q_norm", "k_norm", "norm", qkv=qkv, proj=proj, num_heads=head_count)
        fc1 = _build_linear(state_dict, f"{layer}.mlp.fc1")
        fc2 = _build_linear(state_dict, f"{layer}.mlp.fc2")
        mlp = Mlp("norm", fc1=fc1, act=QuickGELU(), fc2=fc2)
        norm1 = _build_layer_norm(state_dict, f"{layer}.layer_norm1")
        norm2 = _build_layer_norm(state_dict, f"{layer}.layer_norm2")
        blocks.append(ModuleNamespace("ls1", "ls2", norm1=norm1, attn=attention, norm2=norm2, mlp=mlp))
    return blocks


class PatchEmbedding(nn.Module):
    """The patch convolution with kernel `weight`, computed as a linear layer."""

    def __init__(self, weight: Tensor, image_size: int) -> None:
        super().__init__()
        self.patch_size = weight.shape[-1]
        self.grid_size = (image_size // self.patch_size,) * 2
        self.proj = _assign_parameters(nn.Linear(1, 1), weight.flatten(1), None)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the B×patches×width embeddings of B×3×H×W `pixels`."""
        patches = pixels.unflatten(2, (-1, self.patch_size)).unflatten(4, (-1, self.patch_size))
        return self.proj(patches.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2))


class Vit(ModuleNamespace):
    """The subset of timm's `VisionTransformer` that `TokenEncoder` uses."""

    num_prefix_tokens = 1
    no_embed_class = False
    cls_token: Tensor
    pos_embed: Tensor

    def _pos_embed(self, patches: Tensor) -> Tensor:
        return torch.cat([self.cls_token.expand(len(patches), -1, -1), patches], 1) + self.pos_embed


class MessageLayer(nn.Module):
    """X-CLIP's cross-frame message token. With one frame, its attention reduces to the value and output projections."""

    def __init__(self, state_dict: StateDict, prefix: str) -> None:
        super().__init__()
        self.projection = _build_linear(state_dict, f"{prefix}.message_fc")
        self.norm = _build_layer_norm(state_dict, f"{prefix}.message_ln")
        self.attention = nn.Sequential(
            _build_linear(state_dict, f"{prefix}.message_attn.v_proj"),
            _build_linear(state_dict, f"{prefix}.message_attn.out_proj"),
        )

    def forward(self, class_tokens: Tensor) -> Tensor:
        message = self.projection(class_tokens.to(self.norm.weight.dtype).contiguous())
        return message + self.attention(self.norm(message))


class FrameIntegrator(nn.Module):
    """X-CLIP's multi-frame integration transformer, applied to one repeated frame. That retains most of its benefit."""

    def __init__(self, state_dict: StateDict, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.position_embedding = nn.Parameter(state_dict["mit.position_embedding"])  # 1×frames×D
        self.blocks = _build_blocks(
            state_dict, "mit", config["mit_num_hidden_layers"], config["mit_num_attention_heads"]
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the …×D video embeddings of …×D frame `features`."""
        sequences = features.reshape(-1, 1, features.shape[-1]) + self.position_embedding
        for block in self.blocks:
            sequences = run_block(block, sequences)
        return features + sequences.mean(1).view_as(features)


class XclipTower:
    """X-CLIP's `ImageTower`."""

    def __init__(self, path: Path, config: Mapping[str, Any], runtime: Runtime) -> None:
        with safe_open(path, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(IMAGE_TOWER_PREFIXES)]  # noqa: SIM118
            state_dict = {key: file.get_tensor(key) for key in keys}
        preprocessing = json.loads(path.with_name("preprocessor_config.json").read_bytes())
        image_size = config["image_size"]
        layer_count = config["num_hidden_layers"]
        self.size = (image_size, image_size)
        self.interpolation = "bilinear"
        self.width = len(state_dict["visual_projection.weight"])
        self.normalise = Normalise(preprocessing["image_mean"], preprocessing["image_std"], runtime.device)
        vit = Vit(
            "fc_norm",
            patch_embed=PatchEmbedding(state_dict["vision_model.embeddings.patch_embedding.weight"], image_size),
            cls_token=nn.Parameter(state_dict["vision_model.embeddings.class_embedding"][None, None]),
            pos_embed=nn.Parameter(state_dict["vision_model.embeddings.position_embedding.weight"][None]),
            norm_pre=_build_layer_norm(state_dict, "vision_model.pre_layernorm"),
            blocks=_build_blocks(state_dict, "vision_model", layer_count, config["num_attention_heads"]),
            norm=_build_layer_norm(state_dict, "vision_model.post_layernorm"),
            head=nn.Sequential(_build_linear(state_dict, "visual_projection"), FrameIntegrator(state_dict, config)),
        )
        messages = [MessageLayer(state_dict, f"vision_model.encoder.layers.{index}") for index in range(layer_count)]
        self.encoder = TokenEncoder(vit, runtime, messages)
        self.memory_values = self.encoder.memory_values
        runtime.compiled(self.encoder)

    def encode(self, images: Tensor, keep: bool) -> tuple[Tensor, Tensor | None]:
        return self.encoder(self.normalise(images), keep)

    def regions(self, memory: Tensor, boxes: Tensor, registers: bool = False) -> Tensor:
        return self.encoder.regions(memory, boxes, registers)


class Xclip(Backbone):
    logit_scale = 100

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.weights_file.with_name("config.json").read_bytes())["vision_config"]

    def load_image_tower(self) -> XclipTower:
        return XclipTower(self.weights_file, self._config, self.runtime)

    def pass_gmacs(self) -> float:
        """Return one frame's GMACs from the layer sizes: importing torch's counter takes longer than a prediction."""
        config = self._config
        width = config["hidden_size"]
        layer_count = config["num_hidden_layers"]
        patch_count = (config["image_size"] // config["patch_size"]) ** 2
        key_count = patch_count + 2  # with the class token and the message token
        query_count = (layer_count - 1) * (patch_count + 1) + 1  # over all blocks: the last has only the class token
        output_width = config["mit_hidden_size"]
        frame_count = config["num_frames"]
        macs = (
            3 * config["image_size"] ** 2 * width  # the patch embedding
            + layer_count * (key_count + 1) * 3 * width**2  # the QKV projections and the message layers
            + query_count * width * (width + 2 * config["intermediate_size"] + 2 * key_count)  # attention and MLPs
            + width * output_width  # the visual projection, which the integrator follows
            + frame_count * output_width * (4 * output_width + 2 * config["mit_intermediate_size"] + 2 * frame_count)
        )
        return macs / 1e9

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        from vigat.encoders.xclip_text import embed_texts

        return embed_texts(self.weights_file, texts)
