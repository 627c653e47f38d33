"""A stream that is only added to STREAMS is blended, gated, cached and attributed like the built-in ones."""

from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.commands import read_cached_positions, run_command, run_failing_command
from tests.support.plugins import TINT_GMACS, TintStream
from tests.support.tiny import read_predictions, write_clip
from vigat.streams import STREAMS


def register_tint_stream():
    STREAMS["tint"] = TintStream()


run_with_tint = partial(run_command, prepare=register_tint_stream)


@pytest.fixture(scope="module")
def constant_backbone(tiny_settings, tmp_path_factory):
    """ViT weights whose output is constant, so that a model can learn only from the new stream."""
    path = tmp_path_factory.mktemp("constant") / "vit.safetensors"
    weights = load_file(tiny_settings["backbone"]["weights"])
    save_file({name: np.full_like(array, name.endswith("bias")) for name, array in weights.items()}, path)
    return path


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("tint")


@pytest.fixture(scope="module")
def tint_result(workdir, colour_dataset, tiny_config, constant_backbone):
    overrides = (
        f"--set=backbone.weights={constant_backbone}",
        "--set=schedule=[[2, 0], {global: 2, tint: 3}, {global: 4, tint: 6, objects: 1}]",
    )
    return run_with_tint("run", "--dataset", colour_dataset, "--config", tiny_config, *overrides, "--workdir", workdir)


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tint_result")]


def test_new_stream_is_blended(tint_result):
    assert tint_result["top1"] == 100


def test_new_stream_is_gated_and_costed(tint_result):
    first_cost, second_cost, last_cost = tint_result["gates"]["gmacs_by_step"]
    assert second_cost - first_cost == pytest.approx(3 * TINT_GMACS)
    assert last_cost - second_cost > 3 * TINT_GMACS
    for row in read_predictions(tint_result):  # step 0 has no information, and step 1 has enough
        assert (row["exit_step"], len(row["positions"]["tint"])) == (1, 3)
        assert row["gmacs"] == pytest.approx(second_cost)


def test_new_stream_is_cached_planned_and_not_cleaned(workdir, tint_result):
    records = read_cached_positions(workdir / "cache")
    counts = [len(positions) for (namespace, _), positions in records.items() if namespace.stage == "tint"]
    assert sorted(counts) == [3] * 6 + [6] * 12
    assert tint_result["computed"]["tint"] == sum(counts)
    assert not any(run_with_tint("run", "--workdir", workdir)["computed"].values())
    assert run_with_tint("status", "--workdir", workdir)["splits"]["train"]["tint"] == 12
    plan = run_with_tint("extract", "--all", "--stage", "tint", "--dry-run", "--workdir", workdir)["plan"]
    assert plan["tint"] == 18 * 16 - sum(counts)
    assert run_with_tint("clean", "--yes", "--workdir", workdir)["freed"] == 0


def test_new_stream_is_attributed(workdir, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", ["red", "blue", "red", "red"], 0, seconds_per_colour=1)
    [prediction] = run_with_tint("predict", clip, "--workdir", workdir)["predictions"]
    attributions = prediction["explanation"]["streams"]["tint"]
    assert prediction["label"] == "red"
    assert len(attributions) >= 3
    for entry in attributions:
        is_blue = 4 <= entry["position"] < 8
        assert (entry["attribution"] < 0) == is_blue, attributions


def test_model_with_unregistered_stream_is_rejected(workdir, colour_dataset):
    assert "'tint'" in run_failing_command("predict", colour_dataset / "val/red/red_4.mp4", "--workdir", workdir)
