"""`clean`: which records count as in use, and which files it may delete."""

import os
import shutil

import pytest

from tests.kill_loop import BACKENDS
from tests.support.commands import ForkedCommand, read_cached_positions, run_command, run_failing_command


@pytest.mark.parametrize("backend", BACKENDS)
def test_clean_confirms_and_deletes_only_unused_records(backend, colour_dataset, small_config, tmp_path):
    cache = tmp_path / "cache"
    first_workdir = tmp_path / "first"
    second_workdir = tmp_path / "second"
    inputs = "--dataset", colour_dataset, "--config", small_config, "--limit", 2
    extract = "extract", *inputs, "--set", f"cache.backend={backend}", "--cache", cache
    run_command(*extract, "--workdir", first_workdir)
    first_positions = read_cached_positions(cache)
    (first_namespace,) = cache.glob("detect/*")
    run_command(*extract, "--workdir", second_workdir, "--set", "detector.max_objects=3")
    all_positions = read_cached_positions(cache)
    assert run_command("clean", "--workdir", first_workdir, "--yes")["freed"] == 0

    (second_namespace,) = set(cache.glob("detect/*")) - {first_namespace}
    bucket = next(second_namespace.iterdir())
    user_files = [cache / "notes.txt", bucket / "mine.h5"]
    recent_partial_file = bucket / ".fresh.vigat-partial"
    old_partial_files = [cache / ".old.vigat-partial", bucket / ".old.vigat-partial"]
    added_files = [*user_files, recent_partial_file, *old_partial_files]
    for path in added_files:
        path.write_text("x")
    for path in user_files + old_partial_files:
        os.utime(path, (0, 0))

    clean = "clean", "--workdir", first_workdir, "--forget", second_workdir
    for reply, status in [("n\n", 0), ("", 1)]:
        stderr = ForkedCommand(*clean, stdin=reply).wait_for_exit(status).stderr
        assert f"detect/{second_namespace.name}: 4 files" in stderr
        assert read_cached_positions(cache) == all_positions
    ForkedCommand(*clean, stdin="y\n").wait_for_exit()
    assert read_cached_positions(cache) == first_positions
    assert [path for path in added_files if path.exists()] == [*user_files, recent_partial_file]


def test_saved_model_protects_records_until_replaced(small_workdir, tmp_path):
    cache = shutil.move(small_workdir / "cache", tmp_path / "cache")
    shutil.rmtree(cache / "experiments")
    run_command("extract", "--workdir", small_workdir, "--cache", cache, "--set", "frames.max_side=48")
    unreachable_workdir = small_workdir.rename(tmp_path / "on another machine")
    assert run_command("clean", "--cache", cache, "--workdir", tmp_path / "none", "--yes")["freed"] == 0

    unreachable_workdir.rename(small_workdir)
    run_command("train-gates", "--workdir", small_workdir)
    assert run_command("clean", "--workdir", small_workdir, "--yes")["freed"] > 0


def test_corrupt_registry_entry_is_reported(small_workdir):
    entry_path = next((small_workdir / "cache/experiments").iterdir())
    entry_path.write_text("{")
    assert f"{entry_path} is damaged" in run_failing_command("clean", "--workdir", small_workdir, "--yes")
