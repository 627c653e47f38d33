"""Each class's threshold, chosen from its held-out curve."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

from vigat.temporal.info import ClassCurve, SegmentDetectorInfo

UNREACHABLE_THRESHOLD = 1.001  # no candidate has this probability
MARGIN_RECALL = 50  # percent: a higher target depends on the weakest held-out events, and gets a margin


class OperatingPoint(NamedTuple):
    """What the user asks of every class. With neither, the thresholds maximise F1."""

    target_recall: float | None = None  # in percent
    max_false_alarms_per_hour: float | None = None  # it takes precedence

    @property
    def is_default(self) -> bool:
        return self == OperatingPoint()


def choose_threshold(curve: ClassCurve, hours: float, operating_point: OperatingPoint) -> float:
    """Return the threshold for `operating_point`, or the nearest that the curve has. `hours` were held out."""
    target_recall, max_false_alarms_per_hour = operating_point
    if operating_point.is_default or not curve.thresholds:
        return curve.default_threshold
    index = len(curve.thresholds) - 1
    if target_recall is not None:
        # A new event scores above the k-th best of n held-out ones with the probability k / (n + 1).
        match_count = ceil(target_recall / 100 * (curve.event_count + 1))
        index = min(index, bisect_left(curve.match_counts, match_count))
        min_threshold = curve.thresholds[index] * (curve.recall_factor if target_recall > MARGIN_RECALL else 1)
        index = sum(threshold >= min_threshold for threshold in curve.thresholds) - 1
    if max_false_alarms_per_hour is not None:
        index = min(index, bisect_right(curve.false_alarm_counts, max_false_alarms_per_hour * hours) - 1)
    return curve.thresholds[index] if index >= 0 else UNREACHABLE_THRESHOLD


def choose_thresholds(
    info: SegmentDetectorInfo, classes: Sequence[str], operating_point: OperatingPoint
) -> dict[str, float]:
    thresholds = [choose_threshold(curve, info.held_out_hours, operating_point) for curve in info.curves]
    return dict(zip(classes, thresholds, strict=True))


def _describe_curve_point(curve: ClassCurve, hours: float, threshold: float) -> dict[str, float | None]:
    """Return the held-out metrics at the curve's lowest threshold that is at least `threshold`."""
    index = sum(curve_threshold >= threshold for curve_threshold in curve.thresholds)
    match_count = [0, *curve.match_counts][index]
    false_alarm_count = [0, *curve.false_alarm_counts][index]
    detection_count = match_count + false_alarm_count
    return {
        "threshold": threshold,
        "recall": 100 * match_count / curve.event_count if curve.event_count else None,
        "precision": 100 * match_count / detection_count if detection_count else None,
        "false_alarms_per_hour": false_alarm_count / hours,
    }


def describe_thresholds(
    info: SegmentDetectorInfo, classes: Sequence[str], operating_point: OperatingPoint
) -> list[dict[str, Any]]:
    """Return the `thresholds` entry of a command's result."""
    hours = info.held_out_hours
    return [
        {
            "class": label,
            "events": curve.event_count,
            **_describe_curve_point(curve, hours, choose_threshold(curve, hours, operating_point)),
            "curve": [_describe_curve_point(curve, hours, threshold) for threshold in curve.thresholds],
        }
        for label, curve in zip(classes, info.curves, strict=True)
    ]
