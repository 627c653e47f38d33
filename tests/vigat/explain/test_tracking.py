import cv2
import numpy as np
import pytest

from vigat.explain.tracking import track_boxes

FRAME_SIZE = np.array([320, 240])
SUBJECT_SIZE = np.array([80, 100])
SUBJECT_CORNER = np.array([120, 70])


def make_texture(seed, size):
    cells = np.random.default_rng(seed).integers(0, 256, (*size[::-1] // 20, 3), np.uint8)
    return cv2.resize(cells, size.tolist(), interpolation=cv2.INTER_LINEAR)


def make_frame(corner, background_seed=0, subject_seed=1):
    """Return an image whose textured subject has its top left at `corner`, and the subject's 1×4 box."""
    image = make_texture(background_seed, FRAME_SIZE)
    left, top, right, bottom = box = np.concatenate([corner, corner + SUBJECT_SIZE])
    image[top:bottom, left:right] = make_texture(subject_seed, SUBJECT_SIZE)
    return image, box[None] / np.tile(FRAME_SIZE, 2)


@pytest.mark.parametrize("seed", range(4))
def test_box_follows_subject_over_still_background(seed):
    shift = np.random.default_rng(seed).integers(-12, 13, 2)
    reference, boxes = make_frame(SUBJECT_CORNER)
    image, expected_boxes = make_frame(SUBJECT_CORNER + shift)
    assert track_boxes(reference, image, boxes) == pytest.approx(expected_boxes, abs=0.01)


@pytest.mark.parametrize("change", [{"background_seed": 2}, {"subject_seed": 2}])
def test_tracking_fails_if_scene_or_subject_is_replaced(change):
    reference, boxes = make_frame(SUBJECT_CORNER)
    image, _ = make_frame(SUBJECT_CORNER, **change)
    assert track_boxes(reference, image, boxes) is None


def test_box_smaller_than_flow_patch_is_not_tracked():
    image, _ = make_frame(SUBJECT_CORNER)
    assert track_boxes(image, image, np.array([[0.5, 0.5, 0.52, 0.9]])) is None
