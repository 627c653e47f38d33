"""The frame selection policies that the paper compares with its gates, each at a fixed budget of Θ frames."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from vigat.method.policy import select_frames

BASELINE_POLICIES = ("random", "wid", "random-local", "wid-local", "frameexit", "diverse")
# These restrict every stream to the selected frames. The others restrict only the objects.
SELECTED_FRAMES_ONLY_POLICIES = ("random", "wid", "frameexit")


def compute_frameexit_order(frame_count: int) -> list[int]:
    """Return all frame indices in FrameExit's order: the middle, both ends, then the midpoints of the gaps."""
    middle = (frame_count - 1) // 2
    order = [middle, 0, frame_count - 1]
    gaps = deque([(0, middle), (middle, frame_count - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            midpoint = (low + high) // 2
            order.append(midpoint)
            gaps += [(low, midpoint), (midpoint, high)]
    return list(dict.fromkeys(order))


def select_baseline_frames(
    policy: str, features: Tensor, wids: Tensor, budget: int, rng: np.random.Generator
) -> Tensor:
    """Return the indices (B×budget) of the frames that `policy` selects, given `features` (B×P×D) and `wids` (B×P)."""
    if policy == "diverse":
        return select_frames(features, wids, budget)
    if policy == "frameexit":
        return torch.tensor(compute_frameexit_order(wids.shape[1])[:budget], device=wids.device).expand(len(wids), -1)
    scores = wids if policy.startswith("wid") else torch.from_numpy(rng.random(wids.shape)).to(wids.device)
    return scores.argsort(dim=1, descending=True, stable=True)[:, :budget]
