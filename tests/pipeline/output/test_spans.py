"""The span that decided a long video's label, in the terminal, in files and in the report."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pipeline.output import event_tables, report
from pipeline.output.directory import OutputDirectory
from pipeline.output.events import group_events_by_recording, write_detections
from pipeline.output.predictions import count_predictions, encode_csv_header, encode_csv_rows
from tests.support.commands import read_csv_rows
from tests.support.datasets import load_recordings, write_empty_videos
from tests.support.random_models import make_random_model
from tests.support.recording_rows import make_recording_row, make_searched_row, make_video_level_row
from vigat.temporal.events import Event

ROWS = [
    make_video_level_row("a.mp4", "fall", [Event("walk", 5, 9, 0.9), Event("fall", 30, 34, 0.4)], 50),
    make_video_level_row("b.mp4", "normal", [], 50),
    make_searched_row("c.mp4", Event("walk", 12, 15, 0.75), 50),
]


def test_csv_has_one_line_for_each_video_and_reads_back_without_times(tmp_path):
    path = write_empty_videos(tmp_path) / "predictions.csv"
    path.write_bytes(encode_csv_header() + encode_csv_rows(ROWS, {}))
    cells = [(row["label"], row["span_start"], row["span_end"]) for row in read_csv_rows(path)]
    assert cells == [("fall", "30", "34"), ("normal", "", ""), ("walk", "12", "15")]
    dataset = load_recordings(path)
    assert ([video.labels for video in dataset.videos], dataset.recordings) == ([("fall",), ("normal",), ("walk",)], [])


def test_searched_span_is_an_event_and_has_candidates(tmp_path):
    recordings = group_events_by_recording(ROWS, {row["id"]: row["id"] for row in ROWS})
    assert [len(recording.events) for recording in recordings] == [2, 0, 1]
    path = Path(write_detections(OutputDirectory(tmp_path), ROWS)["detections_json"])
    assert json.loads(path.read_text())["results"]["c.mp4"] == [{"label": "walk", "score": 0.75, "segment": [12, 15]}]


def test_terminal_gives_label_and_span():
    lines = event_tables.format_predictions({"predictions": ROWS})
    assert [line.partition("  ")[0] for line in lines if not line.startswith(" ")] == [
        "a.mp4: fall from 30.0 to 34.0 s",
        "b.mp4: normal",
        "c.mp4: walk from 12.0 to 15.0 s",
    ]
    totals = count_predictions(ROWS)
    assert (totals["clips"], totals["untrimmed"], totals["recordings"], totals["events"]) == (3, 2, 0, 2)


@pytest.mark.slow
def test_report_marks_the_span_and_opens_it(open_report, tmp_path):
    summary = {
        **dict.fromkeys(("backbone", "detector", "faithfulness", "gmacs_per_video", "mean_global_frames")),
        **{key: [] for key in ("warnings", "failed", "exits")},
        "title": "untrimmed",
        "predicted": 4,
        "evaluated": 0,
    }
    windowed_row = make_recording_row("d.mp4", [Event("walk", 10, 40, 0.9)], 50) | {"span": [20, 25], "truth": []}
    del windowed_row["rows_read"]
    rows = [*(row | {"truth": ["fall"]} for row in ROWS), windowed_row]
    page = open_report(report.write_report(OutputDirectory(tmp_path), summary, rows, make_random_model({}).info)[0])
    expect(page.locator("article header :is(.correct, .incorrect)")).to_have_text(["✓ right", *["✗ truly fall"] * 2])
    expect(page.locator(".track .deciding")).to_have_count(3)
    assert page.locator(".track .deciding").first.evaluate("mark => mark.style.left") == "60%"
    expect(page.locator("p.span")).to_have_text(
        ["▶ Decided by 0:30.0 to 0:34.0", "▶ Decided by 0:12.0 to 0:15.0", "▶ “walk” decided by 0:20.0 to 0:25.0"]
    )
    page.locator("p.span button").first.click()
    expect(page.locator("#dialog-content header")).to_contain_text("a.mp4, 0:30.0 to 0:34.0")
