"""How much each cell of a fixed grid changes over a burst. It runs in a decoder process. Units are grey levels."""

import cv2
import numpy as np

GRID_SHAPE = (18, 24)  # rows and columns
# Noise is averaged out in square patches before frames are compared. The shorter side has at most this many of them:
# first enough for a small subject, then about as many as a backbone resolves.
PATCH_COUNTS = (270, 90)
MIN_PATCH_SIDE = 3  # in pixels
DESCRIPTOR_TYPE = np.dtype(
    [
        ("changes", np.uint8, (len(PATCH_COUNTS), *GRID_SHAPE)),  # the largest of any patch in the cell
        ("colors", np.uint8, (*GRID_SHAPE, 3)),  # the cell's mean in the middle frame
        ("contrast", np.float32),  # the standard deviation of the middle frame's patches
    ]
)


def _average_patches(image: np.ndarray, patch_count: int) -> np.ndarray:
    """Return the mean of each patch of a greyscale `image`, with at least one patch for each cell of the grid."""
    shape = np.array(image.shape)
    patch_side = max(MIN_PATCH_SIDE, shape.min() // patch_count)
    row_count, column_count = np.maximum(shape // patch_side, GRID_SHAPE).tolist()
    whole_patches = image[: row_count * patch_side, : column_count * patch_side]  # an integer factor is much faster
    return cv2.resize(whole_patches, (column_count, row_count), interpolation=cv2.INTER_AREA)


def _measure_cell_changes(frames: np.ndarray) -> np.ndarray:
    """Return each cell's largest range over time of any patch, from the 3×rows×columns `frames`."""
    ranges = np.ptp(frames, 0)
    for axis, cell_count in enumerate(GRID_SHAPE):
        ranges = np.maximum.reduceat(ranges, np.arange(cell_count) * ranges.shape[axis] // cell_count, axis)
    return ranges


def describe_change(images: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a DESCRIPTOR_TYPE scalar for 3×H×W×3 RGB `images` at the file's resolution."""
    fine_count, coarse_count = PATCH_COUNTS
    fine_frames = np.stack([_average_patches(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), fine_count) for image in images])
    scale = min(1, coarse_count / min(fine_frames.shape[1:]))
    coarse_frames = np.stack(
        [cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for frame in fine_frames]
    )
    changes = [_measure_cell_changes(frames) for frames in (fine_frames, coarse_frames)]
    stride = max(1, min(images.shape[1:3]) // fine_count)
    colors = cv2.resize(images[1, ::stride, ::stride], GRID_SHAPE[::-1], interpolation=cv2.INTER_AREA)
    return np.array((changes, colors, coarse_frames[1].std()), DESCRIPTOR_TYPE)
