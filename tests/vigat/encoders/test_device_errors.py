"""GPU faults, injected with the messages that torch raises."""

import pytest
import torch

from pipeline import config
from pipeline.api import Study
from tests.support.commands import run_failing_command
from tests.support.encoders import make_raiser
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError
from vigat.recognizer import Recognizer

DEBUGGING_HINT = "\nCUDA kernel errors might be asynchronously reported at some other API call.\n"
BUSY = torch.AcceleratorError(f"CUDA error: CUDA-capable device(s) is/are busy or unavailable{DEBUGGING_HINT}")
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")
FAULTS = [
    (OUT_OF_MEMORY, "too little free memory"),
    (torch.AcceleratorError(f"CUDA error: out of memory{DEBUGGING_HINT}"), "too little free memory"),
    (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), "little free memory"),
    (BUSY, "GPU is busy"),
    (
        torch.AcceleratorError(f"CUDA error: no kernel image is available for execution on the device{DEBUGGING_HINT}"),
        "RTX 20",
    ),
    (RuntimeError("The NVIDIA driver on your system is too old (found version 12020)."), "Update the driver"),
    (torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization with error: x"), "The GPU failed"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("error", "expected"), FAULTS)
def test_gpu_fault_is_reported_in_loading_and_forward_pass(monkeypatch, tiny_settings, error, expected):
    monkeypatch.setattr("vigat.encoders.runtime.OOM_RETRY_DELAYS", ())
    monkeypatch.setattr("torch.nn.Module.to", make_raiser(error))
    pretrained = Pretrained(config.load(tiny_settings).method, Runtime.choose("cpu"))
    for use_device in (
        lambda: pretrained.backbone.tower,
        lambda: pretrained.detector,
        lambda: pretrained.runtime.map_batches(make_raiser(error), range(4)),
    ):
        with pytest.raises(VigatError, match=f"{expected}.*--devices cpu") as raised:
            use_device()
        assert "weights" not in str(raised.value)
        assert "\n" not in str(raised.value)


def test_other_errors_keep_their_type():
    for error in (RuntimeError("shape mismatch"), torch.AcceleratorError("CUDA error: device-side assert triggered")):
        with pytest.raises(type(error)):
            Runtime.choose("cpu").map_batches(make_raiser(error), range(4))


def inject_training_fault():
    torch.Tensor.backward = make_raiser(OUT_OF_MEMORY)


def test_gpu_fault_is_reported_in_training_and_prediction(monkeypatch, trained_workdir, colour_dataset):
    log = run_failing_command(
        "train-head", "--workdir", trained_workdir, "--set", "seed=1", prepare=inject_training_fault
    )
    assert "Error: The GPU has too little free memory" in log
    monkeypatch.setattr("torch.Tensor.backward", make_raiser(BUSY))
    with pytest.raises(VigatError, match="GPU is busy"):
        Study(trained_workdir, {"seed": 2}).train()
    monkeypatch.setattr("vigat.models.classifier.Classifier.classify_encodings", make_raiser(BUSY))
    with (
        Recognizer.load(trained_workdir / "model.safetensors") as recognizer,
        pytest.raises(VigatError, match="GPU is busy"),
    ):
        recognizer.predict(colour_dataset / "val/red/red_4.mp4")
