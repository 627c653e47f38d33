"""Held-out curves, and the thresholds that are chosen from them, compared with direct counts."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vigat.temporal.events import Event
from vigat.temporal.info import ClassCurve
from vigat.temporal.metrics import TimelinePair
from vigat.temporal.thresholds import OperatingPoint, choose_threshold, describe_thresholds
from vigat.training.curves import RankedDetections, build_curve, choose_default_thresholds, rank_detections

HOURS = 2


def make_ranking(match_probabilities, false_alarm_probabilities, missed_count=0):
    probabilities = np.array([*match_probabilities, *false_alarm_probabilities], float)
    order = np.argsort(-probabilities)
    is_match = order < len(match_probabilities)
    return RankedDetections(len(match_probabilities) + missed_count, probabilities[order], is_match, is_match)


probability_lists = st.lists(st.integers(1, 50).map(lambda value: value / 50), max_size=20)
rankings = st.builds(make_ranking, probability_lists, probability_lists, st.integers(1, 3))


def count_detections(ranking, threshold):
    """Return the numbers of matches and of false alarms at `threshold`."""
    is_match = ranking.is_loose_match[ranking.probabilities >= threshold]
    return is_match.sum(), (~is_match).sum()


def test_ranking_matches_each_event_once_and_by_class():
    predictions = [Event("a", 0, 4, 0.9), Event("a", 4, 10, 0.5), Event("b", 20, 30, 0.7)]
    timeline = TimelinePair([Event("a", 0, 10), Event("a", 20, 30)], predictions, 40)
    first, second, third = rank_detections([timeline], "abc")
    assert [ranking.event_count for ranking in (first, second, third)] == [2, 0, 0]
    assert (first.is_loose_match.tolist(), first.is_strict_match.tolist()) == ([True, False], [False, True])
    assert (second.is_loose_match.tolist(), third.probabilities.tolist()) == ([False], [])


@given(rankings, st.none() | st.integers(1, 100), st.none() | st.integers(0, 5))
def test_described_metrics_match_direct_counts(ranking, target_recall, max_rate):
    info = SimpleNamespace(curves=[build_curve(ranking, 0.33)], held_out_hours=HOURS)
    [row] = describe_thresholds(info, ["a"], OperatingPoint(target_recall, max_rate))
    assert (np.diff([point["threshold"] for point in row["curve"]]) < 0).all()
    for point in (row, *row["curve"]):
        match_count, false_alarm_count = count_detections(ranking, point["threshold"])
        detection_count = match_count + false_alarm_count
        assert point["recall"] == pytest.approx(100 * match_count / ranking.event_count)
        assert point["precision"] == (pytest.approx(100 * match_count / detection_count) if detection_count else None)
        assert point["false_alarms_per_hour"] == false_alarm_count / HOURS


@given(rankings)
def test_threshold_falls_with_target_recall_and_reaches_it_if_possible(ranking):
    curve = build_curve(ranking, 0.33)
    target_recalls = range(10, 101, 10)
    thresholds = [choose_threshold(curve, HOURS, OperatingPoint(target)) for target in target_recalls]
    assert thresholds == sorted(thresholds, reverse=True)
    for target, threshold in zip(target_recalls, thresholds, strict=True):
        match_count, _ = count_detections(ranking, threshold)
        assert match_count >= min(target / 100 * ranking.event_count, ranking.is_loose_match.sum())


@given(rankings, st.sampled_from([None, 100]), st.integers(0, 5))
def test_false_alarm_limit_holds_with_most_matches(ranking, target_recall, max_rate):
    threshold = choose_threshold(build_curve(ranking, 0.33), HOURS, OperatingPoint(target_recall, max_rate))
    match_count, false_alarm_count = count_detections(ranking, threshold)
    all_counts = [count_detections(ranking, probability) for probability in (2, *ranking.probabilities)]
    assert false_alarm_count <= max_rate * HOURS
    assert match_count == max(matches for matches, false_alarms in all_counts if false_alarms <= max_rate * HOURS)


@pytest.mark.parametrize(("match_probability", "false_alarm_probability"), [(0.9, 0.2), (0.15, 0.03)])
def test_default_threshold_separates_matches_from_false_alarms(match_probability, false_alarm_probability):
    ranking = make_ranking([match_probability] * 10, [false_alarm_probability] * 30)
    thresholds = choose_default_thresholds([ranking, make_ranking([], [])])
    assert all(false_alarm_probability < threshold < match_probability for threshold in thresholds)


def test_default_threshold_rejects_weak_candidates_without_held_out_false_alarms():
    [threshold] = choose_default_thresholds([make_ranking([0.95] * 8, [])])
    assert 0.1 < threshold < 0.7


@pytest.mark.parametrize(("event_count", "min_ratio", "max_ratio"), [(10, 0.5, 0.65), (1000, 0.9, 1)])
def test_recall_threshold_has_a_margin_that_shrinks_with_the_event_count(event_count, min_ratio, max_ratio):
    curve = build_curve(make_ranking(np.linspace(0.2, 0.9, event_count), []), 0.33)
    assert min_ratio < choose_threshold(curve, HOURS, OperatingPoint(100)) / 0.2 < max_ratio
    assert choose_threshold(curve, HOURS, OperatingPoint(0.01)) == 0.9


def test_stored_curve_without_a_recall_factor_has_no_margin():
    curve = ClassCurve(
        event_count=3,
        thresholds=[0.9, 0.8, 0.7, 0.6],
        match_counts=[1, 2, 3, 3],
        false_alarm_counts=[0] * 4,
        default_threshold=0.8,
    )
    assert choose_threshold(curve, HOURS, OperatingPoint(51)) == 0.7
