"""Clips written by --cut."""

import shutil
from pathlib import Path

import pytest

from pipeline.datasets.file_listing import scan_directory_tree
from pipeline.manifest import protect_training_inputs
from pipeline.output.clips import open_clip_directory
from pipeline.output.events import RecordingEvents
from pipeline.run_stats import RunStats
from tests.support.faults import start_blocked_command
from tests.support.tiny import write_clip
from tests.support.video_files import make_numbered_image, read_frame_numbers, write_video
from vigat.errors import VigatError
from vigat.temporal.events import Event
from vigat.video import DecoderPool, sample_frames

pytestmark = pytest.mark.slow


def cut_recording(directory, recording_path, *events, cut_classes=None):
    """Cut `events`, each (label, start, end), into `directory`. Return the set of clip paths and the warnings."""
    stats = RunStats()
    recording = RecordingEvents(str(recording_path), recording_path.stem, [Event(*event) for event in events])
    clips = open_clip_directory(directory, cut_classes).cut_events([recording], timeout=60, stats=stats)
    return set(map(Path, clips.values())), stats.warnings


def test_recut_deletes_only_outdated_unmodified_clips(tmp_path):
    day_path = write_video(tmp_path / "day.mp4")
    night_path = write_video(tmp_path / "night.mp4")
    directory = tmp_path / "clips"
    first_clips, _ = cut_recording(directory, day_path, ("sit", 0, 0.5), ("fall", 1, 1.5), ("walk", 1.5, 2))
    second_clips, warnings = cut_recording(directory, day_path, ("sit", 0.1, 0.5), ("fall", 1, 1.5))
    assert set(directory.glob("*/*")) == second_clips != first_clips
    assert not warnings and not (directory / "walk").exists()

    [sit_clip] = directory.glob("sit/*")
    relabelled_clip = sit_clip.rename(directory / "fall" / sit_clip.name)
    night_clips, _ = cut_recording(directory, night_path, ("sit", 0, 1))
    _, warnings = cut_recording(directory, day_path)
    assert set(directory.glob("*/*")) == {relabelled_clip, *night_clips}
    assert "(2)" in warnings[0]

    protect_training_inputs((), map(str, night_clips))
    with pytest.raises(VigatError, match="training reads the clips"):
        cut_recording(directory, night_path)


def test_cut_classes_leave_other_classes_unchanged(tmp_path):
    day_path = write_video(tmp_path / "day.mp4")
    directory = tmp_path / "clips"
    events = ("sit, rest", 0, 0.5), ("fall", 1, 1.5), ("walk", 1.5, 2)
    clips, _ = cut_recording(directory, day_path, *events, cut_classes=r" fall, sit\, rest")
    assert {path.parent.name for path in directory.glob("*/*")} == {"fall", "sit, rest"}
    _, warnings = cut_recording(directory, day_path, ("walk", 1.5, 2), cut_classes="fall")
    assert set(directory.glob("*/*")) == {path for path in clips if path.parent.name != "fall"}
    assert not warnings

    with pytest.raises(VigatError, match=r"'Fall' is not one of the event classes \(2\): fall, walk"):
        open_clip_directory(directory, "walk,Fall").check_labels(["walk", "fall"])
    with pytest.raises(VigatError, match="names no class"):
        open_clip_directory(directory, " , ")


def test_clip_is_cut_again_only_if_its_recording_changed(tmp_path, monkeypatch):
    day_path = write_video(tmp_path / "day.mp4")
    [clip_path], _ = cut_recording(tmp_path / "clips", day_path, ("sit", 0, 0.5))
    with monkeypatch.context() as patch:
        patch.delattr(DecoderPool, "submit_cut")
        assert cut_recording(tmp_path / "clips", day_path, ("sit", 0, 0.5)) == ({clip_path}, [])
    write_video(day_path, images=[make_numbered_image(200)] * 20)
    cut_recording(tmp_path / "clips", day_path, ("sit", 0, 0.5))
    assert read_frame_numbers(sample_frames(clip_path, 1).images) == [200]


def test_cut_clips_are_listed_only_when_requested_as_dataset(tmp_path):
    root = tmp_path / "videos"
    root.mkdir()
    recording_path = write_video(root / "day.mp4")
    clip_directory = tmp_path / "data/train"
    cut_recording(clip_directory, recording_path, ("sit", 0, 0.5))
    assert scan_directory_tree(clip_directory).videos == ["sit/day_00000.00-00000.50.mp4"]
    assert len(scan_directory_tree(tmp_path / "data").videos) == 1

    for subdirectory in ("events", "a/b", "."):  # as if --cut had named a directory among the source videos
        shutil.copytree(clip_directory, root / subdirectory, dirs_exist_ok=True)
        assert scan_directory_tree(root).videos == ["day.mp4"]


def test_partial_clip_of_killed_command_is_removed(recordings_run, tmp_path):
    recording_path = write_clip(tmp_path / "day.mp4", ["green", "red", "red", "green", "green"], 0)
    arguments = "predict", recording_path, "--model", recordings_run[1]["model"], "--cut", tmp_path / "clips"
    start_blocked_command(arguments, tmp_path / "work", "clips/*/*.mp4", 1).stop_with_signal()
    assert [path.suffix for path in tmp_path.glob("clips/red/*")] == [".vigat-partial"]
    open_clip_directory(tmp_path / "clips")
    assert not list(tmp_path.glob("clips/red/*"))
