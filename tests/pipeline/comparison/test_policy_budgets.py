"""The frame budgets at which `compare` evaluates the gated model."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.comparison.methods import Trial
from stages.pretrained_metadata import PretrainedMetadata
from tests.support.synthetic_features import (
    COSTS,
    make_class_examples,
    make_small_paper_recipe,
    train_model,
)


@pytest.mark.slow
def test_paper_gates_match_frame_budget_under_distribution_shift():
    recipe = make_small_paper_recipe(beta=0.1, learning_rate=3e-3)
    train = make_class_examples(recipe, [20] * 3, video_noise=0.1)
    test = make_class_examples(recipe, [30] * 3, seed=1, video_noise=0.6)
    full_test = replace(test, recipe=recipe.model_copy(update={"schedule": (recipe.full_step,)}))
    trial = Trial(*train_model(train), PretrainedMetadata(COSTS, [], {}), train, test)
    predictions = dict(trial.evaluate_policies(full_test, [2, 4]))
    for budget in (2, 4):
        examined_counts = [prediction.examined_count for prediction in predictions[f"gated @ {budget}"]]
        assert np.mean(examined_counts) == pytest.approx(budget, abs=0.05)
