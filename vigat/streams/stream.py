"""The Stream base class, which built-in streams and plug-ins implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vigat.encoders.cell_grids import CellGrid
from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.video.requests import FrameRequest

if TYPE_CHECKING:
    from torch import Tensor


type Arrays = dict[str, np.ndarray]
"""Named arrays with a row for each position.

The classifier reads `features`, with `scores` if a row has K boxes, or `presence` if it has one weight. At a presence
of 0 the position is absent.
"""

TYPICAL_WIDTH = 768


def stack_rows(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def concatenate_arrays(parts: Sequence[Arrays]) -> Arrays:
    """Return the rows of all `parts`, in order."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def split_rows(arrays: Arrays) -> list[Arrays]:
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


@dataclass(frozen=True)
class Block:
    """One way to pool a stream's rows over time. The linear classifier's input is the concatenation of all blocks."""

    name: str
    pool: Callable[[Tensor, Tensor | None], Tensor]  # B×n×W unit vectors and their B×n weights, to B×width
    min_weight: float | None = None  # lower bound of its weight in the blend; None: it may be pruned
    is_temporal: bool = False  # it measures change and depends on n, so each schedule step fits its own weights
    needs_scaling: bool = False  # its features differ widely in scale, so they are standardised before a fit
    text_backbone: str | None = None  # the recipe section whose text tower embeds class names in this block's space


class Stream(ABC):
    """One kind of feature, with a row for each position. It declares the frames that it needs, and never decodes."""

    name: str
    upstream: Stream | None = None  # the stream whose rows are computed first, and passed to `compute`
    is_picked = False  # the frame selection policy picks its positions, as for `objects`; False: they are evenly spread
    plans_from_upstream = False  # `plan_frames` needs the upstream row, so the stream costs a second decoding pass
    is_motion = False  # explanations report it as motion, and otherwise as appearance
    blocks: tuple[Block, ...] = ()  # empty if the classifier does not read it
    # The cosine distance that is usual between frames of one scene, however uniform a detector's training footage is.
    same_scene_distance = 0.0
    cell_grid: CellGrid | None = None  # the shape of a row's leading `features`, if they are a map of the frame

    @abstractmethod
    def settings(self, recipe: Recipe) -> Any:
        """Return exactly the settings that change this stream's rows. They are hashed into its cache fingerprint."""

    @abstractmethod
    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        """Return a row for each of `frames`, which may come from several videos.

        `batch.pixels(frames)` gives their images, and `upstream` has each frame's row of the upstream stream.
        """

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        """Return what must be decoded for the row at `position`: by default, its image.

        `upstream` is that position's row of the upstream stream if `plans_from_upstream` is set, and otherwise empty.
        """
        return FrameRequest((position,))

    def gather_bursts(self, batch: FrameBatch, frames: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray]:
        """Return the descriptors and the times of the bursts that `plan_frames` requested for `frames`."""
        results = [
            batch.get_bursts(source, self.plan_frames(batch.pretrained, position, {})) for source, position in frames
        ]
        descriptors = np.concatenate([bursts.descriptors for bursts in results])
        return descriptors, np.concatenate([bursts.times for bursts in results])

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        """Return the approximate size of one cached row, for the plan's disk estimate."""
        return 2 * TYPICAL_WIDTH

    def count_gmacs(self, pretrained: Pretrained) -> float:
        """Return the cost of one row."""
        return 0

    def list_lineage(self) -> list[Stream]:
        """Return the streams that this one depends on, then itself."""
        return [*self.upstream.list_lineage(), self] if self.upstream else [self]
