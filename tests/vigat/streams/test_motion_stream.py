"""The default recipe on classes that differ only in their motion."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.commands import run_command
from tests.support.motion_scenes import render_scene
from tests.support.tiny import read_predictions, write_settings
from tests.support.video_files import write_video

MOTION_STREAMS = {"motion", "mover_motion"}  # either suffices here, so training keeps only one
X_OFFSETS = (-14, -5, 5, 14, 0)  # of the rectangle in each clip of a class. The last is for validation
Y_OFFSETS = {  # of the rectangle in each frame. All classes cover the same range
    "down": np.linspace(-15, 15, 16),
    "up": np.linspace(15, -15, 16),
    "up_down": np.abs(np.linspace(-30, 30, 16)) - 15,
    "down_up": 15 - np.abs(np.linspace(-30, 30, 16)),
}


@pytest.fixture(scope="module")
def motion_run(tiny_settings, tmp_path_factory):
    """The dataset, the workdir option, the result and the kept stream of a `run` on 5 clips of each class."""
    dataset = tmp_path_factory.mktemp("motion-dataset")
    for label, y_offsets in Y_OFFSETS.items():
        for index, x in enumerate(X_OFFSETS):
            directory = dataset / ("train" if index < 4 else "val") / label
            directory.mkdir(parents=True, exist_ok=True)
            images = [render_scene(x, y, side=112, background_seed=index) for y in y_offsets]
            write_video(directory / f"{index}.mp4", images=images, rate=15)
    overrides = {section: tiny_settings[section] for section in ("backbone", "layout", "detector", "head")}
    settings_file = write_settings(dataset / "tiny.yaml", overrides)
    workdir_option = "--workdir", tmp_path_factory.mktemp("motion-workdir")
    result = run_command("run", "--dataset", dataset, "--config", settings_file, *workdir_option)
    [stream] = MOTION_STREAMS.difference(result["gates"]["idle_streams"])
    return SimpleNamespace(dataset=dataset, workdir_option=workdir_option, result=result, stream=stream)


def test_default_recipe_classifies_by_motion_and_caches_it(motion_run):
    assert motion_run.result["top1"] == 100
    assert motion_run.result["computed"][motion_run.stream] == 20 * 8
    assert not any(run_command("run", *motion_run.workdir_option)["computed"].values())


def test_predict_matches_infer_and_attributes_motion(motion_run):
    rows = run_command("predict", motion_run.dataset / "val", *motion_run.workdir_option)["predictions"]
    for row, expected_row in zip(rows, read_predictions(motion_run.result), strict=True):
        assert row["scores"] == pytest.approx(expected_row["scores"], abs=1e-3)
        assert max(position["attribution"] for position in row["explanation"]["streams"][motion_run.stream]) > 0


def test_zero_weight_streams_are_computed_only_for_explanations(motion_run):
    idle_streams = set(motion_run.result["gates"]["idle_streams"]) - MOTION_STREAMS
    assert idle_streams == {"actor", "actor_motion", "layout", "layout_motion", "mover", "objects"}
    ungated = run_command("infer", "--no-gates", *motion_run.workdir_option)
    assert ungated["mean_global_frames"] == 8
    assert ungated["mean_object_frames"] == 0
    assert not any(ungated["computed"][stream] for stream in ("detect", "layout", "layout_motion"))
    assert run_command("explain", "--faithfulness", *motion_run.workdir_option)["computed"]["detect"]


def test_compare_supports_all_default_streams(motion_run):
    tables = run_command("compare", "--frames", 2, *motion_run.workdir_option)["tables"]
    assert tables["gates"][0]["accuracy"] == 100
    assert len(tables["branches"]) == 3
    assert len(tables["policies"]) == 7
