"""What can be requested from a decoder, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vigat.video.borders import FULL_FRAME, Area


class SamplingOptions(NamedTuple):
    """How frames are chosen and converted. The fields are the `frames.*` settings of pipeline.yaml."""

    max_side: int | None = None
    nearby: bool = False
    tone_map: bool = False
    trim: bool = False
    nearby_side: int | None = None
    player_clock: bool = True  # False: times count from the first frame
    convert_primaries: bool = True
    region: Area | None = None  # the only part of the frame that is used, in place of the one that `trim` detects


class Burst(NamedTuple):
    """Three frames close in time, which the decoder process reduces to one descriptor, such as optical flow."""

    side: int | None  # in pixels, of the square images that `describer` gets; None: they have the file's resolution
    gap: float  # target interval between the frames, in seconds
    describer: str  # import path of a function of the 3×height×width×3 images and their 3 timestamps
    arguments: tuple = ()  # passed to `describer` after those two
    on_keyframes: bool = False  # a frame is replaced by a keyframe up to 2·`gap` earlier, which is cheap to decode


class SquareCrop(NamedTuple):
    """A crop that is square in pixels and centred on a box. Its coordinates depend on the image's size."""

    box: tuple[float, ...]  # left, top, right and bottom, as fractions of the image
    margin: float  # the crop's side, as a multiple of the box's longer side
    min_side: float  # as a fraction of the image's shorter side

    def compute_area(self, height: int, width: int) -> np.ndarray:
        """Return the crop's left, top, right and bottom as fractions of the image, shifted to lie inside it."""
        top_left, bottom_right = np.array(self.box, np.float32).reshape(2, 2)
        box_size = bottom_right - top_left
        image_size = np.array([width, height])
        side = max(self.margin * (box_size * image_size).max(), self.min_side * image_size.min())
        crop_size = (side / image_size).clip(max=1)
        corner = (top_left + (box_size - crop_size) / 2).clip(0, 1 - crop_size)
        return np.concatenate([corner, corner + crop_size]).astype(np.float32)


class FrameRequest(NamedTuple):
    """Images at some of a clip's sampled positions or, with `burst`, a descriptor at each of them."""

    positions: tuple[int, ...]
    burst: Burst | None = None
    crop: SquareCrop | None = None  # for a burst; None: the whole image inside any black borders


@dataclass(frozen=True)
class Frames:
    """The result of a FrameRequest for n images."""

    images: np.ndarray  # n×height×width×3 uint8 RGB, upright, with square pixels
    indices: np.ndarray  # n int64 frame numbers, in display order
    times: np.ndarray  # n float64 seconds on a player's clock
    duration: float  # of the clip, in seconds
    area: Area = FULL_FRAME  # the `region` or, with `trim`, the part of each image that is not black border


@dataclass(frozen=True)
class Bursts:
    """The result of a FrameRequest for n bursts."""

    descriptors: np.ndarray  # n×…, as `Burst.describer` returns them
    times: np.ndarray  # n float64 seconds, of each burst's middle frame
    duration: float  # of the clip, in seconds
