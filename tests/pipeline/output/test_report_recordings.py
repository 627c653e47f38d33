"""The report of recordings in a headless browser, from rows with known misses and false alarms."""

import json

import pytest
from playwright.sync_api import expect

from pipeline.output import report
from pipeline.output.directory import OutputDirectory
from tests.support.random_models import make_random_model
from tests.support.recording_rows import make_recording_row, make_threshold_row
from vigat.temporal.events import Event
from vigat.temporal.metrics import score_timelines, split_recording

pytestmark = pytest.mark.slow

WALK = "<b>walk</b> across the room"
CLASSES = ["fall", WALK]
DURATION = 200
RECORDINGS = {  # the true events, the predicted events, and the annotated intervals
    "day.mp4": (
        [Event(WALK, 10, 90), Event("fall", 100, 103), Event("fall", 120, 123)],
        [Event(WALK, 12, 88, 0.9), Event(WALK, 100, 104, 0.5), Event("fall", 120, 124, 0.8), Event("fall", 170, 174)],
        [(0, 150)],
    ),
    "empty.mp4": ([], [], [(0, DURATION)]),
    "night.mp4": ([Event(WALK, 50, 55)], [Event("fall", 20, 22, 0.45)], [(0, DURATION)]),
}


@pytest.fixture(scope="module")
def report_paths(tmp_path_factory):
    """The paths of the page and of the JSON file."""
    rows = []
    timelines = []
    for id, (true_events, events, intervals) in RECORDINGS.items():
        row = make_recording_row(id, events, DURATION, (130, 140) if id == "day.mp4" else (0, 0))
        rows.append(row | {"truth": []} | report.mark_recording(true_events, events, intervals))
        timelines += split_recording(true_events, events, intervals)
    span_row = {"id": "day.mp4@100-103", "label": "fall", "scores": {"fall": 0.9}, "recording": "day.mp4"}
    summary = {
        **dict.fromkeys(("backbone", "detector", "faithfulness")),
        **{key: [] for key in ("warnings", "failed", "exits")},
        "title": "recordings",
        "evaluated": 1,
        "top1": 100.0,
        "balanced_accuracy": 100.0,
        "timelines": score_timelines(timelines, CLASSES),
        "thresholds": list(map(make_threshold_row, CLASSES)),
    }
    info = make_random_model({}).info.model_copy(update={"classes": CLASSES})
    return report.write_report(OutputDirectory(tmp_path_factory.mktemp("report")), summary, [*rows, span_row], info)


@pytest.fixture
def page(report_paths, open_report):
    return open_report(report_paths[0])


def test_metrics_and_marks_agree_with_json(page, report_paths):
    data = json.loads(report_paths[1].read_text())
    metrics = data["timelines"]
    assert (metrics["events"], metrics["misses"], metrics["false_alarms"]) == (4, 2, 2)
    scores = [f"{metrics[key]:.1f}" for key in ("f1_25", "f1_50", "map")]
    expect(page.locator("#event-metrics dd")).to_have_text(["2 of 4", "2", "2", *scores, "1.7%"])
    expect(page.locator("article h2")).to_have_text(list(RECORDINGS))
    for class_metrics in metrics["by_class"]:
        label = class_metrics["class"]
        cells = page.locator("#by-class tr", has_text=label).locator("td").all_inner_texts()
        assert cells[1:5] == [str(class_metrics[key]) for key in ("events", "found", "misses", "false_alarms")]
        expect(page.locator(".ground-truth .miss", has_text=label)).to_have_count(class_metrics["misses"])
        expect(page.locator(".predicted .false_alarm", has_text=label)).to_have_count(class_metrics["false_alarms"])
    for row, card in zip(data["predictions"], page.locator("article").all(), strict=False):
        track_box = card.locator(".predicted").bounding_box()
        for key, selector in (("true_events", ".track .miss"), ("scored_events", ".track .false_alarm")):
            offsets = [mark.bounding_box()["x"] - track_box["x"] for mark in card.locator(selector).all()]
            expected_starts = [event["start"] for event in row[key] if not event["matched"]]
            starts = [DURATION * offset / track_box["width"] for offset in offsets]
            assert starts == pytest.approx(expected_starts, abs=0.5)
    expect(page.locator(".track .unknown")).to_have_attribute("title", "unknown, 2:10.0 to 2:20.0")
    expect(page.locator(".track .unannotated")).to_have_attribute("title", "not annotated, 2:30.0 to 3:20.0")


def test_curve_marks_threshold_in_use(page):
    figure = page.locator("#curves figure").first
    expect(figure).to_contain_text("threshold 0.400: recall 60.0%, precision 75.0%, 6.5 false alarms per hour")
    marker = figure.locator("circle")
    points = figure.locator("polyline").get_attribute("points").split()
    assert points.index(f"{marker.get_attribute('cx')},{marker.get_attribute('cy')}") == 1


def test_filters_select_errors_and_restrict_steps(page):
    page.select_option("[name=result]", label="no errors")
    expect(page.locator("article h2")).to_have_text(["empty.mp4"])
    page.select_option("[name=result]", label="false alarms")
    expect(page.locator("#count")).to_have_text("2 of 3 recordings: 0 misses, 2 false alarms")
    page.get_by_role("button", name="fall, misses: 1").click()
    expect(page.locator("#count")).to_have_text("1 of 3 recordings: 1 miss, 0 false alarms")
    expect(page.locator(".track button:not(.filtered-out)")).to_have_text(["fall"])
    page.keyboard.press("n")
    expect(page.locator("dialog h2")).to_have_text("fall: miss")
    expect(page.locator("#step-counter")).to_have_text("1 of 1")


def test_keys_step_through_events_and_errors_across_recordings(page):
    steps = [
        ("n", f"{WALK}: correct detection", "day.mp4, 0:12.0 to 1:28.0, 90%"),
        ("e", "fall: miss", "day.mp4, 1:40.0 to 1:43.0"),
        ("e", f"{WALK}: false alarm", "day.mp4, 1:40.0 to 1:44.0, 50%"),
        ("e", "fall: false alarm", "night.mp4, 0:20.0 to 0:22.0, 45%"),
        ("ArrowLeft", "fall: detection", "day.mp4, 2:50.0 to 2:54.0, >99%"),  # not annotated, so no false alarm
        ("Shift+E", f"{WALK}: false alarm", "day.mp4, 1:40.0 to 1:44.0, 50%"),
        ("e", "fall: false alarm", "night.mp4, 0:20.0 to 0:22.0, 45%"),
        ("ArrowRight", f"{WALK}: miss", "night.mp4, 0:50.0 to 0:55.0"),
        ("n", f"{WALK}: miss", "night.mp4, 0:50.0 to 0:55.0"),  # the last
    ]
    history_length = page.evaluate("history.length")
    for key, *expected_texts in steps:
        page.keyboard.press(key)
        expect(page.locator("dialog header > *")).to_have_text(expected_texts)
    page.keyboard.press("Escape")
    expect(page.locator(".track .miss").last).to_be_focused()
    assert page.evaluate("history.length") == history_length + 1
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()


def test_timeline_is_readable_on_narrow_screen(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    card = page.locator("article").first
    expect(card.locator(".timeline-legend li")).to_contain_text([WALK, "fall", "miss", "false", "unknown", "not annot"])
    expect(card.locator(".time-axis span").nth(1)).to_have_text("0:15")
    visible_count = 0
    for bar in card.locator(".track button").all():
        bar_box = bar.bounding_box()
        name_box = bar.locator(".bar-label span").bounding_box()
        is_visible = name_box["y"] < bar_box["y"] + bar_box["height"]
        assert not is_visible or name_box["x"] + name_box["width"] <= bar_box["x"] + bar_box["width"]
        assert bar_box["width"] >= 14
        visible_count += is_visible
    assert visible_count == 2
    card.get_by_text("Events as a list").click()
    expect(card.locator(".event-list li")).to_have_count(5)
