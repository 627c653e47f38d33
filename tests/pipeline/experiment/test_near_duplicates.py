"""Thumbnail matching on a fixed camera, where all clips share one background."""

import numpy as np
import pytest

from pipeline.experiment.near_duplicates import Descriptor, is_match, make_thumbnails

BACKGROUND = np.random.default_rng(0).integers(60, 200, (64, 64, 3))


def render_descriptor(noise_seed, subject_columns):
    """Return the thumbnails of BACKGROUND with sensor noise, and a subject at one of `subject_columns` per frame."""
    images = BACKGROUND + np.random.default_rng(noise_seed).normal(0, 1, (8, 64, 64, 3))
    for image, column in zip(images, subject_columns, strict=False):
        image[20:36, column : column + 6] = 0
    return Descriptor(make_thumbnails(images.astype(np.uint8)), 3.0)


@pytest.mark.parametrize("seed", range(1, 21))
def test_fixed_camera_clips_match_only_with_same_motion(seed):
    columns, other_columns = np.random.default_rng(seed).integers(0, 58, (2, 8))
    original = render_descriptor(0, columns)
    noisy_copy = render_descriptor(seed, columns)
    assert is_match(original, noisy_copy)
    assert not is_match(original, noisy_copy._replace(seconds=3.5))
    assert not is_match(original, render_descriptor(seed, other_columns))


def test_static_clips_never_match():
    original = render_descriptor(0, ())
    assert not any(is_match(original, render_descriptor(seed, ())) for seed in range(1, 21))
