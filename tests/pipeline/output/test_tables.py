"""The terminal's text for recordings."""

from math import inf

from pipeline.datasets import Dataset, Recording, Video
from pipeline.datasets.types import SplitInterval
from pipeline.output import tables
from pipeline.output.event_tables import format_events, format_predictions
from pipeline.output.predictions import count_predictions
from pipeline.output.training import format_training
from pipeline.run_stats import RunStats
from tests.support.recording_rows import make_recording_row, make_threshold_row
from vigat.temporal.events import Event
from vigat.temporal.metrics import score_timelines, split_recording

EVENTS = [Event("fall", 2, 4, 0.9), Event("walk", 4, 9, 0.8), Event("walk", 20, 25, 0.7)]
ROWS = [
    make_recording_row("day.mp4", EVENTS, 30, unknown_interval=(10, 18)),
    make_recording_row("empty.mp4", [], 30),
]
INFERENCE_RESULT = {
    "exits": [],
    "evaluated": 0,
    "unknown": 1,
    "totals": count_predictions(ROWS),
    "backbone": "imported features",
    "detector": None,
    "predictions": "val.jsonl",
    "predictions_csv": "val.csv",
}


def format_text(result, *formatters):
    """Return the output of `formatters`, with single spaces."""
    return " ".join(word for formatter in formatters for line in formatter(result) for word in line.split())


def test_timeline_distinguishes_gap_from_unknown():
    text = format_text({"predictions": ROWS}, format_predictions)
    assert "day.mp4: 3 events: walk 2, fall 1 0.0 – 2.0 s (no event)" in text
    assert "10.0 – 18.0 s (unknown)" in text
    assert text.count("(unknown)") == 1
    assert "3 events in 2 recordings" in text


def test_unlabelled_recordings_are_counted_by_class():
    text = format_text(INFERENCE_RESULT, tables.format_inference, format_events)
    assert "walk 2 10.0 fall 1 2.0 8.0 s of 60.0 s are marked unknown." in text
    assert "20 GMACs per minute" in text
    assert "videos" not in text


def test_run_prints_thresholds_once_and_one_map():
    result = INFERENCE_RESULT | {
        "model": "model.safetensors",
        "blend_weights": [],
        "gates": {},
        "finder": {"events": 9, "f1_25": 80.0, "f1_50": 70.0, "gmacs_per_minute": None, "fraction_read": 0.4},
        "thresholds": [make_threshold_row("fall")],
        "timelines": score_timelines(split_recording(EVENTS, EVENTS, [(0, 30)]), ["fall", "walk"]),
        "detections_json": "detections.json",
        "evaluated": 3,
        "map": 12.3,  # of the spans
        "balanced_accuracy": 50.0,
    }
    text = format_text(result, format_training, tables.format_inference, format_events)
    assert text.count("fall 0.400 10 60.0 75.0 6.5") == 1
    assert "frame accuracy 100.0%, Cohen's kappa 1.00, edit score 100.0" in text
    assert "3 annotated spans" in text
    assert "reading 40% of the feature rows" in text
    assert "detections.json" in text
    assert "12.3" not in text
    del result["model"]  # as from `infer`
    assert "fall 0.400" in format_text(result, format_events)


def test_recordings_spans_and_events_are_counted_separately():
    recording = Recording("day.mp4", "/day.mp4", "day", tuple(EVENTS), (SplitInterval("train", 0, inf),))
    spans = [Video(f"day.mp4@{event.start}", "/day.mp4", "train", (event.label,), "day") for event in EVENTS]
    stats = RunStats()
    stats.add_videos(spans, {span.id: "corrupt" for span in spans})
    stats.add_recordings([recording.to_video()], {"day.mp4": "corrupt"})
    text = format_text(stats.build_summary(), tables.format_work, tables.format_failures)
    assert text.startswith("1 recording in ")
    assert "1 of 1 recording and 3 spans are missing or unreadable" in text
    dataset = Dataset(spans, ["fall", "walk"], False, [], recordings=[recording])
    assert tables.format_class_counts(dataset, list_all=False).endswith("train events: fall 1, walk 2")
