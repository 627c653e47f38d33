"""Setting the thresholds of confidence gates on held-out predictions, to limit the accuracy drop or meet a budget.

No network is trained. Shapes: N videos, G classes. Accuracies and drops are in percentage points.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vigat.errors import VigatError
from vigat.models.confidence_gates import ConfidenceGates, binarize_logits
from vigat.models.gate_target import UNKNOWN_COST_MESSAGE, choose_within_budget
from vigat.models.info import GatePoint, ModelInfo
from vigat.models.model import Model
from vigat.models.open_set import QUANTILE_COUNT
from vigat.settings import Recipe
from vigat.training.blend import NONNEGATIVE_L1, fit_blend_weights
from vigat.training.class_thresholds import apply_class_thresholds, fit_class_thresholds
from vigat.training.fitting import HeldOutPredictions
from vigat.training.metrics import compute_class_metrics, compute_primary_metric
from vigat.training.threads import use_single_thread

UNREACHABLE_SCORE = 1e9  # as a threshold, it lets no video exit
CANDIDATE_COUNT = 400
MULTILABEL_CANDIDATE_COUNT = 40  # mAP is slow to compute
CURVE_POINT_COUNT = 100  # of the gate curve that a single-label model stores, at about 1 kB each
EQUAL_WEIGHT_CHANGE_COUNT = 100  # changed predictions at which the observed and expected drops have equal weight
ONE_SIDED_95_Z_SCORE = 1.645
UNSEEN_ERROR_COUNT = 0.5  # videos that exiting early is assumed to misclassify, beyond those among the held-out ones
SMALL_STEP_GAIN = 1.5  # points of expected accuracy
FIRST_GATE_FRACTION = 0.2  # of max_drop, reserved for the first gate if the second step gains under SMALL_STEP_GAIN


def compute_exit_steps(scores: Tensor, threshold: float | Tensor) -> Tensor:
    """Return, for each row of N×steps `scores`, the first step that reaches `threshold`, or else the last step."""
    is_open = scores >= threshold
    is_open[:, -1] = True
    return is_open.int().argmax(1)


def gather_at_exits(values: Tensor, exit_steps: Tensor) -> Tensor:
    """Return the N×… entries of N×steps×… `values` at each video's exit step."""
    return values[torch.arange(len(values)), exit_steps]


def list_candidate_thresholds(scores: Tensor, count: int = CANDIDATE_COUNT) -> list[float]:
    """Return about `count` thresholds in descending order, evenly spaced among those that change some video's exit."""
    breakpoints = scores[:, :-1].cummax(1).values.unique().flip(0).numpy()
    midpoints = (breakpoints[1:] + breakpoints[:-1]) / 2
    stride = len(midpoints) // count + 1
    return [UNREACHABLE_SCORE, *midpoints[::stride].tolist(), -UNREACHABLE_SCORE]


def find_budget_threshold(scores: Tensor, costs: Tensor, budget: float, may_exceed: bool = False) -> float:
    """Return the threshold whose mean cost is nearest to `budget`: from below, unless it `may_exceed` that."""
    thresholds = list_candidate_thresholds(scores)
    mean_costs = [float(costs[compute_exit_steps(scores, threshold)].mean()) for threshold in thresholds]
    if may_exceed:
        return thresholds[np.abs(np.subtract(mean_costs, budget)).argmin()]
    return thresholds[choose_within_budget(mean_costs, budget)]


@dataclass
class ExitEvaluator:
    """Measures how much accuracy the held-out videos lose by exiting early, compared with the last step."""

    held_out: HeldOutPredictions
    multilabel: bool

    @cached_property
    def differs_from_last(self) -> Tensor:
        """N×steps: whether the prediction at a step differs from the last step's."""
        predictions = binarize_logits(self.held_out.logits, self.multilabel)
        return (predictions != predictions[:, -1:]).any(-1)

    @cached_property
    def regret(self) -> Tensor:
        """N×steps: the last step's calibrated probability of its own top class, minus that of each step's top class.

        With several labels per video, it is 1 where the prediction differs from the last step's, and else 0.
        """
        logits, targets, _ = self.held_out
        if self.multilabel:
            return self.differs_from_last.float()
        inverse_temperature = fit_blend_weights(logits[:, -1, :, None], targets, False, [NONNEGATIVE_L1])
        last_probabilities = (logits[:, -1] * inverse_temperature).softmax(-1)
        return last_probabilities.amax(-1, keepdim=True) - last_probabilities.gather(1, logits.argmax(-1))

    @cached_property
    def last_step_accuracy(self) -> float:
        return self.compute_accuracy(torch.tensor(-1))

    def compute_accuracy(self, exit_steps: Tensor) -> float:
        """Return the top-1 accuracy at `exit_steps`, or with several labels per video the mAP."""
        logits, targets, _ = self.held_out
        exit_logits = gather_at_exits(logits, exit_steps)
        if self.multilabel:
            return compute_primary_metric(exit_logits.numpy(), targets.bool().numpy(), True)
        return 100 * float(gather_at_exits(targets, exit_logits.argmax(-1)).mean())

    def estimate_drop(self, exit_steps: Tensor, accuracy: float) -> float:
        """Return a conservative estimate of the loss from exiting at `exit_steps`, where the accuracy is `accuracy`.

        On a small dataset the observed drop is noise from a few videos, so its weight grows with the number of
        changed predictions. The mean regret has the remaining weight, and a margin for its standard error is added.
        """
        observed_drop = self.last_step_accuracy - accuracy
        if self.multilabel:
            return observed_drop
        regret = 100 * gather_at_exits(self.regret, exit_steps)
        change_count = int(gather_at_exits(self.differs_from_last, exit_steps).sum())
        observed_weight = change_count / (change_count + EQUAL_WEIGHT_CHANGE_COUNT)
        standard_error = float(regret.std(correction=0)) / len(regret) ** 0.5
        drop = observed_weight * observed_drop + (1 - observed_weight) * float(regret.mean())
        return drop + ONE_SIDED_95_Z_SCORE * standard_error


def compute_step_costs(info: ModelInfo, recipe: Recipe) -> Tensor:
    """Return the cost of a video that exits at each step: in GMACs, or if those are unknown, in positions."""
    if recipe.gates.budget and not info.costs:
        raise VigatError(UNKNOWN_COST_MESSAGE)
    steps = [info.drop_pruned_streams(step) for step in recipe.schedule]
    if not info.costs:
        return torch.tensor([sum(step.position_counts.values()) for step in steps]).float()
    max_objects = recipe.detector.max_objects
    return torch.tensor([info.costs.compute_gmacs(step, step.examined * max_objects) for step in steps]).float()


def _compute_exit_fractions(exit_steps: Tensor, step_count: int) -> list[float]:
    return (exit_steps.bincount(minlength=step_count) / len(exit_steps)).tolist()


def build_exit_report(
    info: ModelInfo,
    evaluator: ExitEvaluator,
    exit_steps: Tensor,
    costs: Tensor,
    class_thresholds: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Return the held-out videos' accuracy and cost at `exit_steps`, for ModelInfo.gate_report."""
    logits, targets, _ = evaluator.held_out
    exit_logits = gather_at_exits(logits, exit_steps)
    if class_thresholds:
        predictions = apply_class_thresholds(exit_logits, list(class_thresholds.values()), info.has_negatives)
    else:
        predictions = binarize_logits(exit_logits, info.multilabel)
    accuracy = evaluator.compute_accuracy(exit_steps)
    return {
        "held_out_videos": len(exit_steps),
        "accuracy": accuracy,
        **compute_class_metrics(
            predictions.numpy(), targets.bool().numpy(), info.classes, info.multilabel, exit_logits.numpy()
        ),
        "last_step_accuracy": evaluator.last_step_accuracy,
        "estimated_drop": evaluator.estimate_drop(exit_steps, accuracy),
        "share_leaving": _compute_exit_fractions(exit_steps, len(costs)),
        "gmacs_per_video": float(costs[exit_steps].mean()) if info.costs else None,
        "gmacs_by_step": costs.tolist() if info.costs else None,
    }


def _compute_drop_bound(
    evaluator: ExitEvaluator, exit_steps: Tensor, accuracy: float, costs: Tensor, recipe: Recipe
) -> float:
    """Return the value that gates.max_drop limits: the estimated drop, plus a margin for errors that were not observed.

    A few held-out videos cannot rule out errors, even if they show none. The graph head alone is the paper's
    classifier, and gets no margin.
    """
    unseen_error_count = UNSEEN_ERROR_COUNT if recipe.head.blend else 0
    early_fraction = float((costs[exit_steps] < costs[-1]).float().mean())
    return evaluator.estimate_drop(exit_steps, accuracy) + 100 * unseen_error_count * early_fraction / len(exit_steps)


def _build_gate_curve(
    info: ModelInfo, scores: Tensor, evaluator: ExitEvaluator, costs: Tensor, recipe: Recipe
) -> list[GatePoint]:
    """Return the held-out results at descending thresholds, from no early exit to every video's exit at step 0."""
    point_count = MULTILABEL_CANDIDATE_COUNT if info.multilabel else CURVE_POINT_COUNT
    curve = []
    for threshold in list_candidate_thresholds(scores, point_count):
        exit_steps = compute_exit_steps(scores, threshold)
        accuracy = evaluator.compute_accuracy(exit_steps)
        curve.append(
            GatePoint(
                threshold=threshold,
                accuracy=accuracy,
                drop_bound=_compute_drop_bound(evaluator, exit_steps, accuracy, costs, recipe),
                gmacs_per_video=float(costs[exit_steps].mean()) if info.costs else None,
                exit_fractions=_compute_exit_fractions(exit_steps, len(costs)),
            )
        )
    return curve


def _compute_open_set_quantiles(held_out: HeldOutPredictions, exit_steps: Tensor) -> Tensor:
    return gather_at_exits(held_out.familiarity, exit_steps).quantile(torch.linspace(0, 1, QUANTILE_COUNT))


def _find_max_drop_thresholds(scores: Tensor, evaluator: ExitEvaluator, costs: Tensor, recipe: Recipe) -> Tensor:
    """Return the lowest thresholds, one for each step, whose estimated drop is at most gates.max_drop."""
    step_count = len(costs)
    candidate_count = MULTILABEL_CANDIDATE_COUNT if evaluator.multilabel else CANDIDATE_COUNT

    def lower_thresholds(thresholds: Tensor, gate_count: int, max_drop: float) -> Tensor:
        """Lower the first `gate_count` thresholds together, and stop before the first value that exceeds `max_drop`.

        A lower value that is within `max_drop` again would be so by chance.
        """
        for candidate in list_candidate_thresholds(scores[:, : gate_count + 1], candidate_count):
            lowered = thresholds.clone()
            lowered[:gate_count].clamp_max_(candidate)
            exit_steps = compute_exit_steps(scores, lowered)
            accuracy = evaluator.compute_accuracy(exit_steps)
            if _compute_drop_bound(evaluator, exit_steps, accuracy, costs, recipe) > max_drop:
                break
            thresholds = lowered
        return thresholds

    max_drop = recipe.gates.max_drop
    closed_thresholds = torch.full((step_count,), UNREACHABLE_SCORE)
    # GMACs omit the second step's decoding and optical flow, which are worth saving if that step gains little.
    favours_first_gate = (
        recipe.head.blend and step_count > 1 and 100 * float(-evaluator.regret[:, :2].diff().mean()) < SMALL_STEP_GAIN
    )
    if not favours_first_gate:
        return lower_thresholds(closed_thresholds, step_count, max_drop)
    thresholds = lower_thresholds(closed_thresholds, step_count, (1 - FIRST_GATE_FRACTION) * max_drop)
    return lower_thresholds(thresholds, 1, max_drop)


@use_single_thread()
def fit_confidence_gates(head: Model, held_out: HeldOutPredictions, recipe: Recipe) -> Model:
    """Return a copy of `head` with confidence gates that meet gates.budget if it is set, and else gates.max_drop.

    The copy also has the gate curve, from which another target can be met later, and any class thresholds.
    """
    info = head.info
    costs = compute_step_costs(info, recipe)
    gates = ConfidenceGates(recipe.schedule, info.multilabel)
    evaluator = ExitEvaluator(held_out, info.multilabel)
    scores = gates.compute_features_by_step(held_out.logits) @ gates.weights
    if recipe.gates.budget:
        gates.thresholds.fill_(find_budget_threshold(scores, costs, recipe.gates.budget))
    else:
        gates.thresholds = _find_max_drop_thresholds(scores, evaluator, costs, recipe)

    exit_steps = compute_exit_steps(scores, gates.thresholds)
    class_thresholds = {}
    if info.multilabel:
        probabilities = fit_class_thresholds(gather_at_exits(held_out.logits, exit_steps), held_out.targets)
        class_thresholds = dict(zip(info.classes, probabilities, strict=True))
    report = {
        "kind": "plain",
        "idle_streams": info.pruned_streams,
        **build_exit_report(info, evaluator, exit_steps, costs, class_thresholds),
    }
    curve = _build_gate_curve(info, scores, evaluator, costs, recipe)
    gates.open_set_quantiles = torch.stack(
        [_compute_open_set_quantiles(held_out, compute_exit_steps(scores, point.threshold)) for point in curve]
    )
    model = head.copy_with_info(
        gates="confidence", recipe=recipe, gate_report=report, gate_curve=curve, class_thresholds=class_thresholds
    )
    model.gates = gates.to(model.device)
    if model.open_set_score:
        model.open_set_score.quantiles.copy_(_compute_open_set_quantiles(held_out, exit_steps))
    return model
