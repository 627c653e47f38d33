"""Each class's curve of held-out matches and false alarms, and the threshold that maximises F1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from vigat.temporal.info import ClassCurve
from vigat.temporal.metrics import LOOSE_IOU, STRICT_IOU, TimelinePair, mark_events

MAX_CURVE_POINTS = 100
THRESHOLD_GRID = np.geomspace(0.01, 0.9, 80)
SCORE_UNCERTAINTY = 0.25  # in log probability. Smoothing F1 by it keeps a few events from deciding the threshold
PLATT_PRIOR = (1.5, 2.5)  # the mean of a normal prior with a variance of 1, for the slope and the intercept
MIN_PLATT_SLOPE = 0.5  # it keeps the ranking
# Divided by the root of the number of events, this is about the standard error of the log probability below which a
# tenth of them score: 1.7 times their standard deviation, which is taken to be 1.
RECALL_MARGIN = 1.7
SHRINKAGE_EVENT_COUNT = 50  # a class with this many events gets a threshold halfway between its own and the common one


class RankedDetections(NamedTuple):
    """One class's detections, most probable first."""

    event_count: int
    probabilities: np.ndarray
    is_loose_match: np.ndarray
    is_strict_match: np.ndarray

    def count_f1_terms(self) -> np.ndarray:
        """Return the numerator and denominator (2×THRESHOLD_GRID) of the smoothed F1, averaged over both IoUs."""
        ratios: np.ndarray = self.probabilities / THRESHOLD_GRID[:, None]
        acceptances = expit(np.log(ratios) / SCORE_UNCERTAINTY)
        match_counts = self.is_loose_match.astype(int) + self.is_strict_match
        return np.stack([acceptances @ match_counts, acceptances.sum(1) + self.event_count])


def rank_detections(timelines: Sequence[TimelinePair], classes: Sequence[str]) -> list[RankedDetections]:
    """Return, for each class, the `predicted_events` of all `timelines` with their matches."""
    rows: dict[str, list[tuple[float, ...]]] = {label: [] for label in classes}
    for timeline in timelines:
        events = timeline.predicted_events
        loose_marks, strict_marks = (
            mark_events(timeline.true_events, events, iou)[1] for iou in (LOOSE_IOU, STRICT_IOU)
        )
        for event, *marks in zip(events, loose_marks, strict_marks, strict=True):
            rows[event.label].append((event.probability, *marks))
    true_labels = [event.label for timeline in timelines for event in timeline.true_events]
    rankings = []
    for label in classes:
        table = np.array(sorted(rows[label], key=lambda row: -row[0])).reshape(-1, 3)
        rankings.append(RankedDetections(true_labels.count(label), table[:, 0], table[:, 1] > 0, table[:, 2] > 0))
    return rankings


def compute_best_f1(rankings: Sequence[RankedDetections]) -> float:
    """Return the highest smoothed F1, in percent, that one threshold for all classes gives."""
    numerators, denominators = np.sum([ranking.count_f1_terms() for ranking in rankings], 0)
    return 100 * float((numerators / denominators.clip(1e-9)).max())


def _find_best_log_threshold(f1_terms: np.ndarray) -> float | None:
    numerators, denominators = f1_terms
    # A prior of one false alarm, at any probability. Without any held-out ones, the lowest threshold would always win.
    denominators = denominators + np.linspace(1, 0, len(THRESHOLD_GRID))
    return float(np.log(THRESHOLD_GRID[(numerators / denominators).argmax()])) if numerators.any() else None


def choose_default_thresholds(rankings: Sequence[RankedDetections]) -> list[float]:
    """Return each class's threshold of best F1. The fewer its events, the nearer that is to the common threshold."""
    terms = [ranking.count_f1_terms() for ranking in rankings]
    common = _find_best_log_threshold(np.sum(terms, 0)) or np.log(0.5)
    thresholds = []
    for ranking, class_terms in zip(rankings, terms, strict=True):
        own_weight = ranking.event_count / (ranking.event_count + SHRINKAGE_EVENT_COUNT)
        own = _find_best_log_threshold(class_terms) or common
        thresholds.append(round(float(np.exp(own_weight * own + (1 - own_weight) * common)), 4))
    return thresholds


def fit_platt_scaling(rankings: Sequence[RankedDetections]) -> tuple[float, float]:
    """Return the slope and intercept that map a detection's log score to the log-odds that it has a match."""
    log_scores = np.log(np.concatenate([ranking.probabilities for ranking in rankings]))
    is_match = np.concatenate([ranking.is_loose_match for ranking in rankings])

    def compute_loss(parameters: np.ndarray) -> float:
        logits = parameters[0] * log_scores + parameters[1]
        return float(
            np.logaddexp(0, np.where(is_match, -logits, logits)).sum() + np.square(parameters - PLATT_PRIOR).sum() / 2
        )

    slope, intercept = minimize(compute_loss, np.array(PLATT_PRIOR), bounds=[(MIN_PLATT_SLOPE, None), (None, None)]).x
    return float(slope), float(intercept)


def build_curve(ranking: RankedDetections, default_threshold: float) -> ClassCurve:
    """Return the counts at the probability of each match, at a margin below the lowest, and at `default_threshold`."""
    thresholds = np.unique(ranking.probabilities[ranking.is_loose_match])
    if len(thresholds) > MAX_CURVE_POINTS:
        thresholds = thresholds[np.linspace(0, len(thresholds) - 1, MAX_CURVE_POINTS).round().astype(int)]
    recall_factor = float(np.exp(-RECALL_MARGIN / max(1, ranking.event_count) ** 0.5))
    thresholds = np.union1d(thresholds, [*recall_factor * thresholds[:1], default_threshold])[::-1]
    detection_counts = np.searchsorted(-ranking.probabilities, -thresholds, "right")
    match_counts = np.append(0, ranking.is_loose_match.cumsum())[detection_counts]
    return ClassCurve(
        event_count=ranking.event_count,
        thresholds=thresholds.tolist(),
        match_counts=match_counts.tolist(),
        false_alarm_counts=(detection_counts - match_counts).tolist(),
        default_threshold=default_threshold,
        recall_factor=recall_factor,
    )
