"""Maps of attributions over the cells of a frame, from the streams that keep the spatial layout."""

from collections.abc import Sequence
from math import lcm

import numpy as np

from vigat.explain.saliency import build_cell_boxes

MIN_REGION_RATIO = 0.4  # of the peak's value, for an adjacent cell to join the region


def sum_cell_maps(cell_maps: Sequence[np.ndarray]) -> np.ndarray:
    """Return the positive part of the sum of rows×columns maps of any shapes, on the coarsest grid that divides all.

    A cell's value is divided evenly among its parts. The sum of no maps is a single zero.
    """
    row_count = lcm(*(cell_map.shape[0] for cell_map in cell_maps))
    column_count = lcm(*(cell_map.shape[1] for cell_map in cell_maps))
    total = np.zeros((row_count, column_count))
    for cell_map in cell_maps:
        parts = np.ones((row_count // cell_map.shape[0], column_count // cell_map.shape[1]))
        total += np.kron(cell_map, parts / parts.size)
    return total.clip(0)


def find_peak_region(cell_map: np.ndarray) -> np.ndarray:
    """Return the box, in fractions of the map, around its peak and the connected cells of at least MIN_REGION_RATIO."""
    is_high = cell_map >= MIN_REGION_RATIO * cell_map.max()
    is_in_region = np.zeros_like(is_high)
    is_reached = np.arange(cell_map.size).reshape(cell_map.shape) == cell_map.argmax()
    while (is_reached != is_in_region).any():
        is_in_region = is_reached
        padded = np.pad(is_in_region, 1)
        neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
        is_reached = is_high & np.any([is_in_region, *neighbours], 0)
    boxes = build_cell_boxes(*cell_map.shape)[is_in_region.ravel()]
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
