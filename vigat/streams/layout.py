"""Appearance and motion in each cell of a fixed grid. On a fixed camera, where things are is most of the evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vigat.encoders.burst import FLOW_SIDE
from vigat.encoders.cell_grids import LAYOUT_GRID, LAYOUT_MOTION_GRID
from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.frames import FRAMES
from vigat.streams.pooling import mean, order, spread
from vigat.streams.stream import Arrays, Block, Stream
from vigat.video.requests import Burst, FrameRequest

# These are fingerprinted, so increase one when its stream's output changes.
LAYOUT_VERSION = 1
LAYOUT_MOTION_VERSION = 1
MAX_BURST_GAP_SECONDS = 0.25
# The last element of a `layout_motion` row. Without it, L2 normalisation would make noise at rest as large as motion.
REFERENCE_MAGNITUDE = 5


class LayoutStream(Stream):
    """The feature map of the recipe's `layout` network."""

    name = "layout"
    upstream = FRAMES
    cell_grid = LAYOUT_GRID
    same_scene_distance = 0.4
    blocks = (Block("layout", mean), Block("layout order", order, is_temporal=True))

    def settings(self, recipe: Recipe) -> Any:
        return [LAYOUT_VERSION, recipe.layout and recipe.layout.dump_fingerprint_fields("weights")]

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return 2 * LAYOUT_GRID.size

    def count_gmacs(self, pretrained: Pretrained) -> float:
        return pretrained.layout.count_frame_gmacs()

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        def encode(distinct_frames: Sequence[Frame]) -> list[np.ndarray]:
            return batch.pretrained.layout.encode_frames(batch.pixels(distinct_frames))

        return {"features": batch.map_distinct_frames(encode, frames)}


def choose_burst_gap(recipe: Recipe) -> float:
    """Return the seconds between the frames of a `layout_motion` burst. On a grid, a burst spans at most one step."""
    return min(MAX_BURST_GAP_SECONDS, recipe.events.step / 2) if recipe.events else MAX_BURST_GAP_SECONDS


def build_motion_features(descriptors: np.ndarray, gap: float) -> np.ndarray:
    """Return the n×(LAYOUT_MOTION_GRID.size + 1) features of n burst `descriptors`.

    A burst's real duration depends on the frame rate, so its motion is scaled to a duration of 2·`gap` seconds.
    """
    seconds = descriptors["seconds"]
    scales = np.divide(2 * gap, seconds, out=np.zeros_like(seconds), where=seconds > 0)
    scaled_cells: np.ndarray = descriptors["cells"].reshape(len(descriptors), -1) * scales[:, None]
    cells = np.sqrt(scaled_cells)
    return np.pad(cells, ((0, 0), (0, 1)), constant_values=REFERENCE_MAGNITUDE).astype(np.float16)


class LayoutMotionStream(Stream):
    """Optical flow and the change in brightness.

    A row also has `signal`, in grey levels: its frame's standard deviation, which is near 0 on a blank screen, and the
    largest change of any pixel within its burst, which is near 0 on a frozen frame.
    """

    name = "layout_motion"
    is_motion = True
    cell_grid = LAYOUT_MOTION_GRID
    blocks = (
        Block("layout motion", mean, needs_scaling=True),
        Block("layout motion spread", spread, is_temporal=True, needs_scaling=True),
    )

    def settings(self, recipe: Recipe) -> Any:
        return [LAYOUT_MOTION_VERSION, recipe.frames.dump_fingerprint_fields("max_side"), choose_burst_gap(recipe)]

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return 2 * LAYOUT_MOTION_GRID.size

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        burst = Burst(FLOW_SIDE, choose_burst_gap(pretrained.recipe), "vigat.encoders.layout_motion:describe_burst")
        return FrameRequest((position,), burst)

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        descriptors, times = self.gather_bursts(batch, frames)
        return {
            "features": build_motion_features(descriptors, choose_burst_gap(batch.pretrained.recipe)),
            "times": times,
            "signal": descriptors["signal"].copy(),
        }


LAYOUT = LayoutStream()
LAYOUT_MOTION = LayoutMotionStream()
