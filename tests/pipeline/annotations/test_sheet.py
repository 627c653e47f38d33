"""Encodings, separators, title rows and size limits of lists."""

import pytest

from pipeline.annotations.sheet import MAX_LINES
from pipeline.annotations.text import MAX_BYTES
from tests.support.datasets import (
    load_dataset,
    write_files,
)
from vigat.errors import VigatError

CLEAN_CSV = "path,label,start\na/é.mp4,crème brûlée,1.5\nb/2.mp4,3,2\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
        CLEAN_CSV.replace("\n", "\r").encode("utf-8-sig"),
        CLEAN_CSV.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CLEAN_CSV.replace(",", ";").replace("1.5", "1,5")).encode(),
        ("Video,,\n\n" + CLEAN_CSV.replace("\n", ",\n,,\n")).encode(),
        CLEAN_CSV.replace("path,label,start", "File Name,CLASS,Start (s)").replace(",", " , ").encode(),
        CLEAN_CSV.replace("/", "\\").replace(",3,", ",3.0,").replace("è", "e\u0300").encode(),
        (CLEAN_CSV + CLEAN_CSV).encode(),
    ],
)
def test_csv_dialects_give_same_dataset(tmp_path, content):
    write_files(tmp_path, "a/e\u0301.mp4", "b/2.mp4", clean_csv=CLEAN_CSV)
    (tmp_path / "saved.csv").write_bytes(content)
    dataset = load_dataset(tmp_path / "saved.csv")
    assert dataset == load_dataset(tmp_path / "clean.csv")
    assert dataset.classes == ["3", "crème brûlée"]
    assert all(video.path for video in dataset.videos)


@pytest.mark.parametrize(
    ("label", "encoding"), [("niño", "cp1252"), ("прыжки в длину", "cp1251"), ("料理をする", "cp932")]
)
def test_windows_code_pages_are_detected(tmp_path, label, encoding):
    (tmp_path / "labels.csv").write_bytes(f"id,label\na,{label}\n".encode(encoding))
    assert load_dataset(tmp_path / "labels.csv", require_files=False).classes == [label]


def test_list_over_size_limits_is_error(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(VigatError, match="limit of 100 MB"):
        load_dataset(tmp_path / "huge.csv")
    with pytest.raises(VigatError, match="limit of 2,000,000 lines"):
        load_dataset(write_files(tmp_path, long_csv="a\n" * (MAX_LINES + 1)) / "long.csv")
