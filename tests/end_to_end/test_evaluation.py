"""Which videos are scored, and the warnings that qualify a result in every output."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support

from tests.support.commands import ForkedCommand, has_warning, run_command
from tests.support.tiny import read_predictions, write_clip
from tests.support.video_files import remux_video
from vigat.training.metrics import compute_class_metrics


def test_training_videos_are_excluded_from_scoring(small_run, dataset_copy, tmp_path):
    remux_video(dataset_copy / "train/red/red_0.mp4", dataset_copy / "val/red/remuxed.mkv")
    infer = "infer", "--model", small_run[1]["model"], "--workdir", tmp_path / "work", "--dataset"
    result = run_command(*infer, dataset_copy)
    assert (result["predicted"], result["evaluated"]) == (19, 6)
    assert has_warning(result, "was trained on", "(13)")
    assert "top1" not in run_command(*infer, dataset_copy / "train")

    train_result = run_command(*infer, dataset_copy, "--split", "train")
    assert train_result["evaluated"] == 12
    assert has_warning(train_result, "trained on 12 of these")


def test_val_duplicates_are_excluded_from_training_and_reported(small_workdir, dataset_copy):
    shutil.copy(dataset_copy / "train/red/red_0.mp4", dataset_copy / "val/red/twin.mp4")
    remux_video(dataset_copy / "train/blue/blue_0.mp4", dataset_copy / "val/blue/remuxed.mkv")
    duplicate_pairs = "red_0.mp4 = val/red/twin.mp4", "blue_0.mp4 = val/blue/remuxed.mkv"
    workdir_options = "--workdir", small_workdir
    extraction = run_command("extract", *workdir_options, "--dataset", dataset_copy)
    assert has_warning(extraction, "excluded from training", *duplicate_pairs)
    before_retraining = run_command("infer", *workdir_options)
    assert before_retraining["evaluated"] == 6
    assert has_warning(before_retraining, "not scored", "twin.mp4", "remuxed.mkv")

    result = run_command("run", *workdir_options)
    assert (result["gates"]["held_out_videos"], result["evaluated"]) == (10, 8)
    assert has_warning(result, "excluded from training", *duplicate_pairs)
    comparison = run_command("compare", "--table", "gates", *workdir_options)
    outputs = [
        ForkedCommand("infer", *workdir_options).wait_for_exit().stdout,
        Path(run_command("explain", *workdir_options)["report"]).read_text(),
        Path(comparison["out"], "tables.md").read_text(),
        Path(comparison["out"], "compare.json").read_text(),
    ]
    for output in outputs:
        assert all(fragment in output for fragment in (*duplicate_pairs, "fewer than 5 training videos"))

    cross_validation = run_command("compare", "--table", "gates", "--folds", 2, *workdir_options)
    assert cross_validation["evaluated"] == 18
    assert has_warning(cross_validation, "counted once (2)")


def test_class_unknown_to_model_is_reported(small_workdir, dataset_copy):
    (dataset_copy / "val/green").rename(dataset_copy / "val/grey")
    result = run_command("infer", "--workdir", small_workdir, "--dataset", dataset_copy, "--split", "val")
    metrics = {row["class"]: (row["videos"], row["precision"], row["recall"]) for row in result["by_class"]}
    assert metrics == {"blue": (2, 100, 100), "green": (0, 0, None), "red": (2, 100, 100), "grey": (2, None, 0)}
    assert result["balanced_accuracy"] == pytest.approx(200 / 3)
    assert "top5" not in result
    assert has_warning(result, "does not have", "grey")
    assert has_warning(result, "do not cover", "green")
    assert not has_warning(result, "never predicted")


@given(st.integers(0, 1000))
def test_class_metrics_match_scikit_learn(seed):
    targets, predictions = np.random.default_rng(seed).permuted(np.tile([0, 0, 0, 0, 1, 1, 2], (2, 3)), axis=1)
    one_hot = np.eye(3, dtype=bool)
    metrics = compute_class_metrics(one_hot[predictions], one_hot[targets], "abc", multilabel=False)
    precision, recall, *_ = precision_recall_fscore_support(targets, predictions, average=None)
    assert [row["precision"] for row in metrics["by_class"]] == pytest.approx(100 * precision)
    assert [row["recall"] for row in metrics["by_class"]] == pytest.approx(100 * recall)
    assert metrics["balanced_accuracy"] == pytest.approx(100 * balanced_accuracy_score(targets, predictions))


@pytest.mark.parametrize("recording_count", [1, 2])
def test_few_recordings_are_split_by_time_with_warning(small_workdir, tmp_path, recording_count):
    colours = ["red", "blue"] * 5
    rows = ["file,start,stop,colour"]
    for index in range(recording_count):
        write_clip(tmp_path / f"{index}.mp4", colours, index, seconds_per_colour=1)
        rows += [f"{index}.mp4,{start},{start + 1},{colour}" for start, colour in enumerate(colours)]
    (tmp_path / "events.csv").write_text("\n".join(rows))
    single_stream = "--set", "events.schedule=[{global: 64}]"
    result = run_command("run", "--workdir", small_workdir, "--dataset", tmp_path / "events.csv", *single_stream)
    assert (result["evaluated"], result["top1"]) == (2 * recording_count, 100)
    assert has_warning(result, "both train and val")


def test_negative_videos_are_learned_and_scored(small_workdir, dataset_copy):
    labels = {"red": "warm;bright", "green": "bright", "blue": ""}
    rows = [f"{path},{labels[path.parent.name]},{path.parts[-3]}" for path in dataset_copy.glob("*/*/*")]
    (dataset_copy / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    result = run_command("run", "--workdir", small_workdir, "--dataset", dataset_copy / "list.csv")
    assert (result["gates"]["held_out_videos"], result["evaluated"]) == (12, 6)
    assert [row["labels"] for row in read_predictions(result) if "blue" in Path(row["id"]).name] == [[], []]
    report = json.loads(Path(run_command("explain", "--workdir", small_workdir)["report_json"]).read_text())
    assert [row["is_negative"] for row in report["predictions"]] == [True, True, False, False, False, False]
