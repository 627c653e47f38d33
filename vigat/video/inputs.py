"""Converting the library's inputs to files, which is what the decoder processes can read."""

import os
import shutil
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np

from vigat.errors import VideoError
from vigat.video.timeline import Clip

type VideoInput = str | os.PathLike[str] | Clip | bytes | IO[bytes] | np.ndarray


def is_on_disk(source: VideoInput) -> bool:
    return isinstance(source, str | os.PathLike | Clip)


def convert_to_clip(source: VideoInput, temporary_path: Path, fps: float) -> Clip:
    """Return the input as a Clip. One in memory is written to `temporary_path`, an array at `fps`."""
    if isinstance(source, Clip):
        return source
    if isinstance(source, str | os.PathLike):
        return Clip(os.fspath(source))
    if isinstance(source, np.ndarray):
        _write_frames(temporary_path, source, fps)
    elif isinstance(source, bytes | bytearray | memoryview):
        temporary_path.write_bytes(source)
    elif hasattr(source, "read"):
        with temporary_path.open("wb") as file:
            shutil.copyfileobj(source, file)
    else:
        raise TypeError(f"a video is a path, a Clip, bytes, a binary file or an array, not {type(source).__name__}")
    return Clip(str(temporary_path))


def _write_frames(path: Path, frames: np.ndarray, fps: float) -> None:
    import av

    if frames.ndim != 4 or frames.shape[-1] != 3 or frames.dtype != np.uint8 or not frames.size:
        raise VideoError(f"Frames are {frames.dtype} of shape {frames.shape}. Give count×height×width×3 RGB, as uint8.")
    if not 0.01 <= fps <= 1000:
        raise VideoError(f"fps is {fps}. Give the frame rate, from 0.01 to 1000.")
    with av.open(path, "w", format="avi") as container:
        size = {"width": frames.shape[2], "height": frames.shape[1], "pix_fmt": "bgr24"}
        stream: Any = container.add_stream("rawvideo", Fraction(fps).limit_denominator(1001), None, **size)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        container.mux(stream.encode())
