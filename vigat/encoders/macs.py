"""Counting of the multiply-accumulate operations (MACs) that a computation executes."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count


def _count_attention_flops(query_shape: Any, key_shape: Any, value_shape: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query_shape, key_shape, value_shape)


def _count_packed_linear_flops(input_shape: Any, *_: Any, out_shape: Any, **__: Any) -> int:
    return 2 * prod(input_shape) * out_shape[-1]


def count_gmacs(function: Callable[[], object]) -> float:
    """Call `function` in eager mode, and return the MACs of its torch operations, in billions."""
    # torch's counter has no formula for these two kernels, and would count them as zero.
    formulas = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _count_attention_flops}
    if torch.backends.mkldnn.is_available():
        formulas[torch.ops.mkldnn._linear_pointwise] = _count_packed_linear_flops  # type: ignore[assignment]
    with torch.compiler.set_stance("force_eager"), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        function()
    return counter.get_total_flops() / 2e9
