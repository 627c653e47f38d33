"""Whether a detector may skip still footage: not if an event can start or end without a visible change."""

from collections.abc import Mapping

import numpy as np

from vigat.temporal.projection import ProjectedRows
from vigat.temporal.sequences import dilate_points
from vigat.temporal.stillness import compute_noise_limits
from vigat.training.crops import list_event_points
from vigat.training.point_dataset import PointDataset

CHANGE_RADIUS = 4  # points on each side of a change that the gate reads in any case
MIN_VISIBLE_FRACTION = 0.8  # of each class's boundaries. The others are taken for errors in the annotated times


def has_visible_boundaries(dataset: PointDataset, rows: Mapping[str, ProjectedRows]) -> bool:
    """Return whether a burst changes by more than noise near the starts and ends of every class's events.

    It is false unless a stream's `rows` have a "signal".
    """
    signal = next((stream_rows["signal"] for stream_rows in rows.values() if "signal" in stream_rows), None)
    if signal is None:
        return False
    contrasts, changes = signal.numpy().T
    is_visible = np.append(dilate_points(changes > compute_noise_limits(contrasts), CHANGE_RADIUS), True)
    is_visible[[points.start for points in dataset.recording_slices]] = True  # both ends of a recording are always read
    bounds, columns = list_event_points(dataset)
    is_bound_visible = is_visible[bounds.round().astype(int)]
    return all(is_bound_visible[columns == column].mean() >= MIN_VISIBLE_FRACTION for column in np.unique(columns))
