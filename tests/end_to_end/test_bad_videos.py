"""Commands on datasets with unreadable videos, and with unusual but valid videos and names."""

import json
import shutil
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from cache import RecordStore
from stages import feature_store
from tests.support.commands import ForkedCommand, read_cached_positions, run_command, run_failing_command
from tests.support.tiny import read_predictions, write_clip
from tests.support.video_files import write_video

pytestmark = pytest.mark.slow


def get_failure_reasons(result):
    return {failure["id"]: failure["reason"] for failure in result["failed"]}


def disable_decoding():
    patch("vigat.video.pool.DecoderProcess", side_effect=AssertionError("a decoder was started")).start()


def hide_file_from_workers(hidden_path):
    """Make `hidden_path` appear to be missing during extraction, although it exists during planning."""
    original_function = feature_store.read_stat_signature
    feature_store.read_stat_signature = lambda path: None if path == str(hidden_path) else original_function(path)


def assert_outputs_are_finite(workdir, result):
    store = RecordStore(workdir / "cache", "zarr")
    for namespace, key in read_cached_positions(store.root):
        assert all(np.isfinite(array).all() for array in store.read_record(namespace, key).arrays.values())
    for row in read_predictions(result):
        json.dumps(row, allow_nan=False)
        assert sum(row["scores"].values()) == pytest.approx(1, abs=1e-3)


@pytest.fixture
def dataset(colour_dataset, tmp_path):
    """A copy of the colour dataset that a test may modify."""
    return shutil.copytree(colour_dataset, tmp_path / "videos")


def test_failures_are_reported_persisted_and_retried_after_change(small_workdir, dataset):
    valid_rows = [f"{path.relative_to(dataset)},{path.parent.name},{path.parts[-3]}" for path in dataset.glob("*/*/*")]
    failing_rows = ["corrupt.mp4,red,train", "missing.mp4,red,val", "empty.mp4,grey,val"]
    (dataset / "list.csv").write_text("\n".join(["path,label,split", *valid_rows, *failing_rows]))
    valid_content = write_clip(dataset / "corrupt.mp4", ["red"], 100).read_bytes()
    (dataset / "corrupt.mp4").write_bytes(valid_content[: len(valid_content) // 2])
    (dataset / "empty.mp4").touch()
    workdir_options = ("--workdir", small_workdir)

    # The workdir's existing records are Zarr, so this run uses both backends.
    result = run_command("run", *workdir_options, "--dataset", dataset / "list.csv", "--set", "cache.backend=hdf5")
    reasons = get_failure_reasons(result)
    assert reasons.keys() == {"corrupt.mp4", "missing.mp4", "empty.mp4"}
    assert "missing" in reasons["missing.mp4"]
    assert str(dataset / "corrupt.mp4") in reasons["corrupt.mp4"]
    assert (result["evaluated"], result["listed"]) == (6, 8)
    assert result["failed_by_split"] == {"train": 1, "val": 2}
    assert result["failed_by_class"] == {"red": 2, "grey": 1}
    assert result["emptied_classes"] == ["grey (val)"]

    assert get_failure_reasons(run_command("status", *workdir_options)) == reasons
    command = ForkedCommand("run", *workdir_options, "--max-failed", 0.1, prepare=disable_decoding).wait_for_exit(3)
    assert "on 6 of 8 videos" in command.stdout
    assert all(video_id in command.stdout for video_id in reasons)

    write_clip(dataset / "missing.mp4", ["red"], 101)
    (dataset / "corrupt.mp4").write_bytes(valid_content)
    result = run_command("run", *workdir_options)
    assert get_failure_reasons(result).keys() == {"empty.mp4"}
    assert result["evaluated"] == 7


def test_timed_out_video_is_retried_only_with_retry_failed(small_workdir, dataset):
    write_clip(dataset / "train/red/slow.mp4", ["red"], 100)
    workdir_options = ("--workdir", small_workdir)
    assert run_command("run", *workdir_options, "--dataset", dataset, "--set", "compute.decode_timeout=1e-6")["failed"]
    assert run_command("extract", *workdir_options, "--set", "compute.decode_timeout=600")["failed"]
    assert run_command("infer", *workdir_options, "--retry-failed")["evaluated"] == 6
    assert not run_command("extract", *workdir_options, "--retry-failed")["failed"]
    status = run_command("status", *workdir_options)
    assert not status["failed"]
    assert "another training list" in status["model_state"]


def test_failed_training_videos_do_not_make_model_stale(small_workdir, dataset):
    (dataset / "train/red/invalid.mp4").write_text("plain text")
    flaky_path = write_clip(dataset / "train/red/flaky.mp4", ["red"], 100)
    workdir_options = ("--workdir", small_workdir)
    result = run_command(
        "run", *workdir_options, "--dataset", dataset, prepare=partial(hide_file_from_workers, flaky_path)
    )
    assert len(result["failed"]) == 2
    assert result["evaluated"] == 6
    (small_workdir / "cache/index.sqlite").unlink()
    assert run_command("infer", *workdir_options)["evaluated"] == 6
    assert get_failure_reasons(run_command("extract", *workdir_options)).keys() == {"train/red/invalid.mp4"}
    assert "another training list" in run_command("status", *workdir_options)["model_state"]


def test_split_without_readable_videos_has_no_metric(small_workdir, dataset):
    for path in dataset.glob("val/*/*"):
        path.write_text(path.name)
    result = run_command("run", "--workdir", small_workdir, "--dataset", dataset, status=3)
    assert result["evaluated"] == 0
    assert result.get("top1") is None
    assert len(result["failed"]) == 6
    command = ForkedCommand("infer", "--workdir", small_workdir).wait_for_exit(3)
    assert "6 of 6 videos are missing or unreadable" in command.stdout


def test_special_characters_in_paths_work_end_to_end(dataset, small_config, tmp_path):
    special_name = "caf\udce9 ?#%41[x]"  # a Latin-1 byte, and metacharacters of URLs and glob patterns
    dataset = dataset.rename(tmp_path / f"videos {special_name}")
    workdir = tmp_path / "work é ?#%41[x]"
    cache_directory = tmp_path / f"cache {special_name}"
    stems = ["-dash", "two  spaces", "видео 猫", special_name, "a..b", "Case", "case", "=1+1", "red_4", "x" * 240]
    for split_index, split in enumerate(("train", "val")):
        for stem_index, stem in enumerate(stems):
            clip_path = write_clip(tmp_path / "clip.mp4", ["blue"], [stem_index, split_index, 7])
            clip_path.rename(dataset / split / "blue" / f"{stem}.mp4")
        (dataset / split / "green").rename(dataset / split / f"green {special_name}")
    invalid_id = f"train/red/invalid {special_name}.mp4"
    (dataset / invalid_id).write_text("plain text")
    options = ("--dataset", dataset, "--config", small_config)

    assert "valid UTF-8" in run_failing_command("run", *options, "--workdir", tmp_path / special_name)
    result = run_command("run", *options, "--workdir", workdir, "--cache", cache_directory)
    assert get_failure_reasons(result).keys() == {invalid_id}
    expected_ids = {str(path.relative_to(dataset)) for path in dataset.glob("val/*/*")}
    assert {row["id"] for row in read_predictions(result)} == expected_ids
    record_count = sum(namespace.stage == "global" for namespace, _ in read_cached_positions(cache_directory))
    assert record_count == 18 + 2 * len(stems)
    for command_name in ("status", "run", "verify", "clean"):
        ForkedCommand(command_name, "--workdir", workdir).wait_for_exit()


def test_video_ids_are_not_used_as_paths(small_workdir, dataset, tmp_path):
    video_ids = ["../../outside", "/rooted", "..", "a/b", "a\\b", "CON", "con"]
    paths = [*sorted(dataset.glob("val/*/*")), write_clip(dataset / "new.mp4", ["red"], 100)]
    rows = [f"{video_id},{path},red,val" for video_id, path in zip(video_ids, paths, strict=True)]
    (dataset / "list.csv").write_text("\n".join(["id,path,label,split", *rows]))
    result = run_command("infer", "--workdir", small_workdir, "--dataset", dataset / "list.csv", "--split", "val")
    predictions = read_predictions(result)
    assert {row["id"] for row in predictions} == set(video_ids)
    assert len({row["key"] for row in predictions}) == len(video_ids)
    assert set(tmp_path.iterdir()) == {small_workdir, dataset}


@pytest.mark.parametrize("overrides", [[], ["saliency=head", "head.blend=false", "objects.features=crops"]])
def test_black_static_and_single_frame_videos_give_finite_outputs(small_workdir, dataset, overrides):
    for split_index, split in enumerate(["train", "val"]):  # `split_index` keeps the files from being duplicates
        for name, gray_level, frame_count in [
            ("black", 0, 20 + split_index),
            ("static", 128, 3 + split_index),
            ("single_frame", 250 + 5 * split_index, 1),
        ]:
            images = [np.full((64, 96, 3), gray_level, np.uint8)] * frame_count
            write_video(dataset / split / "red" / f"{name}.mp4", codec="mpeg4", images=images, rate=10)
    options = ("--workdir", small_workdir, *(f"--set={override}" for override in overrides))
    assert run_command("run", *options, "--dataset", dataset)["evaluated"] == 9
    assert_outputs_are_finite(small_workdir, run_command("infer", *options, "--no-gates"))


def test_real_edge_case_files_give_finite_outputs(small_workdir, shared_directory):
    dataset = shared_directory / "data/awkward"
    result = run_command("infer", "--workdir", small_workdir, "--dataset", dataset, "--no-gates", "--window", 0)
    assert result["predicted"] >= 10
    assert not result["failed"]
    assert_outputs_are_finite(small_workdir, result)
