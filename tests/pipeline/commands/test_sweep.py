"""`sweep`: reuse of features and models, resuming, and failures."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.commands import count_cached_frames, has_warning, read_csv_rows, run_command
from tests.support.faults import start_blocked_command


def read_files(workdir):
    return {name: (workdir / name).read_bytes() for name in ("model.safetensors", "experiment.json", "videos.json")}


def test_killed_sweep_trains_each_head_once_and_extracts_no_frame_twice(small_workdir):
    original_files = read_files(small_workdir)
    arguments = "sweep", "--grid", "seed=0,1", "--grid", "gates.budget=0.001,100"
    # Seed 1's model is written as a copy of the workdir's own, then with its new head, and then with its gates.
    start_blocked_command(arguments, small_workdir, "*seed=1*/model.safetensors", 3).stop_with_signal()
    cached_counts = Counter(count_cached_frames(small_workdir / "cache"))
    result = run_command(*arguments, "--workdir", small_workdir)
    assert [run["trained"] for run in result["runs"]] == [[], [], ["gates"], ["gates"]]
    assert +Counter(result["computed"]) == Counter(count_cached_frames(small_workdir / "cache")) - cached_counts
    assert read_files(small_workdir) == original_files
    assert not list(small_workdir.rglob("previous"))

    cheap_row, costly_row = read_csv_rows(small_workdir / "sweep" / "table-summary.csv")
    assert (cheap_row["gates.budget"], cheap_row["seeds"], costly_row["top-1 mean"]) == ("0.001", "2", "100.0")
    assert float(cheap_row["frames seen mean"]) < float(costly_row["frames seen mean"])
    assert Path(result["figures"][0]).read_bytes().startswith(b"\x89PNG")
    assert Path(result["figure_pdf"]).read_bytes().startswith(b"%PDF")
    records = [json.loads(line) for line in (small_workdir / "runs.jsonl").read_text().splitlines()]
    assert Counter(record["kind"] for record in records) == {"train": 1 + 4, "evaluate": 1 + 2 + 4}


def test_failed_combination_does_not_stop_the_others(small_run, colour_dataset, small_config, tmp_path):
    cache = shutil.copytree(small_run[0] / "cache", tmp_path / "cache")
    inputs = "--dataset", colour_dataset, "--config", small_config, "--cache", cache, "--workdir", tmp_path / "work"
    result = run_command("sweep", "--grid", "head.learning_rate=1e30,3e-4", *inputs, status=1)
    assert [(row["name"], row["mean"]["top1"]) for row in result["rows"]] == [("head.learning_rate=0.0003", 100)]
    assert has_warning(result, "head.learning_rate=1e+30", "diverged")
    assert not (tmp_path / "work" / "experiment.json").exists()
    assert [run["kind"] for run in run_command("status", "--workdir", tmp_path / "work")["runs"]] == [
        "train",
        "evaluate",
    ]


def test_detector_is_reused_for_each_gate_setting(recordings_run, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    result = run_command("sweep", "--grid", "gates.max_drop=1,50", "--workdir", workdir)
    assert [run["trained"] for run in result["runs"]] == [[], ["gates"]]
    default_row, cheap_row = (row["mean"] for row in result["rows"])
    assert default_row["f1_50"] == pytest.approx(recordings_run[1]["timelines"]["f1_50"])
    assert 0 < cheap_row["rows_per_minute"] <= default_row["rows_per_minute"]
