"""Calibration, gate thresholds and the open-set threshold, checked on new synthetic videos."""

import numpy as np
import pytest
import torch

from pipeline.comparison.statistics import compute_calibration_error
from tests.support.synthetic_features import (
    COSTS,
    compute_accuracy,
    make_class_examples,
    make_recipe,
    make_small_paper_recipe,
    train_model,
)
from vigat.inference.rows import build_clip_row, get_unknown_threshold
from vigat.training import thresholds
from vigat.training.fitting import HeldOutPredictions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def training_result():
    return train_model(make_class_examples(make_recipe(), [100] * 6))


@pytest.fixture(scope="module")
def new_examples():
    return make_class_examples(make_recipe(), [150] * 6, seed=1)


@pytest.fixture(scope="module")
def ungated_logits(training_result, new_examples):
    """N×steps×G."""
    model, _ = training_result
    return np.array([result.logits for result in new_examples.iter_outcomes(model)])


def refit_gates(model, held_out, **gate_settings):
    return thresholds.fit_confidence_gates(model, held_out, make_recipe(gates=gate_settings))


def test_probabilities_are_calibrated_at_every_step(ungated_logits, new_examples):
    assert max(compute_calibration_error(ungated_logits[:, step], new_examples.targets) for step in range(4)) < 5


def test_small_held_out_set_limits_early_exits(training_result, monkeypatch):
    model, held_out = training_result

    def compute_early_fraction(video_count):
        subset = HeldOutPredictions(*(values[:: len(values) // video_count] for values in held_out))
        return 1 - refit_gates(model, subset).info.gate_report["share_leaving"][-1]

    small_set_fraction = compute_early_fraction(20)
    large_set_fraction = compute_early_fraction(600)
    monkeypatch.setattr(thresholds, "UNSEEN_ERROR_COUNT", 0)
    assert small_set_fraction <= 0.2 < compute_early_fraction(20)
    assert large_set_fraction > 0.8 * compute_early_fraction(600)


def test_paper_recipe_assumes_no_unseen_errors():
    model, _ = train_model(make_class_examples(make_small_paper_recipe(1, targets="heldout"), [2, 2]))
    targets = torch.eye(2).repeat(5, 1)
    held_out = HeldOutPredictions(9 * targets[:, None].expand(10, 3, 2), targets, torch.zeros(10, 3))
    model = thresholds.fit_confidence_gates(model, held_out, model.info.recipe)
    assert model.info.gate_report["share_leaving"] == [1, 0, 0]


@pytest.mark.parametrize("budget", [80, 140, 220])
def test_budget_is_met_on_new_videos(training_result, new_examples, budget):
    examples = new_examples.select_subset(np.arange(0, len(new_examples), 3))
    results = examples.iter_outcomes(refit_gates(*training_result, budget=budget), early_exit=True)
    mean_gmacs = np.mean([COSTS.compute_gmacs(result.final_step, 0) for result in results])
    assert mean_gmacs == pytest.approx(budget, rel=0.15)


def test_max_drop_bounds_accuracy_loss_and_lowers_cost(training_result, new_examples, ungated_logits):
    ungated_accuracy = 100 * np.mean(ungated_logits[:, -1].argmax(1) == new_examples.targets.argmax(1))
    strict_model = refit_gates(*training_result, max_drop=0.5)
    high_drop_model = refit_gates(*training_result, max_drop=6)
    assert compute_accuracy(strict_model, new_examples, early_exit=True) > ungated_accuracy - 1.5
    assert compute_accuracy(high_drop_model, new_examples, early_exit=True) > ungated_accuracy - 8
    assert high_drop_model.info.gate_report["gmacs_per_video"] < 0.8 * strict_model.info.gate_report["gmacs_per_video"]


def test_unknown_threshold_rejects_stated_percentage_of_known_videos(training_result, new_examples):
    model, _ = training_result
    threshold = get_unknown_threshold(model, 10)

    def compute_rejected_fraction(examples):
        results = examples.iter_outcomes(model, early_exit=True)
        return np.mean([build_clip_row(model, result, threshold)["label"] is None for result in results])

    assert 0.05 < compute_rejected_fraction(new_examples) < 0.15
    assert compute_rejected_fraction(make_class_examples(make_recipe(), [0] * 6 + [60] * 3, seed=2)) > 0.35
