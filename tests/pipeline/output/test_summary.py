"""The summary of counts and durations, its agreement with true events, and the ethogram."""

from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.datasets.file_listing import scan_directory_tree
from pipeline.output import ethogram
from pipeline.output.agreement import Annotation, compute_agreement, compute_icc, format_agreement, pair_measures
from pipeline.output.directory import OutputDirectory
from pipeline.output.events import RecordingEvents, group_events_by_recording
from pipeline.output.summary import write_summary
from tests.support.commands import read_csv_rows
from tests.support.recording_rows import make_recording_row, make_searched_row
from vigat.temporal.events import Event

SPECIAL_LABEL = r"=$\走$"  # a spreadsheet formula, and invalid mathtext
CLOCK = "2024-05-01T22:00:00"
EVENTS = st.lists(st.builds(Event, st.sampled_from("ab"), st.integers(0, 9), st.integers(10, 20)), max_size=4)


def make_recordings(event_lists):
    return [
        RecordingEvents(*[str(index)] * 2, events, str(index), [(0, 20)]) for index, events in enumerate(event_lists)
    ]


@pytest.mark.slow
def test_summary_has_row_for_each_recording_and_class(tmp_path):
    events = [Event("walk", 2, 5), Event(SPECIAL_LABEL, 5, 6), Event("walk", 10, 12)]
    window_row = make_recording_row("windows", [Event("walk", 0, 5)], 20, unknown_interval=(5, 20))
    del window_row["rows_read"]
    rows = [
        make_recording_row("day", events, 30, unknown_interval=(20, 30)) | {"clock_start": CLOCK},
        make_recording_row("black", [], 8, unknown_interval=(0, 8)),
        window_row,
        make_searched_row("searched", Event("walk", 1, 2), 60),
    ]
    recordings = group_events_by_recording(rows, {row["id"]: f"/videos/{row['id']}.mp4" for row in rows})
    annotations = {"/videos/day.mp4": Annotation([Event("run", 25, inf), Event("walk", 2, 6)], [(0, 30)])}
    result = write_summary(OutputDirectory(tmp_path / "out"), recordings, ["walk", SPECIAL_LABEL], annotations)

    summary_rows = read_csv_rows(result["summary_csv"])
    assert [row.pop("clock_start") for row in summary_rows] == [CLOCK] * 2 + [""] * 4
    assert [list(row.values()) for row in summary_rows] == [
        ["day", "walk", "2", "5.0", "2.5", "0.25", "2.0", "20.0", "10.0"],
        ["day", f"'{SPECIAL_LABEL}", "1", "1.0", "1.0", "0.05", "5.0", "20.0", "10.0"],
        ["black", "walk", "0", "0.0", "", "", "", "0.0", "8.0"],
        ["black", f"'{SPECIAL_LABEL}", "0", "0.0", "", "", "", "0.0", "8.0"],
        ["windows", "walk", "1", "5.0", "5.0", "0.25", "0.0", "20.0", "0.0"],
        ["windows", f"'{SPECIAL_LABEL}", "0", "0.0", "", "0.0", "", "20.0", "0.0"],
    ]
    assert [list(row.values())[1:] for row in read_csv_rows(result["agreement_csv"])] == [
        ["walk", "1", "2", "4.0", "5.0", "30"],
        [f"'{SPECIAL_LABEL}", "0", "1", "0.0", "1.0", "30"],
        ["run", "1", "0", "5.0", "0.0", "30"],
    ]
    assert result["agreement"]["by_class"][0]["count"]["icc"] is None
    assert "in 1 recording:" in format_agreement(result)[1]
    assert scan_directory_tree(tmp_path).videos == []  # the ethogram does not make its directory a video of one frame


def test_agreement_covers_only_scored_intervals():
    [recording] = make_recordings([[Event("a", 1, 9), Event("a", 12, 14)]])
    [pair] = pair_measures([recording], ["a"], {"0": Annotation([Event("a", 0, 2)], [(0, 3), (8, 10)])})
    assert pair[2:] == (1, 1, 2, 3, 5)


def test_icc_matches_published_example():
    # Shrout and Fleiss (1979), table 2.
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(ratings)) == pytest.approx(0.29, abs=0.005)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(st.tuples(EVENTS, EVENTS), min_size=3, max_size=5))
def test_agreement_is_symmetric_and_perfect_for_equal_events(event_pairs):
    def measure_agreement(true_lists, detected_lists):
        annotations = {str(index): Annotation(events, [(0, 20)]) for index, events in enumerate(true_lists)}
        return compute_agreement(pair_measures(make_recordings(detected_lists), "ab", annotations))["by_class"][0]

    first, second = zip(*event_pairs, strict=True)
    for measure in ("count", "seconds"):
        forward = measure_agreement(first, second)[measure]
        backward = measure_agreement(second, first)[measure]
        assert (forward["true"], forward["bias"]) == (backward["found"], -backward["bias"])
        assert forward["icc"] == pytest.approx(backward["icc"])
        assert forward["limits_of_agreement"][0] <= forward["bias"] <= forward["mean_absolute_error"]
        identical = measure_agreement(first, first)[measure]
        assert identical["limits_of_agreement"] == [0, 0]
        assert identical["icc"] in (None, pytest.approx(1))


@pytest.mark.parametrize(
    ("recording_count", "expected_texts", "legend_count"), [(2, "0ab1ab", 0), (3, "012", 1), (5, "0123", 1)]
)
def test_ethogram_row_count_is_bounded(monkeypatch, recording_count, expected_texts, legend_count):
    monkeypatch.setattr(ethogram, "MAX_ROWS", 4)
    figure = ethogram.draw_ethogram(make_recordings([[Event("b", 1, 2), Event("a", 3, 4)]] * recording_count), {})
    assert "".join(text.get_text() for text in figure.texts) == expected_texts
    assert len(figure.legends) == legend_count
    assert ("the first 4 of 5 recordings" in figure.axes[0].get_xlabel()) == (recording_count == 5)
