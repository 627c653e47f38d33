"""Fixtures that tests in several directories share, and automatic `slow` markers."""

import inspect
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.commands import ForkedCommand, run_command
from tests.support.cores import limit_worker_to_one_core
from tests.support.plots import enable_plot_rendering
from tests.support.subprocesses import run_cli
from tests.support.tiny import (
    RECORDING_COLOURS,
    make_annotation_rows,
    write_clip,
    write_dataset,
    write_settings,
    write_tiny_weights,
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def list_global_names(code):
    """Return the global names that a code object and its nested functions refer to."""
    nested_code = filter(inspect.iscode, code.co_consts)
    return {*code.co_names, *(name for nested in nested_code for name in list_global_names(nested))}


@cache
def starts_command(function):
    """Return whether a test or fixture starts a command, directly or through other functions of the tests."""
    pending = [function]
    visited = set()
    while pending:
        value = pending.pop()
        if value is ForkedCommand or value is run_cli:
            return True
        if inspect.isfunction(value) and value.__module__.startswith("tests.") and value not in visited:
            visited.add(value)
            pending += map(value.__globals__.get, list_global_names(value.__code__))
    return False


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects tests
def pytest_collection_modifyitems(items):
    """Mark as slow every test that runs a whole command, itself or in a fixture."""
    for item in items:
        fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
        if any(map(starts_command, [item.function, *fixtures])):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def single_core_worker():
    """The core limit of forked commands, for the tests that start a Dask worker in their own process."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        limit_worker_to_one_core(monkeypatch)
        yield


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of real videos, dataset lists and reference vectors."""
    directory = Path(os.environ.get("VIGAT_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "golden").is_dir():
        pytest.skip(f"no test data in {directory}: set VIGAT_TEST_DATA to its directory")
    return directory


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory):
    """Overrides that replace the pretrained models with tiny random ones."""
    return write_tiny_weights(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def tiny_config(tiny_settings, tmp_path_factory):
    """The path of a settings file that contains `tiny_settings`."""
    return write_settings(tmp_path_factory.mktemp("config") / "tiny.yaml", tiny_settings)


@pytest.fixture(scope="session")
def colour_dataset(tmp_path_factory):
    """A directory of 12 training and 6 validation clips in three classes. Copy it before modifying it."""
    return write_dataset(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def reference_run(colour_dataset, tiny_config, tmp_path_factory):
    """The workdir and the result of an uninterrupted `run` on `colour_dataset`."""
    workdir = tmp_path_factory.mktemp("reference")
    inputs = "--dataset", colour_dataset, "--config", tiny_config
    return workdir, run_command("run", *inputs, "--workdir", workdir, prepare=enable_plot_rendering)


@pytest.fixture
def trained_workdir(reference_run, tmp_path):
    """A copy of the workdir of `reference_run`, which the test may modify."""
    return shutil.copytree(reference_run[0], tmp_path / "trained")


@pytest.fixture(scope="session")
def small_config(tiny_settings, tmp_path_factory):
    """As `tiny_config`, with 4 positions a clip and two steps, so that a full extraction costs a quarter."""
    overrides = {"frames": {"count": 4}, "schedule": [[2, 1], [4, 2]]}
    return write_settings(tmp_path_factory.mktemp("config") / "small.yaml", tiny_settings | overrides)


@pytest.fixture(scope="session")
def small_run(colour_dataset, small_config, tmp_path_factory):
    """As `reference_run`, with `small_config`."""
    workdir = tmp_path_factory.mktemp("small")
    return workdir, run_command("run", "--dataset", colour_dataset, "--config", small_config, "--workdir", workdir)


@pytest.fixture
def small_workdir(small_run, tmp_path):
    """A copy of the workdir of `small_run`, which the test may modify."""
    return shutil.copytree(small_run[0], tmp_path / "small")


@pytest.fixture
def dataset_copy(colour_dataset, tmp_path):
    """A copy of `colour_dataset`, which the test may modify."""
    return shutil.copytree(colour_dataset, tmp_path / "videos")


@pytest.fixture(scope="session")
def recordings_directory(tiny_settings, tmp_path_factory):
    """A directory of recordings, with their annotations `events.csv` and the settings file `tiny.yaml`."""
    directory = tmp_path_factory.mktemp("recordings")
    rows = ["path,label,start,end,split"]
    for seed, (name, colours) in enumerate(RECORDING_COLOURS.items()):
        write_clip(directory / f"{name}.mp4", colours, seed)
        rows += make_annotation_rows(name)
    (directory / "events.csv").write_text("\n".join(rows))
    write_settings(directory / "tiny.yaml", tiny_settings | {"events": {"schedule": [{"global": 16}, {"global": 64}]}})
    return directory


@pytest.fixture(scope="session")
def recordings_run(recordings_directory, tmp_path_factory):
    """The workdir and the result of a `run` on `recordings_directory`."""
    workdir = tmp_path_factory.mktemp("recordings-run")
    inputs = "--dataset", recordings_directory / "events.csv", "--config", recordings_directory / "tiny.yaml"
    return workdir, run_command("run", *inputs, "--workdir", workdir, prepare=enable_plot_rendering)
