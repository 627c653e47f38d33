"""The camera's motion between greyscale frames, as a similarity transform. It runs in a decoder process."""

import cv2
import numpy as np

IDENTITY = np.eye(2, 3)
TRACKING_SIDE = 320  # in pixels: corners are tracked on a copy whose longer side is about this
STREAK_KERNEL = np.ones((1, 5), np.uint8)
TILE_COUNT = 10  # along each side. Each tile gives its best corner, so that no one object supplies most of them
MIN_CORNER_STRENGTH = 3e-5  # as cv2.cornerMinEigenVal measures it
MIN_INLIER_COUNT = 8
MAX_INLIER_ERROR = 0.5  # in pixels of the copy
MIN_SPAN = 0.5  # of the frame's width or height. Motion within a smaller region is an object's, not the camera's
MIN_CHANGE = 6  # in grey levels
MIN_SHIFT = 0.2  # in pixels: a transform that moves no corner of the frame this far is the identity


def split_into_tiles(image: np.ndarray, count: int = TILE_COUNT) -> np.ndarray:
    """Return a count×count×height×width view of `image`, without the rows and columns that fill no tile."""
    height, width = np.array(image.shape) // count
    return image[: count * height, : count * width].reshape(count, height, count, width).swapaxes(1, 2)


def _has_wide_span(points: np.ndarray, image: np.ndarray) -> bool:
    """Return whether n×2 (x, y) `points` cover MIN_SPAN of the image's width or height."""
    return len(points) >= MIN_INLIER_COUNT and bool((np.ptp(points, 0) >= MIN_SPAN * np.flip(image.shape)).any())


def _has_wide_change(is_changed: np.ndarray) -> bool:
    """Return `_has_wide_span` of the points in the mask `is_changed`, without listing them."""
    _, _, width, height = cv2.boundingRect(is_changed.view(np.uint8))
    spans = np.array([height, width]) - 1
    return bool(np.count_nonzero(is_changed) >= MIN_INLIER_COUNT and (spans / is_changed.shape).max() >= MIN_SPAN)


def _shrink_for_tracking(image: np.ndarray, scale: int) -> np.ndarray:
    """Return `image` at 1/`scale` of its size, without thin bright lines: rain would supply most of the corners."""
    small_image = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    return cv2.morphologyEx(small_image, cv2.MORPH_OPEN, STREAK_KERNEL)


def _find_corners(image: np.ndarray) -> np.ndarray:
    """Return the n×2 (x, y) of the strongest corner in each tile that has one."""
    tiles = split_into_tiles(cv2.cornerMinEigenVal(image, 5))
    height, width = tiles.shape[2:]
    strengths = tiles.reshape(TILE_COUNT**2, -1)
    y_offsets, x_offsets = np.divmod(strengths.argmax(1), width)
    rows, columns = np.divmod(np.arange(TILE_COUNT**2), TILE_COUNT)
    corners = np.stack([columns * width + x_offsets, rows * height + y_offsets], 1).astype(np.float32)
    return corners[strengths.max(1) > MIN_CORNER_STRENGTH]


def estimate_camera_transforms(frame: np.ndarray, others: list[np.ndarray]) -> list[np.ndarray]:
    """Return a 2×3 transform from `frame`'s pixels to each of `others`'. It is IDENTITY itself for a still camera."""
    height, width = frame.shape
    scale = max(1, round(max(height, width) / TRACKING_SIDE))
    is_changed = cv2.absdiff(*(other[::scale, ::scale] for other in (frame, others[0]))) > MIN_CHANGE
    is_changed |= cv2.absdiff(*(other[::scale, ::scale] for other in (frame, others[-1]))) > MIN_CHANGE
    if min(is_changed.shape) < 2 * TILE_COUNT or not _has_wide_change(is_changed):
        return [IDENTITY] * len(others)
    small_frame, *small_others = (_shrink_for_tracking(image, scale) for image in (frame, *others))
    corners = _find_corners(small_frame)
    frame_corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    transforms = [_fit_transform(small_frame, other, corners, scale) for other in small_others]
    return [
        transform if np.abs((transform - IDENTITY) @ frame_corners).max() > MIN_SHIFT else IDENTITY
        for transform in transforms
    ]


def _fit_transform(frame: np.ndarray, other: np.ndarray, corners: np.ndarray, scale: int) -> np.ndarray:
    """Return the transform that most `corners` follow, for images that are `scale` times as large as these."""
    if not _has_wide_span(corners, frame):
        return IDENTITY
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(frame, other, corners, None, winSize=(11, 11), maxLevel=3)
    is_tracked = status.ravel() > 0
    if is_tracked.sum() < MIN_INLIER_COUNT:
        return IDENTITY
    sources, targets = (scale * (points[is_tracked] + 0.5) - 0.5 for points in (corners, tracked))
    transform, inliers = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=MAX_INLIER_ERROR * scale)
    if transform is None or not _has_wide_span(corners[is_tracked][inliers.ravel() > 0], frame):
        return IDENTITY
    return transform
