"""Choosing another budget or maximum drop from a model file alone."""

from itertools import compress, pairwise

import pytest
import torch

from tests.support.random_models import make_random_model
from tests.support.synthetic_features import COSTS
from vigat.errors import VigatError
from vigat.inference.rows import select_labels
from vigat.models.gate_target import GateTarget, resolve_gate_target
from vigat.models.model import Model
from vigat.training.class_thresholds import apply_class_thresholds
from vigat.training.fitting import HeldOutPredictions
from vigat.training.thresholds import fit_confidence_gates

VIDEO_COUNT = 30  # so few that the curve has every threshold that training tries


def make_gated_model(multilabel=False, **gate_settings):
    """Return a random model whose gates are fitted on synthetic predictions that improve with each step."""
    head = make_random_model({"gates": gate_settings}, gates=None, multilabel=multilabel).copy_with_info(costs=COSTS)
    generator = torch.Generator().manual_seed(0)
    targets = torch.eye(3).repeat(VIDEO_COUNT // 3, 1)
    noise = torch.randn(VIDEO_COUNT, 4, 3, generator=generator)
    logits = noise + (targets[:, None] - 0.5) * torch.tensor([1, 2.5, 3, 4])[:, None]
    held_out = HeldOutPredictions(logits, targets, torch.randn(VIDEO_COUNT, 4, generator=generator))
    return fit_confidence_gates(head, held_out, head.info.recipe)


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gated") / "model.safetensors"
    path.write_bytes(make_gated_model(max_drop=0).to_bytes())
    return path


@pytest.mark.parametrize("settings", [{"budget": 1}, {"budget": 120}, {"budget": 1e4}, {"max_drop": 12}])
def test_stored_curve_gives_the_gates_that_training_would(model_file, settings):
    model = Model.load(model_file).apply_gate_target(GateTarget(**settings))
    expected = make_gated_model(**settings)
    assert torch.equal(model.gates.thresholds, expected.gates.thresholds)
    assert torch.equal(model.open_set_score.quantiles, expected.open_set_score.quantiles)
    for key in ("accuracy", "gmacs_per_video", "share_leaving"):
        assert model.info.gate_report[key] == expected.info.gate_report[key]


def test_cost_falls_as_max_drop_rises(model_file):
    info = Model.load(model_file).info
    reports = [resolve_gate_target(info, GateTarget(max_drop))[0].gate_report for max_drop in range(0, 101, 4)]
    costs = [report["gmacs_per_video"] for report in reports]
    assert all(earlier >= later for earlier, later in pairwise(costs))
    assert (costs[0], costs[-1]) == (info.gate_report["gmacs_by_step"][-1], info.gate_report["gmacs_by_step"][0])


def test_model_without_curve_accepts_only_its_own_target(model_file):
    info = Model.load(model_file).info.model_copy(update={"gate_curve": []})
    assert resolve_gate_target(info, GateTarget(max_drop=0)) == (info, None)
    with pytest.raises(VigatError, match=r"earlier release.*`train-gates --budget 90`"):
        resolve_gate_target(info, GateTarget(budget=90))


@pytest.mark.parametrize(
    ("changes", "target", "message"),
    [
        ({}, GateTarget(1, 90), "not both"),
        ({}, GateTarget(max_drop=float("nan")), "0 to 100"),
        ({}, GateTarget(budget=0), "positive"),
        ({"costs": None}, GateTarget(budget=90), "imported features"),
        ({"gates": "paper"}, GateTarget(max_drop=1), "no confidence gates.*train-gates --max-drop 1"),
        ({"gate_curve": [], "default_false_reject_percent": 2}, GateTarget(max_drop=1), "class names"),
    ],
)
def test_inapplicable_target_is_rejected(model_file, changes, target, message):
    with pytest.raises(VigatError, match=message):
        resolve_gate_target(Model.load(model_file).info.model_copy(update=changes), target)


@pytest.mark.slow  # it imports scikit-learn
@pytest.mark.parametrize("has_negatives", [False, True])
def test_rows_use_stored_class_thresholds_or_else_one_half(has_negatives):
    info = make_gated_model(multilabel=True).info
    assert list(info.class_thresholds) == info.classes
    logits = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    for thresholds in (info.class_thresholds, {"a": 0.9, "b": 0.2, "c": 0.6}, {}):
        info = info.model_copy(update={"class_thresholds": thresholds, "has_negatives": has_negatives})
        masks = apply_class_thresholds(logits, list(thresholds.values()) or [0.5] * 3, has_negatives)
        for probabilities, mask in zip(logits.sigmoid().tolist(), masks, strict=True):
            scores = dict(sorted(zip(info.classes, probabilities, strict=True), key=lambda item: -item[1]))
            assert sorted(select_labels(scores, info, False)["labels"]) == list(compress(info.classes, mask))
