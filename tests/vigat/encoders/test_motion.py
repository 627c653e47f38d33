"""Optical flow and the motion descriptor: their invariances, and their stability across library versions."""

import runpy

import cv2
import numpy as np
import pytest
from scipy import ndimage

from tests.support.motion_scenes import BURST_TIMES, render_fall, render_scene
from vigat.encoders import flow
from vigat.encoders.burst import BURST
from vigat.encoders.flow import estimate_motion
from vigat.encoders.motion import compute_motion_descriptor, describe_burst
from vigat.errors import VigatError

# The unit-length descriptor of `render_seeded_burst`, projected on 12 seeded vectors, by `refine_flow`. OpenCV 5.1.
EXPECTED_PROJECTIONS = {
    True: [-0.5913, -0.5251, 0.2048, -1.345, 0.8348, 1.4723, -1.283, -0.808, 0.5304, -1.0824, -0.1001, -1.8082],
    False: [-0.4964, -0.2414, 0.1615, -1.4203, 0.7731, 1.3031, -1.3032, -0.6174, 0.5193, -1.0794, 0.1355, -1.7209],
}


def render_unrelated_frame():
    return render_scene(0, 0, background_seed=1) // 2 + render_scene(30, 9, background_seed=2) // 2


FALL_VARIANTS = {  # each returns (images, times) of the same motion
    "unmodified": lambda: (render_fall(), BURST_TIMES),
    "10 fps": lambda: (render_fall(1.5 * BURST_TIMES), 1.5 * BURST_TIMES),
    "low resolution": lambda: (render_fall(side=96), BURST_TIMES),
    "dark": lambda: ((render_fall() / 12).round().astype(np.uint8), BURST_TIMES),
    "camera pan": lambda: (np.stack([render_scene(0, 2 * step, pan=3 * step) for step in (-1, 0, 1)]), BURST_TIMES),
    "scene cut": lambda: (np.stack([*render_fall()[:2], render_unrelated_frame()]), BURST_TIMES),
    "duplicated frame": lambda: (render_fall()[[0, 0, 2]], BURST_TIMES),
}


def compute_unit_descriptor(images, times=BURST_TIMES, refine=False):
    descriptor = describe_burst(images, times, refine).astype(float)
    return descriptor / np.linalg.norm(descriptor)


@pytest.fixture(scope="module")
def fall_descriptor():
    return compute_unit_descriptor(render_fall())


@pytest.fixture(scope="module")
def rise_descriptor():
    return compute_unit_descriptor(render_fall(speed=-2))


@pytest.mark.parametrize("variant", FALL_VARIANTS)
def test_motion_is_invariant_to_recording_conditions(variant, fall_descriptor, rise_descriptor):
    images, times = FALL_VARIANTS[variant]()
    velocity = estimate_motion(images, times).velocity
    assert np.median(velocity[24:32, 25:31], (0, 1)) == pytest.approx([0, 2], abs=0.35)
    assert np.abs(velocity[:10, 8:-8]).mean() < 0.1
    descriptor = compute_unit_descriptor(images, times)
    assert descriptor @ fall_descriptor > descriptor @ rise_descriptor + 0.1


def test_descriptor_is_insensitive_to_background(fall_descriptor):
    assert compute_unit_descriptor(render_fall(background_seed=1)) @ fall_descriptor > 0.9


def test_flipped_motion_has_similar_but_distinct_descriptor():
    leftwards, rightwards = (np.stack([render_scene(speed * step, 0) for step in (-1, 0, 1)]) for speed in (-2, 2))
    assert 0.8 < compute_unit_descriptor(leftwards) @ compute_unit_descriptor(rightwards) < 0.97


@pytest.mark.parametrize(
    "image", [render_scene(0, 0), np.zeros((1, 1, 3), np.uint8), np.full((50, 9, 3), 255, np.uint8)]
)
@pytest.mark.parametrize("times", [BURST_TIMES, np.zeros(3)])
def test_static_burst_has_zero_velocity_and_finite_descriptor(image, times):
    motion = estimate_motion(np.stack([image] * 3), times)
    assert not motion.velocity.any()
    assert np.isfinite(compute_motion_descriptor(motion)).all()


def render_seeded_burst():
    """Return three frames of a textured rectangle that accelerates over a panning background."""
    generator = np.random.default_rng(0)
    background, texture = (ndimage.gaussian_filter(generator.random((300, 300, 3)), (2, 2, 0)) for _ in range(2))
    frames = []
    for index in range(3):
        frame = background[: BURST.side, index : index + BURST.side].copy()
        top = 60 + 3 * index
        left = 50 + 2 * index + index**2
        frame[top : top + 90, left : left + 60] = texture[:90, :60]
        frames.append((128 + 1200 * (frame - 0.5)).clip(0, 255))
    return np.array(frames).astype(np.uint8)


@pytest.mark.parametrize("refine", [True, False])
def test_descriptor_of_seeded_burst_does_not_drift(refine):
    """Motion features are cached under a fingerprint that includes no library version."""
    descriptor = compute_unit_descriptor(render_seeded_burst(), refine=refine)
    directions = np.random.default_rng(1).normal(size=(12, len(descriptor)))
    assert directions @ descriptor == pytest.approx(EXPECTED_PROJECTIONS[refine], abs=0.003)


def test_opencv_4_is_rejected(monkeypatch):
    monkeypatch.setattr(cv2, "__version__", "4.12.0")
    with pytest.raises(VigatError, match=r"OpenCV 5 or later, but cv2 is 4\.12\.0.*opencv-python-headless"):
        runpy.run_path(flow.__file__)


def test_flow_confidence_is_bitwise_repeatable():
    rng = np.random.default_rng(0)
    frames = rng.integers(120, 136, (20, flow.FLOW_SIDE, flow.FLOW_SIDE), np.uint8)
    expected = [flow._compute_flow_confidence(frame) for frame in frames]
    allocations = []
    for size in range(6000, 26_000, 1003):
        allocations.append(np.ones(size))  # moves the next buffers to addresses of another alignment
        assert np.array_equal([flow._compute_flow_confidence(frame) for frame in frames], expected)
