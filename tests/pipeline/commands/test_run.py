"""`run`: its results, and the work that it skips."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import (
    count_cached_frames,
    has_warning,
    read_csv_rows,
    read_prediction_lines,
    run_command,
    run_failing_command,
)
from tests.support.faults import forbid_compute_imports
from tests.support.subprocesses import run_cli
from tests.support.tiny import read_predictions, write_clip, write_settings


def test_run_reports_accuracy_and_cost(reference_run):
    _, result = reference_run
    rows = read_predictions(result)
    assert (result["videos"], result["evaluated"], result["failed"], result["top1"]) == (18, 6, [], 100)
    assert result["computed"]["detect"] == 12 * 4 + sum(len(row["frames"]) for row in rows)
    assert result["mean_global_frames"] == np.mean([len(row["seen"]) for row in rows])
    step_costs = result["gates"]["gmacs_by_step"]
    expected_cost = np.mean([step_costs[row["exit_step"]] for row in rows])
    assert result["gmacs_per_video"] == pytest.approx(expected_cost, rel=1e-5)
    for row in rows:
        scores = list(row["scores"].values())
        assert row["label"] == next(iter(row["scores"])) == Path(row["id"]).parent.name
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) == pytest.approx(1)


def test_run_writes_loss_curves(reference_run):
    curve_directory = reference_run[0] / "loss-curves"
    rows = read_csv_rows(curve_directory / "head.csv")
    final_rows = [row for row in rows if row["network"] == "head"]
    fold_rows = [row for row in rows if row["network"] == "head, fold 1"]
    assert [int(row["epoch"]) for row in final_rows] == list(range(1, len(fold_rows) + 1))
    assert float(final_rows[-1]["loss"]) < float(final_rows[0]["loss"])
    assert not any(row["held_out_accuracy"] for row in final_rows)
    assert all(row["held_out_accuracy"] for row in fold_rows)
    assert (curve_directory / "head.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", ["extract", "train-gates", "infer", "run", "status"])
def test_up_to_date_workdir_needs_no_model_or_cluster_imports(small_workdir, command):
    result = run_command(command, "--workdir", small_workdir, prepare=forbid_compute_imports)
    assert not any(result["computed"].values())


def test_lost_index_is_rebuilt_without_videos(dataset_copy, small_config, tmp_path):
    workdir = tmp_path / "work"  # a new cache, because a record stores its video's name only when it is written
    workdir_options = "--workdir", workdir
    run_command("run", "--dataset", dataset_copy, "--config", small_config, *workdir_options)
    expected_lines = read_prediction_lines(workdir)
    shutil.rmtree(dataset_copy)
    index_path = workdir / "cache/index.sqlite"
    index_path.write_text("damaged" * 1000)
    assert "Delete it, and it is rebuilt" in run_failing_command("run", *workdir_options)

    index_path.unlink()
    result = run_command("run", *workdir_options)
    assert not any(result["computed"].values())
    assert result["failed"] == []
    assert read_prediction_lines(workdir) == expected_lines
    assert not (workdir / "previous").exists()


def test_split_is_stable_until_val_share_changes(small_workdir, dataset_copy):
    def run_and_list_val_ids(*options):
        return {row["id"] for row in read_predictions(run_command("run", "--workdir", small_workdir, *options))}

    initial_ids = run_and_list_val_ids("--dataset", dataset_copy / "train")
    for index in range(4):
        write_clip(dataset_copy / f"train/red/new_{index}.mp4", ["red"], 100 + index)
    extended_ids = run_and_list_val_ids()
    assert (len(initial_ids), len(extended_ids)) == (3, 4)
    assert initial_ids < extended_ids

    result = run_command("run", "--workdir", small_workdir, "--set", "dataset.val_share=0")
    assert result["gates"]["held_out_videos"] == 16
    assert has_warning(result, "no val videos")


def test_csv_without_labels_is_rejected(dataset_copy, tmp_path):
    csv_path = dataset_copy / "list.csv"
    csv_path.write_text("path\ntrain/red/red_0.mp4")
    stderr = run_failing_command("run", "--dataset", csv_path, "--workdir", tmp_path / "work", "--dry-run")
    assert "No labels were found" in stderr


def test_missing_weights_offline_report_remedy(colour_dataset, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    arguments = "extract", "--dataset", colour_dataset, "--limit", 1, "--workdir", tmp_path / "work"
    stderr = run_cli(*arguments, env=environment, status=1).stderr
    assert all(fragment in stderr for fragment in ("cannot be downloaded", "HF_HOME", "backbone.weights=PATH"))


def test_new_interpreter_runs_offline_from_hub_cache(colour_dataset, tiny_settings, tmp_path):
    """This is also the one check that a whole `run` in a new interpreter prints no Python warning."""
    commit = "c" * 40
    hub_home = tmp_path / "home"
    for repository in ("timm--test_vit.r160_in1k", "facebook--detr-resnet-50"):
        model_directory = hub_home / f"hub/models--{repository}"
        snapshot = shutil.copytree(tiny_settings["detector"]["weights"], model_directory / "snapshots" / commit)
        if repository.startswith("timm"):
            shutil.copy(tiny_settings["backbone"]["weights"], snapshot / "model.safetensors")
        (model_directory / "refs").mkdir()
        (model_directory / "refs/main").write_text(commit)
    settings = tiny_settings | {"frames": {"count": 2}, "schedule": [[1, 1], [2, 1]]}
    settings |= {section: tiny_settings[section] | {"weights": None} for section in ("backbone", "detector")}
    config_path = write_settings(tmp_path / "hub.yaml", settings)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(hub_home)}
    workdir = tmp_path / "work"
    run_cli("run", "--dataset", colour_dataset, "--config", config_path, "--workdir", workdir, env=environment)
    assert count_cached_frames(workdir / "cache")["objects"] == 18
