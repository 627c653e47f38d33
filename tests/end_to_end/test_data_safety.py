"""No command overwrites a user's file, reads its own output as data, or modifies a workdir when it fails."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import ForkedCommand, read_cached_positions, read_csv_rows, run_command, run_failing_command


@pytest.mark.parametrize(
    ("command", "file_name"),
    [("export", "model.safetensors"), ("export", "vit_global/val%2Fred%2Fred_4.mp4.npy"), ("compare", "tables.md")],
)
def test_user_file_in_output_directory_is_not_overwritten(small_workdir, tmp_path, command, file_name):
    output_directory = tmp_path / "out"
    user_file = output_directory / file_name
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    initial_positions = read_cached_positions(small_workdir / "cache")
    assert f"{user_file} was not overwritten" in run_failing_command(
        command, "--workdir", small_workdir, "--out", output_directory
    )
    assert user_file.read_text() == "mine"
    assert read_cached_positions(small_workdir / "cache") == initial_positions


def test_edited_predictions_are_not_overwritten(small_workdir):
    edited_paths = [small_workdir / "predictions/val.csv", small_workdir / "predictions/val.jsonl"]
    for path in edited_paths:
        path.write_text("corrected")
    for _ in range(2):
        result = run_command("infer", "--workdir", small_workdir)
        assert Path(result["predictions"]).name == "val-2.jsonl"
    assert [path.read_text() for path in edited_paths] == ["corrected", "corrected"]
    assert [row["label"] == row["true_label"] for row in read_csv_rows(result["predictions_csv"])] == [True] * 6


@pytest.mark.parametrize("file_name", ["experiment.json", "videos.json", "defaults.yaml"])
def test_directory_with_conflicting_file_is_rejected_as_workdir(colour_dataset, tmp_path, file_name):
    (tmp_path / file_name).write_text("{}")
    assert "would be replaced" in run_failing_command("extract", "--dataset", colour_dataset, "--workdir", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [file_name]


def test_rejected_command_leaves_workdir_unchanged(small_workdir):
    def read_state():
        paths = [*small_workdir.glob("*.json"), *small_workdir.glob("cache/experiments/*")]
        return read_cached_positions(small_workdir / "cache"), {path: path.read_bytes() for path in paths}

    run_command("infer", "--workdir", small_workdir)
    initial_state = read_state()
    for command in (["infer"], ["explain"], ["compare"], ["extract", "--split", "test"]):
        run_failing_command(*command, "--workdir", small_workdir, "--set", "frames.max_side=48")
        assert read_state() == initial_state, command


def test_missing_cache_is_not_recreated(small_workdir, tmp_path):
    moved_cache = shutil.move(small_workdir / "cache", tmp_path / "moved")
    for command in (["run"], ["status"], ["infer", "--model", small_workdir / "model.safetensors"]):
        assert "--cache DIR" in run_failing_command(*command, "--workdir", small_workdir)
        assert not (small_workdir / "cache").exists()
    assert not any(run_command("run", "--workdir", small_workdir, "--cache", moved_cache)["computed"].values())


def test_outputs_inside_dataset_are_not_read_as_videos(colour_dataset, small_config, tmp_path):
    clips = shutil.copytree(colour_dataset / "train", tmp_path / "clips")
    initial_result = run_command("run", "--dataset", ".", "--config", small_config, cwd=clips)
    workdir_options = "--workdir", clips / "work"
    run_command("explain", *workdir_options)
    run_command("explain", clips / "red/red_0.mp4", *workdir_options, "--out", clips)
    run_command("compare", "--table", "gates", *workdir_options, "--out", clips / "red/comparison")
    run_command("predict", clips / "red", *workdir_options, "--csv", clips / "labels.csv")
    shutil.copytree(clips / "red", clips / "work/generated-clips/train/red")

    rerun = ForkedCommand("run", *workdir_options, "--json").wait_for_exit()
    assert "classes:   3, with their train/val videos: blue 3/1, green 3/1, red 3/1" in rerun.stderr
    assert "is up to date" in rerun.stderr
    assert json.loads(rerun.stdout)["videos"] == initial_result["videos"]
