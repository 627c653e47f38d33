"""The device, precision and batch size with which pretrained models run, and recovery from out-of-memory errors."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from vigat.encoders.compilation import Compiler
from vigat.encoders.device_errors import OUT_OF_MEMORY, classify_device_error, translate_device_errors
from vigat.errors import VigatError

CPU_BATCH_SIZE = 8  # larger batches exceed the processor's cache, and are no faster
IMAGES_PER_GIB = 8  # of total GPU memory
MAX_BATCH_SIZE = 256
OOM_RETRY_DELAYS = (0.1, 0.5, 2, 5)  # seconds
CPU_KV_CACHE_BYTES = 1 << 30  # per shard
GPU_KV_CACHE_FRACTION = 0.1  # of total GPU memory, for each of the three shards that run on a GPU at once
OLD_DRIVER_MESSAGE = (
    "torch finds a GPU but cannot use it, most likely since its driver is too old. Update it, or use --devices cpu."
)
NO_GPU_MESSAGE = "A GPU was requested, but torch sees none. Check the driver, or use --devices cpu."


def get_default_device() -> str:
    """Return "cuda", "mps" or "cpu": the first that this machine has."""
    # Unlike is_available(), this counts an unusable GPU, which must cause an error and not a silent CPU fallback.
    if torch.cuda.device_count():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return the half-precision dtype that `device` supports in hardware, or float32 if there is none."""
    if device.type == "cuda":
        major_version, _ = torch.cuda.get_device_capability(device)
        # Tensor cores support float16 from compute capability 7 (RTX 20) and bfloat16 from 8 (RTX 30).
        if major_version >= 8:
            return torch.bfloat16
        return torch.float16 if major_version == 7 else torch.float32
    if device.type == "mps":
        return torch.float16
    # oneDNN emulates bfloat16 slowly on older processors, so check for the instruction set itself.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def make_training_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled unless bfloat16 is `device`'s fastest dtype.

    float16 is never used: it would need loss scaling, and the graph's affinities overflow it.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=get_fastest_dtype(device) == torch.bfloat16)


def get_head_device(device: str | torch.device) -> torch.device:
    """Return `device` if it is CUDA, else the CPU. The head is cheap, and the policy needs float64, which MPS lacks."""
    return torch.device(device if torch.device(device).type == "cuda" else "cpu")


def _round_up_batch_size(size: int) -> int:
    """Return `size` rounded up to three significant bits, which adds less than 25%.

    Compiled kernels are tuned for each input shape, so there must be few distinct batch sizes.
    """
    multiple = 2 ** max(0, size.bit_length() - 3)
    return -(-size // multiple) * multiple


def _compute_gpu_batch_size(memory_bytes: int) -> int:
    """Return `IMAGES_PER_GIB` for each GiB, rounded down to a power of two, and at most `MAX_BATCH_SIZE`."""
    image_count = max(round(memory_bytes / 2**30), 1) * IMAGES_PER_GIB
    return min(MAX_BATCH_SIZE, 2 ** (image_count.bit_length() - 1))


@dataclass
class Runtime:
    """How pretrained models are executed. Create one with `choose`."""

    device: torch.device
    dtype: torch.dtype
    batch_size: int  # in images. An out-of-memory error reduces it
    compile: bool = False
    max_kv_cache_bytes: int = CPU_KV_CACHE_BYTES  # per shard, for frames whose region tokens are not yet computed
    compiler: Compiler = field(default_factory=Compiler, repr=False, compare=False)

    @classmethod
    @translate_device_errors()
    def choose(
        cls, device: str | None = None, precision: str = "auto", batch: int | None = None, compile: bool = False
    ) -> Self:
        """Return a runtime, with defaults that suit the hardware for `device`, `precision` and `batch` (the size)."""
        torch_device = torch.device(device or get_default_device())
        if torch_device.type == "cuda" and not torch.cuda.is_available():
            raise VigatError(OLD_DRIVER_MESSAGE if torch.cuda.device_count() else NO_GPU_MESSAGE)
        dtype = get_fastest_dtype(torch_device) if precision == "auto" else getattr(torch, precision)
        if torch_device.type != "cuda":
            return cls(torch_device, dtype, batch or CPU_BATCH_SIZE, compile)
        memory_bytes = torch.cuda.get_device_properties(torch_device).total_memory
        batch_size = batch or _compute_gpu_batch_size(memory_bytes)
        return cls(torch_device, dtype, batch_size, compile, int(GPU_KV_CACHE_FRACTION * memory_bytes))

    @translate_device_errors()
    def map_batches[Input, Output](
        self, function: Callable[[Sequence[Input]], Iterable[Output]], items: Sequence[Input], item_cost: int = 1
    ) -> list[Output]:
        """Apply `function` to batches of `items` in inference mode, and return one output for each item.

        An item counts as `item_cost` images of `batch_size`. An out-of-memory error halves the batch size for this
        call, and also for later calls if the batch was full. A single item is retried after `OOM_RETRY_DELAYS`.
        """
        outputs: list[Output] = []
        max_item_count = max(1, self.batch_size // item_cost)
        retry_delays = iter(OOM_RETRY_DELAYS)
        while len(outputs) < len(items):
            batch = items[len(outputs) : len(outputs) + max_item_count]
            is_compiled = self.compile and not self.compiler.has_failed
            padding_count = _round_up_batch_size(len(batch)) - len(batch) if is_compiled else 0
            padded_batch = [*batch, *[batch[-1]] * padding_count]
            try:
                with torch.inference_mode():
                    outputs += list(function(padded_batch))[: len(batch)]
                continue
            except RuntimeError as error:
                if classify_device_error(error) is not OUT_OF_MEMORY:
                    raise
                max_item_count = max(1, len(batch) // 2)
            # This is outside the `except` block, because the error's traceback references the batch's tensors.
            torch.cuda.empty_cache()
            if len(batch) > 1 and len(batch) >= self.batch_size // item_cost:
                self.batch_size = max_item_count * item_cost
            elif len(batch) == 1:  # another shard on this GPU may be about to release memory
                delay = next(retry_delays, None)
                if delay is None:
                    raise VigatError(
                        f"{self.device} has too little free memory for one frame. "
                        "Stop other programs that use it, or use --devices cpu."
                    )
                time.sleep(delay)
        return outputs

    def export_features(self, features: Tensor, model_title: str) -> np.ndarray:
        """Return `features` in float16, the cache's dtype, so that newly computed and cached features are identical.

        Raises VigatError, which starts with `model_title`, if any value is NaN or infinite.
        """
        rounded = features.to("cpu", torch.float16).numpy()
        if not np.isfinite(rounded).all():
            raise VigatError(
                f"{model_title} returned features that are not finite in {self.dtype}. "
                "Check its weights, or use --set compute.precision=float32."
            )
        return rounded

    def compiled(self, model: nn.Module) -> None:
        """Compile `model.forward` in place, if `compile` is set. If compilation fails, the model runs eagerly."""
        if self.compile:
            model.forward = self.compiler.compile_with_fallback(model.forward)

    @translate_device_errors()
    def prepare(self, model: nn.Module) -> None:
        """Freeze `model` and move it to the device and dtype, in place. On an AVX CPU, pack its linear layers."""
        model.eval().requires_grad_(False).to(self.device, self.dtype)
        if self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            for name, layer in list(model.named_modules()):
                if name and type(layer) is nn.Linear and self.dtype in (torch.float32, get_fastest_dtype(self.device)):
                    model.set_submodule(name, PackedLinear(layer))


class PackedLinear(nn.Module):
    """A oneDNN linear layer with prepacked weights. In float32 on AMD processors it is twice as fast as `nn.Linear`."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = layer.weight  # some models read `weight` and `bias` directly
        self.bias = layer.bias
        self.packed_weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 1024)
        self.activation = "none"  # the name of an activation that oneDNN fuses into the kernel

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed_weight, self.bias, self.activation, [], "")
