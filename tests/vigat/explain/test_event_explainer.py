"""The explanation of a recording, from attributions with a known peak."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.recording_rows import make_recording_row
from vigat.explain.event_explainer import MAX_EVENTS_WITH_OBJECTS, explain_recording, rank_events, select_top_points
from vigat.temporal.attribution import EventAttribution
from vigat.temporal.events import Event
from vigat.video import Clip
from vigat.video.source import VideoSource

STEP = 0.5
ROWS = {
    "frames": {"areas": np.array([[0.1, 0, 0.9, 1]])},  # the video has black borders at its sides
    "mover_motion": {"presence": np.array([0.9]), "boxes": np.array([[0.5, 0.5, 1, 1]])},
    "detect": {
        "boxes": np.array([[[0, 0, 0.4, 0.4], [0.7, 0.5, 1, 1]]]),
        "scores": np.array([[0.99, 0.9]]),
        "labels": np.array([[0, 0]]),
    },
}


class FakeExtractor:
    """Returns ROWS for any position, and records each request's stream and time."""

    def __init__(self, has_pixels=True):
        self.store = SimpleNamespace(has_pixels=has_pixels)
        self.pretrained = SimpleNamespace(recipe=SimpleNamespace(frames=SimpleNamespace(may_crop=True)))
        self.requests = []

    def extract(self, requests):
        [(stream, positions_by_page)] = requests.items()
        [(page, [position])] = positions_by_page.items()
        self.requests.append((stream, page.clip.start + (position + 0.5) * STEP))
        return {stream: {page: ROWS[stream]}}

    def release_sources(self, sources):
        pass


def make_attribution(event, streams=("global", "layout_motion")):
    """Return attributions for 4 points. The second stream supports the third point, in the bottom right cell."""
    by_point = dict(zip(streams, np.array([[0.1, 0, 0, 0], [-0.5, -0.5, 3, -0.5]]), strict=True))
    cell_maps = np.zeros((4, 3, 4))
    cell_maps[2, 2, 3] = 3
    by_cell = {"layout_motion": cell_maps} if "layout_motion" in streams else {}
    return EventAttribution(event, round(event.start / STEP) + np.arange(4), by_point, by_cell)


def explain_row(row, attributions, extractor, thorough=False):
    recipe = SimpleNamespace(events=SimpleNamespace(step=STEP))
    model = SimpleNamespace(info=SimpleNamespace(recipe=recipe, detector_names=["person"]))
    source = VideoSource(Clip("day.mp4"))
    explained = explain_recording(model, extractor, source, row | {"attributions": attributions}, thorough)
    return json.loads(json.dumps(explained))["explanation"]


def test_each_event_has_its_own_time_and_region():
    events = [Event("walk", 2, 4, 0.5), Event("fall", 40, 42, 0.9)]
    extractor = FakeExtractor()
    explanation = explain_row(make_recording_row("day", events, 60), list(map(make_attribution, events)), extractor)
    assert [entry["sentence"] for entry in explanation["events"]] == [
        "Walk, because of how things move between 3.0 and 3.5 s.",
        "Fall, because of how things move between 41.0 and 41.5 s.",
    ]
    assert explanation["events"][1].items() <= explanation.items()
    assert explanation["reliance"] == {"look": 0.1, "motion": 1.5}
    [frame] = explanation["frames"]
    assert frame["time"] == 41.25
    assert frame["region"] == pytest.approx([0.7, 2 / 3, 0.9, 1], abs=1e-3)
    assert extractor.requests == [("frames", 41.25)]


def test_objects_are_detected_only_for_most_probable_events():
    events = [Event("fall", 4 * index, 4 * index + 2, index / 100) for index in range(100)]
    extractor = FakeExtractor()
    row = make_recording_row("day", events, 400)
    entries = explain_row(row, list(map(make_attribution, events)), extractor, thorough=True)["events"]
    detection_times = [time for stream, time in extractor.requests if stream == "detect"]
    assert sorted(detection_times) == [event.start + 1.25 for event in events[-MAX_EVENTS_WITH_OBJECTS:]]
    assert [box["slot"] for box in entries[-1]["frames"][0]["objects"]] == [1]
    assert "how the person moves" in entries[-1]["sentence"]
    assert "heat" in entries[0]["frames"][0]


def test_region_is_omitted_if_other_streams_give_attribution():
    event = Event("fall", 2, 4)
    attribution = make_attribution(event)
    attribution.by_point["global"][2] = 30
    explanation = explain_row(make_recording_row("day", [event], 9), [attribution], FakeExtractor(), thorough=True)
    assert not explanation["frames"][0].keys() & {"region", "heat"}


def test_best_candidate_of_imported_features_is_explained_by_time():
    attribution = make_attribution(Event("fall", 2, 4, 0.1), ("imported-rgb", "imported-flow"))
    extractor = FakeExtractor(has_pixels=False)
    explanation = explain_row(make_recording_row("day", [], 9), [attribution], extractor, thorough=True)
    assert explanation["sentence"] == (
        "No event was found. The nearest is fall, because of the flow features between 3.0 and 3.5 s."
    )
    assert explanation["by_stream"] == {"rgb": 0.1, "flow": 1.5}
    assert explanation["events"] == extractor.requests == []


def test_unknown_recording_has_no_frames():
    explanation = explain_row(make_recording_row("day", [], 9, unknown_interval=(0, 9)), [], FakeExtractor())
    assert "blank, frozen or unlike" in explanation["sentence"]
    assert explanation["frames"] == []


@given(st.lists(st.integers(-3, 9), min_size=1, max_size=30))
def test_top_points_are_spaced_and_support_label(scores):
    first_index, *other_indices = indices = select_top_points(np.array(scores))
    assert scores[first_index] == max(scores)
    assert all(scores[index] > 0 for index in other_indices)
    assert (np.diff(sorted(indices)) >= len(scores) / 6).all()


def test_event_at_span_ranks_before_more_probable_ones():
    events = [{"start": start, "end": start + 1, "probability": 0.1 * start} for start in (1, 2, 3)]
    assert rank_events({"events": events, "span": [1, 2]}) == [0, 2, 1]
    assert rank_events({"events": events}) == [2, 1, 0]


def test_event_shows_mover_that_supports_it():
    event = Event("falling", 10, 12, 0.9)
    attribution = make_attribution(event, ("global", "mover_motion"))
    row = {"events": [event._asdict()], "timeline": [{"start": 0, "end": 60}]}
    [entry] = explain_row(row, [attribution], FakeExtractor(), thorough=True)["frames"][0]["objects"]
    assert (entry["named_by"], entry["score"], entry["box"]) == ("motion", 3, [0.5, 0.5, 0.9, 1])
