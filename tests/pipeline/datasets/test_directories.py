"""Datasets whose splits and classes come from directory names."""

import pytest

from pipeline.datasets import DatasetNotFoundError, read_unlabelled_dataset
from tests.support.datasets import (
    get_splits_and_labels,
    has_message,
    load_dataset,
    write_files,
)
from vigat.errors import VigatError


def test_split_directories_give_splits_and_classes(tmp_path):
    videos = ["Training/a/1.mp4", "Training/b/deep/1.MOV", "VALID/a/1.mp4", "VALID/new/1.mp4", "test/1.mp4"]
    ignored_files = [".DS_Store", "Training/a/._1.mp4", "__MACOSX/a/1.mp4", "Training/a/1.srt", "extras/1.mp4"]
    dataset = load_dataset(write_files(tmp_path, *videos, *ignored_files), val_fraction=0.5, class_level=1)
    expected = [("train", "a"), ("train", "b"), ("val", "a"), ("val", "new"), ("test",)]
    assert get_splits_and_labels(dataset) == dict(zip(videos, expected, strict=True))
    assert dataset.classes == ["a", "b"]
    assert has_message(dataset, "only in val", "new")
    assert has_message(dataset, "not videos", "(1): Training/a/1.srt")
    assert has_message(dataset, "skipped", "extras/1.mp4")


def test_class_named_train_is_not_a_split(tmp_path):
    dataset = load_dataset(write_files(tmp_path, "all/bus/1.mp4", "all/train/1.mp4"))
    assert get_splits_and_labels(dataset) == {"all/bus/1.mp4": ("train", "bus"), "all/train/1.mp4": ("train", "train")}


def test_directory_without_usable_videos_raises_not_found(tmp_path):
    for read_function in (load_dataset, read_unlabelled_dataset):
        for directory in (tmp_path, tmp_path / "missing"):
            with pytest.raises(DatasetNotFoundError, match=r"`demo` command"):
                read_function(directory)
    with pytest.raises(DatasetNotFoundError, match="no class directories"):
        load_dataset(write_files(tmp_path, "train/1.mp4", "val/2.mp4"))


@pytest.mark.parametrize("split", ["", "train/"])
def test_nested_directories_require_class_level(tmp_path, split):
    write_files(tmp_path, f"{split}2023/red/1.mp4", f"{split}2024/blue/1.mp4")
    with pytest.raises(VigatError, match=r"'2023' or 'red'.*dataset\.class_level"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, class_level=2).classes == ["blue", "red"]
    assert load_dataset(tmp_path, class_level=1).classes == ["2023", "2024"]


def test_sheet_conflicting_with_directories_is_error(tmp_path):
    write_files(
        tmp_path, "day1/a.mp4", "day2/b.mp4", consistent_csv="file,label\nday1/a.mp4,day1", costs_csv="item,price\nx,1"
    )
    assert load_dataset(tmp_path).classes == ["day1", "day2"]
    with pytest.raises(VigatError, match=r"labels\.csv labels a\.mp4 differently.*--dataset"):
        load_dataset(write_files(tmp_path, labels_csv="file,label\na.mp4,run"))
    assert load_dataset(tmp_path, class_level=1).classes == ["day1", "day2"]
