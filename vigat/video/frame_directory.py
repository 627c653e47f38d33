"""Reading a directory of extracted frames as a video."""

import os
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps

from vigat.errors import VideoError
from vigat.video.formats import (
    IMAGE_SUFFIXES,
    MAX_PIXELS,
    SYSTEM_FILE_NAMES,
    VIDEO_SUFFIXES,
    check_frame_size,
    check_video_length,
    make_corruption_error,
)
from vigat.video.timeline import DirectoryTimeline, Size

FRAME_RATE = 30  # frames per second, assumed for every directory


def read_timeline(path: str) -> DirectoryTimeline:
    """Return the timeline of the images in the directory `path`, in natural sort order of their names."""
    suffix_by_name = {name: os.path.splitext(name)[1].lower() for name in os.listdir(path) if not name.startswith(".")}
    for name, suffix in suffix_by_name.items():
        if suffix in VIDEO_SUFFIXES or (name not in SYSTEM_FILE_NAMES and os.path.isdir(os.path.join(path, name))):
            raise VideoError(
                f"{path} contains {name}, so it is not a directory of one video's frames. Pass the videos in it."
            )
    file_names = [name for name, suffix in suffix_by_name.items() if suffix in IMAGE_SUFFIXES]
    if not file_names:
        raise VideoError(f"{path} is a directory with no images. Pass a video file or a directory of its frames.")
    frame_count = len(file_names)
    check_video_length(path, frame_count)
    file_names.sort(key=_make_natural_sort_key)
    return DirectoryTimeline(
        times=np.arange(frame_count) / FRAME_RATE,
        duration=frame_count / FRAME_RATE,
        decode_costs=np.zeros(frame_count, np.int32),
        size=_load_image(os.path.join(path, file_names[0])).size,
        is_truncated=False,
        is_browser_playable=False,
        file_names=file_names,
    )


def read_images(path: str, timeline: DirectoryTimeline, sizes: Sequence[Size], tone_map: bool) -> list[np.ndarray]:
    """Load each frame of `timeline` as a (height, width, 3) uint8 RGB image of its size in `sizes`.

    `tone_map` is ignored. It is accepted so that the signature matches `decode.read_images`.
    """
    load_image = lru_cache(1)(_load_image)  # sampling repeats the frames of a short video consecutively
    return [
        np.array(load_image(os.path.join(path, name)).resize(size, Image.Resampling.BICUBIC))
        for name, size in zip(timeline.file_names, sizes, strict=True)
    ]


def _make_natural_sort_key(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if part.isdecimal() else part for part in parts], name


def _load_image(path: str) -> Image.Image:
    """Return the image at `path` as 8-bit RGB, with its EXIF orientation applied."""
    try:
        with (
            # `check_frame_size` enforces a lower limit than the one that Pillow warns about.
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=["JPEG", "PNG", "BMP", "WEBP", "TIFF"]) as stored_image,
        ):
            check_frame_size(path, *stored_image.size)
            image = ImageOps.exif_transpose(stored_image)
    except Image.DecompressionBombError as error:
        raise VideoError(f"{path} exceeds the limit of {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError) as error:
        if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError | PermissionError):
            raise  # an operating system failure, not a decoding error from Pillow
        raise make_corruption_error(path, str(error)) from error
    if image.mode.startswith("I;16"):  # convert() would clip 16-bit values instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")
