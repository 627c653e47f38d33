"""Training and inference warn when a setting failed or had no effect."""

import pytest

from pipeline.api import Study
from pipeline.output.training import format_training
from tests.support.commands import has_warning

pytestmark = pytest.mark.slow


def test_new_beta_retrains_gates_and_ignored_budget_warns(colour_dataset, tiny_settings, tmp_path):
    settings = tiny_settings | {"frames": {"count": 4}, "schedule": [[4, 1], [4, 2]]}
    Study(tmp_path, settings).extract(dataset=colour_dataset, recipe="paper", split="train")
    gates = Study(tmp_path).train(budget=90)["gates"]
    assert (gates["kind"], gates["share_leaving"]) == ("plain", [0, 1])
    assert Study(tmp_path, {"gates": {"max_drop": 100}}).train()["gates"]["share_leaving"] == [1, 0]

    result = Study(tmp_path, {"gates": {"beta": 1e-2}}).train()
    assert (result["gates"]["kind"], result["gates"]["beta"]) == ("beta", 1e-2)
    assert not has_warning(result, "budget")
    assert result["blend_weights"] == [{"graph head": 1}] * 2

    result = Study(tmp_path, {"gates": {"beta": 1.0, "budget": 5}}).train()
    assert (result["gates"]["kind"], result["gates"]["beta"]) == ("beta", 1.0)
    assert has_warning(result, "gates.budget has no effect")


def test_budget_is_met_or_warning_reports_overrun(reference_run, trained_workdir):
    costs = reference_run[1]["gates"]["gmacs_by_step"]
    feasible_budget = float(f"{(costs[0] + costs[-1]) / 2:.2g}")
    result = Study(trained_workdir).run(budget=feasible_budget)
    assert result["gates"]["gmacs_per_video"] <= feasible_budget
    assert (result["gmacs_per_video"] > feasible_budget) == has_warning(result, "over the budget")

    infeasible_budget = float(f"{costs[0] / 2:.2g}")
    result = Study(trained_workdir).run(budget=infeasible_budget)
    assert has_warning(result, f"cost {result['gmacs_per_video']:.3g} GMACs", f"budget of {infeasible_budget:g}")


def test_normal_training_reports_blend_weights_without_divergence(reference_run):
    _, result = reference_run
    assert not has_warning(result, "diverged")
    assert [sum(weights.values()) for weights in result["blend_weights"]] == pytest.approx([1] * 4, abs=1e-3)


def test_divergence_is_reported_by_training_and_inference(trained_workdir):
    result = Study(trained_workdir, {"head": {"learning_rate": 1e3}}).train()
    assert has_warning(result, "head diverged", "head.learning_rate from 1000")
    assert f"graph head {result['blend_weights'][-1]['graph head']:.0%}" in format_training(result)[1]
    assert has_warning(Study(trained_workdir).evaluate(), "head diverged")
