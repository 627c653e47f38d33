"""Detection of black borders, which are cropped before feature extraction."""

import numpy as np
import pytest

from tests.support.commands import run_command
from tests.support.video_files import (
    write_video,
)
from vigat.video import sample_frames
from vigat.video.borders import FULL_FRAME, crop_to_area

FAST_ENCODING = {"preset": "veryfast"}


def add_borders(image, border_height, border_width):
    return np.pad(image, [(border_height, border_height), (border_width, border_width), (0, 0)])


@pytest.mark.parametrize(("border_height", "border_width"), [(194, 0), (0, 60), (30, 40)])
def test_borders_are_detected_despite_black_first_frame(tmp_path, photo, border_height, border_width):
    image = add_borders(photo, border_height, border_width)
    path = write_video(tmp_path / "padded.mp4", images=[np.zeros_like(image), *[image] * 9], options=FAST_ENCODING)
    frames = sample_frames(path, 1, trim=True)
    [content] = crop_to_area(frames.images, frames.area)
    assert content.shape == pytest.approx(photo.shape, abs=8)
    assert content[[0, -1]].max(1).min() > 40
    assert content[:, [0, -1]].max(0).min() > 40


def test_dark_content_is_not_detected_as_border(tmp_path, photo):
    y, x = np.mgrid[-90:90, -160:160]
    images = {
        "unmodified": photo,
        "dim": photo // 30,
        "black": np.zeros_like(photo),
        "spotlight": (photo * (1 - np.hypot(x, y) / 70).clip(0)[..., None]).astype(np.uint8),
        "top_border_only": np.pad(photo, [(60, 0), (0, 0), (0, 0)]),
    }
    for name, image in images.items():
        path = write_video(tmp_path / f"{name}.mp4", images=[image] * 5, options=FAST_ENCODING)
        assert sample_frames(path, 1, trim=True).area == FULL_FRAME, name


@pytest.mark.slow
def test_explained_boxes_lie_inside_content_area(trained_workdir, colour_dataset, tmp_path):
    images = [add_borders(image, 64, 0) for image in sample_frames(colour_dataset / "val/red/red_4.mp4", 20).images]
    path = write_video(tmp_path / "padded.mp4", images=images, rate=10)
    [row] = run_command("explain", path, "--workdir", trained_workdir)["predictions"]
    boxes = np.array([detection["box"] for frame in row["explanation"]["frames"] for detection in frame["objects"]])
    assert row["label"] == "red"
    assert boxes[:, 1].min() >= 1 / 3
    assert boxes[:, 3].max() <= 2 / 3
    assert row["sheet"]["height"] == 2 * row["sheet"]["width"]  # the previews include the borders
