"""The choice of precision and batch size, padding, and recovery from out-of-memory errors."""

import numpy as np
import pytest
import torch

from tests.support.encoders import make_raiser, mock_gpu
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError


@pytest.fixture(autouse=True)
def no_retry_delay(monkeypatch):
    monkeypatch.setattr("vigat.encoders.runtime.OOM_RETRY_DELAYS", (0, 0))


def record_batch_sizes(runtime, item_count):
    """Return the sizes of the batches in which `runtime` processes `item_count` items, and check its outputs."""
    batch_sizes = []

    def record_batch(batch):
        batch_sizes.append(len(batch))
        return batch

    assert runtime.map_batches(record_batch, range(item_count)) == list(range(item_count))
    return batch_sizes


@pytest.mark.parametrize(
    ("capability", "memory_gib", "dtype", "batch_size"),
    [((6, 1), 4, torch.float32, 32), ((7, 5), 7.8, torch.float16, 64), ((8, 9), 23.6, torch.bfloat16, 128)],
)
def test_dtype_and_batch_size_depend_on_gpu(monkeypatch, capability, memory_gib, dtype, batch_size):
    mock_gpu(monkeypatch, capability, memory_gib)
    runtime = Runtime.choose()
    assert runtime.dtype == dtype
    assert runtime.batch_size == batch_size
    assert record_batch_sizes(runtime, batch_size + 5) == [batch_size, 5]


def test_private_bfloat16_support_check_exists():
    assert torch.cpu._is_avx512_bf16_supported() in (True, False)


def test_oom_halves_batch_size():
    def double_items(batch):
        if len(batch) > 5:
            raise torch.OutOfMemoryError
        return [2 * item for item in batch]

    runtime = Runtime.choose("cpu", batch=16)
    assert runtime.map_batches(double_items, range(21)) == list(range(0, 42, 2))
    assert runtime.batch_size == 4


def test_persistent_oom_raises_after_retries():
    with pytest.raises(VigatError, match="too little free memory"):
        Runtime.choose("cpu").map_batches(make_raiser(torch.OutOfMemoryError()), range(3))


@pytest.mark.parametrize("item_count", [1, 2])
def test_transient_oom_keeps_batch_size(item_count):
    errors = [torch.OutOfMemoryError()]

    def fail_once(batch):
        if errors:
            raise errors.pop()
        return batch

    runtime = Runtime.choose("cpu", batch=256)
    assert runtime.map_batches(fail_once, range(item_count)) == list(range(item_count))
    assert runtime.batch_size == 256


def test_only_compiled_batches_are_padded_to_few_sizes():
    item_counts = list(range(1, 257))
    eager_runtime = Runtime.choose("cpu", batch=256)
    compiled_runtime = Runtime.choose("cpu", batch=256, compile=True)
    assert [size for count in item_counts for size in record_batch_sizes(eager_runtime, count)] == item_counts
    padded_sizes = [size for count in item_counts for size in record_batch_sizes(compiled_runtime, count)]
    assert len(set(padded_sizes)) < 30
    assert max(np.divide(padded_sizes, item_counts)) < 1.25
