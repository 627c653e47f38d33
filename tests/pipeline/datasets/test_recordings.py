"""Lists of spans that are read as recordings."""

import pytest

from tests.support.datasets import (
    SPAN_HEADER,
    get_events,
    has_message,
    load_dataset,
    read_recordings_sheet,
    write_files,
)


@pytest.mark.parametrize("label", ["background", "None", "OTHER", "nothing", "no event", "no_action", "SIL", "NULL"])
def test_background_rows_equal_omitted_rows(tmp_path, label):
    expected = read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x,2,4 / a.mp4,y,9,12 / b.mp4,,,")
    rows = f"{SPAN_HEADER} / a.mp4,{label},0,2 / a.mp4,x,2,4 / a.mp4,{label},4,9 / a.mp4,y,9,12 / b.mp4,{label},0,60"
    dataset = read_recordings_sheet(tmp_path, rows)
    assert (dataset.videos, dataset.classes, dataset.recordings) == (expected.videos, ["x", "y"], expected.recordings)
    assert f"`{label}` mark gaps" in dataset.notes[0]
    assert label in read_recordings_sheet(tmp_path, rows, drop_background_labels=False).classes
    assert label in read_recordings_sheet(tmp_path, f"path,label / a.mp4,x / b.mp4,{label}").classes


def test_background_rows_combine_with_directory_videos(tmp_path):
    rows = [SPAN_HEADER, "a.mp4,x,1,2", "a.mp4,background,2,4"]
    write_files(tmp_path, "a.mp4", "x/b.mp4", val_csv="\n".join(rows))
    dataset = load_dataset(tmp_path, None, None, tmp_path / "val.csv", gaps_are_background=True)
    assert get_events(dataset) == {"a.mp4": [("x", 1, 2)], "x/b.mp4": [("x", 0, float("inf"))]}


def test_row_without_label_and_split_is_reported(tmp_path):
    dataset = read_recordings_sheet(tmp_path, f"{SPAN_HEADER},split / a.mp4,x,1,2,train / b.mp4,,,, / c.mp4,,,,val")
    assert get_events(dataset) == {"a.mp4": [("x", 1, 2)], "c.mp4": []}
    assert has_message(dataset, "no label and no split", "(1): b.mp4")
    assert not has_message(dataset, "negative examples")


@pytest.mark.parametrize("row", ["b.mp4,NA,NA,NA", "b.mp4,,NaN,NaN", "b.mp4,none,-,-", "b.mp4,-,-,-"])
def test_placeholder_times_list_recording_without_events(tmp_path, row):
    dataset = read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x,1,2 / {row}")
    assert get_events(dataset) == {"a.mp4": [("x", 1, 2)], "b.mp4": []}


def test_fullwidth_times_and_splits_are_read(tmp_path):
    cells = "".join(chr(ord(char) + 0xFEE0) if char != " " else "," for char in "1.5 0:03 val")
    [recording] = read_recordings_sheet(tmp_path, f"{SPAN_HEADER},split / a.mp4,x,{cells}").recordings
    assert [event[:3] for event in recording.get_events("val")] == [("x", 1.5, 3)]


def test_id_without_file_can_list_recording_without_events(tmp_path):
    dataset = read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / v1,x,1,2 / v2,,,", require_files=False)
    assert get_events(dataset) == {"v1": [("x", 1, 2)], "v2": []}
