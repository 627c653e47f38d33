"""Aliases of one file, and groups from group and subject columns."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.datasets import (
    SPAN_HEADER,
    get_events,
    load_dataset,
    read_recordings_sheet,
    write_empty_videos,
)


@pytest.fixture
def root(tmp_path):
    return write_empty_videos(tmp_path)


@pytest.fixture(scope="module")
def sheet_path(tmp_path_factory):
    """One path for all examples of a property-based test."""
    return tmp_path_factory.mktemp("lists") / "labels.csv"


@pytest.mark.parametrize("alias", ["a", "A.mp4", "./a.mp4", "{root}/a.mp4", "{root}/A.MP4", "link.mp4"])
def test_aliases_of_one_file_are_one_recording(root, alias):
    (root / "link.mp4").symlink_to(root / "a.mp4")
    alias = alias.format(root=root)
    dataset = read_recordings_sheet(root, f"{SPAN_HEADER} / a.mp4,x,1,2 / {alias},y,5,6 / {alias},x,1,2")
    assert get_events(dataset) == {"a.mp4": [("x", 1, 2), ("y", 5, 6)]}
    assert [(video.path, video.group) for video in dataset.videos] == [(str(root / "a.mp4"), "a.mp4")] * 2


@pytest.mark.parametrize("header", ["group", "subject", "Participant ID", "person", "actor", "patient_no"])
def test_spellings_of_one_subject_form_one_group(tmp_path, header):
    subjects = ["Anna", "anna ", "Person 01", "person_1", "7", "7.0"]
    rows = [f"{name}.mp4,{'xy'[index % 2]},{subjects[index]}" for index, name in enumerate("abcdef")]
    dataset = read_recordings_sheet(tmp_path, " / ".join([f"path,label,{header}", *rows]), val_fraction=0.3)
    assert [video.group for video in dataset.videos] == ["Anna", "Anna", "Person 01", "Person 01", "7", "7"]
    assert len({(video.group, video.split) for video in dataset.videos}) == 3


def test_constant_subject_column_is_not_used_as_group(tmp_path):
    dataset = read_recordings_sheet(tmp_path, "path,label,subject / a.mp4,x,me / b.mp4,x,me", val_fraction=0.5)
    assert {video.split for video in dataset.videos} == {"train", "val"}


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from(["", "p", "P", "q", "r", "s"])), min_size=1))
def test_subject_groups_never_split_a_file_or_a_subject(sheet_path, pairs):
    pairs = [("y", "p"), ("z", "q"), *pairs]
    rows = [f"{index:03},{name}.mp4,x,{index},{index + 1},{subject}" for index, (name, subject) in enumerate(pairs)]
    sheet_path.write_text("\n".join([f"id,{SPAN_HEADER},subject", *rows]))
    groups = {}
    for (name, subject), video in zip(pairs, load_dataset(sheet_path, require_files=False).videos, strict=True):
        assert groups.setdefault(name, video.group) == video.group
        assert not subject or groups.setdefault(subject.lower(), video.group) == video.group
