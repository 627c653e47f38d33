"""Choosing another cost or accuracy for a trained model, from the held-out results in its header. It needs no torch."""

from collections.abc import Sequence
from itertools import takewhile
from math import inf
from typing import NamedTuple

from vigat.errors import VigatError
from vigat.models.info import GatePoint, ModelInfo

UNKNOWN_COST_MESSAGE = "The cost of imported features is not known, so --budget cannot be met. Use --max-drop."


class GateTarget(NamedTuple):
    """The limit that the gates must meet. With neither value, the model's own gates apply."""

    max_drop: float | None = None  # in percentage points
    budget: float | None = None  # mean GMACs per video

    @property
    def is_default(self) -> bool:
        return self == GateTarget()

    def format_option(self) -> str:
        return f"--max-drop {self.max_drop:g}" if self.budget is None else f"--budget {self.budget:g}"

    def validate_values(self) -> None:
        """Raise VigatError if both values are set, or if one is out of range."""
        if self.max_drop is not None and self.budget is not None:
            raise VigatError("Give --max-drop or --budget, not both.")
        if not 0 <= (self.max_drop or 0) <= 100:
            raise VigatError(f"{self.format_option()}: give 0 to 100 percentage points.")
        if self.budget is not None and not 0 < self.budget < inf:
            raise VigatError(f"{self.format_option()}: give a positive, finite number of GMACs.")


def choose_within_budget(costs: Sequence[float], budget: float) -> int:
    """Return the index of the highest cost that is at most `budget`, or of the lowest if all exceed it."""
    return min(range(len(costs)), key=lambda index: (costs[index] > budget, abs(costs[index] - budget)))


def choose_within_drop(curve: Sequence[GatePoint], max_drop: float) -> int:
    """Return the index of the last point before the first that exceeds `max_drop`. Point 0 lets no video exit early.

    A later point that is within `max_drop` again would be so by chance.
    """
    return len(list(takewhile(lambda point: point.drop_bound <= max_drop, curve[1:])))


def get_trained_target(info: ModelInfo) -> GateTarget:
    """Return the target that the model's gates were calibrated for, or the default if they were not calibrated."""
    settings = info.recipe.gates
    if info.segment_detector and info.recipe.events:
        return GateTarget(max_drop=info.recipe.events.max_drop)
    if not (settings.needs_held_out and "held_out_videos" in info.gate_report):
        return GateTarget()
    return GateTarget(budget=settings.budget) if settings.budget else GateTarget(max_drop=settings.max_drop)


def resolve_gate_target(info: ModelInfo, target: GateTarget) -> tuple[ModelInfo, int | None]:
    """Return the header of the model under `target`, and the index of the point of `gate_curve` that its gates take.

    The index is None if the thresholds of the clip gates stay as they are. Raises VigatError if the model does not
    store what `target` needs.
    """
    target.validate_values()
    if target.is_default or target == get_trained_target(info):
        return info, None
    if info.segment_detector:
        return _select_detector_gate(info, target), None
    if not (info.gates == "confidence" and info.gate_curve):
        raise VigatError(f"{target.format_option()} cannot be applied: {_describe_missing_curve(info, target)}")
    if target.budget is None:
        index = choose_within_drop(info.gate_curve, target.max_drop or 0)
        if _prefers_trained_gates(info, target.max_drop or 0, info.gate_curve[index]):
            return info, None
    elif info.costs:
        index = choose_within_budget([point.gmacs_per_video or 0 for point in info.gate_curve], target.budget)
    else:
        raise VigatError(UNKNOWN_COST_MESSAGE)
    return _select_curve_point(info, target, info.gate_curve[index]), index


def _prefers_trained_gates(info: ModelInfo, max_drop: float, point: GatePoint) -> bool:
    """Return whether the model's own gates are within `max_drop`, and cost less than `point`.

    Training gives the first gate a threshold of its own, which can be cheaper than any point of the curve.
    """
    trained_drop = get_trained_target(info).max_drop
    trained_cost = info.gate_report["gmacs_per_video"] or 0
    return trained_drop is not None and trained_drop <= max_drop and trained_cost < (point.gmacs_per_video or 0)


def _select_curve_point(info: ModelInfo, target: GateTarget, point: GatePoint) -> ModelInfo:
    """Return `info` with `target` as its gate settings, and with the results of `point` as its report."""
    changes = {"budget": target.budget} if target.budget else {"budget": None, "max_drop": target.max_drop}
    recipe = info.recipe.model_copy(update={"gates": info.recipe.gates.model_copy(update=changes)})
    shared_keys = ("kind", "idle_streams", "held_out_videos", "last_step_accuracy", "gmacs_by_step")
    report = {key: info.gate_report[key] for key in shared_keys} | {
        "accuracy": point.accuracy,
        "estimated_drop": point.drop_bound,
        "share_leaving": point.exit_fractions,
        "gmacs_per_video": point.gmacs_per_video,
    }
    return info.model_copy(update={"recipe": recipe, "gate_report": report})


def _select_detector_gate(info: ModelInfo, target: GateTarget) -> ModelInfo:
    """Return `info` with the highest uncertainty threshold whose held-out drop is at most `target.max_drop`."""
    detector = info.segment_detector
    assert detector and info.recipe.events
    if target.max_drop is None:
        raise VigatError(
            "--budget does not apply to a model of recordings or of untrimmed videos, whose cost depends on a video's "
            "duration. To lower that cost, raise --max-drop."
        )
    events = info.recipe.events.model_copy(update={"max_drop": target.max_drop})
    changes = {
        "recipe": info.recipe.model_copy(update={"events": events}),
        "temporal_detector": detector.select_gate(target.max_drop),
    }
    return info.model_copy(update=changes)


def _describe_missing_curve(info: ModelInfo, target: GateTarget) -> str:
    if info.default_false_reject_percent is not None:
        return "a model that is made from class names has no held-out videos. Omit the option."
    if not info.is_trained_locally:
        return "an imported head has no held-out videos. Omit the option, or train a head with `run`."
    if info.gates == "confidence":
        cause = "the model is from an earlier release, which stored no held-out results for other thresholds"
    else:
        cause = "the model has no confidence gates"
    return (
        f"{cause}. In the workdir that trained it, run `train-gates {target.format_option()}`. The new model then "
        "accepts other values without that workdir."
    )
