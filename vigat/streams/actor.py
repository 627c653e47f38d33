"""The actor, the most prominent detection of an examined frame: the appearance of its crop, and its motion."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vigat.encoders.burst import BURST
from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.frames import GLOBAL
from vigat.streams.motion import MOTION, apply_flow_settings
from vigat.streams.objects import DETECT
from vigat.streams.pooling import mean
from vigat.streams.stream import Arrays, Block, Stream
from vigat.video.requests import FrameRequest, SquareCrop

VERSION = 1  # of the rule that selects the box; it is fingerprinted
NON_PERSON_WEIGHT = 0.3  # a box's priority relative to a person of equal confidence and size
CROP_MARGIN = 1.2  # as a multiple of the box's longer side
MIN_CROP_SIDE = 0.3  # as a fraction of the frame's shorter side
BURST_COUNT = 8


def find_actor_crop(detections: Arrays, names: Sequence[str]) -> SquareCrop | None:
    """Return a crop around the most confident large person, or else object. With no detection, return None."""
    box_sizes = detections["boxes"][:, 2:] - detections["boxes"][:, :2]
    is_person = np.array([names[label] == "person" for label in detections["labels"]])
    priorities = detections["scores"] * np.where(is_person, 1, NON_PERSON_WEIGHT) * box_sizes.prod(1) ** 0.25
    if not priorities.any():
        return None
    return SquareCrop(tuple(detections["boxes"][priorities.argmax()].tolist()), CROP_MARGIN, MIN_CROP_SIDE)


def find_actor_box(detections: Arrays, names: Sequence[str], height: int, width: int) -> np.ndarray:
    """Return the actor's crop as fractions of an image of this size. With no detection, it is the whole image."""
    crop = find_actor_crop(detections, names)
    return crop.compute_area(height, width) if crop else np.array([0, 0, 1, 1], np.float32)


class ActorStream(Stream):
    """A backbone pass over the actor's crop, which has detail that a region token of 32-pixel patches lacks."""

    name = "actor"
    upstream = DETECT
    is_picked = True
    blocks = (Block("actor", mean),)

    def settings(self, recipe: Recipe) -> Any:
        return [VERSION, GLOBAL.settings(recipe)]

    def count_gmacs(self, pretrained: Pretrained) -> float:
        return GLOBAL.count_gmacs(pretrained)

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        images = batch.pixels(frames)
        names = batch.pretrained.detector.names
        boxes = [
            find_actor_box(detections, names, *image.shape[:2])
            for detections, image in zip(upstream, images, strict=True)
        ]
        features = batch.pretrained.backbone.encode_crops(list(zip(images, boxes, strict=True)))
        return {"features": np.stack(features), "boxes": np.stack(boxes)}


class ActorMotionStream(Stream):
    """The mean motion within the actor's box, over the positions nearest to the one where it was detected."""

    name = "actor_motion"
    upstream = DETECT
    is_picked = True
    is_motion = True
    plans_from_upstream = True
    blocks = (Block("actor motion", mean, needs_scaling=True),)

    def settings(self, recipe: Recipe) -> Any:
        return [VERSION, MOTION.settings(recipe)]

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return MOTION.estimate_row_bytes(recipe)

    def count_gmacs(self, pretrained: Pretrained) -> float:
        return BURST_COUNT * MOTION.count_gmacs(pretrained)

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        nearest = sorted(range(pretrained.recipe.frames.count), key=lambda other: abs(other - position))[:BURST_COUNT]
        burst = apply_flow_settings(BURST, pretrained.recipe)
        return FrameRequest(tuple(nearest), burst, find_actor_crop(upstream, pretrained.detector.names))

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        results = [
            batch.get_bursts(source, self.plan_frames(batch.pretrained, position, detections))
            for (source, position), detections in zip(frames, upstream, strict=True)
        ]
        return {"features": np.stack([bursts.descriptors.mean(0) for bursts in results])}


ACTOR = ActorStream()
ACTOR_MOTION = ActorMotionStream()
