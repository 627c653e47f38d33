"""A frame's K most confident boxes, and one backbone vector for each. A score of 0 marks an empty slot."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.frames import FRAMES, GLOBAL
from vigat.streams.pooling import mean
from vigat.streams.stream import TYPICAL_WIDTH, Arrays, Block, Stream, stack_rows

GRID_SIDE = 7  # cells along a side of the frame
WINDOW_SIDE = 2  # cells along a side of a window
FIXED_WINDOWS = (
    np.array(
        [(x, y, x + WINDOW_SIDE, y + WINDOW_SIDE) for y, x in np.ndindex((GRID_SIDE - WINDOW_SIDE + 1,) * 2)],
        np.float32,
    )
    / GRID_SIDE
)


class DetectStream(Stream):
    name = "detect"
    upstream = FRAMES
    is_picked = True

    def settings(self, recipe: Recipe) -> Any:
        return recipe.detector.dump_fingerprint_fields("weights")

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return 22 * recipe.detector.max_objects

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        return stack_rows(
            [detections._asdict() for detections in batch.pretrained.detector.detect(batch.pixels(frames))]
        )


DETECT = DetectStream()


class ObjectStream(Stream):
    name = "objects"
    upstream = DETECT
    is_picked = True
    blocks = (Block("objects", mean, min_weight=0.15),)

    def settings(self, recipe: Recipe) -> Any:
        ignored = (
            () if re.search(r"_reg\d", recipe.backbone.name) else ("registers",)
        )  # as timm names models with registers
        optional_fields = recipe.objects.dump_fingerprint_fields("features", "weigh_by_confidence", *ignored)
        return [GLOBAL.settings(recipe), recipe.objects.features, *optional_fields.items()]

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return 2 * TYPICAL_WIDTH * recipe.detector.max_objects

    def count_gmacs(self, pretrained: Pretrained) -> float:
        """Return the cost of the detector and any region tokens. `Costs.object` counts crops separately."""
        recipe = pretrained.recipe
        detector_gmacs = pretrained.detector.pass_gmacs()
        if recipe.objects.features == "crops":
            return detector_gmacs
        return detector_gmacs + pretrained.backbone.region_gmacs(recipe.detector.max_objects)

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        detections = stack_rows(upstream)
        backbone = batch.pretrained.backbone
        boxes = detections["boxes"]
        is_filled = detections["scores"] > 0
        features = np.zeros((*is_filled.shape, backbone.width), np.float16)
        if batch.pretrained.recipe.objects.features == "regions":
            features[is_filled] = batch.encode_regions(frames, boxes)[is_filled]
        elif is_filled.any():
            images = batch.pixels(frames)
            features[is_filled] = backbone.encode_crops(
                [(images[frame_index], boxes[frame_index, slot]) for frame_index, slot in np.argwhere(is_filled)]
            )
        return {"features": features, "scores": detections["scores"]}


OBJECTS = ObjectStream()


class FixedWindowStream(Stream):
    """A region feature for each of some fixed windows over the frame. Only explanations' heat maps read it."""

    name = "places"
    upstream = FRAMES

    def settings(self, recipe: Recipe) -> Any:
        return [GLOBAL.settings(recipe), FIXED_WINDOWS.tolist()]

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        return {"features": batch.encode_regions(frames, np.tile(FIXED_WINDOWS, (len(frames), 1, 1)))}


PLACES = FixedWindowStream()
