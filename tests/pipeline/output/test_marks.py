"""The marks of misses and false alarms in a report."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipeline.output.report.marks import build_bars, mark_recording
from vigat.temporal.events import Event
from vigat.temporal.metrics import score_timelines, split_recording

EVENTS = st.builds(
    lambda label, start, duration, probability: Event(label, start, start + duration, probability),
    st.sampled_from("ab"),
    st.integers(0, 30),
    st.integers(1, 12),
    st.sampled_from([0.3, 0.6, 0.9]),
)
INTERVALS = st.sampled_from([[(0, 50)], [(5, 20)], [(0, 10), (12, 25), (25, 50)]])


@given(st.lists(EVENTS, max_size=8), st.lists(EVENTS, max_size=8), INTERVALS)
def test_bars_agree_with_metrics(true_events, predicted_events, intervals):
    row = {"events": [event._asdict() for event in predicted_events]}
    bars = build_bars(row | mark_recording(true_events, predicted_events, intervals))
    counts = Counter((bar["label"], bar["outcome"]) for bar in bars)
    for metrics in score_timelines(split_recording(true_events, predicted_events, intervals), "ab")["by_class"]:
        assert counts[metrics["class"], "miss"] == metrics["misses"]
        assert counts[metrics["class"], "false_alarm"] == metrics["false_alarms"]
        assert counts[metrics["class"], "match"] == 2 * (metrics["events"] - metrics["misses"])
    assert {bar["event"] for bar in bars if bar["track"] == "predicted"} == set(range(len(predicted_events)))
