"""Locating a small mover under the faults of a real camera, and finding none where nothing moves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mover_scenes import Scene
from vigat.encoders.mover import describe_mover
from vigat.encoders.mover_locator import locate_mover

CONDITIONS = {
    "still": {},
    "shake": {"shake": 3},
    "pan": {"pan": 12},
    "noise": {"noise": 10},
    "flicker": {"flicker": 0.05},
    "rain": {"streak_count": 120},
    "clock": {"has_clock": True},
    "clock under a pan": {"has_clock": True, "pan": 12},
    "all": {"shake": 2, "noise": 5, "streak_count": 80, "has_clock": True},
}
CENTRES = [(60, 60), (160, 170), (250, 120)]  # in the sky, and on the ground
TIMES = np.array([-0.125, 0, 0.125])


def assert_locates_subject(scene):
    mover = locate_mover(scene.render_burst())
    assert np.abs(mover.box - np.tile(scene.centre, 2)).max() <= 24
    assert 0 < mover.presence < 1


@pytest.mark.parametrize("options", CONDITIONS.values(), ids=CONDITIONS)
def test_small_subject_is_located(options):
    for seed, centre in enumerate(CENTRES):
        assert_locates_subject(Scene(centre, seed=seed, **options))


@pytest.mark.parametrize("options", CONDITIONS.values(), ids=CONDITIONS)
def test_scene_without_subject_has_no_mover(options):
    assert [locate_mover(Scene(seed=seed, **options).render_burst()) for seed in range(4)] == [None] * 4


def test_subject_is_located_beside_clock():
    assert_locates_subject(Scene((290, 16), velocity=(6, 0), has_clock=True))


def test_subject_followed_by_camera_is_located():
    assert_locates_subject(Scene((160, 170), velocity=(-10, 0), pan=12))


def test_cut_has_no_mover():
    image = Scene((60, 60)).render_frame(0)
    assert locate_mover([image[::-1].copy(), image, image]) is None


@pytest.mark.slow
def test_subject_of_16_pixels_is_located_at_4k():
    assert_locates_subject(Scene((3000, 1500), size=(3840, 2160)))


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(1, 70), st.integers(1, 70))
def test_descriptor_is_valid_at_any_frame_size(seed, height, width):
    rng = np.random.default_rng(seed)
    images = np.zeros((3, height, width, 3), np.uint8)
    for image in images:
        top, left = rng.integers((height, width))
        image[top : top + 9, left : left + 9] = rng.integers(256)
    descriptor = describe_mover(images, TIMES)
    assert np.isfinite(descriptor["motion"]).all()
    assert 0 <= descriptor["box"].min() <= descriptor["box"].max() <= 1
    assert (descriptor["box"][2:] > descriptor["box"][:2]).all() == (descriptor["presence"] > 0)
