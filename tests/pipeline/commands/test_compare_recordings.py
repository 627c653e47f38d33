"""`compare` on recordings: the validation split, cross-validation, and the options of clips."""

import json
import shutil
from itertools import chain
from pathlib import Path

import pytest

from pipeline.commands.compare import ALL_TABLES, run_compare
from pipeline.options import Options
from pipeline.run_stats import RunStats
from tests.support.commands import has_warning, run_command
from tests.support.tiny import RECORDING_COLOURS, make_annotation_rows
from vigat.errors import VigatError

pytestmark = pytest.mark.slow


@pytest.fixture
def workdir(recordings_run, tmp_path):
    return shutil.copytree(recordings_run[0], tmp_path / "work")


def compare_in_process(workdir, **overrides):
    request_fields = {"folds": None, "per_class": None, "tables": ALL_TABLES, "budgets": (), "frames": ()} | overrides
    return run_compare(Options(workdir=workdir), RunStats(), (), None, **request_fields)


def replace_annotations(workdir, recordings_directory, rows):
    """Make `rows`, of path,label,start,end,split,group, the dataset of `workdir`."""
    csv_path = workdir.parent / "events.csv"
    csv_path.write_text("\n".join(["path,label,start,end,split,group", *rows]))
    inputs = "--dataset", csv_path, "--root", recordings_directory, "--config", recordings_directory / "tiny.yaml"
    run_command("extract", *inputs, "--workdir", workdir)


def test_validation_metrics_match_inference(recordings_run, workdir, tmp_path):
    other_workdir = shutil.copytree(workdir, tmp_path / "other")
    result = run_command("compare", workdir, other_workdir)
    rows = result["tables"]["experiments"]
    assert (result["evaluated"], result["folds"], len(rows)) == (1, None, 4)
    expected_metrics = recordings_run[1]["timelines"]
    assert rows[0]["timelines"] == rows[2]["timelines"] == expected_metrics
    assert (rows[2]["difference"], rows[1]["fraction_read"]) == (0, 1)
    assert json.loads(Path(result["out"], "compare.json").read_text())["tables"] == result["tables"]


def test_folds_score_every_recording_once(recordings_run, workdir):
    result = run_command("compare", "--folds", 2, "--target-recall", 100, "--workdir", workdir)
    assert sorted(chain(*result["fold_members"])) == sorted(f"{name}.mp4" for name in RECORDING_COLOURS)
    rows = [row for name in RECORDING_COLOURS if name != "empty" for row in make_annotation_rows(name)]
    assert result["timelines"]["events"] == len(rows)
    assert result["timelines"]["f1_25"] > 80
    assert [row["method"] for row in result["tables"]["gates"]] == ["gated", "ungated"]
    assert (workdir / "model.safetensors").read_bytes() == (recordings_run[0] / "model.safetensors").read_bytes()
    markdown = Path(result["out"], "tables.md").read_text()
    assert "2-fold cross-validation over 5 recordings" in markdown
    assert "Held out in fold 2" in markdown


def test_held_out_group_is_not_trained_on(recordings_directory, workdir):
    """Each group has its own classes, so only a leak could give a match."""
    groups = {"one": "a", "two": "a", "three": "b", "val": "b"}
    rows = [
        f"{row.replace('.mp4,', f'.mp4,{group} ')},{group}"
        for name, group in groups.items()
        for row in make_annotation_rows(name)
    ]
    replace_annotations(workdir, recordings_directory, [*rows, "val.mp4,untrained,0,2,val,b"])
    result = run_command("compare", "--folds", 3, "--workdir", workdir)
    assert sorted(result["fold_members"]) == [["one.mp4", "two.mp4"], ["three.mp4", "val.mp4"]]
    assert (result["folds"], result["timelines"]["misses"]) == (2, len(rows) + 1)
    assert has_warning(result, "only one fold", "(4)")


@pytest.mark.parametrize(
    ("overrides", "option"),
    [({"folds": 2, "per_class": 5}, "--per-class"), ({"tables": ["policies"]}, "--table policies")],
)
def test_clip_options_are_rejected(workdir, overrides, option):
    with pytest.raises(VigatError, match=f"{option}: only for clips"):
        compare_in_process(workdir, **overrides)
