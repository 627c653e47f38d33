"""The motion in each cell of a fixed grid over a burst. It runs in a decoder process.

Unlike the descriptor of motion.py, it keeps the motion's location and direction, and includes the camera's motion.
"""

from functools import cache
from itertools import pairwise

import cv2
import numpy as np

from vigat.encoders.cell_grids import LAYOUT_MOTION_GRID
from vigat.encoders.flow import convert_to_greyscale, normalize_contrast

GREY_LEVELS_PER_PIXEL = 8  # the change in brightness that counts as much as one pixel of flow
DESCRIPTOR_TYPE = np.dtype(
    [
        ("cells", np.float32, LAYOUT_MOTION_GRID),  # totals over the burst, in pixels of a frame of side FLOW_SIDE
        ("seconds", np.float32),  # from the first frame to the last; 0 if the clip has one frame
        # In grey levels, before normalisation: the middle frame's standard deviation, and any pixel's largest change.
        ("signal", np.float32, 2),
    ]
)


@cache
def _get_flow_estimator() -> cv2.DISOpticalFlow:
    """Return the process's estimator, which reuses its buffers. A decoder process handles one burst at a time."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(1)
    return estimator


def _measure_pair_motion(earlier_frame: np.ndarray, later_frame: np.ndarray) -> np.ndarray:
    """Return the LAYOUT_MOTION_GRID means of the motion between two uint8 greyscale frames."""
    difference = cv2.absdiff(earlier_frame, later_frame).astype(np.float32) / GREY_LEVELS_PER_PIXEL
    if not difference.any():
        return np.zeros(LAYOUT_MOTION_GRID, np.float32)
    flow = _get_flow_estimator().calc(earlier_frame, later_frame, None)  # type: ignore[call-overload]
    fields = np.dstack([flow.clip(0), (-flow).clip(0)]), difference  # area resizing takes at most 4 channels
    grid_size = LAYOUT_MOTION_GRID.columns, LAYOUT_MOTION_GRID.rows
    return np.dstack([cv2.resize(field, grid_size, interpolation=cv2.INTER_AREA) for field in fields])


def describe_burst(images: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a DESCRIPTOR_TYPE scalar for 3×H×W×3 RGB `images` at `times`, in seconds."""
    frames = convert_to_greyscale(images)
    signal = frames[1].std(), np.ptp(frames, 0).max()
    cells = sum(_measure_pair_motion(*pair) for pair in pairwise(normalize_contrast(frames)))
    return np.array((cells, times[-1] - times[0], signal), DESCRIPTOR_TYPE)
