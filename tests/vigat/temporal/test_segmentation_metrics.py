"""Frame accuracy, Cohen's kappa and the edit score, against frame-wise reference implementations."""

from functools import cache
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vigat.temporal.events import Event
from vigat.temporal.metrics import TimelinePair, score_timelines, split_recording

FRAME_COUNT = 12
concurrent_events = st.lists(
    st.builds(
        lambda label, start, length: Event(label, start, start + length),
        st.sampled_from("abc"),
        st.integers(0, FRAME_COUNT - 4),
        st.integers(1, 4),
    ),
    max_size=5,
)
frame_labels = st.text("ab-", min_size=FRAME_COUNT, max_size=FRAME_COUNT)  # "-" is background


def get_frame_states(events):
    return [
        "".join(sorted({event.label for event in events if event.start <= frame < event.end}))
        for frame in range(FRAME_COUNT)
    ]


def convert_to_events(labels):
    return [Event(label, frame, frame + 1) for frame, label in enumerate(labels) if label != "-"]


@cache
def compute_levenshtein(first, second):
    if not (first and second):
        return len(first + second)
    return min(
        compute_levenshtein(first[1:], second) + 1,
        compute_levenshtein(first, second[1:]) + 1,
        compute_levenshtein(first[1:], second[1:]) + (first[0] != second[0]),
    )


@pytest.mark.slow
@given(st.lists(st.tuples(concurrent_events, concurrent_events), min_size=1, max_size=3))
def test_accuracy_and_kappa_match_scikit_learn(recordings):
    from sklearn.metrics import accuracy_score, cohen_kappa_score

    metrics = score_timelines([TimelinePair(*recording, FRAME_COUNT) for recording in recordings], "abc")
    true_states = [state for events, _ in recordings for state in get_frame_states(events)]
    predicted_states = [state for _, events in recordings for state in get_frame_states(events)]
    assert metrics["frame_accuracy"] == pytest.approx(100 * accuracy_score(true_states, predicted_states))
    has_one_state = len({*true_states, *predicted_states}) == 1
    expected_kappa = None if has_one_state else cohen_kappa_score(true_states, predicted_states)
    assert metrics["kappa"] == pytest.approx(expected_kappa, abs=1e-9)


@given(st.lists(st.tuples(frame_labels, frame_labels), max_size=3))
def test_edit_score_matches_frame_wise_definition(recordings):
    scores = []
    for recording in recordings:
        true, predicted = ("".join(label for label, _ in groupby(labels) if label != "-") for labels in recording)
        if true or predicted:
            scores.append(100 * (1 - compute_levenshtein(true, predicted) / max(len(true), len(predicted))))
    timelines = [TimelinePair(*map(convert_to_events, recording), FRAME_COUNT) for recording in recordings]
    expected = sum(scores) / len(scores) if scores else None
    assert score_timelines(timelines, "ab")["edit_score"] == pytest.approx(expected)


def test_overlapping_annotations_add_no_segment():
    timeline = TimelinePair([Event("a", 0, 5.1), Event("b", 5, 10)], [Event("a", 0, 5), Event("b", 5, 10)], 10)
    metrics = score_timelines([timeline], "ab")
    assert metrics["edit_score"] == 100
    assert metrics["frame_accuracy"] == pytest.approx(99)


def test_intervals_of_one_recording_share_one_edit_score():
    true_events = [Event("a", 0, 1), Event("b", 2, 3), Event("a", 4, 5), Event("b", 10, 11)]
    timelines = split_recording(true_events, true_events[:3], [(0, 6), (9, 12)])
    assert score_timelines(timelines, "ab")["edit_score"] == 75
