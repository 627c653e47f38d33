"""Footage shared between training and scoring is detected by temporal overlap, and after re-encoding."""

import shutil

import av
import pytest

from pipeline.api import Study
from tests.support.commands import has_warning, run_command
from tests.support.tiny import make_annotation_rows
from tests.support.video_files import decode_all_frames, remux_video, write_video
from vigat.models.info import read_model_info

pytestmark = pytest.mark.slow


def reencode_video(source_path, output_path):
    with av.open(str(source_path)) as container:
        rate = container.streams.video[0].average_rate
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_video(output_path, images=list(decode_all_frames(source_path)), rate=rate, options={"crf": "23"})


def make_shifted_rows(recording_name, path, split):
    """Return a recording's annotation rows under another `path` and `split`, with each start 0.1 s later."""
    rows = [row.split(",") for row in make_annotation_rows(recording_name)]
    return [f"{path},{label},{float(start) + 0.1},{end},{split}" for _, label, start, end, _ in rows]


def test_shifted_spans_of_trained_recordings_are_not_scored(recordings_run, recordings_directory, tmp_path):
    annotations_path = tmp_path / "shifted.csv"
    rows = make_shifted_rows("one", recordings_directory / "one.mp4", "val")
    background_row = f"{recordings_directory / 'two.mp4'},red,4.5,7.5,val"  # trained on, as background
    annotations_path.write_text("\n".join(["path,label,start,end,split", *rows, background_row]))
    options = "--model", recordings_run[1]["model"], "--workdir", tmp_path / "work"
    result = run_command("infer", "--dataset", annotations_path, "--split", "val", *options)
    assert result["evaluated"] == 0
    assert "timelines" not in result
    assert has_warning(result, "not scored", "(5)")


def test_copies_of_val_recording_are_excluded_from_training(recordings_run, recordings_directory, tmp_path):
    directory = shutil.copytree(recordings_directory, tmp_path / "videos")
    remux_video(directory / "val.mp4", directory / "copy.mkv")
    reencode_video(directory / "val.mp4", directory / "copy.mp4")
    rows = [*make_shifted_rows("val", "copy.mkv", "train"), *make_shifted_rows("val", "copy.mp4", "train")]
    with (directory / "events.csv").open("a") as annotations_file:
        annotations_file.write("\n" + "\n".join(rows))
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    result = Study(workdir).run(dataset=directory / "events.csv")
    assert has_warning(result, f"excluded from training ({len(rows)})", "copy.mkv@")
    assert result["evaluated"] == 4
    assert (workdir / "model.safetensors").read_bytes() == (recordings_run[0] / "model.safetensors").read_bytes()


def test_training_excludes_reencoded_copies_and_reports_label_conflicts(colour_dataset, trained_workdir, tmp_path):
    directory = shutil.copytree(colour_dataset, tmp_path / "videos")
    reencode_video(directory / "train/red/red_0.mp4", directory / "val/red/copy.mp4")
    shutil.copy(directory / "train/blue/blue_1.mp4", directory / "train/green/mislabelled.mp4")
    (trained_workdir / "model.safetensors").unlink()  # keep only the cache, which saves most of the extraction
    result = Study(trained_workdir).run(dataset=directory)
    assert has_warning(result, "excluded from training (1)", "train/red/red_0.mp4 = val/red/copy.mp4")
    assert has_warning(result, "conflicting labels", "(1)", "blue_1.mp4 (blue) = train/green/mislabelled.mp4 (green)")
    assert read_model_info(result["model"]).videos_by_class == {"blue": 4, "green": 5, "red": 3}
    assert result["evaluated"] == 7


def test_reencoded_copy_of_trained_video_is_not_scored(trained_workdir, colour_dataset, tmp_path):
    reencode_video(colour_dataset / "train/red/red_0.mp4", tmp_path / "videos/red/copy.mp4")
    shutil.copy(colour_dataset / "val/red/red_4.mp4", tmp_path / "videos/red")
    result = run_command("infer", "--dataset", tmp_path / "videos", "--workdir", trained_workdir)
    assert result["evaluated"] == 1
    assert has_warning(result, "not scored (1)", "copy.mp4")
