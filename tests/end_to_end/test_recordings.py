"""Training on a CSV of spans and detecting events in new recordings, with tiny models."""

import csv
import json
import shutil
from operator import gt, itemgetter
from pathlib import Path

import numpy as np
import pytest

import vigat
from stages import train_detector
from tests.support.commands import run_command, run_failing_command
from tests.support.tiny import RECORDING_COLOURS, make_annotation_rows, read_predictions, write_clip
from tests.support.video_files import write_video
from vigat.models.info import read_model_info
from vigat.video import sample_frames

pytestmark = pytest.mark.slow

POINTS_PER_COLOUR = 4  # each colour lasts 2 s, and the grid step is 0.5 s


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def forbid_detector_training():
    del train_detector.train_temporal_detector


def test_run_reports_timeline_metrics_for_validation_recordings(recordings_run):
    _, result = recordings_run
    metrics = result["timelines"]
    assert (metrics["f1_50"], metrics["misses"], metrics["false_alarms"], result["top1"]) == (100, 0, 0, 100)
    assert metrics["boundary_error"] < 0.25
    assert [row["class"] for row in metrics["by_class"]] == ["blue", "red"]
    assert result["videos"] == sum(len(make_annotation_rows(name)) for name in RECORDING_COLOURS if name != "empty")
    assert result["computed"]["global"] == POINTS_PER_COLOUR * sum(map(len, RECORDING_COLOURS.values()))
    assert not result["computed"]["detect"]
    assert Path(result["ethogram"]).read_bytes().startswith(b"\x89PNG")
    assert [row[:3] for row in read_csv_rows(result["summary_csv"])[1:]] == [
        ["val.mp4", "blue", "2"],
        ["val.mp4", "red", "2"],
    ]
    assert [row["seconds"]["found"] for row in result["agreement"]["by_class"]] == pytest.approx([6, 6], abs=0.5)


def test_edited_span_times_retrain_without_extraction(recordings_run, recordings_directory, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    dataset_directory = shutil.copytree(recordings_directory, tmp_path / "videos")
    csv_path = dataset_directory / "events.csv"
    header, *rows = read_csv_rows(csv_path)
    edited_rows = [[path, label, start and float(start) + 0.3, *rest] for path, label, start, *rest in rows]
    with csv_path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *edited_rows])
    original_duration = read_model_info(workdir / "model.safetensors").temporal_detector.typical_seconds

    input_options = "--dataset", csv_path, "--config", recordings_directory / "tiny.yaml"
    result = run_command("run", *input_options, "--workdir", workdir)
    assert not any(result["computed"].values())
    assert result["timelines"]["f1_50"] == 100
    assert read_model_info(result["model"]).temporal_detector.typical_seconds == pytest.approx(original_duration - 0.3)
    assert run_command("status", "--workdir", workdir)["model_state"] == "up to date"

    for video_path in dataset_directory.glob("*.mp4"):
        video_path.unlink()
    shutil.rmtree(workdir / "predictions")
    assert run_command("infer", "--workdir", workdir)["timelines"] == result["timelines"]


def test_infer_writes_events_subtitles_and_clips(recordings_run, tmp_path):
    colours = ["green"] * 18 + ["blue"] * 2 + ["green", "red", "red", "green"]  # spans two pages of the grid
    events_path = write_clip(tmp_path / "videos/a_events.mp4", colours, 50)
    background_path = write_clip(tmp_path / "videos/b_background.mp4", ["green"] * 8, 51)
    short_path = write_clip(tmp_path / "videos/c_short.mp4", ["red"], 52)
    model_path = recordings_run[1]["model"]
    output_options = "--workdir", tmp_path / "work", "--cut", tmp_path / "cut"
    result = run_command("infer", "--dataset", tmp_path / "videos", "--model", model_path, *output_options)

    events_row, background_row, short_row = read_predictions(result)
    assert [segment["label"] for segment in events_row["timeline"]] == [None, "blue", None, "red", None]
    event_times = [time for event in events_row["events"] for time in (event["start"], event["end"])]
    assert event_times == pytest.approx([36, 40, 42, 46], abs=0.3)
    assert events_row["frames_seen"] < POINTS_PER_COLOUR * len(colours)
    assert (background_row["label"], background_row["events"]) == (None, [])
    assert [segment["label"] for segment in short_row["timeline"]] == ["red"]

    assert [row[:2] for row in read_csv_rows(result["events_csv"])] == [
        ["path", "label"],
        [str(events_path), "blue"],
        [str(events_path), "red"],
        [str(background_path), ""],
        [str(short_path), "red"],
    ]
    assert Path(result["subtitles"][0]).read_text().count(" --> ") == 2
    for clip_path, rgb_channel in zip(result["clips"], (2, 0, 0), strict=True):
        assert (sample_frames(clip_path, 4).images.mean((1, 2)).argmax(1) == rgb_channel).all()

    with vigat.Recognizer.load(model_path) as recognizer:
        recognizer_row = recognizer.predict(events_path)
    assert [event["start"] for event in recognizer_row["events"]] == pytest.approx(event_times[::2], abs=0.05)
    assert recognizer_row["explanation"]["label"] == recognizer_row["label"]

    dry_run_options = "--dry-run", "--set=events.step=0.5", "--workdir", tmp_path / "dry_run"
    dry_run = run_command("extract", "--dataset", result["events_csv"], *dry_run_options)
    assert dry_run["plan"]["global"] == POINTS_PER_COLOUR * (len(colours) + 8 + 1)


def test_detections_json_ranks_candidates_that_include_events(recordings_run):
    workdir, result = recordings_run
    [row] = read_predictions({"predictions": workdir / "predictions/val-recordings.jsonl"})
    [(video_id, detections)] = json.loads(Path(result["detections_json"]).read_text())["results"].items()
    scores = [detection["score"] for detection in detections]
    assert video_id == row["id"]
    assert scores == sorted(scores, reverse=True)
    best_detections = sorted(detections[: len(row["events"])], key=itemgetter("segment"))
    assert [(detection["label"], *detection["segment"]) for detection in best_detections] == [
        pytest.approx(event, abs=0.5) for event in [("blue", 4, 8), ("red", 10, 14), ("blue", 20, 22), ("red", 24, 26)]
    ]


@pytest.fixture(scope="module")
def single_recording_run(recordings_directory, tmp_path_factory):
    """Return the result of `run` on one recording, and its first 60 frames, whose last 20 show an event."""
    directory = tmp_path_factory.mktemp("single-recording")
    video_path = write_clip(directory / "day.mp4", ["green", "green", "red"] * 6 + ["green"], 60)
    rows = [f"day.mp4,alarm,{6 * index + 4},{6 * index + 6}" for index in range(6)]
    (directory / "events.csv").write_text("\n".join(["path,label,start,end", *rows]))
    input_options = "--dataset", directory / "events.csv", "--config", recordings_directory / "tiny.yaml"
    schedule_option = "--set=events.schedule=[{global: 32, layout_motion: 32}, {global: 64, layout_motion: 64}]"
    result = run_command("run", *input_options, schedule_option, "--workdir", directory / "work")
    return result, sample_frames(vigat.Clip(str(video_path), 0, 6), 60).images


def test_still_footage_around_event_is_skipped(single_recording_run, tmp_path):
    result, frames = single_recording_run
    (tmp_path / "videos").mkdir()
    video_path = write_video(
        tmp_path / "videos/night.mp4", images=[*frames[[0] * 600], *frames, *frames[[0] * 600]], rate=10
    )
    options = "--dataset", video_path.parent, "--model", result["model"], "--workdir", tmp_path / "work"
    [row] = read_predictions(run_command("infer", *options))
    assert [(event["start"], event["end"]) for event in row["events"]] == [pytest.approx((64, 66), abs=1)]
    assert max(row["rows_read"].values()) < 45  # the first step has 126 points

    run_command("clean", "--yes", "--workdir", tmp_path / "work")
    shutil.rmtree(tmp_path / "work/predictions")
    assert not any(run_command("infer", *options)["computed"].values())


def test_single_recording_trains_detector_that_marks_black_and_frozen_footage(single_recording_run):
    result, frames = single_recording_run
    metrics = result["timelines"]
    assert (metrics["events"], metrics["f1_50"]) == (1, 100)
    assert metrics["hours"] < 10 / 3600

    black_frames = np.zeros_like(frames[:30])
    videos = [black_frames, black_frames[:1], frames[[50] * 30], np.concatenate([frames, black_frames])]
    with vigat.Recognizer.load(result["model"]) as recognizer:
        *unusable_rows, blackout_row = recognizer.predict_many(videos, fps=10, unknown=0)
    for row in unusable_rows:
        assert row["events"] == []
        assert [(segment["label"], segment.get("unknown")) for segment in row["timeline"]] == [(None, True)]
    [event] = blackout_row["events"]
    [unknown_segment] = [segment for segment in blackout_row["timeline"] if segment.get("unknown")]
    times = event["start"], event["end"], unknown_segment["start"], unknown_segment["end"]
    assert times == pytest.approx((4, 6, 6, 9), abs=1)


def list_thresholds(result):
    return [row["threshold"] for row in result["thresholds"]]


def test_operating_point_is_stored_by_training_and_not_by_inference(recordings_run, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    model_path = workdir / "model.safetensors"
    original_bytes = model_path.read_bytes()
    default_thresholds = list_thresholds(recordings_run[1])

    strict_result = run_command("infer", "--workdir", workdir, "--target-recall", 1)
    assert all(map(gt, list_thresholds(strict_result), default_thresholds, strict=True))
    assert strict_result["timelines"]["misses"] > 0
    assert model_path.read_bytes() == original_bytes
    result = run_command("infer", "--workdir", workdir)
    assert (list_thresholds(result), result["timelines"]["misses"]) == (default_thresholds, 0)

    result = run_command("train-gates", "--workdir", workdir, "--target-recall", 1, prepare=forbid_detector_training)
    assert result["thresholds"] == strict_result["thresholds"]
    assert run_command("infer", "--workdir", workdir)["timelines"] == strict_result["timelines"]

    limit_options = "--max-false-alarms-per-hour", 0
    result = run_command("run", "--workdir", workdir, *limit_options, prepare=forbid_detector_training)
    assert [row["false_alarms_per_hour"] for row in result["thresholds"]] == [0, 0]
    assert all(map(gt, list_thresholds(strict_result), list_thresholds(result), strict=True))
    settings = read_model_info(model_path).recipe.events
    assert (settings.target_recall, settings.max_false_alarms_per_hour) == (None, 0)
    assert run_command("status", "--workdir", workdir)["model_state"] == "up to date"


@pytest.mark.parametrize("command", ["run", "infer"])
def test_operating_point_is_rejected_for_clips(small_workdir, command):
    message = run_failing_command(command, "--workdir", small_workdir, "--target-recall", 90)
    assert "--target-recall" in message and "recordings" in message
    assert not run_command("status", "--workdir", small_workdir)["overrides"].get("events")


def test_missing_and_unreadable_recordings_fail_alone(recordings_run, recordings_directory, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    directory = shutil.copytree(recordings_directory, tmp_path / "videos")
    (directory / "damaged.mp4").write_text("not a video")
    (directory / "damaged_val.mp4").write_text("not a video either")
    splits = {"missing.mp4": "train", "damaged.mp4": "train", "missing_val.mp4": "val", "damaged_val.mp4": "val"}
    with (directory / "events.csv").open("a") as file:
        file.writelines(f"\n{name},red,2,6,{split}" for name, split in splits.items())
    options = "--dataset", directory / "events.csv", "--config", directory / "tiny.yaml", "--max-failed", 1
    result = run_command("run", *options, "--workdir", workdir)
    assert splits.keys() <= {failure["id"] for failure in result["failed"]}
    assert result["timelines"] == recordings_run[1]["timelines"]

    status = run_command("status", "--workdir", workdir)
    counts = {split: itemgetter("videos", "ready", "failed")(row) for split, row in status["splits"].items()}
    assert (counts["train"], counts["val"][::2]) == ((6, 4, 2), (3, 2))
    assert status["model_state"] == "up to date"


def test_changed_grid_step_makes_model_stale(recordings_run, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    assert "`events`" in run_failing_command("infer", "--set", "events.step=1", "--workdir", workdir)
