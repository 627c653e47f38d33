"""Decoded pixels: seeking and skipping against sequential decoding, scaling, orientation and colour."""

import csv
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest

from tests.support.video_files import (
    FIXED_GOP_OPTIONS,
    FRAME_RATE,
    decode_all_frames,
    get_sampling_error,
    make_numbered_image,
    overwrite_bytes,
    read_frame_numbers,
    read_packet_byte_ranges,
    write_video,
)
from vigat.errors import VideoError
from vigat.video import decode, measure_duration, sample_frames
from vigat.video.index import read_timeline

X265_PARAMS = "log-level=none:pools=none:keyint=12:min-keyint=12"
OPEN_GOP_OPTIONS = {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}
# Arguments of `write_video`, by file name.
ENCODINGS = {
    "h264.mp4": {"options": FIXED_GOP_OPTIONS},
    "h264.mkv": {"options": FIXED_GOP_OPTIONS},
    "h264.avi": {"options": FIXED_GOP_OPTIONS},
    "h264.flv": {"options": FIXED_GOP_OPTIONS},
    "h264.ts": {"options": FIXED_GOP_OPTIONS},
    "h264.m2ts": {"options": FIXED_GOP_OPTIONS},
    "raw.h264": {"options": FIXED_GOP_OPTIONS},
    "fragmented.mp4": {"options": FIXED_GOP_OPTIONS, "muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "open_gop.mp4": {"options": OPEN_GOP_OPTIONS},
    "open_gop.mkv": {"options": OPEN_GOP_OPTIONS},
    "interlaced.ts": {"options": {"x264-params": "interlaced=1"}},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": X265_PARAMS}},
    "hevc_layers.mp4": {"codec": "libx265", "options": {"x265-params": f"{X265_PARAMS}:temporal-layers=3"}},
    "vp8.webm": {"codec": "libvpx"},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"cpu-used": "8"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "max_b_frames": 2},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg4_b.avi": {"codec": "mpeg4", "max_b_frames": 2},
    "wmv2.wmv": {"codec": "wmv2"},
    "mjpeg.mov": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "animated.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}


@pytest.mark.slow
def test_real_files_match_ffmpeg_and_sequential_decoding(shared_directory):
    directory = shared_directory / "data" / "awkward"
    expected_rows = list(csv.DictReader((directory / "expected.csv").read_text().splitlines()))
    assert len(expected_rows) == len(list(directory.iterdir())) - 1
    for row in expected_rows:
        path = directory / row["file"]
        assert len(read_timeline(str(path)).times) == int(row["frames"]), path

        first_image = sample_frames(path, 10_000, positions=[0]).images[0]
        assert first_image.shape == (int(row["height"]), int(row["width"]), 3), path
        top_half = first_image[: max(1, len(first_image) // 2)]
        expected_color = [float(row[f"top_half_{channel}"]) for channel in ("red", "green", "blue")]
        assert top_half.mean((0, 1)) == pytest.approx(expected_color, abs=1.5), path

        frames = sample_frames(path, 5)
        expected_images = decode_reference_frames(path, frames.indices)
        if path.name == "video_90.mov":
            expected_images = np.rot90(expected_images, -1, (1, 2))
        assert np.array_equal(frames.images, expected_images), path


def decode_reference_frames(path, indices):
    """Return the frames `indices` by sequential decoding. Unlike `decode_all_frames`, it converts only those to RGB."""
    with av.open(str(path)) as container:
        images = {
            index: frame.reformat(format="rgb24", interpolation="BICUBIC", threads=1).to_ndarray()
            for index, frame in enumerate(islice(container.decode(video=0), max(indices) + 1))
            if index in indices
        }
    return np.stack([images[index] for index in indices])


@pytest.mark.parametrize("file_name", ENCODINGS)
def test_seeking_and_skipping_match_sequential_decoding(tmp_path, monkeypatch, file_name):
    path = write_video(tmp_path / file_name, 75, **ENCODINGS[file_name])
    reference_images = np.stack(list(decode_all_frames(path)))
    monkeypatch.delattr(decode, "decode_sequentially")  # the fallback must not be needed
    assert measure_duration(path) == pytest.approx(75 / FRAME_RATE)
    for positions in [list(range(75)), [74, 3, 47, 3], *([position] for position in range(44, 62))]:
        frames = sample_frames(path, 75, positions=positions)
        assert frames.indices.tolist() == positions
        assert np.array_equal(frames.images, reference_images[positions])


def test_intra_refresh_stream_matches_sequential_decoding(tmp_path):
    path = write_video(tmp_path / "refresh.mp4", 75, options={"x264-params": "intra-refresh=1"})
    frames = sample_frames(path, 75, positions=[25, 49, 70])
    assert np.array_equal(frames.images, decode_reference_frames(path, [25, 49, 70]))


def test_corrupt_frame_fails_only_dependent_positions(tmp_path):
    path = write_video(tmp_path / "corrupt.mp4", options={"x264-params": "scenecut=0"})
    start, end = read_packet_byte_ranges(path)[24]
    overwrite_bytes(path, start + 40, np.random.default_rng(0).bytes(end - start - 40))
    for positions in ([24], [30], [5, 30, 45]):
        with pytest.raises(VideoError, match="truncated or damaged"):
            sample_frames(path, 50, positions=positions)
    assert read_frame_numbers(sample_frames(path, 50, positions=[5, 45]).images) == [5, 45]


def test_max_side_caps_shorter_side_without_aliasing(tmp_path):
    stripes = np.zeros((96, 192, 3), np.uint8)
    stripes[:, ::2] = 255
    path = write_video(tmp_path / "stripes.mp4", images=[stripes])
    images = sample_frames(path, 1, max_side=32).images
    assert images.shape == (1, 32, 64, 3)
    assert images.flags.writeable
    assert images.flags.c_contiguous
    assert np.abs(images[:, :, 2:-2] - 127.5).max() < 10
    assert sample_frames(path, 1, max_side=500).images.shape == (1, 96, 192, 3)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotated_and_mirrored_frames_are_upright(tmp_path, quarter_turns, is_mirrored):
    upright_images = [make_numbered_image(number) for number in range(30)]
    path = write_video(
        tmp_path / "rotated.mp4",
        images=[np.rot90(image[:, ::-1] if is_mirrored else image, -quarter_turns).copy() for image in upright_images],
        configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    images = sample_frames(path, 3, max_side=24).images
    assert images.shape == (3, 24, 32, 3)
    assert read_frame_numbers(images) == [5, 15, 25]


def test_anamorphic_frames_get_square_pixels(tmp_path):
    images = sample_frames(write_video(tmp_path / "anamorphic.mp4", sample_aspect_ratio=Fraction(3, 2)), 2).images
    assert images.shape == (2, 48, 96, 3)
    assert read_frame_numbers(images) == [12, 37]


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize(("colorspace", "color_range"), [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_rgb_conversion_uses_tagged_matrix_and_range(tmp_path, colorspace, color_range, pix_fmt):
    path = write_video(tmp_path / "red.mp4", 1, colorspace=colorspace, color_range=color_range, pix_fmt=pix_fmt)
    for max_side in (None, 32):
        corner_color = sample_frames(path, 1, max_side=max_side).images[0, -8:, -8:].mean((0, 1))
        assert corner_color == pytest.approx([200, 40, 40], abs=4), max_side


def test_unsupported_color_space_raises_video_error(tmp_path):
    assert "cannot be converted to RGB" in get_sampling_error(write_video(tmp_path / "ycgco.mp4", 1, colorspace=8))
