"""Whether the frame changes around a grid point. The gate reads this first, to skip still footage."""

from collections.abc import Sequence
from typing import Any

from vigat.encoders.pretrained import Pretrained
from vigat.settings import PAGE_SIZE, Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.stream import Arrays, Stream
from vigat.video.requests import Burst, FrameRequest

VERSION = 1  # of the descriptor; it is fingerprinted, so increase it when the rows change
PROBES_PER_PAGE = 16
CLIP_GAP_SECONDS = 1.0  # in a recipe with no grid


def _choose_burst_gap(recipe: Recipe) -> float:
    """Return the seconds between a burst's frames, so that each burst of a grid starts where the previous one ends."""
    return recipe.events.step * PAGE_SIZE / PROBES_PER_PAGE / 2 if recipe.events else CLIP_GAP_SECONDS


class FrameChangeStream(Stream):
    """A row has the fields of `describe_change`. No classifier reads them."""

    name = "frame_change"
    is_motion = True

    def settings(self, recipe: Recipe) -> Any:
        return [VERSION, recipe.frames.dump_fingerprint_fields("max_side"), _choose_burst_gap(recipe)]

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        describer = "vigat.encoders.frame_change:describe_change"
        return FrameRequest(
            (position,), Burst(None, _choose_burst_gap(pretrained.recipe), describer, on_keyframes=True)
        )

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        descriptors, times = self.gather_bursts(batch, frames)
        return {"times": times, **{name: descriptors[name].copy() for name in descriptors.dtype.names or ()}}


FRAME_CHANGE = FrameChangeStream()
