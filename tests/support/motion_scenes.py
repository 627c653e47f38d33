"""Synthetic frames of a textured rectangle that moves over a textured background."""

from functools import cache

import cv2
import numpy as np

from vigat.encoders.burst import BURST_GAP_SECONDS

BURST_TIMES = np.array([-BURST_GAP_SECONDS, 0, BURST_GAP_SECONDS])


@cache
def make_texture(seed):
    noise = np.random.default_rng(seed).random((40, 40, 3), np.float32)
    return 255 * cv2.resize(noise, (448, 448), interpolation=cv2.INTER_CUBIC).clip(0, 1)


def _translate_image(image, x, y):
    matrix = np.float32([[1, 0, 4 * x], [0, 1, 4 * y]])
    return cv2.warpAffine(image, matrix, (448, 448), borderMode=cv2.BORDER_REFLECT)


def render_scene(x, y, pan=0.0, side=224, background_seed=0):
    """Return a side×side×3 frame with the rectangle at offset (`x`, `y`) from the centre, all shifted by `pan`.

    Offsets are in pixels of a 112×112 frame.
    """
    mask = np.zeros((448, 448, 3), np.float32)
    mask[150:300, 180:270] = 1
    mask = _translate_image(mask, x + pan, y)
    background = _translate_image(make_texture(background_seed), pan, 0)
    foreground = _translate_image(make_texture(99), x + pan, y)
    image = background * (1 - mask) + foreground * mask
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA).round().astype(np.uint8)


def render_fall(times=BURST_TIMES, speed=2, **scene_options):
    """Return the frames at `times` of the rectangle moving down by `speed` pixels every `BURST_GAP_SECONDS`."""
    return np.stack([render_scene(0, speed * time / BURST_GAP_SECONDS, **scene_options) for time in times])
