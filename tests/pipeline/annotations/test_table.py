"""Parsing of the labels and times in a sheet's rows."""

import csv
import io

import pytest

from pipeline.output.predictions import encode_csv_header, encode_csv_rows
from tests.support.datasets import (
    get_events,
    get_splits_and_labels,
    load_dataset,
    read_recordings_sheet,
    read_sheet,
    write_files,
)
from vigat.errors import VigatError
from vigat.temporal.events import Event


def test_commas_and_numbered_columns_give_multiple_labels(tmp_path):
    assert read_sheet(tmp_path, 'path,label / a.mp4,"cooking\\, baking" / b.mp4,run').classes == [
        "cooking, baking",
        "run",
    ]
    for rows in ('path,label / a.mp4,"p, q" / b.mp4,"q,r" / c.mp4,"p,r"', "path,label1,label2 / a.mp4,p,q / b.mp4,r,"):
        assert read_sheet(tmp_path, rows).classes == ["p", "q", "r"] and read_sheet(tmp_path, rows).multilabel


def test_minutes_misread_as_hours_are_error(tmp_path):
    with pytest.raises(VigatError, match="has three parts"):
        read_recordings_sheet(tmp_path, "path,label,start (mm:ss),end (mm:ss) / a.mp4,x,0:03:00,0:07:00")


def test_decimal_comma_requires_evidence_from_duration_or_cells(tmp_path):
    rows = "path;label;start;end / a.mp4;x;4,300;7,300"
    assert get_events(read_recordings_sheet(tmp_path, rows)) == {"a.mp4": [("x", 4.3, 7.3)]}
    long_files = {"measure_durations": lambda paths: dict.fromkeys(paths, 8000)}
    with pytest.raises(VigatError, match="line 2: '7,300' is an invalid or ambiguous time"):
        read_recordings_sheet(tmp_path, rows, **long_files)
    assert read_recordings_sheet(tmp_path, f"{rows} / a.mp4;y;0,500;2", **long_files).recordings[0].events[1] == Event(
        "x", 4.3, 7.3
    )


@pytest.mark.parametrize(
    "columns", ["start (mm:ss),end (mm:ss)", "start (m:s),end (m:s)", "start_mmss,end", "Start [hh:mm:ss],end"]
)
def test_clock_header_rejects_plain_numbers(tmp_path, columns):
    assert get_events(read_recordings_sheet(tmp_path, f"path,label,{columns} / a.mp4,x,0,0:03")) == {
        "a.mp4": [("x", 0, 3)]
    }
    with pytest.raises(VigatError, match=r"line 2: '0\.03' under .* has no colon"):
        read_recordings_sheet(tmp_path, f"path,label,{columns} / a.mp4,x,0.03,0.07")


def test_predictions_csv_is_readable_as_dataset(tmp_path):
    def make_row(video_id, label):
        return {"id": video_id, "label": label, "scores": {label or "x": 0.99}, "frames": [1, 2], "exit_step": 0}

    content = encode_csv_header() + encode_csv_rows(
        [make_row("-a.mp4", "cooking, baking"), make_row("b.mp4", None)], {"b.mp4": ["x"]}
    )
    lines = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert [(line["probability"], line["true_label"]) for line in lines] == [("0.99", ""), ("", "x")]
    write_files(tmp_path, "-a.mp4", "b.mp4", labels_csv=content.decode(), old_csv="id,label\nb.mp4,(unknown)\n-a.mp4,x")
    with pytest.raises(VigatError, match="`label` and `true_label` could each"):
        load_dataset(tmp_path / "labels.csv")
    write_files(tmp_path, labels_csv=content.decode().replace(",x,", ",,"))
    assert get_splits_and_labels(load_dataset(tmp_path / "labels.csv")) == {
        "-a.mp4": ("train", "cooking, baking"),
        "b.mp4": ("test",),
    }
    assert load_dataset(tmp_path / "old.csv").classes == ["x"]
