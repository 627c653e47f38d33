"""Translation of the errors that torch raises for a device's state into messages with a remedy.

Most are plain RuntimeErrors, which differ only in their message. This module does not import torch.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from vigat.errors import VigatError

MAX_DETAIL_LENGTH = 160


class DeviceFault(NamedTuple):
    pattern: str  # a regular expression for the error's class name and the first line of its message
    cause: str
    remedy: str


OUT_OF_MEMORY = DeviceFault(
    r"^OutOfMemoryError|(CUDA|MPS).* out of memory|_STATUS_\w*ALLOC\w*_FAILED",
    "The GPU has too little free memory",
    "Stop other programs that use it (see nvidia-smi), choose another GPU with --devices, or use --devices cpu.",
)
DEVICE_FAULTS = (  # the first match applies
    OUT_OF_MEMORY,
    DeviceFault(
        r"busy or unavailable|CUDA.* already in use",
        "The GPU is busy: another process has exclusive use of it",
        "Wait for that process (see nvidia-smi), choose another GPU with --devices, or use --devices cpu.",
    ),
    DeviceFault(
        r"no kernel image|_STATUS_\w*ARCH_MISMATCH|not compatible with devices with SM",
        "This build of torch does not support the GPU: the default one needs compute capability 7.5 (RTX 20) or up",
        "Install a build for this GPU from pytorch.org, or use --devices cpu.",
    ),
    DeviceFault(
        r"driver on your system is too old|driver version is insufficient|unsupported toolchain"
        r"|unsupported display driver|forward compatibility was attempted|Found no NVIDIA driver",
        "The NVIDIA driver is too old for this build of torch, or is missing",
        "Update the driver, or use --devices cpu.",
    ),
    DeviceFault(
        # A device-side assertion is a bug in the code, and keeps its traceback.
        r"(CUDA|CUDA driver|cuDNN|cusolver) error: (?!device-side assert)|CUDA (driver initialization|call) failed",
        "The GPU failed",
        "Check its state and free memory with nvidia-smi, or use --devices cpu.",
    ),
    DeviceFault(
        r"DefaultCPUAllocator: (can't allocate|not enough) memory|unable to mmap.*Cannot allocate memory",
        "This machine has too little free memory",
        "Stop other programs, or raise the job's memory limit.",
    ),
)


def _get_first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def classify_device_error(error: BaseException) -> DeviceFault | None:
    """Return the fault that `error` reports, or None if it is not about a device."""
    summary = f"{type(error).__name__}: {_get_first_line(error)}"
    return next((fault for fault in DEVICE_FAULTS if re.search(fault.pattern, summary)), None)


@contextmanager
def translate_device_errors() -> Iterator[None]:
    """Raise a device's fault as VigatError. Every other error passes unchanged. Also works as a decorator."""
    try:
        yield
    except VigatError:
        raise
    except Exception as error:  # torch's DeferredCudaCallError is not a RuntimeError
        fault = classify_device_error(error)
        if fault is None:
            raise
        detail = textwrap.shorten(_get_first_line(error), MAX_DETAIL_LENGTH)
        raise VigatError(f"{fault.cause} ({detail}). {fault.remedy}") from error
