"""Still intervals, from the pixels of a fixed camera to the masks of grid points."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.video_files import FRAME_RATE, read_frame_numbers, write_video
from vigat.encoders.frame_change import describe_change
from vigat.temporal.stillness import find_repeated_points, measure_stillness
from vigat.video import Clip
from vigat.video.requests import Burst, FrameRequest, SamplingOptions
from vigat.video.sampling import Sampler, run_in_process

PROBE_COUNT = 40
PROBE_SECONDS = 2
PROBE_POINTS = 4


def measure_scene(draw, size=(160, 120), brightness=1.0):
    """Return the stillness of a noisy scene, on which `draw(image, seconds)` paints."""
    rng = np.random.default_rng(0)
    background = cv2.resize(rng.integers(30, 200, (6, 8, 3), np.uint8), size)
    noise = rng.normal(0, 2 * brightness, (3, *background.shape)).round().astype(np.int8)
    images = []
    for seconds in range(PROBE_COUNT * PROBE_SECONDS + 1):
        image = background.copy()
        draw(image, seconds)
        images.append(cv2.add(cv2.convertScaleAbs(image, alpha=brightness), noise[seconds % 3], dtype=cv2.CV_8U))
    starts = range(0, len(images) - 1, PROBE_SECONDS)
    descriptors = np.stack([describe_change(np.stack(images[start : start + 3]), np.arange(3)) for start in starts])
    rows = {name: descriptors[name] for name in descriptors.dtype.names}
    return measure_stillness(rows, np.arange(PROBE_COUNT) * PROBE_POINTS + 1, PROBE_COUNT * PROBE_POINTS)


def list_changed_seconds(is_still):
    return np.flatnonzero(~is_still) * PROBE_SECONDS / PROBE_POINTS


def draw_clock(image, seconds):
    cv2.putText(image, f"{seconds % 100:02}", (100, 11), cv2.FONT_HERSHEY_SIMPLEX, 0.3, (255, 255, 255))


def draw_visitor(image, seconds):
    if 40 <= seconds < 44:
        image[50:70, seconds : seconds + 10] = 255


@pytest.mark.parametrize("size", [(160, 120), (120, 160), (8, 8), (1, 1)])
def test_sensor_noise_is_still(size):
    stillness = measure_scene(lambda image, seconds: None, size, brightness=float(min(size) > 8))
    assert stillness.fine.all()
    assert stillness.coarse.all()


@pytest.mark.parametrize("brightness", [1, 0.06])
@pytest.mark.parametrize("has_clock", [False, True])
def test_only_time_around_visitor_changes(has_clock, brightness):
    def draw(image, seconds):
        draw_visitor(image, seconds)
        if has_clock:
            draw_clock(image, seconds)

    for is_still in measure_scene(draw, brightness=brightness):
        changed_seconds = list_changed_seconds(is_still)
        assert set(np.arange(38, 45, 0.5)) <= set(changed_seconds)
        assert changed_seconds.min() >= 35
        assert changed_seconds.max() < 48


def test_subject_that_always_moves_in_middle_of_frame_is_no_clock():
    assert not measure_scene(lambda image, seconds: draw_clock(image[50:], seconds)).fine.any()


def test_subject_that_crosses_top_of_frame_is_no_clock():
    def draw(image, seconds):
        image[2:8, 2 * seconds - 6 : 2 * seconds] = 255

    assert not measure_scene(draw).fine.any()


def test_subject_of_few_pixels_changes_only_fine_mask():
    def draw(image, seconds):
        image[270:273, 10 + 6 * seconds : 13 + 6 * seconds] += 40

    stillness = measure_scene(draw, (540, 720))
    assert not stillness.fine[:60].any()
    assert stillness.coarse.all()


def test_slow_change_of_colour_is_sampled():
    def draw(image, seconds):
        image[40:80, 40:80, 0] += seconds // 4

    changed_seconds = list_changed_seconds(measure_scene(draw).coarse)
    assert np.diff([0, *changed_seconds, 80]).max() <= 20
    assert len(changed_seconds) < 0.4 * PROBE_COUNT * PROBE_POINTS


@given(st.lists(st.booleans(), min_size=1, max_size=60), st.integers(1, 5))
def test_no_change_lies_beside_repeated_point(is_still, stride):
    is_still = np.array(is_still)
    indices = np.arange(0, len(is_still), stride)
    is_repeated = find_repeated_points(indices, is_still)
    assert not is_repeated[[0, -1]].any()
    for index in range(1, len(indices) - 1):
        assert is_repeated[index] == is_still[indices[index - 1] + 1 : indices[index + 1] + 1].all()


def describe_frame_numbers(images, times):
    return np.array(read_frame_numbers(images))


@pytest.mark.parametrize("keyframe_interval", [10, 25, 50, 60, 250])
def test_probes_cover_recording_and_decode_only_keyframes_that_are_frequent(tmp_path, keyframe_interval):
    options = {"g": str(keyframe_interval), "sc_threshold": "0"}
    path = write_video(tmp_path / "video.mp4", 10 * FRAME_RATE, options=options)
    burst = Burst(None, 1, f"{__name__}:describe_frame_numbers", on_keyframes=True)
    request = FrameRequest(tuple(range(1, 20, PROBE_POINTS)), burst)
    [bursts] = Sampler(run_in_process).read_requests(Clip(str(path), 0, 10, step=0.5), 64, [request], SamplingOptions())
    frame_numbers = bursts.descriptors
    assert np.array_equal(frame_numbers[1:, 0], frame_numbers[:-1, 2])
    assert np.diff(frame_numbers).max() <= 3 * FRAME_RATE
    has_frequent_keyframes = keyframe_interval <= PROBE_SECONDS * FRAME_RATE
    assert (frame_numbers % keyframe_interval == 0).all() == has_frequent_keyframes
