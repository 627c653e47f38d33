"""The fallback from torch.compile to eager execution."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import partial

import pytest
import torch

from tests.support.encoders import make_raiser
from vigat.encoders.runtime import Runtime

OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")


@pytest.fixture
def model():
    torch.compiler.reset()
    return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())


@pytest.mark.slow
def test_compile_failure_falls_back_in_all_threads_with_one_warning(monkeypatch, caplog, model):
    # Dynamo reports this backend's error as it does Inductor's, which takes over 10 s to load and probe the compiler.
    failing_backend = make_raiser(RuntimeError("Failed to find C compiler"))
    monkeypatch.setattr("torch.compile", partial(torch.compile, backend=failing_backend))
    inputs = torch.ones(4, 3)
    expected = model(inputs)
    runtime = Runtime.choose("cpu", batch=16, compile=True)
    runtime.compiled(model)
    with caplog.at_level(logging.WARNING), ThreadPoolExecutor(3) as executor:
        outputs = list(executor.map(lambda _: Context().run(model, inputs), range(6)))
    assert all(output.equal(expected) for output in outputs)
    [warning] = [record.getMessage() for record in caplog.records if record.name.startswith("vigat")]
    assert "Failed to find C compiler" in warning
    assert "\n" not in warning
    assert runtime.map_batches(lambda batch: [len(batch)] * len(batch), range(9)) == [9] * 9  # no padding
    assert pickle.loads(pickle.dumps(runtime)) == runtime


@pytest.mark.parametrize("error", [OUT_OF_MEMORY, RuntimeError("OutOfMemoryError: CUDA out of memory.")])
def test_oom_in_compiled_model_halves_batch_and_keeps_compilation(monkeypatch, model, error):
    batch_sizes = []

    def compile_function(function):
        def run_compiled(inputs):
            batch_sizes.append(len(inputs))
            if len(inputs) > 2:
                raise error
            return function(inputs)

        return run_compiled

    monkeypatch.setattr("torch.compile", compile_function)
    runtime = Runtime.choose("cpu", batch=8, compile=True)
    runtime.compiled(model)
    assert len(runtime.map_batches(lambda batch: model(torch.ones(len(batch), 3)), range(8))) == 8
    assert batch_sizes == [8, 4, 2, 2, 2, 2]
