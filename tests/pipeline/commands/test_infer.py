"""`infer`: lazy feature extraction, and unlabelled videos."""

import shutil
from functools import partial

from tests.support.commands import read_csv_rows, run_command
from tests.support.tiny import read_predictions, write_clip
from vigat.encoders.detector import Detector


def log_detector_inputs(log_path):
    """Append one byte to `log_path` for each frame that reaches the detector's network."""
    detect_batch = Detector._detect_batch

    def detect_and_log(self, images):
        with log_path.open("a") as log:
            log.write("." * len(images))
        return detect_batch(self, images)

    Detector._detect_batch = detect_and_log


def test_detector_runs_once_on_requested_frames_only(trained_workdir, tmp_path):
    run_command("train-gates", "--workdir", trained_workdir, "--budget", 0.2)
    log_path = tmp_path / "detector.log"
    model_options = "--workdir", trained_workdir, "--model", trained_workdir / "model.safetensors"
    arguments = "infer", *model_options, "--cache", tmp_path / "empty-cache"
    cold_result = run_command(*arguments, prepare=partial(log_detector_inputs, log_path))
    rows = read_predictions(cold_result)
    requested_count = sum(len(row["frames"]) for row in rows)
    assert 6 < requested_count < 24, "the budget should make some videos exit early and others late"
    assert log_path.stat().st_size == requested_count == cold_result["computed"]["detect"]

    shutil.rmtree(trained_workdir / "predictions")
    warm_result = run_command(*arguments, prepare=partial(log_detector_inputs, log_path))
    assert log_path.stat().st_size == requested_count
    assert not any(warm_result["computed"].values())
    assert read_predictions(warm_result) == rows


def test_unlabelled_videos_are_windowed_and_resumed(reference_run, tmp_path):
    directory = tmp_path / "videos"
    write_clip(directory / "=short.mp4", ["green"], 7)
    write_clip(directory / "deep" / "long.mp4", ["red", "red", "blue", "red", "red"], 8)
    write_clip(directory / "other.mp4", ["blue"], 9)
    (directory / "broken.mp4").write_bytes(b"not a video")
    arguments = "infer", "--dataset", directory, "--model", reference_run[1]["model"], "--workdir", tmp_path / "work"
    result = run_command(*arguments)
    rows = {row["id"]: row for row in read_predictions(result)}
    assert rows["=short.mp4"]["label"] == "green"
    assert "timeline" not in rows["=short.mp4"]
    timeline = rows["deep/long.mp4"]["timeline"]
    segments = [(round(segment["start"]), round(segment["end"]), segment["label"]) for segment in timeline]
    assert segments == [(0, 4, "red"), (4, 6, "blue"), (6, 10, "red")]
    assert "broken.mp4" in rows["broken.mp4"]["failed"]
    assert result["evaluated"] == 0
    csv_labels = sorted((row["id"], row["label"]) for row in read_csv_rows(result["predictions_csv"]))
    assert csv_labels[:3] == [("'=short.mp4", "green"), ("broken.mp4", ""), ("deep/long.mp4", "blue")]

    rerun = run_command(*arguments)
    assert not any(rerun["computed"].values())
    assert read_predictions(rerun) == list(rows.values())


def test_long_video_cost_covers_all_windows(reference_run, tmp_path):
    write_clip(tmp_path / "videos/long.mp4", ["red"] * 5, 0)
    options = "--model", reference_run[1]["model"], "--workdir", tmp_path / "work"
    result = run_command("infer", "--dataset", tmp_path / "videos", *options)
    assert result["mean_global_frames"] == result["computed"]["global"] >= 10
    assert result["mean_object_frames"] == result["computed"]["detect"]
