"""Directories of images read as videos."""

import os

import numpy as np
import pytest
from PIL import Image

from tests.support.video_files import (
    get_sampling_error,
    make_numbered_image,
    read_frame_numbers,
    write_video,
)
from vigat.video import sample_frames

EXIF_ORIENTATION_TAG = 0x0112
EXIF_ROTATED_180 = 3


def test_mixed_images_are_read_in_natural_order(tmp_path):
    for number in range(12):
        Image.fromarray(make_numbered_image(number)).save(tmp_path / f"img_{number}.{'PNG' if number % 2 else 'jpg'}")
    Image.fromarray(make_numbered_image(4, 128, 128)).save(tmp_path / "img_4.jpg")
    Image.fromarray(make_numbered_image(7)[..., 1].astype(np.uint16) * 200 + 300).save(tmp_path / "img_7.PNG")
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = EXIF_ROTATED_180
    Image.fromarray(make_numbered_image(10)).rotate(180).save(tmp_path / "img_10.jpg", exif=exif)
    for ignored_name in ("._img_0.jpg", ".DS_Store", "n_frames"):
        (tmp_path / ignored_name).write_text("12")
    frames = sample_frames(tmp_path, 4, max_side=24)
    assert frames.images.shape == (4, 24, 32, 3)
    assert read_frame_numbers(frames.images) == frames.indices.tolist() == [1, 4, 7, 10]
    assert frames.duration == pytest.approx(12 / 30)


def test_directory_without_images_is_rejected(tmp_path):
    assert "no images" in get_sampling_error(tmp_path)


def test_truncated_image_error_names_file(tmp_path):
    Image.fromarray(make_numbered_image(0)).save(tmp_path / "1.jpg")
    os.truncate(tmp_path / "1.jpg", 800)
    assert "1.jpg is truncated or damaged" in get_sampling_error(tmp_path)


def test_directory_with_video_and_cover_image_is_rejected(tmp_path):
    write_video(tmp_path / "clip.mp4", 1)
    Image.fromarray(make_numbered_image(0)).save(tmp_path / "cover.jpg")
    assert "contains clip.mp4" in get_sampling_error(tmp_path)
