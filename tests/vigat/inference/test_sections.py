"""Merging the rows of a recording's sections."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tests.support.random_models import make_random_model
from vigat.inference.sections import Section, merge_section_rows
from vigat.temporal.events import Event, clip_events

INFO = make_random_model({}).info
SECTIONS = [Section(0, 20, 0), Section(20, 40, 15), Section(40, 60, 35)]
CONTEXT_SECONDS = 5


def make_row(section, events):
    """Return the row of a model that finds exactly the parts of `events` in the section and its context."""
    [visible_events] = clip_events(events, [(section.offset, section.end + CONTEXT_SECONDS)])
    return make_clip_row("a") | {
        "timeline": [],
        "events": [
            event._replace(start=event.start - section.offset, end=event.end - section.offset)._asdict()
            for event in visible_events
        ],
    }


def make_clip_row(label):
    return {
        "label": label,
        "unknown": not label,
        "scores": {"a": 0.9},
        "gmacs": 1,
        "frames_seen": 2,
        "frames_examined": 0,
    }


@given(st.sets(st.integers(0, 60), min_size=2, max_size=10))
def test_merged_events_are_those_of_the_whole_recording(boundaries):
    events = [Event("abc"[index % 3], *times) for index, times in enumerate(pairwise(sorted(boundaries)))]
    row = merge_section_rows(SECTIONS, [make_row(section, events) for section in SECTIONS], INFO)
    assert [Event(**event) for event in row["events"]] == events


def test_sections_that_disagree_on_an_end_give_one_event():
    rows = [make_row(SECTIONS[0], [Event("a", 12, 19.5)]), make_row(SECTIONS[1], [Event("a", 12, 20.5)])]
    assert merge_section_rows(SECTIONS[:2], rows, INFO)["events"] == [Event("a", 12, 20.5)._asdict()]


def test_failed_and_unknown_sections_are_one_unknown_segment():
    row = merge_section_rows(SECTIONS, [make_clip_row("a"), None, make_clip_row(None)], INFO)
    segments = [
        (segment["start"], segment["end"], segment["label"], "unknown" in segment) for segment in row["timeline"]
    ]
    assert (segments, row["frames_seen"]) == ([(0, 20, "a", False), (20, 60, None, True)], 4)
