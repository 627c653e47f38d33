"""The width of a blend's graph head, and the principal axes onto which a narrow head's inputs are projected."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.models.classifier import GRAPH_STREAMS
from vigat.models.info import ModelInfo
from vigat.training.examples import Examples

# By the number of training videos below which it applies. A head's cost grows with the square of its width.
HEAD_WIDTHS = {2000: 128, 8000: 256}
MAX_AXIS_VIDEOS = 256  # whose features the axes are fitted on


def choose_head_width(video_count: int, feature_width: int) -> int | None:
    """Return the width for a head that is trained on `video_count` videos, or None for `feature_width` itself."""
    widths = (width for limit, width in HEAD_WIDTHS.items() if video_count < limit and width < feature_width)
    return next(widths, None)


def fit_input_axes(info: ModelInfo, examples: Examples) -> Tensor | None:
    """Return the D×head_width principal axes of the head's nodes, or None if it has the features' width.

    Each stream has the same weight, whatever its number of nodes.
    """
    if not info.head_width:
        return None
    rows = np.random.default_rng(info.recipe.seed).permutation(len(examples))[:MAX_AXIS_VIDEOS]
    [sample] = examples.iter_batches([rows])
    covariance = torch.zeros(info.width, info.width)
    for stream in GRAPH_STREAMS:
        if stream in sample[0]:
            features = np.stack([example[stream].arrays["features"] for example in sample])
            nodes = functional.normalize(torch.from_numpy(features).float().flatten(0, -2))
            nodes = nodes[nodes.any(1)]  # without the empty slots
            nodes -= nodes.mean(0)
            covariance += nodes.T @ nodes / max(1, len(nodes))
    return torch.linalg.eigh(covariance).eigenvectors[:, -info.head_width :].contiguous()
