"""The actor's box, and the motion inside it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.motion_scenes import render_scene
from tests.support.video_files import write_video
from vigat.encoders.burst import BURST
from vigat.streams.actor import find_actor_box
from vigat.video.requests import FrameRequest, SamplingOptions, SquareCrop
from vigat.video.sampling import Sampler, run_in_process

CLASS_NAMES = ["person", "rock"]


def make_detections(*detections):
    """Return a frame's detections from (box, score, class index) tuples."""
    boxes, scores, labels = zip(*detections, strict=True)
    return {"boxes": np.array(boxes, np.float32), "scores": np.array(scores), "labels": np.array(labels)}


def test_actor_is_largest_person():
    spectator = (0, 0, 0.05, 0.1), 0.99, 0
    rock = (0, 0.5, 0.6, 1), 0.99, 1
    actor = (0.6, 0.2, 0.8, 0.7), 0.9, 0
    box = find_actor_box(make_detections(spectator, rock, actor), CLASS_NAMES, 100, 200)
    assert box == pytest.approx([0.55, 0.15, 0.85, 0.75])


def test_actor_box_is_full_frame_without_detections():
    assert find_actor_box(make_detections(((0, 0, 0, 0), 0, 0)), CLASS_NAMES, 100, 200).tolist() == [0, 0, 1, 1]


@given(*[st.floats(0, 0.8)] * 2, *[st.floats(0.01, 0.2)] * 2, *[st.integers(1, 2000)] * 2)
def test_actor_box_contains_detection_and_fits_frame(left, top, box_width, box_height, frame_height, frame_width):
    detected_box = np.array([left, top, left + box_width, top + box_height])
    box = find_actor_box(make_detections((detected_box, 0.5, 0)), CLASS_NAMES, frame_height, frame_width)
    assert (box[:2] <= detected_box[:2] + 1e-6).all()
    assert (box[2:] >= detected_box[2:] - 1e-6).all()
    assert 0 <= box.min() <= box.max() <= 1


def test_actor_motion_ignores_motion_outside_box(tmp_path):
    paths = []
    for right_speed in (2, -2):  # the left halves of the two videos are identical
        images = [
            np.hstack([render_scene(0, speed * index, side=112) for speed in (2, right_speed)]) for index in range(5)
        ]
        paths.append(write_video(tmp_path / f"{right_speed}.mp4", images=images, rate=15, options={"crf": "0"}))

    def measure_descriptor_distance(crop):
        sampler = Sampler(run_in_process)
        request = FrameRequest((0,), BURST, crop)
        first, second = (
            sampler.read_requests(path, 1, [request], SamplingOptions())[0].descriptors.astype(float) for path in paths
        )
        return np.abs(first - second).sum()

    left_half = SquareCrop((0, 0, 0.49, 0.98), margin=1, min_side=0)
    assert measure_descriptor_distance(left_half) < measure_descriptor_distance(None) / 10
