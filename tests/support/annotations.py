"""Write the files of annotation tools, and read them back as plain tuples."""

import json

import numpy as np
from hypothesis import strategies as st

from pipeline.annotations.context import AnnotationOptions, ReadContext, VideoInfo
from pipeline.annotations.reader import read_annotation_rows

LABELS = ("walk", "groom, front", "déjà vu", "跑")


@st.composite
def draw_events(draw, labels=LABELS, units_per_second=1000, max_gap=3000):
    """Return consecutive (label, start, end) events, at multiples of 1 / `units_per_second`. Some touch."""
    steps = st.tuples(st.sampled_from(labels), st.integers(0, max_gap), st.integers(1, max_gap))
    events = []
    end = 0
    for label, gap, length in draw(st.lists(steps, min_size=1, max_size=8)):
        start = end + gap
        end = start + length
        events.append((label, start / units_per_second, end / units_per_second))
    return events


def make_video_info(frame_count, frame_rate):
    return VideoInfo(np.arange(frame_count + 1) / frame_rate)


def read_rows(path, content, videos=None, **options):
    """Write `content`, which is text or JSON data, and return its rows. `videos` has the VideoInfo of each name."""
    if content is not None:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    videos = videos or {}
    context = ReadContext(
        path.parent,
        AnnotationOptions(**options),
        lambda source, names: next((name for name in names if name in videos), None),
        videos.get,
    )
    return read_annotation_rows(path, [], require_header=True, context=context)


def read_events(path, content, videos=None, **options):
    """Return the (name, label, start, end) of each event that `read_rows` gives."""
    rows = read_rows(path, content, videos, **options)
    return [(row.name, label, row.start, row.end) for row in rows for label in row.labels]


def make_boris_project(**observations):
    """Return a project with the point behavior `peck`, and with LABELS as state behaviors."""
    types = dict.fromkeys(LABELS, "State event") | {"peck": "Point event"}
    ethogram = {str(index): {"code": code, "type": kind} for index, (code, kind) in enumerate(types.items())}
    return {"behaviors_conf": ethogram, "observations": observations}


def make_observation(occurrences, lengths=None, offset=0, **fields):
    """Return an observation of the files in `lengths`. An occurrence is (time, behavior[, subject[, modifiers]])."""
    lengths = {"a.mp4": 60} if lengths is None else lengths
    padded_occurrences = [(*occurrence, "", "") for occurrence in occurrences]
    return {
        "type": "MEDIA" if lengths else "LIVE",
        "file": {"1": list(lengths)},
        "time offset": offset,
        "media_info": {"length": lengths},
        "events": [[entry[0], entry[2], entry[1], entry[3], ""] for entry in padded_occurrences],
    } | fields
