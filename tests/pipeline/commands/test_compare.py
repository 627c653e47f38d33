"""`compare`: tables of one experiment, cross-validation, and several experiments."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import read_csv_rows, run_command
from tests.support.faults import corrupt_records
from tests.support.tiny import read_predictions


def test_gates_table_matches_inference(small_run, small_workdir):
    rows = run_command("compare", "--table", "gates", "--workdir", small_workdir)["tables"]["gates"]
    gated_row = rows[0]
    assert gated_row["accuracy"] == pytest.approx(100)
    assert gated_row["gmacs_per_video"] == pytest.approx(small_run[1]["gmacs_per_video"])
    assert sum("budget" in row["method"] for row in rows) == 3


def test_experiments_are_cross_validated_together(small_workdir, tmp_path):
    glance_workdir = shutil.copytree(small_workdir, tmp_path / "glance")
    glance_options = "--recipe", "glance", "--set", "schedule=[[1,0],[4,0]]", "--workdir", glance_workdir
    glance_result = run_command("run", *glance_options)
    assert (glance_result["mean_object_frames"], glance_result["detector"], glance_result["top1"]) == (0, None, 100)

    result = run_command("compare", "--folds", 3, small_workdir, glance_workdir, "--out", tmp_path / "out")
    assert result["evaluated"] == 18
    assert [row["mean_object_frames"] > 0 for row in result["tables"]["experiments"]] == [True, True, False, False]
    assert json.loads((tmp_path / "out" / "compare.json").read_text())["tables"] == result["tables"]


def test_cross_validation_does_not_leak_test_fold(colour_dataset, small_workdir, tmp_path):
    """The labels are independent of the videos' content, so only a leak could give a high accuracy."""
    paths = sorted(colour_dataset.rglob("*.mp4"), key=lambda path: path.name)
    rows = [(path, "abc"[index % 3], "train" if index % 6 < 4 else "val") for index, path in enumerate(paths)]
    csv_path = tmp_path / "chance.csv"
    with csv_path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    run_command("extract", "--dataset", csv_path, "--workdir", small_workdir)
    result = run_command("compare", "--folds", 3, "--table", "gates", "--workdir", small_workdir)
    assert max(row["accuracy"] for row in result["tables"]["gates"]) < 70


def test_each_cache_is_repaired_and_markdown_is_escaped(small_run, small_workdir, tmp_path):
    other_workdir = shutil.copytree(small_workdir, tmp_path / "a|b")
    corrupt_records(other_workdir / "cache", "objects")
    result = run_command("compare", "--folds", 2, "--budgets", 5, small_workdir, other_workdir)
    methods = [row["method"].rpartition(": ")[2] for row in result["tables"]["experiments"]]
    assert methods == ["gated", "ungated", "gated, budget 5"] * 2
    # Both object positions of every corrupt record, and those that early exits skipped in the intact cache.
    skipped_count = sum(2 - len(row["frames"]) for row in read_predictions(small_run[1]))
    assert result["computed"]["objects"] == 18 * 2 + skipped_count

    lines = Path(result["out"], "tables.md").read_text().splitlines()
    first_table = [line for line in lines if line.startswith("|")][:6]
    assert len({line.replace("\\|", "").count("|") for line in first_table}) == 1
    assert "a\\|b: gated" in first_table[5]
    assert r"a\textbar{}b: gated" in Path(result["out"], "tables.tex").read_text()
    assert read_csv_rows(Path(result["out"], "table-experiments.csv"))[3]["experiments"] == f"{other_workdir}: gated"
