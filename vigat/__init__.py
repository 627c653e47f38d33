"""Gated-ViGAT as a library.

Names are imported on first use, so that sampling frames does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vigat.encoders.runtime import Runtime
    from vigat.errors import VideoError, VigatError
    from vigat.models.loop import run_loop
    from vigat.models.model import Model
    from vigat.recognizer import Recognizer
    from vigat.video import Clip, sample_frames

__version__ = "0.3.0.dev0"

_MODULE_BY_NAME = {
    "Clip": "vigat.video",
    "Model": "vigat.models.model",
    "Recognizer": "vigat.recognizer",
    "Runtime": "vigat.encoders.runtime",
    "VideoError": "vigat.errors",
    "VigatError": "vigat.errors",
    "run_loop": "vigat.models.loop",
    "sample_frames": "vigat.video",
}
__all__ = ["Clip", "Model", "Recognizer", "Runtime", "VideoError", "VigatError", "run_loop", "sample_frames"]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'vigat' has no attribute '{name}'")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
