"""Geometry of boxes given as (left, top, right, bottom) in fractions of a frame.

`torchvision.ops.box_iou` is not used: `predict` does not import torchvision unless a model needs it, since that takes
over a second. That function also returns NaN for two empty boxes, and does not expose the intersection areas.
"""

import numpy as np


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas of …×4 boxes. A box with a negative side has area 0."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def compute_intersection_areas(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the n×m intersection areas of n×4 `boxes` and m×4 `other_boxes`."""
    top_left = boxes[:, None, :2].clip(min=other_boxes[:, :2])
    bottom_right = boxes[:, None, 2:].clip(max=other_boxes[:, 2:])
    return compute_box_areas(np.concatenate([top_left, bottom_right], -1))


def compute_box_iou(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the n×m IoUs of n×4 `boxes` and m×4 `other_boxes`. Two empty boxes have an IoU of 0."""
    intersections = compute_intersection_areas(boxes, other_boxes)
    unions = compute_box_areas(boxes)[:, None] + compute_box_areas(other_boxes) - intersections
    return intersections / unions.clip(1e-9)
