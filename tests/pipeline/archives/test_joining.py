"""Which files form one recording."""

import os
import sys
from datetime import datetime
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.annotations.row import AnnotationRow
from pipeline.archives.annotations import join_annotated_files
from pipeline.archives.joining import find_recordings
from pipeline.archives.unfinished_files import find_unfinished_files
from vigat.video.timeline import FileSummary

MIDNIGHT = datetime.fromisoformat("2026-12-31T23:00Z").timestamp()
SPRING_CHANGE = datetime.fromisoformat("2026-03-29T01:00Z").timestamp()
AUTUMN_CHANGE = datetime.fromisoformat("2026-10-25T01:00Z").timestamp()
TEN_SECONDS = FileSummary(10, 64, 48, None)


def make_path(unix_time, camera="door", directory="/archive"):
    return f"{directory}/{camera}_{datetime.fromtimestamp(unix_time):%Y-%m-%d_%H-%M-%S}.mp4"


def join_paths(summaries):
    recordings = find_recordings(
        {path: path for path in summaries}, lambda paths: {path: summaries[path] for path in paths}
    )
    return [[file.path for file in files] for files in recordings]


@given(
    st.sampled_from([MIDNIGHT, SPRING_CHANGE]),
    st.floats(-60, 0),
    st.lists(st.tuples(st.floats(3, 30), st.sampled_from([True, True, True, False])), min_size=1, max_size=12),
    st.randoms(use_true_random=False),
)
def test_recordings_are_each_cameras_runs_between_missing_files(origin, offset, files, random):
    starts = accumulate((duration for duration, _ in files), initial=origin + round(offset, 3))
    summaries = {}
    runs = {camera: [[]] for camera in ("cam1", "cam2")}
    for start, (duration, is_present) in zip(starts, files, strict=False):
        for camera, camera_runs in runs.items():
            if is_present:
                summaries[make_path(start, camera)] = TEN_SECONDS._replace(duration=duration)
                camera_runs[-1].append(make_path(start, camera))
            else:
                camera_runs.append([])
    items = list(summaries.items())
    random.shuffle(items)
    expected = sorted(run for camera_runs in runs.values() for run in camera_runs if len(run) > 1)
    assert sorted(join_paths(dict(items))) == expected


@pytest.mark.parametrize("seconds_before", [20, 3700])
def test_repeated_hour_is_ordered_by_continuity(seconds_before):
    """Files of 11 s have other names in the second pass through the hour."""
    paths = [make_path(AUTUMN_CHANGE + offset) for offset in range(-seconds_before, seconds_before, 11)]
    assert join_paths(dict.fromkeys(paths, TEN_SECONDS._replace(duration=11))) == [paths]


def test_overwritten_hour_leaves_a_gap():
    paths = [make_path(AUTUMN_CHANGE + offset) for offset in range(-3620, 3620, 10)]
    assert join_paths(dict.fromkeys(paths, TEN_SECONDS)) == [paths[:2], paths[362:]]


def test_modification_time_decides_the_repeated_hour(tmp_path):
    paths = [make_path(AUTUMN_CHANGE - offset, directory=tmp_path) for offset in (600, 590)]
    for path in paths:
        open(path, "w").close()
        os.utime(path, (0, AUTUMN_CHANGE - 580))
    [files] = find_recordings({path: path for path in paths}, lambda paths: dict.fromkeys(paths, TEN_SECONDS))
    assert files[0].clock == AUTUMN_CHANGE - 600


def test_other_frame_size_starts_a_recording():
    paths = [make_path(MIDNIGHT + 10 * index) for index in range(4)]
    summaries = dict.fromkeys(paths[:2], TEN_SECONDS) | dict.fromkeys(paths[2:], TEN_SECONDS._replace(width=80))
    assert join_paths(summaries) == [paths[:2], paths[2:]]


@pytest.mark.parametrize(
    ("duration", "offsets", "expected_lengths"),
    [(10, [0, 10, 20, 30, 90], [4]), (10, [0, 10, 23, 25, 28], []), (2, [0, 2, 4, 6], []), (10, [0, 0, 0], [])],
)
def test_numbered_files_are_joined_if_most_follow_by_metadata(duration, offsets, expected_lengths):
    summaries = {
        f"/a/part{index:02}.mp4": FileSummary(duration, 64, 48, MIDNIGHT + offset)
        for index, offset in enumerate(offsets)
    }
    assert list(map(len, join_paths(summaries))) == expected_lengths


def test_open_file_and_newest_unreadable_file_are_unfinished(tmp_path):
    paths = [make_path(MIDNIGHT + 10 * index, directory=tmp_path) for index in range(4)]
    for path in paths:
        open(path, "w").close()
        os.utime(path, (0, os.path.getmtime(path) - 10))
    assert find_unfinished_files(paths, lambda paths: dict.fromkeys(paths, TEN_SECONDS)) == set()
    assert find_unfinished_files(paths, lambda paths: {}) == {paths[-1]}
    with open(paths[1], "a"):
        expected = {paths[1], paths[-1]} if sys.platform == "linux" else {paths[-1]}
        assert find_unfinished_files(paths, lambda paths: {}) == expected


class FakeJoiner:
    def find_recordings(self, paths_by_name, partitions):
        return find_recordings(paths_by_name, lambda paths: dict.fromkeys(paths, TEN_SECONDS), partitions)

    def write_recordings(self, recordings):
        return [f"joined {files[0].name}" for files in recordings]


def join_rows(*rows):
    """Join rows that are given as (file index, label, start, end, split)."""
    annotation_rows = [
        AnnotationRow(1, str(index), (label,) if label else (), split, start=start, end=end)
        for index, label, start, end, split in rows
    ]
    paths = [make_path(MIDNIGHT + 10 * row[0]) for row in rows]
    rows, paths = join_annotated_files(FakeJoiner(), ["checked"], annotation_rows, paths)
    return [
        (path.startswith("joined"), row.name, *row.labels, row.start, row.end)
        for row, path in zip(rows, paths, strict=True)
    ]


def test_rows_move_to_the_recording_and_divided_events_are_merged():
    rows = join_rows(
        (0, "a", 8, 10, None),
        (1, "a", 0, 3, None),
        (1, "b", 9, 12, None),
        (2, "", None, None, None),
        (3, "a", 0, 1, None),
    )
    assert rows == [(True, "0", "a", 8, 13), (True, "0", "b", 19, 22), (True, "0", "a", 30, 31)]


@pytest.mark.parametrize(
    "rows",
    [
        [(0, "a", None, None, None), (1, "b", None, None, None)],
        [(0, "a", 1, 2, "train"), (1, "a", 1, 2, "val")],
        [(0, "a", 1, 2, None), (1, "checked", 1, 2, None)],
        [(0, "a", 25, 50, None), (1, "a", 1, 2, None)],
    ],
    ids=["clips", "splits", "partly checked", "frame numbers"],
)
def test_rows_that_must_not_be_joined(rows):
    assert not any(is_joined for is_joined, *_ in join_rows(*rows))
