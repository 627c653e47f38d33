"""Datasets of untrimmed videos with video-level labels: from imported features, and from spans of files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline.api import Study
from tests.support.commands import has_warning, read_csv_rows, read_report, run_command, run_failing_command
from tests.support.tiny import read_predictions
from tests.support.untrimmed import write_untrimmed_features

SPANS = """path,label,start,end,split
one.mp4,red,0,20,train
two.mp4,blue,4,24,train
broken.mp4,blue,0,20,train
val.mp4,red,6,26,val
"""


@pytest.fixture(scope="module")
def imported_run(tmp_path_factory):
    """The directory of the features, with its workdir `work`, and the result of `run`."""
    directory = write_untrimmed_features(tmp_path_factory.mktemp("untrimmed"))
    inputs = "--dataset", directory / "videos.csv", f"--features=rgb={directory / 'rgb'}", "--feature-step", 1
    run_command("import", *inputs, "--set", "head.folds=2", "--workdir", directory / "work")
    return directory, run_command("run", "--workdir", directory / "work")


def test_run_labels_each_video_and_finds_its_span(imported_run):
    directory, result = imported_run
    assert (result["top1"], result["evaluated"], result["finder"]["negative_class"]) == (100, 6, "normal")
    assert "thresholds" not in result and "timelines" not in result
    true_rows = {row["id"]: row for row in read_csv_rows(directory / "events.csv")}
    rows = read_predictions(result)
    for row in rows:
        true_row = true_rows[row["id"]]
        if true_row["label"]:
            assert float(true_row["start"]) < np.mean(row["span"]) < float(true_row["end"])
        else:
            assert row["span"] is None
    assert json.loads(Path(result["detections_json"]).read_text())["results"].keys() == {row["id"] for row in rows}


def test_true_events_score_only_the_untrained_videos(imported_run):
    directory, _ = imported_run
    result = run_command("infer", "--dataset", directory / "events.csv", "--workdir", directory / "work")
    assert result["timelines"]["events"] == 4
    assert result["timelines"]["hours"] == pytest.approx(6 * 40 / 3600)
    assert result["timelines"]["map_10_70"] > 50
    assert has_warning(result, "trained on", "(12)")
    assert result["agreement"]["recordings"] == 6
    assert "normal" not in {row["class"] for row in read_csv_rows(result["summary_csv"])}


def test_study_gives_probabilities_over_imported_video(imported_run):
    directory, _ = imported_run
    recording = Study(directory / "work").recording("jump6")
    assert len(recording.features["rgb"]) == len(recording.times) == 40
    [true_row] = (row for row in read_csv_rows(directory / "events.csv") if row["id"] == "jump6")
    peak_time = recording.times[recording.probabilities[:, recording.classes.index("jump")].argmax()]
    assert float(true_row["start"]) < peak_time < float(true_row["end"])


def test_report_explains_the_span(imported_run):
    directory, _ = imported_run
    row = read_report(run_command("explain", "jump6", "--workdir", directory / "work"))["predictions"][0]
    assert row["truth"] == [row["explanation"]["label"]] == ["jump"]
    assert row["span"][0] <= row["explanation"]["frames"][0]["time"] <= row["span"][1]


def test_compare_cross_validates_the_labels(imported_run):
    directory, _ = imported_run
    result = run_command("compare", "--folds", 2, "--workdir", directory / "work")
    assert (result["evaluated"], [row["method"] for row in result["tables"]["gates"]]) == (24, ["gated", "ungated"])
    assert result["tables"]["gates"][0]["accuracy"] > 75


def test_changed_label_makes_the_model_stale(imported_run, tmp_path):
    directory, _ = imported_run
    workdir = shutil.copytree(directory / "work", tmp_path / "work")
    changed_list = tmp_path / "videos.csv"
    changed_list.write_text((directory / "videos.csv").read_text().replace("jump0,jump", "jump0,run"))
    state_file = workdir / "experiment.json"
    state_file.write_text(json.dumps(json.loads(state_file.read_text()) | {"dataset": str(changed_list)}))
    assert "trained on another training list" in run_failing_command("infer", "--workdir", workdir)


def test_spans_are_extracted_on_their_files_grids(recordings_directory, tmp_path):
    (tmp_path / "spans.csv").write_text(SPANS)
    for name in ("one.mp4", "two.mp4", "val.mp4"):
        shutil.copy(recordings_directory / name, tmp_path)
    (tmp_path / "broken.mp4").write_text("not a video")
    inputs = "--dataset", tmp_path / "spans.csv", "--config", recordings_directory / "tiny.yaml"
    result = run_command("extract", *inputs, "--set", "dataset.gaps_are_nothing=false", "--workdir", tmp_path / "work")
    assert [failure["id"] for failure in result["failed"]] == ["broken.mp4@0.0-20.0"]

    for name in ("one.mp4", "two.mp4", "val.mp4"):
        (tmp_path / name).unlink()
    positions = {
        video.id: video.streams["global"]["positions"].tolist()
        for video in Study(tmp_path / "work").videos()
        if video.streams
    }
    assert positions["two.mp4@4.0-24.0"] == list(range(4, 24))
    assert 0 < len(positions["val.mp4@6.0-26.0"]) < 10
