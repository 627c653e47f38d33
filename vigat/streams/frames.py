"""The sampled frames, and one backbone vector for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.pooling import mean, order, spread
from vigat.streams.stream import Arrays, Block, Stream


class FrameStream(Stream):
    """The number and time of each sampled frame. The cache also stores a small preview of each."""

    name = "frames"

    def settings(self, recipe: Recipe) -> Any:
        return recipe.frames.dump_fingerprint_fields()

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return 10_000

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        decoded = [batch.get_frame(frame) for frame in frames]
        rows = {
            "indices": np.concatenate([frame.indices for frame in decoded]),
            "times": np.concatenate([frame.times for frame in decoded]),
        }
        if batch.pretrained.recipe.frames.may_crop:
            rows["areas"] = np.array([frame.area for frame in decoded], np.float32)
        return rows


FRAMES = FrameStream()


class GlobalStream(Stream):
    """The backbone's vector for a whole frame: the paper's global features."""

    name = "global"
    upstream = FRAMES
    same_scene_distance = 0.25
    blocks = (
        Block("frames", mean, min_weight=0.5, text_backbone="backbone"),
        Block("spread", spread, is_temporal=True),
        Block("order", order, is_temporal=True),
    )

    def settings(self, recipe: Recipe) -> Any:
        return recipe.backbone.dump_fingerprint_fields("weights")  # weights are identified by revision, not by path

    def count_gmacs(self, pretrained: Pretrained) -> float:
        return pretrained.backbone.pass_gmacs()

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        return {"features": batch.map_distinct_frames(batch.encode_frames, frames)}


GLOBAL = GlobalStream()


class SecondStream(Stream):
    """The same frames through the recipe's `second` backbone."""

    name = "second"
    upstream = FRAMES
    same_scene_distance = 0.25
    blocks = (
        Block("second frames", mean, text_backbone="second"),
        Block("second spread", spread, is_temporal=True),
        Block("second order", order, is_temporal=True),
    )

    def settings(self, recipe: Recipe) -> Any:
        return recipe.second and recipe.second.dump_fingerprint_fields("weights")

    def count_gmacs(self, pretrained: Pretrained) -> float:
        return pretrained.second.pass_gmacs()

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        def encode(distinct_frames: Sequence[Frame]) -> list[np.ndarray]:
            return [row for row, _ in batch.pretrained.second.encode_frames(batch.pixels(distinct_frames))]

        return {"features": batch.map_distinct_frames(encode, frames)}


SECOND = SecondStream()
