"""Drawing a validation split from the train split."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.datasets import Video
from pipeline.datasets.validation_split import draw_validation_split
from tests.support.datasets import (
    SPAN_HEADER,
    count_splits,
    has_message,
    load_dataset,
    write_files,
)

CLIP_LISTS = st.lists(st.tuples(st.sets(st.sampled_from("abcd")), st.integers(0, 9)))  # of (labels, group)


def make_videos(clips):
    return [
        Video(str(index), None, "train", tuple(sorted(labels)), str(group))
        for index, (labels, group) in enumerate(clips)
    ]


def get_val_ids(dataset):
    return {video.id for video in dataset.videos if video.split == "val"}


@pytest.mark.parametrize(("video_count", "expected_count"), [(1, 0), (2, 1), (11, 2), (200, 40)])
def test_requested_fraction_of_each_class_is_held_out(tmp_path, video_count, expected_count):
    write_files(tmp_path, *(f"{label}/clip_{number}.mp4" for label in "abc" for number in range(1, video_count + 1)))
    val_ids = get_val_ids(load_dataset(tmp_path, val_fraction=0.2))
    assert sorted(video_id[0] for video_id in val_ids) == sorted("abc" * expected_count)
    assert not get_val_ids(load_dataset(tmp_path, val_fraction=0))


@pytest.mark.parametrize(("file_count", "is_divided"), [(1, True), (2, True), (5, False)])
def test_recordings_are_divided_only_if_too_few(tmp_path, file_count, is_divided):
    rows = [
        f"{file_index}.mp4,{'ab'[index % 2]},{10 * index},{10 * index + 5}"
        for file_index in range(file_count)
        for index in range(10)
    ]
    write_files(tmp_path, labels_csv="\n".join([SPAN_HEADER, *rows]))
    dataset = load_dataset(tmp_path / "labels.csv", val_fraction=0.2, require_files=False)
    assert sorted(video.labels[0] for video in dataset.videos if video.split == "val") == sorted("ab" * file_count)
    assert has_message(dataset, "clips in both train and val") == is_divided


def test_explicit_group_is_never_divided(tmp_path):
    rows = [f"{day}.mp4,{'ab'[index % 2]},{index},{index + 1},{day}.mp4" for day in range(2) for index in range(10)]
    write_files(tmp_path, labels_csv="\n".join(["path,label,start,end,group", *rows]))
    dataset = load_dataset(tmp_path / "labels.csv", val_fraction=0.2, require_files=False)
    assert count_splits(dataset) == {"train": 10, "val": 10} and not dataset.warnings


@given(CLIP_LISTS, st.floats(0, 1))
def test_split_keeps_groups_whole_and_classes_in_train(clips, val_fraction):
    videos = draw_validation_split(make_videos(clips), val_fraction, {})
    assert len({(video.group, video.split) for video in videos}) == len({str(group) for _, group in clips})
    train_labels = {label for video in videos if video.split == "train" for label in video.labels}
    assert train_labels == {label for labels, _ in clips for label in labels}


@given(CLIP_LISTS, CLIP_LISTS, st.floats(0, 1))
def test_added_videos_do_not_change_previous_splits(previous_clips, added_clips, val_fraction):
    previous_videos = draw_validation_split(make_videos(previous_clips), val_fraction, {})
    previous_splits = {video.id: video.split for video in previous_videos}
    clips = previous_clips + [(labels, 10 + group) for labels, group in added_clips]
    videos = draw_validation_split(make_videos(clips), val_fraction, previous_splits)
    assert previous_splits.items() <= {video.id: video.split for video in videos}.items()
