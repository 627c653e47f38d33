"""Motion at a position, from the optical flow within a burst of three frames."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from vigat.encoders.burst import BURST
from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.pooling import mean, order, spread
from vigat.streams.stream import Arrays, Block, Stream
from vigat.video.requests import Burst, FrameRequest

VERSION = 1  # of the flow and its descriptor; it is fingerprinted, so increase it when their output changes


def apply_flow_settings(burst: Burst, recipe: Recipe) -> Burst:
    """Return `burst` with the arguments that its describer passes to `estimate_motion`."""
    return burst._replace(arguments=(recipe.refine_flow,))


class MotionStream(Stream):
    name = "motion"
    burst = BURST
    is_motion = True
    blocks: tuple[Block, ...] = (
        Block("motion", mean, needs_scaling=True),
        Block("motion spread", spread, is_temporal=True, needs_scaling=True),
        Block("motion order", partial(order, terms=2), is_temporal=True, needs_scaling=True),
    )

    def settings(self, recipe: Recipe) -> Any:
        settings = [VERSION, recipe.frames.dump_fingerprint_fields("max_side")]
        return settings if recipe.refine_flow else [*settings, {"refine_flow": False}]

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return 2400

    def count_gmacs(self, pretrained: Pretrained) -> float:
        """Return the descriptor's matrix products. The optical flow has none, and is not counted."""
        return 0.02

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        return FrameRequest((position,), apply_flow_settings(self.burst, pretrained.recipe))

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        descriptors, times = self.gather_bursts(batch, frames)
        return {"features": descriptors, "times": times}


class FlowStream(MotionStream):
    """A coarse velocity field, from which explanations draw arrows. The classifier does not read it."""

    name = "flow"
    burst = BURST._replace(describer="vigat.encoders.flow:compute_coarse_velocity")
    blocks = ()


MOTION = MotionStream()
FLOW = FlowStream()
