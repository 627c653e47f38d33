"""Labels for each frame."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.annotations.context import VideoInfo
from tests.support.annotations import make_video_info, read_events, read_rows
from vigat.errors import VigatError

CLASSES = ("background", "clip", "cut cheese")
FORMS = {  # the header, and a function of a frame's index and label that gives its line
    "lines": ("", lambda index, label: label),
    "titled lines": ("label\n", lambda index, label: label),
    "numbered lines": ("", lambda index, label: f"{index} {label}"),
    "phases": ("Frame\tPhase\n", lambda index, label: f"{index + 1}\t{label}"),
    "times": ("time,behavior\n", lambda index, label: f"{index / 10},{label}"),
    "videos": ("video,frame,label\n", lambda index, label: f"a,{index},{label}"),
    "columns": (f",{','.join(CLASSES)},notes\n", lambda index, label: f"{index},{format_flags(label)},ok"),
    "bare columns": (f"{','.join(CLASSES)}\n", lambda index, label: format_flags(label)),
}


def format_flags(label):
    return ",".join(str(int(label == name)) for name in CLASSES)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(CLASSES), st.integers(2, 9)), min_size=2), st.sampled_from(list(FORMS)))
def test_each_run_of_frames_is_an_event(tmp_path_factory, runs, form):
    labels = [label for label, length in runs for _ in range(length)]
    expected = []
    for label, frames in groupby(range(len(labels)), labels.__getitem__):
        first_frame, *_, last_frame = frames
        if label != "background":
            expected.append(("a", label, first_frame / 10, (last_frame + 1) / 10))
    header, format_line = FORMS[form]
    text = header + "\n".join(format_line(*entry) for entry in enumerate(labels))
    path = tmp_path_factory.mktemp("frames") / "a_labels.txt"
    assert read_events(path, text, {"a": make_video_info(len(labels), 10)}) == expected


def test_variable_frame_rate_uses_the_times_of_the_frames(tmp_path):
    videos = {"a": VideoInfo(np.array([0, 0.1, 0.2, 1.5, 2]))}
    assert read_events(tmp_path / "a.txt", "x\nx\ny\ny", videos) == [("a", "x", 0, 0.2), ("a", "y", 0.2, 2)]


def test_unlabelled_and_omitted_frames_are_not_checked(tmp_path):
    rows = read_rows(tmp_path / "a.csv", "frame,walk\n0,1\n5,1\n10,-1\n15,0\n40,0\n45,0", fps=5)
    assert sorted((row.kind, row.start, row.end) for row in rows) == [
        ("checked", 0, 2),
        ("checked", 3, 4),
        ("checked", 8, 10),
        ("state", 0, 2),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.txt", "x\nx", "gives no frame rate, and no readable video is named b"),
        ("a.txt", "x\n" * 15, "labels 15 frames, but a has 30.* at 15, they would cover"),
        ("a.txt", "x\nx\n\nx\nx", "line 3: an empty line could be a frame"),
        ("a.csv", "frame,x,y\n0,0,0.7\n1,0,0.2", "line 2: the column `y` has '0.7'"),
        ("a.csv", "video,time,label\na,3,x\na,4.5,y\na,20,x\na,26,x", "line 2: the rows of a are not evenly spaced"),
        ("a.csv", "frame,x\n0,1\n2,1\n1,1", "line 4: '1' is not a frame number or time after"),
    ],
)
def test_ambiguous_input_is_named(tmp_path, name, content, message):
    with pytest.raises(VigatError, match=message):
        read_events(tmp_path / name, content, {"a": make_video_info(30, 30)})


def test_sheet_of_numbered_clips_is_not_per_frame(tmp_path):
    rows = read_rows(tmp_path / "a.csv", ",id,label\n0,1,walk\n1,2,walk\n2,3,walk")
    assert [(row.name, row.start) for row in rows] == [("1", None), ("2", None), ("3", None)]


def test_real_files(shared_directory):
    directory = shared_directory / "data/annotations/per_frame"
    fly_events = read_events(directory / "fly.csv", None, fps=10)
    assert fly_events == [("fly", "abdomen-move", 446, 456), ("fly", "walk", 546, 551)]
    salad_events = read_events(directory / "salad.txt", None, fps=1)
    assert (len(salad_events), salad_events[1][1:], salad_events[-1][3]) == (20, ("cut_cheese", 645, 1653), 11547)
