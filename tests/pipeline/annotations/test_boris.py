"""BORIS projects, and its tabular and aggregated exports."""

import csv
import gzip
import io
import json
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.annotations import (
    draw_events,
    make_boris_project,
    make_observation,
    make_video_info,
    read_events,
    read_rows,
)
from vigat.errors import VigatError

LENGTHS = {"a.mp4": 4.0, "b;1.mp4": 3.5, "c.mp4": 100.0}
OLD_AGGREGATED = """Observation id,Media file,Total length,Subject,Behavior,Behavior type,Start (s),Stop (s)
o,a.mp4,30,No focal subject,walk,STATE,1,2
o,b.mp4,30,No focal subject,peck,POINT,12.5,12.5
"""
OLD_AGGREGATED_EVENTS = [("a.mp4", "walk", 1, 2), ("b.mp4", "peck", 2.5, 2.5)]
TABULAR_HEADER = "Observation id,Source,Time offset (s),Subject,Behavior,Behavior type,Time\n"


def format_table(rows, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def divide_among_files(events):
    pieces = []
    for label, start, end in events:
        file_start = 0
        for name, length in LENGTHS.items():
            piece = round(max(start - file_start, 0), 3), round(min(end - file_start, length), 3)
            if piece[0] < piece[1]:
                pieces.append((name, label, *piece))
            file_start += length
    return sorted(pieces)


@settings(max_examples=20)
@given(draw_events(), st.sampled_from([0, -5.25, 3600]), st.sampled_from(",\t;"), st.integers(0, 9))
def test_project_and_exports_give_each_file_its_events(tmp_path_factory, events, offset, separator, seed):
    directory = tmp_path_factory.mktemp("boris")
    shifted_events = [(label, round(start + offset, 3), round(end + offset, 3)) for label, start, end in events]
    occurrences = [(time, label) for label, *times in shifted_events for time in times]
    header = ["Observation id", "Source", "Time offset (s)", "Media duration (s)", "Time", "Subject", "Behavior"]
    fields = ["o", f"player #1:{';'.join(LENGTHS)}|player #2:d.mp4", offset, "4.000;3.500;100.000|9.000", "noon", ""]
    instants = [
        [*fields, label, status, time]
        for label, *times in shifted_events
        for status, time in zip(("START", "STOP"), times, strict=True)
    ]
    random.Random(seed).shuffle(instants)
    spans = [[*fields, label, "STATE", start, end] for label, start, end in shifted_events]
    contents = {
        "tabular.csv": format_table([[*header, "Behavior type", "Time"], *instants], separator),
        "aggregated.csv": format_table([[*header, "Behavior type", "Start (s)", "Stop (s)"], *spans], separator),
        "project.boris": make_boris_project(o=make_observation(occurrences, LENGTHS, offset)),
    }
    for name, content in contents.items():
        assert sorted(read_events(directory / name, content)) == divide_among_files(events), name


def test_states_pair_by_subject_and_modifiers(tmp_path):
    occurrences = [(1, "walk", "a"), (2, "walk", "b"), (3, "walk", "a", "fast"), (4, "walk", "a")]
    project = make_boris_project(o=make_observation([*occurrences, (5, "walk", "b"), (6, "walk", "a", "fast")]))
    events = read_events(tmp_path / "p.boris", project, label_format="{track} {label} {modifiers}")
    assert [event[1:] for event in events] == [("a walk", 1, 4), ("b walk", 2, 5), ("a walk fast", 3, 6)]
    assert read_events(tmp_path / "p.boris", project, tracks=["b"]) == [("a.mp4", "walk", 2, 5)]
    with pytest.raises(VigatError, match=r"nothing matches annotations.tracks='c'.*'a', 'b'"):
        read_events(tmp_path / "p.boris", project, tracks=["c"])


def test_compressed_project_with_creation_times(tmp_path):
    observation = make_observation([(1e9 + 2, "peck"), (1e9 + 103, "peck")], {"a.mp4": 10, "b.mp4": 10})
    observation["media_creation_date_as_offset"] = True
    observation["media_info"]["media_creation_time"] = {"/v/a.mp4": 1e9, "/v/b.mp4": 1e9 + 100}
    path = tmp_path / "p.boris.gz"
    path.write_bytes(gzip.compress(json.dumps(make_boris_project(o=observation)).encode()))
    assert read_events(path, None) == [("a.mp4", "peck", 2, 2), ("b.mp4", "peck", 3, 3)]


def test_time_interval_is_a_checked_segment(tmp_path):
    observation = make_observation([(12, "peck")], offset=2, **{"observation time interval": [5, 20]})
    rows = read_rows(tmp_path / "p.boris", make_boris_project(o=observation))
    assert [(row.kind, row.start, row.end) for row in rows] == [("checked", 5, 20), ("point", 10, 10)]


def test_live_observation_is_read_only_if_selected(tmp_path):
    project = make_boris_project(o=make_observation([(1, "peck")]), field=make_observation([(2, "peck")], {}))
    assert read_events(tmp_path / "p.boris", project) == [("a.mp4", "peck", 1, 1)]
    assert read_events(tmp_path / "p.boris", project, observations=["fi*"]) == [("field", "peck", 2, 2)]


def test_two_raters_must_be_selected(tmp_path):
    project = make_boris_project(
        anna=make_observation([(1, "walk"), (3, "walk")]), ben=make_observation([(2, "walk"), (4, "walk")])
    )
    with pytest.raises(VigatError, match=r"'anna'.* and observation 'ben'.* both mark 'walk' at 2 s"):
        read_events(tmp_path / "p.boris", project)
    assert read_events(tmp_path / "p.boris", project, observations=["ben"]) == [("a.mp4", "walk", 2, 4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_boris_project(o=make_observation([(1, "walk")])), "'walk' at 1 s has no STOP"),
        (make_boris_project(o=make_observation([(1, "swim")])), "'swim', which is not in the ethogram"),
        (make_boris_project(o=make_observation([(90, "peck")])), "at 90.000 s lies outside its videos"),
        (make_boris_project(o={"type": "MEDIA"}), "observation 'o' is not as BORIS writes it"),
        (TABULAR_HEADER + "o,a.mp4,0,,walk,STOP,1\no,a.mp4,0,,walk,START,2", "line 2: .* at 1 s has no START"),
        (TABULAR_HEADER + "o,a.mp4,0,,walk,BEGIN,1", "line 2: the status 'BEGIN'"),
        (OLD_AGGREGATED, "the duration of a.mp4 is not in this file"),
    ],
)
def test_ambiguous_input_is_named(tmp_path, content, message):
    with pytest.raises(VigatError, match=message):
        read_events(tmp_path / "input", content)


def test_old_export_takes_durations_from_videos_or_project(tmp_path):
    path = tmp_path / "export.csv"
    videos = {"a.mp4": make_video_info(100, 10), "b.mp4": make_video_info(200, 10)}
    assert read_events(path, OLD_AGGREGATED, videos) == OLD_AGGREGATED_EVENTS
    with pytest.raises(VigatError, match="lasts 30 s, but the files that this export names last 20 s"):
        read_events(path, OLD_AGGREGATED, videos | {"b.mp4": make_video_info(100, 10)})
    project = make_boris_project(o=make_observation([], {"a.mp4": 10, "b.mp4": 20}))
    (tmp_path / "p.boris").write_text(json.dumps(project))
    assert read_events(path, OLD_AGGREGATED) == OLD_AGGREGATED_EVENTS


def test_own_sheet_with_a_behavior_column_is_not_an_export(tmp_path):
    [row] = read_rows(tmp_path / "own.csv", "video,behavior,start,stop\na.mp4,walk,1,2")
    assert (row.labels, row.origin) == (("walk",), "")


@pytest.mark.parametrize(
    ("name", "expected_counts", "last_event"),
    [
        ("test.boris", {"s": 15, "p": 14, "q": 3, "r": 2}, ("p", 199.96, 199.96)),
        ("test_export_aggregated_events_test_full_1.tsv", {"s": 10, "p": 8}, ("s", 137.43, 140.405)),
        ("test_export_events_tabular.csv", {"s": 4}, ("s", 38.425, 46.1)),
        ("test_export_events_tabular.tsv", {"s": 4}, ("s", 38.425, 46.1)),
        ("e3v813a-20210610T120637-121213_reencode.csv", {"interact": 15}, ("interact", 331.375, 332.7)),
    ],
)
def test_real_files_give_the_counts_of_boris(shared_directory, name, expected_counts, last_event):
    events = read_events(shared_directory / "data/annotations/boris" / name, None)
    assert Counter(label for _, label, _, _ in events) == expected_counts
    assert events[-1][1:] == last_event
