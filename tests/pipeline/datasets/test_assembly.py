"""Merging of class spellings."""

from tests.support.datasets import (
    load_dataset,
    write_files,
)


def test_class_spellings_merge_and_similar_names_warn(tmp_path):
    directories = ["High jump", "high_jump", "HIGH-JUMP.", "1.5", "15"]
    write_files(tmp_path, "high_jump/2.mp4", *(f"{directory}/1.mp4" for directory in directories))
    assert load_dataset(tmp_path).classes == ["1.5", "15", "high_jump"]
    assert load_dataset(tmp_path).warnings[-1].endswith("not merged (2): 1.5, 15")
    assert load_dataset(tmp_path, merge_spellings=False).classes == sorted(directories)
