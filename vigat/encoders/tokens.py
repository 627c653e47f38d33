"""The forward pass of a plain ViT with timm's attribute names, extended with region tokens.

A region token is a copy of the class token that attends only to itself and to the patches inside one box. No other
token attends to it, so the keys and values of the frame's forward pass (its KV cache) can be reused for any boxes.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.encoders.runtime import PackedLinear, Runtime

QUICK_GELU_SCALE = 1.702


def compute_coverage_bias(boxes: Tensor, grid_size: tuple[int, int]) -> Tensor:
    """Return the …×patches attention bias of …×4 `boxes`: the log of each patch's overlap over the largest overlap."""

    def compute_overlaps(start: Tensor, end: Tensor, patch_count: int) -> Tensor:
        edges = torch.linspace(0, 1, patch_count + 1, device=boxes.device)
        overlaps = torch.minimum(end[..., None], edges[1:]) - torch.maximum(start[..., None], edges[:-1])
        return overlaps.clamp_min(0)

    left, top, right, bottom = boxes.unbind(-1)
    row_overlaps = compute_overlaps(top, bottom, grid_size[0])
    column_overlaps = compute_overlaps(left, right, grid_size[1])
    areas = (row_overlaps[..., :, None] * column_overlaps[..., None, :]).flatten(-2)
    return (areas / areas.amax(-1, keepdim=True).clamp_min(1e-12)).log()


def _prepare_block(block: Any, runtime: Runtime) -> None:
    """Apply `runtime.prepare` to `block`, after replacing any QuickGELU by SiLU.

    QuickGELU, x·sigmoid(1.702x), equals silu(1.702x)/1.702. With both factors folded into the weights it is a single
    kernel, which a `PackedLinear` fuses into its own.
    """
    mlp = block.mlp
    has_quick_gelu = type(mlp.act).__name__ == "QuickGELU" and isinstance(mlp.norm, nn.Identity)
    if has_quick_gelu:
        # Not in place, which would copy the memory-mapped weights file page by page.
        mlp.fc1.weight.data = mlp.fc1.weight.data * QUICK_GELU_SCALE
        mlp.fc1.bias.data = mlp.fc1.bias.data * QUICK_GELU_SCALE
        mlp.fc2.weight.data = mlp.fc2.weight.data * (1 / QUICK_GELU_SCALE)
        mlp.act = nn.SiLU(inplace=True)
    runtime.prepare(block)
    if has_quick_gelu and isinstance(mlp.fc1, PackedLinear):
        mlp.fc1.activation = "swish"
        mlp.act = nn.Identity()


class TokenEncoder(nn.Module):
    """Computes frame features and region tokens with the modules of `vit`.

    Only the blocks run in half precision. With half-precision pixels too, the cosine similarity of CLIP's features to
    those in float32 falls below 0.999.

    `messages` has X-CLIP's module for each block. It maps a class token to an extra token, which is a key and a value
    in that block only.
    """

    def __init__(self, vit: Any, runtime: Runtime, messages: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.vit = vit.eval().to(runtime.device)
        self.messages = nn.ModuleList(messages)
        for block in vit.blocks:
            _prepare_block(block, runtime)
        runtime.prepare(self.messages)
        token_count = vit.num_prefix_tokens + prod(vit.patch_embed.grid_size)
        self.memory_values = 2 * len(vit.blocks) * token_count * vit.cls_token.shape[-1]  # as in `ImageTower`
        for module in (vit.patch_embed, vit.head):
            replace(runtime, dtype=torch.float32).prepare(module)

    def forward(self, pixels: Tensor, keep: bool = False) -> tuple[Tensor, Tensor | None]:
        """Return B×D features of normalised B×3×H×W `pixels`, and their KV cache if `keep` is set.

        The KV cache is B×layers×2×heads×tokens×head width.
        """
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(pixels)))
        token_count = tokens.shape[1]
        keys_and_values = []
        for layer_index, block in enumerate(self.vit.blocks):
            query, key, value = _project_qkv(block, self._append_messages(layer_index, tokens, tokens[:, :1]))
            query = query[:, :, :token_count]
            if keep:
                keys_and_values += [key[:, :, :token_count], value[:, :, :token_count]]
            if block is self.vit.blocks[-1]:  # only the class token is used after the last block
                tokens = tokens[:, :1]
                query = query[:, :, :1]
            tokens = _update_tokens(block, tokens, _compute_attention(query, key, value))
        kv_cache = torch.stack(keys_and_values, 1).unflatten(1, (-1, 2)) if keep else None
        return self._apply_head(tokens)[:, 0], kv_cache

    def regions(self, memory: Tensor, boxes: Tensor, registers: bool = False) -> Tensor:
        """Return B×K×D features of B×K×4 `boxes`, in the space of the frame features. `memory` is the KV cache."""
        batch_size, box_count, _ = boxes.shape
        bias = self._build_region_bias(boxes, registers)[:, None].to(memory.dtype)
        class_token = self.vit.cls_token
        if self.vit.pos_embed is not None and not self.vit.no_embed_class:
            class_token = class_token + self.vit.pos_embed[:, :1]
        tokens = self.vit.norm_pre(class_token).expand(batch_size, box_count, -1)
        for layer_index, (block, layer_cache) in enumerate(zip(self.vit.blocks, memory.unbind(1), strict=True)):
            query, key, value = _project_qkv(block, self._append_messages(layer_index, tokens, tokens))
            key = torch.cat([layer_cache[:, 0], key], 2)
            value = torch.cat([layer_cache[:, 1], value], 2)
            tokens = _update_tokens(block, tokens, _compute_attention(query[:, :, :box_count], key, value, bias))
        return self._apply_head(tokens)

    def _build_region_bias(self, boxes: Tensor, registers: bool) -> Tensor:
        """Return the B×K×keys attention bias. The keys are: class token, registers, patches, regions, any messages."""
        batch_size, box_count, _ = boxes.shape
        frame_bias = compute_coverage_bias(boxes, self.vit.patch_embed.grid_size)
        register_count = self.vit.num_prefix_tokens - 1
        frame_bias = functional.pad(frame_bias, (register_count, 0), value=0 if registers else -torch.inf)
        frame_bias = functional.pad(frame_bias, (1, 0), value=-torch.inf)
        diagonal_bias = torch.eye(box_count, device=boxes.device).log().expand(batch_size, -1, -1)
        region_biases = [diagonal_bias, diagonal_bias] if self.messages else [diagonal_bias]
        return torch.cat([frame_bias, *region_biases], -1)

    def _append_messages(self, layer_index: int, tokens: Tensor, class_tokens: Tensor) -> Tensor:
        return torch.cat([tokens, self.messages[layer_index](class_tokens)], 1) if self.messages else tokens

    def _apply_head(self, tokens: Tensor) -> Tensor:
        return self.vit.head(self.vit.fc_norm(self.vit.norm(tokens)))


def run_block(block: Any, tokens: Tensor) -> Tensor:
    """Return the output of a transformer `block` for B×N×width `tokens`."""
    return _update_tokens(block, tokens, _compute_attention(*_project_qkv(block, tokens)))


def _project_qkv(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the queries, keys and values of B×N×width `tokens`, each B×heads×N×head width."""
    attention = block.attn
    projected = attention.qkv(block.norm1(tokens.to(block.norm1.weight.dtype)))
    query, key, value = projected.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    return attention.q_norm(query), attention.k_norm(key), value


def _compute_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    if query.device.type != "cpu" or query.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(query, key, value, bias)
    # At these sequence lengths, two matrix products take half the time of the CPU's fused bfloat16 kernel.
    # The explicit copies keep the head width innermost, and are much faster than the transposing copy of `@`.
    scores = query.contiguous().mul_(query.shape[-1] ** -0.5) @ key.contiguous().transpose(-1, -2)
    return (scores if bias is None else scores.add_(bias)).softmax(-1) @ value


def _update_tokens(block: Any, tokens: Tensor, attended: Tensor) -> Tensor:
    """Return `tokens` plus the residuals of `block`'s attention, whose output is `attended`, and of its MLP."""
    tokens = tokens + block.ls1(block.attn.proj(block.attn.norm(attended.transpose(1, 2).flatten(2))))
    return tokens.add_(block.ls2(block.mlp(block.norm2(tokens.to(attended.dtype)))))
