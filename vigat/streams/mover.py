"""The mover, whatever moves most at a position: the appearance of its crop, and its motion. It needs no detector.

Both streams' rows have `presence`, which is 0 where nothing moves, and the mover's `boxes`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from vigat.encoders.pretrained import Pretrained
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.frames import GLOBAL
from vigat.streams.motion import MOTION, apply_flow_settings
from vigat.streams.pooling import mean, spread
from vigat.streams.stream import Arrays, Block, Stream
from vigat.video.requests import Burst, FrameRequest

VERSION = 1  # of the locator and the crop; it is fingerprinted, so increase it when their output changes
# A longer gap finds slower movers, and a shorter one describes fast limbs better.
MOVER_BURST = Burst(side=None, gap=0.125, describer="vigat.encoders.mover:describe_mover")


class _MoverStream(Stream):
    """The two streams make the same request, so at a position that they share the mover is located once."""

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        return FrameRequest((position,), apply_flow_settings(MOVER_BURST, pretrained.recipe))

    @abstractmethod
    def compute_features(self, pretrained: Pretrained, descriptors: np.ndarray) -> np.ndarray:
        """Return the n×W features of n results of `describe_mover`, with zeros where nothing moves."""

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        descriptors, times = self.gather_bursts(batch, frames)
        return {
            "features": self.compute_features(batch.pretrained, descriptors),
            "presence": descriptors["presence"].copy(),
            "boxes": descriptors["box"].copy(),
            "times": times,
        }


class MoverStream(_MoverStream):
    """A backbone pass over the mover's crop. It is also a node of the graph head's local graph."""

    name = "mover"
    same_scene_distance = 1.0  # a mover that is unlike those of training, or none at all, is not another scene
    blocks = (Block("mover", mean, text_backbone="backbone"), Block("mover spread", spread, is_temporal=True))

    def settings(self, recipe: Recipe) -> Any:
        return [VERSION, recipe.frames.dump_fingerprint_fields("max_side"), GLOBAL.settings(recipe)]

    def count_gmacs(self, pretrained: Pretrained) -> float:
        """Return the cost where something moves. Elsewhere the backbone does not run."""
        return GLOBAL.count_gmacs(pretrained)

    def compute_features(self, pretrained: Pretrained, descriptors: np.ndarray) -> np.ndarray:
        is_present = descriptors["presence"] > 0
        features = np.zeros((len(descriptors), pretrained.backbone.width), np.float16)
        if is_present.any():
            crops = list(descriptors["crop"][is_present])
            features[is_present] = [vector for vector, _ in pretrained.backbone.encode_frames(crops)]
        return features


class MoverMotionStream(_MoverStream):
    """The descriptor of the `motion` stream, within the mover's crop."""

    name = "mover_motion"
    is_motion = True
    blocks = (
        Block("mover motion", mean, needs_scaling=True),
        Block("mover motion spread", spread, is_temporal=True, needs_scaling=True),
    )

    def settings(self, recipe: Recipe) -> Any:
        return [VERSION, MOTION.settings(recipe)]

    def estimate_row_bytes(self, recipe: Recipe) -> int:
        return MOTION.estimate_row_bytes(recipe)

    def count_gmacs(self, pretrained: Pretrained) -> float:
        return MOTION.count_gmacs(pretrained)

    def compute_features(self, pretrained: Pretrained, descriptors: np.ndarray) -> np.ndarray:
        return descriptors["motion"].copy()


MOVER = MoverStream()
MOVER_MOTION = MoverMotionStream()
MOVER_STREAM_NAMES = (MOVER_MOTION.name, MOVER.name)
