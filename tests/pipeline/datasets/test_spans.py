"""Validation of spans against one another and against the durations of their files."""

import pytest

from tests.support.datasets import (
    SPAN_HEADER,
    get_events,
    read_recordings_sheet,
)
from vigat.errors import VigatError


@pytest.mark.parametrize("gaps_are_background", [True, False])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.mp4,x,1,2 / a.mp4,y,4.3,780", "line 3: the span from 4.3 to 780 s lies past the end of a.mp4, .* 60 s"),
        ("a.mp4,x,1,2 / a.mp4,y,10,62", "line 3: .*clip_segments=true"),
        ("a.mp4,x,1,2 / a.mp4,y,60.2,60.8", "line 3: .*past the end"),
        ("a.mp4,x,1,2 / a.mp4,y,70,", "line 3: .*past the end"),
        ("a.mp4,x,25,50 / a.mp4,y,900,1400 / b.mp4,x,100,200", "2 of 3 spans lie past .* frame numbers"),
        ("a.mp4,x,1000,2000 / a.mp4,y,40000,50000", "milliseconds"),
        ("a.mp4,x,14:00:05,14:00:09 / b.mp4,y,15:10:00,15:10:30", "clock times"),
        ("a.mp4,x,1,5 / b.mp4,y,61,65 / c.mp4,y,130,140", "line 3: .*cumulative across the files"),
        ("a.mp4,x,1,2 / a.mp4,,8,10 / b.mp4,y,1,2", "line 3: .*times but no `label`"),
        ("a.mp4,x,1,2 / a.mp4,y,, / b.mp4,y,1,2", "line 3: .*a label but no times"),
        ("a.mp4,x,1, / a,y,5,6", "line 2: .*no `end`"),
        (
            " / ".join(f"{name}.mp4,Fall (SW)[{index}.9 to 16],," for index, name in enumerate("abcdef")),
            "class has one video",
        ),
    ],
)
def test_invalid_span_error_names_line_and_cause(tmp_path, rows, message, gaps_are_background):
    with pytest.raises(VigatError, match=rf"labels\.csv.*{message}"):
        read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / {rows}", gaps_are_background=gaps_are_background)


def test_end_within_tolerance_is_accepted(tmp_path):
    assert get_events(read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x,50,60.9")) == {
        "a.mp4": [("x", 50, 60.9)]
    }


def test_clip_segments_fixes_overruns_but_rejects_other_units(tmp_path):
    dataset = read_recordings_sheet(
        tmp_path, f"{SPAN_HEADER} / a.mp4,x,1,2 / a.mp4,y,55,99 / a.mp4,x,70,80 / a.mp4,y,9,9", clip_segments=True
    )
    assert get_events(dataset) == {"a.mp4": [("x", 1, 2), ("y", 55, 60)]}
    assert [(video.start, video.end) for video in dataset.videos] == [(1, 2), (55, 60)]
    assert "a.mp4 9-9" in dataset.warnings[0] and "(2): a.mp4 55-99, a.mp4 70-80" in dataset.warnings[1]
    with pytest.raises(VigatError, match="frame numbers"):
        read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x,100,200 / a.mp4,y,900,1000", clip_segments=True)


def test_untimed_row_among_many_timed_rows_is_error(tmp_path):
    assert len(read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x;y,0:40,0:55 / b.mp4,z,,").videos) == 2
    with pytest.raises(VigatError, match=r"line 5: .*all 60 s of b\.mp4"):
        read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x,1,2 / a.mp4,y,3,4 / a.mp4,x,5,6 / b.mp4,y,,")
