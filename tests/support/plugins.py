"""A plug-in stream and a plug-in frame selection policy, as a user would write them."""

import numpy as np

from vigat.streams import FRAMES, Block, Stream, pooling

TINT_GMACS = 7.0


class TintStream(Stream):
    """The mean RGB colour of each frame."""

    name = "tint"
    upstream = FRAMES
    blocks = (Block("tint", pooling.mean),)

    def settings(self, recipe):
        return {}

    def count_gmacs(self, pretrained):
        return TINT_GMACS

    def compute(self, batch, frames, upstream):
        return {"features": np.array([image.mean((0, 1)) for image in batch.pixels(frames)], np.float16)}


def score_last_frames_first(frames, wids):
    """Return scores [B, P] that increase with the position."""
    return wids.new_ones(wids.shape).cumsum(1)
