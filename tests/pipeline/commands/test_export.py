"""`export` of features that it has to compute, and the examples of docs/features.md."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from pipeline.api import Study
from tests.support.commands import run_command


def test_export_writes_every_span_of_recordings(recordings_run, tiny_settings, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    output_directory = tmp_path / "out"
    result = run_command("export", "--split", "train", "--out", output_directory, "--workdir", workdir)
    listing = json.loads((output_directory / "train.json").read_text())
    assert len(listing) == result["videos"] > 0
    assert not any(result["computed"].values())
    frame_count = tiny_settings["recipes"]["fast"]["frames"]["count"]
    assert {len(np.load(output_directory / "vit_global" / entry["file"])) for entry in listing} == {frame_count}


@pytest.fixture(scope="module")
def clip_export(small_run, tmp_path_factory):
    """A directory with the workdir `work` and its export `features.zarr`, under the recipe's sampling and streams."""
    directory = tmp_path_factory.mktemp("export")
    workdir = shutil.copytree(small_run[0], directory / "work")
    run_command("export", "--format", "zarr", "--out", directory / "features.zarr", "--workdir", workdir)
    return directory


def test_store_has_dense_arrays_of_each_clip(clip_export):
    store = zarr.open_group(clip_export / "features.zarr", mode="r")
    videos = list(Study(clip_export / "work").videos())
    assert store.attrs["ids"] == [video.id for video in videos]
    assert (store.attrs["streams"], len(store.attrs["detector_classes"])) == (["global", "objects"], 5)
    for video in videos[::6]:
        group = store[video.id]
        assert (group.attrs["split"], group.attrs["labels"]) == (video.split, list(video.labels))
        assert len(group["global"]["features"][:]) == 4
        for stream, array in [("global", "features"), ("global", "times"), ("objects", "features")]:
            np.testing.assert_array_equal(group[stream][array], video.streams[stream][array])
        np.testing.assert_array_equal(group["objects"]["boxes"], video.streams["detect"]["boxes"])
        assert (clip_export / f"work/features/objects/{video.id}.zarr.zip").is_symlink()


def test_documented_dataset_trains_through_several_workers(clip_export):
    page = (Path(__file__).parents[3] / "docs/features.md").read_text("utf-8")
    _, dataset_code, training_code = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(dataset_code.splitlines()) <= 15
    assert re.findall(r"import (\S+)", dataset_code + training_code) == ["torch", "zarr"]
    assert "num_workers=2" in training_code
    (clip_export / "train.py").write_text(f"{dataset_code}\ntorch.manual_seed(0)\n{training_code}")
    output = subprocess.check_output([sys.executable, "train.py"], cwd=clip_export, text=True, timeout=300)
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert losses[-1] < losses[0] / 2


def test_imported_store_trains_without_videos_or_weights(clip_export, tmp_path):
    run_command("import", "--features", clip_export / "features.zarr", "--workdir", tmp_path)
    assert (tmp_path / "features/global/val/red/red_4.mp4.zarr.zip").exists()
    result = run_command("run", "--set", "head.folds=2", "--workdir", tmp_path)
    assert (result["top1"], result["evaluated"]) == (100, 6)
    assert not any(result["computed"].values())


@pytest.mark.parametrize(
    ("options", "computed", "times"),
    [
        (["--streams", "motion", "--frames", 2], {"motion": 12}, [0.5, 1.5]),
        (["--streams", "detect", "--fps", 1.5], {"frames": 18, "detect": 18}, [0.3, 1.0, 1.6]),
    ],
)
def test_export_computes_only_requested_rows(options, computed, times, small_workdir, tmp_path):
    h5py = pytest.importorskip("h5py")
    saved_state = (small_workdir / "experiment.json").read_bytes()
    output_options = "--format", "hdf5", "--out", tmp_path / "features.h5", "--split", "val"
    result = run_command("export", *options, *output_options, "--workdir", small_workdir)
    assert {stream: count for stream, count in result["computed"].items() if count} == computed
    assert (small_workdir / "experiment.json").read_bytes() == saved_state
    with h5py.File(tmp_path / "features.h5") as store:
        assert store["val/red/red_4.mp4"][options[1]]["times"][:] == pytest.approx(times)
