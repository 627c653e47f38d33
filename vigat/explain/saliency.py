"""Spatial saliency within one frame: an appearance heatmap, motion arrows, and scores for boxes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vigat.explain.boxes import compute_box_areas, compute_intersection_areas
from vigat.streams.objects import FIXED_WINDOWS, GRID_SIDE

SPEED_NOISE_FLOOR = 0.02  # image sides per second; subtracted from every speed
MAX_ARROWS = 16
MIN_ARROW_SPEED_RATIO = 0.25  # relative to the fastest cell
NON_PERSON_WEIGHT = 0.3  # score of any other box, relative to a person's with the same confidence, saliency and area
BASE_SALIENCY = 0.05  # gives a confident box a positive score even if it covers no saliency
AREA_PENALTY_EXPONENT = 0.25  # keeps a box from ranking first only because it is large


def build_cell_boxes(row_count: int, column_count: int) -> np.ndarray:
    """Return the (row_count·column_count)×4 boxes of a grid's cells, in row-major order."""
    corners = np.array([(x, y, x + 1, y + 1) for y, x in np.ndindex(row_count, column_count)])
    return corners / np.tile([column_count, row_count], 2)


def compute_covered_fractions(values: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return, for each of the n×4 `boxes`, the fraction of the sum of the grid `values` that lies inside it."""
    cell_boxes = build_cell_boxes(*values.shape)
    coverage = compute_intersection_areas(boxes, cell_boxes) / compute_box_areas(cell_boxes)
    return coverage @ values.ravel() / max(float(values.sum()), 1e-9)


@dataclass
class SpatialSaliency:
    """Where in a frame the evidence for one label lies. A missing input gives zero saliency in its modality."""

    window_log_odds: np.ndarray | None  # the label's log-odds from each region in WINDOWS alone
    velocity: np.ndarray | None  # size×size×2 optical flow (x, y), in image sides per second

    @cached_property
    def heatmap(self) -> np.ndarray:
        """GRID_SIDE×GRID_SIDE values in [0, 1]: the mean log-odds of a cell's windows, above the median cell's."""
        if self.window_log_odds is None:
            return np.zeros((GRID_SIDE, GRID_SIDE))
        is_in_window = compute_intersection_areas(build_cell_boxes(GRID_SIDE, GRID_SIDE), FIXED_WINDOWS) > 1e-3
        cell_log_odds = is_in_window @ self.window_log_odds / is_in_window.sum(1)
        excess = (cell_log_odds - np.median(cell_log_odds)).clip(0)
        return (excess / max(excess.max(), 1e-9)).reshape(GRID_SIDE, GRID_SIDE)

    @cached_property
    def speeds(self) -> np.ndarray:
        """size×size flow magnitudes above SPEED_NOISE_FLOOR."""
        if self.velocity is None:
            return np.zeros((1, 1))
        return (np.linalg.norm(self.velocity.astype(np.float32), axis=-1) - SPEED_NOISE_FLOOR).clip(0)

    def compute_appearance_fractions(self, boxes: np.ndarray) -> np.ndarray:
        """Return the fraction of `heatmap` inside each of the n×4 `boxes`."""
        return compute_covered_fractions(self.heatmap, boxes)

    def compute_motion_fractions(self, boxes: np.ndarray) -> np.ndarray:
        """Return the fraction of `speeds` inside each of the n×4 `boxes`."""
        return compute_covered_fractions(self.speeds, boxes)

    def score_boxes(self, boxes: np.ndarray, confidences: np.ndarray, is_person: np.ndarray) -> np.ndarray:
        """Return n scores that rank the n×4 `boxes` for display, favouring small, confident, salient people."""
        saliency = BASE_SALIENCY + self.compute_appearance_fractions(boxes) + self.compute_motion_fractions(boxes)
        class_weights = np.where(is_person, 1, NON_PERSON_WEIGHT)
        area_penalties = compute_box_areas(boxes).clip(0.01) ** AREA_PENALTY_EXPONENT
        return confidences**2 * class_weights * saliency / area_penalties

    def compute_arrows(self) -> np.ndarray:
        """Return n×4 rows (x, y, velocity x, velocity y) for the centres of the fastest cells, fastest first."""
        speeds = self.speeds.ravel()
        min_speed = MIN_ARROW_SPEED_RATIO * speeds.max()
        cell_indices = [index for index in np.argsort(-speeds)[:MAX_ARROWS] if speeds[index] > min_speed]
        if self.velocity is None or not cell_indices:
            return np.empty((0, 4))
        cell_boxes = build_cell_boxes(*self.speeds.shape)[cell_indices]
        centres = (cell_boxes[:, :2] + cell_boxes[:, 2:]) / 2
        return np.hstack([centres, self.velocity.reshape(-1, 2)[cell_indices]])
