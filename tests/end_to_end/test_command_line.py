"""Argument validation, --help and --version."""

import os
import re

import pytest

import vigat
from pipeline.output.tables import format_table
from tests.support.commands import ForkedCommand, run_failing_command
from tests.support.subprocesses import run_cli


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["extract", "--dataset", "minikinetics"], 1, "`demo` command"),
        (["extract", "--dataset", ".", "--set", "head.epochs=yes"], 1, "head.epochs = 'yes'"),
        (["infer"], 1, "extract --dataset"),
        (["predict", "a.mp4"], 1, "--labels"),
        (["train-gates", "--budget", 80, "--max-drop", 1], 2, "not both"),
        (["import", "--gates", __file__], 2, "--schedule"),
        (["predict", "a.mp4", "--model", __file__], 1, "not a gated-vigat model"),
    ],
)
def test_invalid_arguments_report_remedy(arguments, status, message, tmp_path):
    assert message in run_failing_command(*arguments, status=status, cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "a.mp4", "--cache", "somewhere"], "--cache has no effect"),
        (["explain", "a.mp4", "--scheduler", "somewhere"], "--scheduler has no effect"),
        (["compare", "--table", "gates", "--frames", "2"], "--frames is for the policies table"),
        (["extract", "--dataset", ".", "--root", "elsewhere"], "--root is for"),
        *((["predict", "a.mp4", "--window", window], "--window") for window in ("nan", "inf", "1e-9")),
        (["infer", "--window", "nan"], "--window"),
        (["infer", "--unknown", "nan"], "--unknown"),
    ],
)
def test_ineffective_option_is_rejected(small_workdir, arguments, message):
    assert message in run_failing_command(*arguments, "--workdir", small_workdir)


def test_version_matches_library():
    assert ForkedCommand("--version").wait_for_exit().stdout.split()[-1] == vigat.__version__


def test_help_imports_only_click_and_value_parsers():
    import_log = run_cli("extract", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in import_log
    assert not any(package in import_log for package in ("numpy", "pydantic"))
    assert set(re.findall(r"\bpipeline\.\w+", import_log)) == {"pipeline.option_values"}


def test_escape_sequences_in_names_never_reach_terminal(small_workdir, dataset_copy):
    for split in ("train", "val"):
        (dataset_copy / split / "red").rename(dataset_copy / split / "\x1b[2Jred")
    (dataset_copy / "\x1b]0;title\x07.txt").touch()
    command = ForkedCommand("run", "--workdir", small_workdir, "--dataset", dataset_copy).wait_for_exit()
    assert "\\x1b[2Jred" in command.stderr
    assert "\\x1b]0;title" in command.stderr
    assert "\x1b" not in command.stderr + command.stdout


def test_newline_in_cell_does_not_split_table_row():
    assert len(format_table([["two\nlines"]], ["name"]).splitlines()) == 3
