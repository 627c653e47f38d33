"""Locating the mover, the object that moves most in a burst, at the file's resolution. It runs in a decoder process.

The mover is where the middle frame differs from both neighbours, once they are aligned with it. That change is divided
by the texture around it, since foliage and imperfect alignment also produce change. Boxes are (left, top, right,
bottom) in pixels, and intensities are in grey levels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vigat.encoders.camera import IDENTITY, estimate_camera_transforms, split_into_tiles

MIN_FRAME_SIDE = 32
SQUARE_KERNEL = np.ones((3, 3), np.uint8)
MIN_EXPOSURE_CHANGE = 0.3  # of a frame's mean
# A pixel's change is the lesser of its aligned difference and this multiple of its unaligned one. That removes an
# overlay under a moving camera, but not a subject that the camera follows, which is never quite still in the frame.
UNALIGNED_GAIN = 3
ALIGNMENT_ERROR = 0.1  # the change that remains after a warp, as a fraction of the local contrast
NOISE_MARGIN = 3  # change counts above 1 + this multiple of the frame's typical change

MIN_STREAK_CONTRAST = 8
MIN_STREAK_WIDTH = 9  # in pixels, and otherwise 1% of the frame's height: bright lines that are narrower may be rain
RAIN_THRESHOLD = 24  # the change that remains where streaks cross, once single ones are removed
RAIN_TILE_FRACTION = 0.15  # it rains if this fraction of the tiles have such a line in the middle frame only

MIN_CELL_SIDE = 4  # in pixels. Change is pooled in cells
MAX_CELL_COUNT = 180  # along the shorter side
TEXTURE_WINDOW = (15, 15)  # in cells
MIN_TEXTURE = 2
MIN_SALIENCY = 0.05  # a cell's change, relative to the texture around it
LINK_KERNEL = np.ones((5, 5), np.uint8)  # salient cells whose dilations by this touch form one blob
BOX_SALIENCY_RATIO = 0.2  # a blob's box holds the cells with this fraction of its peak saliency
MAX_BLOB_COUNT = 6
MIN_MASS = 0.25  # a blob's mass is the sum of its cells' squared saliency above MIN_SALIENCY
HALF_PRESENCE_MASS = 4.0
PART_MASS_RATIO = 0.1  # a nearby blob with this fraction of the heaviest one's mass is a part of the same object

CAPTION_BAND = 0.15  # of the frame's height, at the top and at the bottom
MIN_CAPTION_LEVEL = 200  # in its brightest channel
MIN_RIGID_FRACTION = 0.8  # of a blob's change, that one constant velocity explains. Changing digits reach about 0.6
MATCH_RADIUS = 32  # in pixels


class Mover(NamedTuple):
    box: np.ndarray
    presence: float  # above 0 and below 1


class Blob(NamedTuple):
    box: np.ndarray
    mass: float


def _convert_to_smooth_greyscale(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the three frames in uint8, each with the exposure of the middle one."""
    frames = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
    means = [cv2.mean(frame[::4])[0] + 1 for frame in frames]
    frames = [
        cv2.convertScaleAbs(frame, alpha=means[1] / mean) if abs(mean - means[1]) > MIN_EXPOSURE_CHANGE else frame
        for frame, mean in zip(frames, means, strict=True)
    ]
    return [cv2.GaussianBlur(frame, (3, 3), 0) for frame in frames]


def _align_frame(frame: np.ndarray, middle_frame: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return `frame` warped onto `middle_frame`, whose own pixels fill what `frame` does not show."""
    if transform is IDENTITY:
        return frame
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(frame, transform, frame.shape[::-1], middle_frame.copy(), flags, cv2.BORDER_TRANSPARENT)


def _measure_lesser_difference(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return the lesser of the middle frame's differences from the other two, which is 0 at a cut or a clock's tick.

    They are dilated first, since at the edge of a plain object they lie side by side.
    """
    earlier, later = (cv2.dilate(cv2.absdiff(frame, frames[1]), SQUARE_KERNEL) for frame in frames[::2])
    return cv2.min(earlier, later)


def _estimate_noise(change: np.ndarray) -> float:
    """Return the mean of `change`, clipped so that a large mover adds little to it."""
    samples = change[::7, ::7]
    return float(np.minimum(samples, 3 * samples.mean() + 1).mean())


def _has_rain(frames: Sequence[np.ndarray], kernel: np.ndarray) -> bool:
    """Return whether bright lines narrower than `kernel` appear all over the middle one of three aligned frames only.

    A single such line may be a distant aircraft.
    """
    earlier, middle, later = (frame[::3] for frame in frames)
    brightening = cv2.subtract(middle, cv2.max(earlier, later))
    streaks = cv2.min(brightening, cv2.morphologyEx(middle, cv2.MORPH_TOPHAT, kernel))
    return bool((split_into_tiles(streaks).max((2, 3)) > MIN_STREAK_CONTRAST).mean() >= RAIN_TILE_FRACTION)


def _measure_change(frames: Sequence[np.ndarray], transforms: Sequence[np.ndarray], contrast: np.ndarray) -> np.ndarray:
    """Return each pixel's change above the noise, in uint8. `contrast` is the range within 3×3 pixels around it."""
    middle = frames[1]
    aligned_frames = [
        _align_frame(frames[0], middle, transforms[0]),
        middle,
        _align_frame(frames[2], middle, transforms[1]),
    ]
    # An object has an outline in the middle frame. Compression noise in a plain sky has none.
    change = cv2.min(_measure_lesser_difference(aligned_frames), contrast)
    min_threshold = 0
    kernel = np.ones((1, max(MIN_STREAK_WIDTH, len(middle) // 100)), np.uint8)
    if _has_rain(aligned_frames, kernel):
        opened_frames = [cv2.morphologyEx(frame, cv2.MORPH_OPEN, kernel) for frame in aligned_frames]
        change = cv2.min(change, _measure_lesser_difference(opened_frames))
        min_threshold = RAIN_THRESHOLD
    threshold = max(min_threshold, round(1 + NOISE_MARGIN * _estimate_noise(change)))
    if any(transform is not IDENTITY for transform in transforms):
        change = cv2.addWeighted(change, 1, contrast, -ALIGNMENT_ERROR, 0)
        change = cv2.min(change, cv2.convertScaleAbs(_measure_lesser_difference(frames), alpha=UNALIGNED_GAIN))
    return cv2.subtract(change, threshold)  # type: ignore[call-overload]


def _pool_cells(image: np.ndarray, cell_side: int) -> np.ndarray:
    """Return the float32 mean of each whole cell of `image`."""
    sums = cv2.integral(image, sdepth=cv2.CV_32S)[::cell_side, ::cell_side]  # differences are exact after an overflow
    return np.diff(np.diff(sums, axis=0), axis=1).astype(np.float32) / cell_side**2


def _find_blobs(change: np.ndarray, contrast: np.ndarray) -> list[Blob]:
    """Return the heaviest groups of salient cells, in descending order of mass."""
    cell_side = max(MIN_CELL_SIDE, min(change.shape) // MAX_CELL_COUNT)
    texture = cv2.blur(_pool_cells(contrast, cell_side), TEXTURE_WINDOW)
    # An outline fills less of a larger cell.
    cell_change = _pool_cells(change, cell_side) * (cell_side / MIN_CELL_SIDE)
    saliency = cv2.GaussianBlur(cell_change, (3, 3), 0) / (MIN_TEXTURE + texture)
    is_salient = saliency > MIN_SALIENCY
    _, labels = cv2.connectedComponents(cv2.dilate(is_salient.view(np.uint8), LINK_KERNEL))
    cells = np.argwhere(is_salient)[:, ::-1]
    cell_labels = labels[is_salient]
    cell_saliencies = saliency[is_salient]
    masses = np.bincount(cell_labels, np.square(cell_saliencies - MIN_SALIENCY))
    blobs = []
    for label in np.argsort(-masses, kind="stable")[:MAX_BLOB_COUNT]:
        if masses[label] >= MIN_MASS:
            saliencies = np.where(cell_labels == label, cell_saliencies, 0)
            strong_cells = cells[saliencies >= BOX_SALIENCY_RATIO * saliencies.max()]
            box = cell_side * np.concatenate([strong_cells.min(0), strong_cells.max(0) + 1])
            blobs.append(Blob(box, float(masses[label])))
    return blobs


def _measure_rigid_fraction(frames: Sequence[np.ndarray], transforms: Sequence[np.ndarray], box: np.ndarray) -> float:
    """Return the fraction of the squared change in `box` that the best constant velocity explains."""
    centre = (box[:2] + box[2:] - 1) / 2
    size = box[2:] - box[:2]

    def crop_patch(frame: np.ndarray, transform: np.ndarray, margin: int) -> np.ndarray:
        return cv2.getRectSubPix(frame, (size + 2 * margin).tolist(), (transform @ [*centre, 1]).tolist())

    template = crop_patch(frames[1], IDENTITY, 0)
    error_maps = []
    rest_error = 1.0
    for frame, transform in zip(frames[::2], transforms, strict=True):
        errors = cv2.matchTemplate(crop_patch(frame, transform, MATCH_RADIUS), template, cv2.TM_SQDIFF)
        overlay_error = cv2.norm(crop_patch(frame, IDENTITY, 0), template, cv2.NORM_L2SQR)
        rest_error += min(errors[MATCH_RADIUS, MATCH_RADIUS], overlay_error)
        error_maps.append(cv2.erode(errors, SQUARE_KERNEL))  # this tolerates a little acceleration
    return 1 - float((error_maps[0][::-1, ::-1] + error_maps[1]).min()) / rest_error


def _may_be_caption(image: np.ndarray, box: np.ndarray) -> bool:
    """Return whether `box` is where a burned-in clock would be, and is as bright as one."""
    left, top, right, bottom = box
    is_in_band = bottom <= CAPTION_BAND * len(image) or top >= (1 - CAPTION_BAND) * len(image)
    return bool(is_in_band and image[top:bottom, left:right].max() >= MIN_CAPTION_LEVEL)


def _merge_parts(blobs: Sequence[Blob]) -> np.ndarray:
    """Return the box around the first blob and the heavy ones within its own size of it, such as a second arm."""
    first = blobs[0]
    reach = (first.box[2:] - first.box[:2]).max()
    boxes = np.array([blob.box for blob in blobs if blob.mass >= PART_MASS_RATIO * first.mass])
    gaps_after: np.ndarray = boxes[:, :2] - first.box[2:]  # inline, these two take mypy minutes to infer
    gaps_before: np.ndarray = first.box[:2] - boxes[:, 2:]
    gaps = np.maximum(gaps_after, gaps_before).max(1)
    parts = boxes[gaps <= reach]
    return np.concatenate([parts[:, :2].min(0), parts[:, 2:].max(0)])


def locate_mover(images: Sequence[np.ndarray]) -> Mover | None:
    """Return the mover in the middle one of three H×W×3 RGB `images`, or None if nothing moves."""
    if min(images[1].shape[:2]) < MIN_FRAME_SIDE or any(np.array_equal(image, images[1]) for image in images[::2]):
        return None
    frames = _convert_to_smooth_greyscale(images)
    transforms = estimate_camera_transforms(frames[1], frames[::2])
    contrast = cv2.morphologyEx(frames[1], cv2.MORPH_GRADIENT, SQUARE_KERNEL)
    blobs = [
        blob
        for blob in _find_blobs(_measure_change(frames, transforms, contrast), contrast)
        if not _may_be_caption(images[1], blob.box)
        or _measure_rigid_fraction(frames, transforms, blob.box) >= MIN_RIGID_FRACTION
    ]
    if not blobs:
        return None
    return Mover(_merge_parts(blobs), blobs[0].mass / (blobs[0].mass + HALF_PRESENCE_MASS))
