from itertools import combinations

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from vigat.explain.frame_boxes import MAX_DISTINCT_IOU, select_distinct_boxes


@given(st.integers(0, 10_000))
def test_box_selection_suppresses_exactly_the_overlapping_boxes(seed):
    rng = np.random.default_rng(seed)
    corners = rng.choice([0.1, 0.3, 0.5], (50, 2)) + rng.normal(0, 0.02, (50, 2))
    boxes = np.hstack([corners, corners + 0.3])
    order = rng.permutation(50).tolist()
    selected_slots = select_distinct_boxes(order, boxes, 3)
    iou = box_iou(torch.tensor(boxes), torch.tensor(boxes))
    assert len(selected_slots) == 3 and selected_slots[0] == order[0]
    assert all(iou[pair] <= MAX_DISTINCT_IOU for pair in combinations(selected_slots, 2))
    assert all(iou[slot, selected_slots].max() > MAX_DISTINCT_IOU for slot in order[: order.index(selected_slots[-1])])
