"""Training the paper's gates, with a given beta and with a search for it."""

import numpy as np
import pytest

from pipeline.experiment.diagnostics import describe_model_problems
from tests.support.synthetic_features import (
    MemoryCheckpoints,
    compute_accuracy,
    make_class_examples,
    make_small_paper_recipe,
    train_model,
)
from vigat.method.head import GraphBlock
from vigat.training import beta_search
from vigat.training.beta_gates import train_beta_gates
from vigat.training.epochs import read_learning_curve

pytestmark = pytest.mark.slow


def compute_mean_exit_step(model, examples):
    return np.mean([result.exit_step for result in examples.iter_outcomes(model, early_exit=True)])


def test_paper_head_learns_and_large_beta_opens_gates():
    recipe = make_small_paper_recipe(beta=100)
    train = make_class_examples(recipe, [40] * 3, video_noise=0.1)
    model, _ = train_model(train)
    assert compute_accuracy(model, make_class_examples(recipe, [40] * 3, seed=1, video_noise=0.1)) > 85
    assert model.info.gate_report["share_to_open"] == [1, 1, 1]
    assert compute_mean_exit_step(model, train) < 0.2


def test_gate_training_runs_frozen_head_once(monkeypatch):
    examples = make_class_examples(make_small_paper_recipe(head_epochs=1), [4] * 3)
    head, _ = train_model(examples)
    input_widths = []
    forward = GraphBlock.forward

    def record_forward(block, nodes, *arguments):
        input_widths.append(nodes.shape[-1])
        return forward(block, nodes, *arguments)

    monkeypatch.setattr(GraphBlock, "forward", record_forward)
    train_beta_gates(head, examples)
    assert input_widths.count(head.info.width) == 1 + 3 + 3  # δ, then η and ρ at each step; the gates are wider


@pytest.fixture(scope="module")
def head_checkpoints():
    """The checkpoints of the heads, which do not depend on the gates' settings, so that they are trained only once."""
    return {}


@pytest.fixture
def train_with_search(head_checkpoints, monkeypatch):
    monkeypatch.setattr(beta_search, "OPEN_FRACTIONS", (0, 0.5, 0.95))

    def train(**gate_settings):
        recipe = make_small_paper_recipe(beta=None, epochs=4, batch=16, learning_rate=3e-3, **gate_settings)
        checkpoints = MemoryCheckpoints()
        checkpoints.contents.update(head_checkpoints)
        model, _ = train_model(make_class_examples(recipe, [30] * 3, video_noise=0.1), checkpoints=checkpoints)
        head_checkpoints.update({name: data for name, data in checkpoints.contents.items() if name.startswith("head")})
        return model

    return train


def test_beta_search_meets_max_drop(train_with_search, head_checkpoints):
    strict_model = train_with_search(max_drop=0)
    high_drop_model = train_with_search(max_drop=50)
    strict_report = strict_model.info.gate_report
    high_drop_report = high_drop_model.info.gate_report
    assert (strict_report["share"], high_drop_report["share"]) == (0, 0.95)
    assert strict_report["beta"] < high_drop_report["beta"]
    assert np.mean(high_drop_report["share_to_open"][:-1]) == pytest.approx(0.95, abs=0.01)

    test = make_class_examples(high_drop_model.info.recipe, [20] * 3, seed=1, video_noise=0.1)
    assert compute_mean_exit_step(strict_model, test) == 2
    assert compute_mean_exit_step(high_drop_model, test) < 0.5
    assert "No beta was found" in describe_model_problems(strict_model.info)[0]
    assert not describe_model_problems(high_drop_model.info)
    assert np.isfinite(read_learning_curve(head_checkpoints["head, fold 1"])).all()


@pytest.mark.parametrize(("budget", "max_drop", "expected_fraction"), [(1, 0, 0.95), (1000, 50, 0)])
def test_beta_search_prefers_budget_to_max_drop(train_with_search, budget, max_drop, expected_fraction):
    assert train_with_search(budget=budget, max_drop=max_drop).info.gate_report["share"] == expected_fraction
