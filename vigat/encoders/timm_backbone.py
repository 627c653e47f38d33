"""Any timm ViT as a backbone, with open_clip's text tower if the weights file contains one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from vigat.encoders import weights
from vigat.encoders.backbone import Backbone
from vigat.encoders.pixels import Normalise
from vigat.encoders.runtime import Runtime
from vigat.encoders.tokens import TokenEncoder
from vigat.errors import VigatError
from vigat.settings import BackboneSettings


def load_timm_model(settings: BackboneSettings) -> Any:
    import timm

    path, _ = weights.locate_weights(settings)
    # With a text tower, the head is kept: it is the projection into the joint image and text space.
    head_options = {} if settings.text_tower else {"num_classes": 0}
    overlay = {"file": str(path), "custom_load": False}
    return timm.create_model(settings.name, pretrained=True, pretrained_cfg_overlay=overlay, **head_options)


def is_plain_vit(model: Any) -> bool:
    """Return whether `model` has only standard blocks and pools its class token, as `TokenEncoder` requires."""
    from timm.layers import Attention
    from timm.models.vision_transformer import Block, VisionTransformer

    return (
        type(model) is VisionTransformer
        and model.global_pool == "token"
        and all(
            type(block) is Block and type(block.attn) is Attention and getattr(block.attn, "gate", None) is None
            for block in model.blocks
        )
    )


class TimmTower:
    """An `ImageTower` for a timm model. Only a plain ViT supports regions."""

    def __init__(self, settings: BackboneSettings, runtime: Runtime) -> None:
        from timm.data import resolve_model_data_config

        self.name = settings.name
        self.runtime = runtime
        self.model = load_timm_model(settings)
        config = resolve_model_data_config(self.model)
        self.size = config["input_size"][1:]
        self.interpolation = config["interpolation"]
        self.width = self.model.num_classes or self.model.head_hidden_size
        self.normalise = Normalise(config["mean"], config["std"], runtime.device)
        self.encoder = TokenEncoder(self.model, runtime) if is_plain_vit(self.model) else None
        if self.encoder is None:
            runtime.prepare(self.model)
        self.memory_values = self.encoder.memory_values if self.encoder else 1
        runtime.compiled(self.encoder or self.model)

    def encode(self, images: Tensor, keep: bool) -> tuple[Tensor, Tensor | None]:
        if self.encoder:
            return self.encoder(self.normalise(images), keep)
        if keep:
            raise VigatError(
                f"Region tokens need a plain ViT with a class token, which {self.name} is not. "
                "Use --set objects.features=crops, or the glance recipe."
            )
        return self.model(self.normalise(images).to(self.runtime.dtype)), None

    def regions(self, memory: Tensor, boxes: Tensor, registers: bool = False) -> Tensor:
        assert self.encoder, "only a TokenEncoder returns a KV cache"
        return self.encoder.regions(memory, boxes, registers)


class TimmBackbone(Backbone):
    logit_scale = 100  # CLIP's value

    def load_image_tower(self) -> TimmTower:
        return TimmTower(self.settings, self.runtime)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        import open_clip
        from open_clip.transformer import QuickGELU, TextTransformer

        settings = self.settings
        config = settings.text_tower and open_clip.get_model_config(settings.text_tower)
        if not config:
            raise VigatError(
                f"Backbone {settings.name} has no text tower that open_clip supports, so it cannot embed class names. "
                "Use the default backbone, or set backbone.text_tower."
            )
        tokens = open_clip.get_tokenizer(settings.text_tower)(list(texts))
        # The end token has the highest id. Attention is causal, so the padding after it has no effect.
        length = int(tokens.argmax(1).max()) + 1
        activation = QuickGELU if config.get("quick_gelu") else torch.nn.GELU
        with torch.device("meta"):
            tower = TextTransformer(
                **{**config["text_cfg"], "context_length": length}, output_dim=config["embed_dim"], act_layer=activation
            )
        with safe_open(self.weights_file, "pt") as file:
            state_dict = {key: file.get_tensor(key) for key in tower.state_dict()}
        state_dict["positional_embedding"] = state_dict["positional_embedding"][:length]
        tower.load_state_dict(state_dict, assign=True)
        tower.attn_mask = tower.build_causal_mask()
        return self.run_text_tower(tower, tokens[:, :length])
