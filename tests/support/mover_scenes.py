"""Synthetic footage of a small subject in a large scene, with the faults of a real camera."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

SUBJECT_SIZE = (8, 16)  # width and height, in pixels


@cache
def make_background(width, height):
    """Return a plain sky above textured ground."""
    noise = np.random.default_rng(0).integers(40, 160, (height // 12, width // 12, 3), np.uint8)
    background = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    background[: height // 3] = (130, 150, 180)
    return background


@dataclass
class Scene:
    """Lengths are in pixels, and speeds in pixels per frame."""

    centre: tuple[int, int] | None = None  # of the subject in frame 0; None: there is no subject
    velocity: tuple[int, int] = (4, 2)
    size: tuple[int, int] = (320, 240)
    shake: float = 0  # the standard deviation of the camera's position
    pan: int = 0
    noise: float = 0  # a standard deviation in grey levels
    streak_count: int = 0  # of rain, in each frame
    has_clock: bool = False  # its milliseconds change in every frame
    flicker: float = 0  # the standard deviation of the exposure, as a fraction
    seed: int = 0

    def render_frame(self, index):
        rng = np.random.default_rng([self.seed, index % 2**16])
        image = make_background(*self.size).copy()
        if self.centre:
            left, top = np.add(self.centre, np.multiply(self.velocity, index)) - np.divide(SUBJECT_SIZE, 2).astype(int)
            image[top : top + SUBJECT_SIZE[1], left : left + SUBJECT_SIZE[0]] = 15
        if self.shake or self.pan:
            transform = cv2.getRotationMatrix2D(np.divide(self.size, 2), rng.normal(0, 0.05 * self.shake), 1)
            transform[:, 2] += rng.normal((self.pan * index, 0), self.shake) if index else 0
            image = cv2.warpAffine(image, transform, self.size, borderMode=cv2.BORDER_REFLECT)
        if self.streak_count:
            rainy_image = image.copy()
            for x, y, length in rng.integers((0, 0, 12), (*self.size, 30), (self.streak_count, 3)).tolist():
                cv2.line(rainy_image, (x, y), (x + 3, y + length), (230,) * 3, 1, cv2.LINE_AA)
            image = cv2.addWeighted(image, 0.5, rainy_image, 0.5, 0)
        if self.flicker:
            image = cv2.convertScaleAbs(image, alpha=rng.normal(1, self.flicker))
        if self.has_clock:
            text = f"2024-01-02 12:30:15.{(137 * self.seed + 125 * index) % 1000:03}"
            cv2.putText(image, text, (10, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255,) * 3, 1)
        if self.noise:
            image = cv2.add(image, self.noise * rng.standard_normal(image.shape, np.float32), dtype=cv2.CV_8U)
        return image

    def render_burst(self):
        return [self.render_frame(index) for index in (-1, 0, 1)]
