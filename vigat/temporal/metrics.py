"""Temporal detection metrics, which compare predicted events with true ones. F1 and mAP are in percent."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from vigat.temporal.events import Event, Interval, clip_events, find_overlaps
from vigat.temporal.segmentation_metrics import (
    Confusion,
    add_to_confusion,
    compute_accuracy,
    compute_background_error,
    compute_edit_score,
    compute_kappa,
    list_segment_labels,
)

LOOSE_IOU = 0.25  # an event with no match at this IoU is a miss or a false alarm
STRICT_IOU = 0.5
REPORTED_MAP_IOUS = [percent / 100 for percent in range(10, 100, 5)]  # the keys of `map_by_iou`
AVERAGED_MAP_IOUS = (0.3, 0.4, 0.5, 0.6, 0.7)  # `map` is the mean over these
WEAK_MAP_IOUS = ("0.1", "0.2", "0.3", "0.4", "0.5", "0.6", "0.7")  # `map_10_70`, for weakly supervised methods


class TimelinePair(NamedTuple):
    """The true and predicted events of one recording, or of an interval of one."""

    true_events: Sequence[Event]
    predicted_events: Sequence[Event]
    duration: float  # seconds
    candidates: Sequence[Event] | None = None  # the ranked detections for mAP; None means `predicted_events`
    interval_index: int = 0  # above 0, this pair continues the recording of the preceding one

    @property
    def ranked_events(self) -> Sequence[Event]:
        """The detections from which mAP is computed."""
        return self.predicted_events if self.candidates is None else self.candidates


def split_recording(
    true_events: Sequence[Event],
    predicted_events: Sequence[Event],
    intervals: Sequence[Interval],
    candidates: Sequence[Event] | None = None,
) -> list[TimelinePair]:
    """Return a `TimelinePair` for each of a recording's `intervals`, with the events and candidates clipped to it."""
    clipped_true = clip_events(true_events, intervals)
    clipped_predicted = clip_events(predicted_events, intervals)
    clipped_candidates = [None] * len(intervals) if candidates is None else clip_events(candidates, intervals)
    return [
        TimelinePair(
            clipped_true[index], clipped_predicted[index], max(0, end - start), clipped_candidates[index], index
        )
        for index, (start, end) in enumerate(intervals)
    ]


def compute_iou(first: Event, second: Event) -> float:
    intersection = min(first.end, second.end) - max(first.start, second.start)
    return intersection / (first.duration + second.duration - intersection) if intersection > 0 else 0.0


class _EventMatcher:
    """Matches the predicted events of one class to its true events, over all recordings."""

    def __init__(self) -> None:
        self.true_events: list[Event] = []
        self.predictions: list[Event] = []
        # For each prediction, the IoU and index of every true event that it overlaps, in descending order of IoU.
        self._overlaps: list[list[tuple[float, int]]] = []

    def add_recording(self, true_events: Sequence[Event], predictions: Sequence[Event]) -> None:
        overlaps = find_overlaps(
            [(event.start, event.end) for event in predictions], [(event.start, event.end) for event in true_events]
        )
        offset = len(self.true_events)
        for prediction, indices in zip(predictions, overlaps, strict=True):
            ious = [(compute_iou(prediction, true_events[index]), offset + index) for index in indices]
            self._overlaps.append(sorted(ious, key=lambda pair: -pair[0]))
        self.true_events += true_events
        self.predictions += predictions

    def _rank_predictions(self) -> list[int]:
        """Return the indices of `predictions`, most probable first."""
        return np.argsort([-event.probability for event in self.predictions], kind="stable").tolist()

    def _match_ranking(self, ranking: Sequence[int], min_iou: float) -> dict[int, int]:
        """Return the rank of the matching prediction for each matched index of `true_events`, by ascending rank."""
        ranks: dict[int, int] = {}
        for rank, prediction_index in enumerate(ranking):
            for iou, true_index in self._overlaps[prediction_index]:
                if iou < min_iou:
                    break
                if true_index not in ranks:
                    ranks[true_index] = rank
                    break
        return ranks

    def match_events(self, min_iou: float) -> list[tuple[int, int]]:
        """Return the matches as pairs of indices into `true_events` and `predictions`.

        Each prediction, most probable first, takes the unmatched true event of highest IoU, if that reaches `min_iou`.
        """
        ranking = self._rank_predictions()
        return [(true_index, ranking[rank]) for true_index, rank in self._match_ranking(ranking, min_iou).items()]

    def compute_average_precisions(self, min_ious: Sequence[float]) -> dict[float, float]:
        """Return the interpolated average precision at each of `min_ious`, as ActivityNet and THUMOS define it."""
        ranking = self._rank_predictions()
        average_precisions = {}
        for min_iou in min_ious:
            ranks = np.fromiter(self._match_ranking(ranking, min_iou).values(), int)
            precisions = np.arange(1, len(ranks) + 1) / (ranks + 1)
            interpolated_precisions = np.maximum.accumulate(precisions[::-1])
            average_precisions[min_iou] = 100 * float(interpolated_precisions.sum()) / len(self.true_events)
        return average_precisions


def _group_by_label(events: Sequence[Event]) -> defaultdict[str, list[Event]]:
    events_by_label = defaultdict(list)
    for event in events:
        events_by_label[event.label].append(event)
    return events_by_label


def _build_matchers(
    labels: Iterable[str], recordings: Iterable[tuple[Sequence[Event], Sequence[Event]]]
) -> dict[str, _EventMatcher]:
    """Return a matcher for each of `labels`, from the true and the predicted events of each of `recordings`."""
    matchers = {label: _EventMatcher() for label in labels}
    for true_events, predicted_events in recordings:
        true_by_label = _group_by_label(true_events)
        predicted_by_label = _group_by_label(predicted_events)
        for label in matchers.keys() & {*true_by_label, *predicted_by_label}:
            matchers[label].add_recording(true_by_label[label], predicted_by_label[label])
    return matchers


def mark_events(
    true_events: Sequence[Event], predicted_events: Sequence[Event], min_iou: float = LOOSE_IOU
) -> tuple[list[bool], list[bool]]:
    """Return whether each true event, and each predicted event, of one recording has a match at `min_iou`.

    Both lists are in input order. At the default `min_iou`, the False entries are the misses and the false alarms.
    """
    true_marks = [False] * len(true_events)
    predicted_marks = [False] * len(predicted_events)
    matchers = _build_matchers({event.label for event in true_events}, [(true_events, predicted_events)])
    for label, matcher in matchers.items():
        true_indices = [index for index, event in enumerate(true_events) if event.label == label]
        predicted_indices = [index for index, event in enumerate(predicted_events) if event.label == label]
        for true_index, predicted_index in matcher.match_events(min_iou):
            true_marks[true_indices[true_index]] = True
            predicted_marks[predicted_indices[predicted_index]] = True
    return true_marks, predicted_marks


def _compute_event_metrics(
    matchers: Sequence[_EventMatcher], average_precisions: Sequence[Mapping[float, float]], hours: float
) -> dict[str, Any]:
    """Return event counts, micro-averaged F1 and mAP for the classes of `matchers`. An undefined metric is None.

    `average_precisions` has an entry, by IoU, for each of those classes that has true events.
    """
    true_count = sum(len(matcher.true_events) for matcher in matchers)
    predicted_count = sum(len(matcher.predictions) for matcher in matchers)
    total_count = true_count + predicted_count
    loose_match_count = sum(len(matcher.match_events(LOOSE_IOU)) for matcher in matchers)
    strict_match_count = sum(len(matcher.match_events(STRICT_IOU)) for matcher in matchers)
    false_alarm_count = predicted_count - loose_match_count
    averaged_values = [by_iou[min_iou] for by_iou in average_precisions for min_iou in AVERAGED_MAP_IOUS]
    return {
        "events": true_count,
        "found": predicted_count,
        "f1_25": 200 * loose_match_count / total_count if total_count else None,
        "f1_50": 200 * strict_match_count / total_count if total_count else None,
        "map": float(np.mean(averaged_values)) if averaged_values else None,
        "misses": true_count - loose_match_count,
        "false_alarms": false_alarm_count,
        "false_alarms_per_hour": false_alarm_count / hours if hours else 0.0,
    }


def _compute_boundary_error(matchers: Iterable[_EventMatcher]) -> float | None:
    """Return the median absolute error of the matched events' starts and ends, in seconds."""
    errors = []
    for matcher in matchers:
        for true_index, predicted_index in matcher.match_events(LOOSE_IOU):
            true_event = matcher.true_events[true_index]
            prediction = matcher.predictions[predicted_index]
            errors += [prediction.start - true_event.start, prediction.end - true_event.end]
    return float(np.median(np.abs(errors))) if errors else None


def _score_segmentation(timelines: Sequence[TimelinePair]) -> dict[str, float | None]:
    """Return the metrics that treat each timeline as a label for every instant."""
    confusion: Confusion = defaultdict(float)
    sequences: list[tuple[list[str], list[str]]] = []  # the true and the predicted labels of each recording
    for timeline in timelines:
        add_to_confusion(confusion, timeline.true_events, timeline.predicted_events, timeline.duration)
        if not (timeline.interval_index and sequences):
            sequences.append(([], []))
        sequences[-1][0].extend(list_segment_labels(timeline.true_events))
        sequences[-1][1].extend(list_segment_labels(timeline.predicted_events))
    return {
        "gaps_called_events": compute_background_error(confusion),
        "frame_accuracy": compute_accuracy(confusion),
        "kappa": compute_kappa(confusion),
        "edit_score": compute_edit_score(sequences),
    }


def _compute_class_precisions(
    timelines: Sequence[TimelinePair], min_ious: Sequence[float]
) -> dict[str, dict[float, float]]:
    """Return the average precision at each of `min_ious`, for each label that has true events."""
    labels = sorted({event.label for timeline in timelines for event in timeline.true_events})
    matchers = _build_matchers(labels, [(timeline.true_events, timeline.ranked_events) for timeline in timelines])
    return {label: matcher.compute_average_precisions(min_ious) for label, matcher in matchers.items()}


def compute_mean_average_precision(timelines: Sequence[TimelinePair]) -> float:
    """Return only the `map` of `score_timelines`. `timelines` must have a true event."""
    class_precisions = _compute_class_precisions(timelines, AVERAGED_MAP_IOUS)
    return float(np.mean([list(by_iou.values()) for by_iou in class_precisions.values()]))


def score_timelines(timelines: Sequence[TimelinePair], classes: Sequence[str]) -> dict[str, Any]:
    """Return the `timelines` entry of a command's result: the metrics over all classes, and for each class.

    A true label that is not in `classes` is scored as an additional class.
    """
    extra_labels = {event.label for timeline in timelines for event in timeline.true_events}.difference(classes)
    labels = [*classes, *sorted(extra_labels)]
    matchers = _build_matchers(labels, [(timeline.true_events, timeline.predicted_events) for timeline in timelines])
    average_precisions = _compute_class_precisions(timelines, REPORTED_MAP_IOUS)
    map_by_iou = {
        f"{min_iou:g}": float(np.mean([by_iou[min_iou] for by_iou in average_precisions.values()]))
        for min_iou in (REPORTED_MAP_IOUS if average_precisions else ())
    }
    hours = sum(timeline.duration for timeline in timelines) / 3600
    class_rows = []
    for label, matcher in matchers.items():
        class_precisions = [average_precisions[label]] if matcher.true_events else []
        class_rows.append({"class": label, **_compute_event_metrics([matcher], class_precisions, hours)})
    return {
        "hours": hours,
        **_compute_event_metrics(list(matchers.values()), list(average_precisions.values()), hours),
        "map_10_70": fmean(map_by_iou[iou] for iou in WEAK_MAP_IOUS) if map_by_iou else None,
        "map_by_iou": map_by_iou,
        "boundary_error": _compute_boundary_error(matchers.values()),
        **_score_segmentation(timelines),
        "by_class": class_rows,
    }
