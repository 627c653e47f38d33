"""Directory traversal: frame directories, symlinks and unusual suffixes."""

import pytest

from pipeline.datasets import read_unlabelled_dataset
from tests.support.datasets import (
    get_splits_and_labels,
    has_message,
    index_videos_by_id,
    load_dataset,
    write_files,
)
from tests.support.video_files import write_audio, write_video


def test_frame_directory_is_one_video(tmp_path):
    write_files(tmp_path, "a/clip/1.jpg", "a/clip/2.jpg", "b/1.mp4", "b/1.jpg")
    assert [video.path for video in load_dataset(tmp_path).videos] == [
        str(tmp_path / "a/clip"),
        str(tmp_path / "b/1.mp4"),
    ]
    assert get_splits_and_labels(read_unlabelled_dataset(tmp_path)) == {"a/clip": ("test",), "b/1.mp4": ("test",)}
    assert get_splits_and_labels(load_dataset(tmp_path / "b")) == {"1.mp4": ("test",)}
    assert read_unlabelled_dataset(tmp_path / "a/clip").videos[0][:2] == ("clip", str(tmp_path / "a/clip"))


def test_symlinks_are_followed_except_cycles(tmp_path):
    write_files(tmp_path, "store/1.mp4", "set/b/1.mp4")
    for link, target in {"set/a": "store", "store/back": "set", "set/b/up": "."}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list(index_videos_by_id(load_dataset(tmp_path / "set"))) == ["a/1.mp4", "b/1.mp4"]


def test_self_referential_symlinks_do_not_stop_scan(tmp_path):
    write_files(tmp_path, "a/1.mp4")
    for name in ("a/loop.mp4", "a/loop", "loop"):
        (tmp_path / name).symlink_to(tmp_path / name)
    assert list(get_splits_and_labels(load_dataset(tmp_path))) == ["a/1.mp4", "a/loop.mp4"]


@pytest.mark.slow
def test_videos_with_unusual_suffixes_are_detected(tmp_path):
    codecs = {"a.h264": "libx264", "a.hevc": "libx265", "a.m2v": "mpeg2video", "a.mpg": "mpeg2video"}
    for name, codec in codecs.items():
        write_video(tmp_path / name, 5, codec)
    write_video(tmp_path / "a.mjpeg", 5, "mjpeg", pix_fmt="yuvj420p")
    (tmp_path / "a.mpg").rename(tmp_path / "a.MOD")
    content = write_video(tmp_path / "a.mp4", 5).read_bytes()
    for name in ("a.insv", "no suffix", "a.mp4.part"):
        (tmp_path / name).write_bytes(content)
    write_audio(tmp_path / "sound.m4a")
    dataset = read_unlabelled_dataset(write_files(tmp_path, "a.dav", notes_dat="not a video"))
    expected = {"a.h264", "a.hevc", "a.m2v", "a.MOD", "a.mjpeg", "a.dav", "a.mp4", "a.insv", "no suffix"}
    assert set(get_splits_and_labels(dataset)) == expected and has_message(dataset, "not videos", "(3)")
