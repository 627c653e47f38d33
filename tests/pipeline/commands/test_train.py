"""`train-head` and `train-gates`."""

import shutil
from functools import partial
from pathlib import Path

import vigat
from tests.support.commands import has_warning, run_command
from tests.support.faults import forbid_imports


def test_new_budget_keeps_classifier_weights(reference_run, trained_workdir):
    step_costs = reference_run[1]["gates"]["gmacs_by_step"]
    initial_weights = vigat.Model.load(trained_workdir / "model.safetensors").classifier.state_dict()
    result = run_command("train-gates", "--budget", 2 * step_costs[-1], "--workdir", trained_workdir)
    assert result["gates"]["share_leaving"][-1] == 1
    assert has_warning(result, "cannot be met")
    final_weights = vigat.Model.load(result["model"]).classifier.state_dict()
    assert all(final_weights[name].equal(tensor) for name, tensor in initial_weights.items())


def test_training_needs_neither_videos_nor_weights(dataset_copy, tiny_settings, small_config, small_run, tmp_path):
    weights = shutil.copytree(Path(tiny_settings["backbone"]["weights"]).parent, tmp_path / "weights")
    weight_options = f"--set=backbone.weights={weights}/vit.safetensors", f"--set=detector.weights={weights}/detr"
    workdir = tmp_path / "work"
    run_command("extract", "--dataset", dataset_copy, "--workdir", workdir, "--config", small_config, *weight_options)
    shutil.rmtree(weights)
    shutil.rmtree(dataset_copy)
    result = run_command("train-gates", "--workdir", workdir, prepare=partial(forbid_imports, "timm", "transformers"))
    assert result["gates"] == small_run[1]["gates"]
    assert result["failed"] == []
