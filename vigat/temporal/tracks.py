"""Tracks, and the K columns of a detector's scores.

A track is a set of classes that never occur together, so it has its own softmax. Each track has a column for the
background, followed by one for each of its classes.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

BACKGROUND = -1  # in place of a class index


class TrackLayout:
    def __init__(self, tracks: Sequence[Sequence[int]]) -> None:
        self.tracks = tracks
        self.sizes = [1 + len(track) for track in tracks]
        self.column_classes = np.concatenate([[BACKGROUND, *track] for track in tracks])  # K class indices
        self.column_tracks = np.repeat(np.arange(len(tracks)), self.sizes)  # K track indices
        self.is_background = self.column_classes == BACKGROUND
        self.class_columns = np.argsort(self.column_classes)[len(tracks) :]  # G column indices

    @property
    def column_count(self) -> int:
        return len(self.column_classes)

    def compute_log_probabilities(self, logits: Tensor) -> Tensor:
        """Apply log-softmax to each track's columns of `logits` (…×K)."""
        import torch

        return torch.cat([track_logits.log_softmax(-1) for track_logits in logits.split(self.sizes, -1)], -1)
