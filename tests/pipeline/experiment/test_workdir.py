"""The state that a workdir saves, and which records `clean` therefore keeps."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.api import Study
from pipeline.commands.clean import run_clean
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.run_stats import RunStats
from tests.support.commands import read_cached_positions, run_command, run_failing_command
from tests.support.faults import start_blocked_command
from tests.support.subprocesses import CLI_PATH
from vigat.errors import VigatError


def count_freed_bytes(workdir, forget=None):
    return run_clean(Options(workdir=workdir), RunStats(), forget, yes=True)["freed"]


def test_clean_keeps_records_of_all_models_and_explanations(small_run, recordings_run, colour_dataset, tmp_path):
    workdir = shutil.copytree(small_run[0], tmp_path / "work")
    for model in (recordings_run[1]["model"], workdir / "model.safetensors"):
        run_command("infer", "--dataset", colour_dataset / "val/red", "--model", model, "--workdir", workdir)
    run_command("explain", "--workdir", workdir)
    cached_stages = {namespace.stage for namespace, _ in read_cached_positions(workdir / "cache")}
    assert {"detect", "objects", "flow", "places"} <= cached_stages
    assert count_freed_bytes(workdir) == 0


@pytest.mark.slow
def test_clean_keeps_records_of_renamed_workdir(colour_dataset, tiny_settings, tmp_path):
    workdir = tmp_path / "a"
    options = {"dataset": colour_dataset, "cache": tmp_path / "cache", "limit": 1, "stage": "frames"}
    Study(workdir, tiny_settings).extract(**options)
    first_records = read_cached_positions(tmp_path / "cache")
    first_id = (workdir.rename(tmp_path / "b") / "workdir-id.txt").read_text()
    Study(workdir, tiny_settings | {"frames": {"max_side": 48}}).extract(**options)
    assert count_freed_bytes(workdir) == 0

    assert count_freed_bytes(workdir, forget=Path(f"{workdir}@{first_id}")) > 0
    remaining_records = read_cached_positions(tmp_path / "cache")
    assert len(remaining_records) == 2 and not remaining_records.keys() & first_records.keys()


def test_evaluation_saves_no_setting_and_no_split(small_workdir, colour_dataset):
    run_command("run", "--workdir", small_workdir, "--dataset", colour_dataset / "train")
    state_files = [small_workdir / "experiment.json", small_workdir / "videos.json"]
    state = [path.read_bytes() for path in state_files]
    overrides = "--set", "seed=7", "--set", "dataset.val_share=0.5", "--set", "frames.max_side=48"
    comparison = run_command("compare", "--folds", 2, "--table", "gates", *overrides, "--workdir", small_workdir)
    assert comparison["evaluated"] == 12
    assert run_command("infer", "--max-failed", 0, "--workdir", small_workdir)["evaluated"] == 3
    assert [path.read_bytes() for path in state_files] == state
    assert count_freed_bytes(small_workdir) == 0


def test_evaluation_saves_path_of_moved_cache(small_workdir, tmp_path):
    Study(small_workdir).evaluate(cache=shutil.move(small_workdir / "cache", tmp_path / "moved"))
    assert Study(small_workdir).evaluate()["top1"] == 100


@pytest.mark.parametrize("option", ["--dataset", "--labels", "--devices"])
def test_option_with_two_values_is_rejected(option, tmp_path):
    assert f"{option} takes one value" in run_failing_command("infer", option, "a", option, "b", status=2, cwd=tmp_path)


def test_option_may_repeat_same_value(tmp_path):
    message = run_failing_command("status", "--workdir", tmp_path, "--devices", "cpu", "--devices", "cpu")
    assert "holds no experiment" in message


def test_newer_workdir_format_requires_upgrade(tmp_path):
    (tmp_path / "experiment.json").write_text('{"format_version": 99}')
    with pytest.raises(VigatError, match="newer gated-vigat"):
        Workdir(tmp_path).load_state()


def test_rerun_after_kill_writes_curves_and_removes_checkpoints(small_workdir):
    arguments = "train-gates", "--set", "head.epochs=2"
    start_blocked_command(arguments, small_workdir, "loss-curves/head.csv", 1).stop_with_signal()
    assert list(small_workdir.glob("checkpoints/*/*"))
    run_command(*arguments, "--workdir", small_workdir)
    assert not list(small_workdir.glob("checkpoints/*"))
    _, *lines = (small_workdir / "loss-curves/head.csv").read_text().splitlines()
    epochs = {line.split(",")[-3] for line in lines}
    assert epochs == {"1", "2"}


@pytest.mark.slow
def test_interrupted_command_leaks_no_semaphore():
    code = """
import multiprocessing, signal
from tqdm import tqdm
from pipeline.output.console import execute_command
from pipeline.run_stats import RunStats
def interrupt():
    queue = multiprocessing.get_context("spawn").Queue()  # as Dask makes for each GPU's worker
    with tqdm(total=1):
        signal.raise_signal(signal.SIGINT)
execute_command(interrupt, [], False, RunStats())"""
    process = subprocess.run([sys.executable, "-c", code], cwd=CLI_PATH.parent, capture_output=True, text=True)
    assert process.returncode == 130, process.stderr
    assert process.stderr.endswith("The same command resumes.\n")
