"""A burst's mover: its box, its crop and the motion in that crop. It runs in a decoder process."""

import cv2
import numpy as np

from vigat.encoders.motion import DESCRIPTOR_WIDTH, describe_burst
from vigat.encoders.mover_locator import locate_mover
from vigat.video.borders import crop_to_area
from vigat.video.requests import SquareCrop

CROP_SIDE = 224  # in pixels, of the image that is returned
CROP_MARGIN = 1.5  # as a multiple of the box's longer side
# In pixels of the file. The backbone gains from some context around a small mover, and optical flow from magnification.
MIN_APPEARANCE_SIDE = 96
MIN_MOTION_SIDE = 48
MIN_BOX_SIDE = 32  # a narrower box is padded, so that it is visible in an explanation
DESCRIPTOR_TYPE = np.dtype(
    [
        ("presence", np.float32),  # 0 if nothing moves, and then so is every other field
        ("box", np.float32, 4),  # left, top, right and bottom, as fractions of the image
        ("crop", np.uint8, (CROP_SIDE, CROP_SIDE, 3)),
        ("motion", np.float16, DESCRIPTOR_WIDTH),
    ]
)


def _crop_square(image: np.ndarray, box: np.ndarray, min_side: int) -> np.ndarray:
    """Return the CROP_SIDE×CROP_SIDE×3 image around `box`, which is in fractions of `image`."""
    height, width = image.shape[:2]
    area = SquareCrop(tuple(box), CROP_MARGIN, min_side / min(height, width)).compute_area(height, width)
    crop = crop_to_area(image, tuple(area))
    interpolation = cv2.INTER_AREA if min(crop.shape[:2]) > CROP_SIDE else cv2.INTER_CUBIC
    return cv2.resize(crop, (CROP_SIDE, CROP_SIDE), interpolation=interpolation)


def describe_mover(images: np.ndarray, times: np.ndarray, refine: bool = False) -> np.ndarray:
    """Return a DESCRIPTOR_TYPE scalar for 3×H×W×3 RGB `images` at the file's resolution, and `times` in seconds."""
    mover = locate_mover(list(images))
    if mover is None:
        return np.zeros((), DESCRIPTOR_TYPE)
    height, width = images.shape[1:3]
    image_size = np.array([width, height, width, height])
    crop = _crop_square(images[1], mover.box / image_size, MIN_APPEARANCE_SIDE)
    motion_crops = np.stack([_crop_square(image, mover.box / image_size, MIN_MOTION_SIDE) for image in images])
    padding = (MIN_BOX_SIDE - (mover.box[2:] - mover.box[:2])).clip(0) / 2
    box = ((mover.box + np.concatenate([-padding, padding])) / image_size).clip(0, 1)
    return np.array((mover.presence, box, crop, describe_burst(motion_crops, times, refine)), DESCRIPTOR_TYPE)
