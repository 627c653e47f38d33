"""Inference of the role of each column. An ambiguous column is an error that names it."""

import pytest

from tests.support.datasets import (
    SPAN_HEADER,
    read_recordings_sheet,
    read_sheet,
)
from vigat.errors import VigatError


def get_spans(dataset):
    return [(video.start, video.end, *video.labels) for video in dataset.videos]


@pytest.mark.parametrize(
    "rows",
    [
        "path,label,start,stop / a.mp4,run,1.5,4 / a.mp4,sit,6002,6010",
        "path,label,start,duration / a.mp4,run,1.5,2.5 / a.mp4,sit,6002,8",
        "path,label,start (ms),End [msec] / a.mp4,run,1500,4000 / a.mp4,sit,6002000,6010000",
        "path,label,start (mm:ss),end (h:mm:ss) / a.mp4,run,0:01.5,0:00:04 / a.mp4,sit,100:02,1:40:10",
        "path,label,start,end,start_frame,duration / a.mp4,run,1.5,4,38,2.5 / a.mp4,sit,6002,6010,150050,8",
        "file,start,end,exercise / a.mp4,1.5,4,run / a.mp4,6002,6010,sit",
        "file,start,end,exercise,notes / a.mp4,1.5,4,run,blurred / a.mp4,6002,6010,sit,",
        "path,class,label,start,end / a.mp4,run,0,1.5,4 / a.mp4,sit,1,6002,6010",
        "path,label,label_id,start,end / a.mp4,run,7,1.5,4 / a.mp4,sit,3,6002,6010",
        "path,label,#old label,start,end / a.mp4,run,sit,1.5,4 / a.mp4,sit,run,6002,6010",
    ],
)
def test_header_variants_give_same_spans(tmp_path, rows):
    assert get_spans(read_sheet(tmp_path, rows)) == [(1.5, 4, "run"), (6002, 6010, "sit")]


@pytest.mark.parametrize("header", ["camera", "Unnamed: 0", "duration", "fps", "# weight"])
def test_numeric_metadata_columns_are_ignored(tmp_path, header):
    assert get_spans(read_sheet(tmp_path, f"path,label,{header} / a.mp4,run,7 / b.mp4,sit,9")) == [
        (None, None, "run"),
        (None, None, "sit"),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,label,start / a.mp4,run,0 / a.mp4,sit,5", "line 2: .*no `end`"),
        ("path,label,end / a.mp4,run,5 / a.mp4,sit,9", "line 3: .*no `start`"),
        ("path,label,start_frame,end_frame / a.mp4,run,0,50", "`start_frame` contains numbers"),
        ("path,label,start (min),end (min) / a.mp4,run,0,2", r"`start \(min\)` contains numbers"),
        ("path,label,start (1/25 s),end / a.mp4,run,25,50", "`start .* contains numbers"),
        ("path,label,von,bis / a.mp4,run,0:10,0:20", "`von` contains numbers"),
        ("path,label,start,until / a.mp4,run,0,2", "`until` contains numbers"),
        ("path,label,when / a.mp4,run,0:10-0:20 / b.mp4,sit,1m 5s", "`when` contains numbers"),
        ("path,label,, / a.mp4,run,1,2", "number 3 contains numbers"),
        ("path,label,duration / a.mp4,run,4 / a.mp4,sit,7", "`duration` contains numbers"),
        ("path,label,start,end,start2,end2 / a.mp4,run,1,2,5,6", "`start2` contains numbers"),
        ("path,label_1,label_2 / a.mp4,1,0 / b.mp4,0,1", "`label_1` and `label_2` do not all contain class names"),
        ("path,label_1,label_2 / a.mp4,TRUE, / b.mp4,,TRUE", "do not all contain class names"),
        ("path,run,sit / a.mp4,1,0 / b.mp4,0,1", "`run` contains numbers"),
        ("path,category,label / a.mp4,sport,run / b.mp4,sport,jump", "`category` and `label` could each"),
        ("path,label,corrected label / a.mp4,run,sit", "`label` and `corrected label` could each"),
        ("file,exercise,coach / a.mp4,run,x", "no column is named `label`.*`exercise` or `coach`"),
        ('path,label / a.mp4,"cooking, baking" / b.mp4,run', "line 2: .*one class or several"),
        ('path,label / a.mp4,"cooking, baking" / b.mp4,"cooking, baking" / c.mp4,run;sit', "one class or several"),
        ("a.mp4,run / path,label / b.mp4,sit", "line 1: this row is neither a title"),
        ("path,label,start,end / a.mp4,run,1:75,200", "'1:75' is an invalid or ambiguous time"),
        ("path,label / a.mp4,#N/A", "formula error #N/A"),
    ],
)
def test_ambiguous_sheet_error_names_cause(tmp_path, rows, message):
    with pytest.raises(VigatError, match=rf"labels\.csv, .*{message}"):
        read_sheet(tmp_path, rows)


@pytest.mark.parametrize("unit", ["min", "minutes", "frames", "hh:mm", "h", "%"])
def test_unsupported_time_unit_in_header_is_error(tmp_path, unit):
    with pytest.raises(VigatError, match="line 1: the column `start"):
        read_recordings_sheet(tmp_path, f"path,label,start ({unit}),end ({unit}) / a.mp4,x,1,2")


def test_unit_column_other_than_seconds_is_error(tmp_path):
    with pytest.raises(VigatError, match="gives the unit 'min'"):
        read_recordings_sheet(tmp_path, f"{SPAN_HEADER},unit / a.mp4,x,1,2,min")
