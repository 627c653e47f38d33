"""The unknown state: grid points with no signal, a frozen frame, or footage unlike all training footage."""

from collections.abc import Mapping

import numpy as np
import torch

from vigat.temporal.info import SegmentDetectorInfo, StreamInfo
from vigat.temporal.projection import ProjectedRows
from vigat.temporal.sequences import compute_moving_mean, dilate_points, find_runs, interpolate_rows

MIN_CONTRAST = 1.0  # a frame's standard deviation, in grey levels
MIN_CHANGE = 1.5  # the largest change of any pixel within a burst, in grey levels
MAX_KEYFRAME_CHANGE = 16  # the same, where a keyframe encodes a frozen image anew
FROZEN_KERNEL_SIZE = 5  # a point is frozen if MIN_FROZEN_FRACTION of this many points around it do not change
MIN_FROZEN_FRACTION = 0.3
MIN_FROZEN_POINTS = 4  # a shorter run is a repeated frame, as a low frame rate gives
NOVELTY_KERNEL_SIZE = 9  # points over which the novelty is averaged
MAX_NOVELTY = 0.25  # above it, footage is unfamiliar


def find_signal_faults(rows: ProjectedRows, min_contrast: float, min_change: float) -> np.ndarray:
    """Return whether each point is blank or frozen. `rows` has a "signal" for every point."""
    contrasts, changes = rows["signal"].cpu().T
    is_faulty = (contrasts < min_contrast).numpy()
    still_fractions = compute_moving_mean((changes < min_change)[:, None], FROZEN_KERNEL_SIZE)[:, 0]
    for start, stop in find_runs(((still_fractions >= MIN_FROZEN_FRACTION) & (changes < MAX_KEYFRAME_CHANGE)).numpy()):
        is_faulty[start:stop] |= stop - start >= MIN_FROZEN_POINTS
    return is_faulty


def compute_novelty(
    rows: Mapping[str, ProjectedRows], streams: Mapping[str, StreamInfo], is_faulty: np.ndarray
) -> np.ndarray | None:
    """Return how unlike the training footage each point is, or None if there is no appearance stream.

    It is the mean over those streams of a scale that is 0 at the stream's `usual_distance`, and 1 for features that are
    orthogonal to every prototype. Points near those in the mask `is_faulty` are interpolated from the others, so that a
    blackout's novelty does not spread to the footage around it.
    """
    excesses = [
        (rows[name]["distance"] - stream.usual_distance) / max(1 - stream.usual_distance, 1e-6)
        for name, stream in streams.items()
        if stream.is_appearance
    ]
    if not excesses:
        return None
    is_near_fault = dilate_points(is_faulty, NOVELTY_KERNEL_SIZE // 2)
    live_points = np.flatnonzero(~is_near_fault | is_near_fault.all())
    novelty = interpolate_rows(live_points, torch.cat(excesses, 1)[torch.from_numpy(live_points)], len(is_faulty))
    return compute_moving_mean(novelty, NOVELTY_KERNEL_SIZE).mean(1).cpu().numpy()


def find_unknown_points(
    rows: Mapping[str, ProjectedRows], info: SegmentDetectorInfo, false_reject_percent: float | None = None
) -> np.ndarray:
    """Return whether each point is unknown, from each stream's `rows` at every point.

    `false_reject_percent` (--unknown) replaces MAX_NOVELTY by the novelty that this percentage of the held-out footage
    exceeds. 0 accepts any footage that has a signal.
    """
    is_unknown = np.zeros(len(next(iter(rows.values()))["components"]), bool)
    for stream_rows in rows.values():
        if "signal" in stream_rows:
            is_unknown |= find_signal_faults(stream_rows, info.min_contrast, info.min_change)
    novelty = compute_novelty(rows, info.streams, is_unknown)
    if novelty is None or false_reject_percent == 0:
        return is_unknown
    if false_reject_percent is None:  # a classifier of videos must label any footage, unless it is asked not to
        return is_unknown if info.has_video_labels else is_unknown | (novelty > MAX_NOVELTY)
    return is_unknown | (novelty > np.interp(100 - false_reject_percent, range(101), info.novelty_percentiles))
