"""Parsing of the clock in a file's path."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.archives.clocks import format_clock, parse_name_clock

LOCAL_FORMATS = [
    "/a/{camera}_%Y-%m-%d_%H-%M-%S.mp4",
    "/a/{camera}/%Y%m%d%H%M%S.ts",
    "/a/%Y%m%dT%H%M%S_{camera}.mkv",
    "/a/{camera} %Y-%m-%d %H.%M.%S.mov",
    "/a/{camera}-%Y_%m_%d-%Hh%Mm%Ss.mp4",
    "/a/%Y-%m-%d/{camera}_%Y-%m-%dT%H:%M:%S.mp4",
    "/a/{camera}/%Y/%m/%d/%Y%m%d_%H%M%S.mp4",
    "/a/{camera}/%Y/%m/%d/%H/%M-%S.mp4",
    "/a/{camera}/%Y-%m-%d/%H%M%S.mp4",
    "/a/%Y-%m-%d/{camera}/%H-%M-%S.mp4",
    "/a/{camera}_%Y%m%d%H%M%S_%Y%m%d235959.mp4",
]
UTC_FORMATS = [
    "/media/frigate/recordings/%Y-%m-%d/%H/{camera}/%M.%S.mp4",
    "/tmp/cache/{camera}@%Y%m%d%H%M%S+0000.mp4",
    "/a/{camera}_%Y%m%dT%H%M%SZ.mp4",
]
times = st.datetimes(datetime(2002, 1, 1), datetime(2032, 1, 1)).map(lambda time: time.replace(microsecond=0, fold=0))
cameras = st.lists(st.sampled_from(["door", "cam1", "cam2", "ch01", "é"]), min_size=2, max_size=2, unique=True)


@given(times, times, cameras)
def test_name_gives_its_time_and_identifies_its_camera(time, other_time, cameras):
    for name_format in LOCAL_FORMATS + UTC_FORMATS:
        clock, later_clock, other_clock = (
            parse_name_clock(start.strftime(name_format).format(camera=camera))
            for start, camera in [(time, cameras[0]), (other_time, cameras[0]), (time, cameras[1])]
        )
        assert clock.start == time.replace(tzinfo=UTC if name_format in UTC_FORMATS else None), name_format
        assert clock.camera == later_clock.camera != other_clock.camera, name_format


@given(st.text("0129-_./:TZ+h", max_size=20), st.sampled_from(["", "2026-10-09", "20261009_14"]))
def test_any_name_parses_or_gives_none(text, prefix):
    clock = parse_name_clock(f"/{prefix}{text}.mp4")
    assert clock is None or all(map(format_clock, clock.list_unix_times()))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20261009_1403_01.mp4", "2026-10-09T14:03:00.000+02:00"),  # 01 is the camera
        ("2026-10-09_14-03-20-0001.mp4", "2026-10-09T14:03:20.000+02:00"),  # 0001 is a counter
        ("2026-10-09T14-03-20.25-0500.mp4", "2026-10-09T21:03:20.250+02:00"),
        ("door_1791547400.mp4", "2026-10-09T14:03:20.000+02:00"),
        ("1791547400500.mp4", "2026-10-09T14:03:20.500+02:00"),
    ],
)
def test_optional_parts(name, expected):
    assert list(map(format_clock, parse_name_clock(f"/a/{name}").list_unix_times())) == [expected]


@pytest.mark.parametrize(
    "name",
    [
        "abcdefghijk_000010_000020.mp4",
        "2026-10-09.mp4",
        "2026-13-09_14-03-20.mp4",
        "2026-10-09/clip_000010.mp4",
        "2026-10-09_14-03-20/clip.mp4",
        "09-10-2026_14-03-20.mp4",
    ],
)
def test_other_numbers_are_not_clocks(name):
    assert parse_name_clock(f"/a/{name}") is None
