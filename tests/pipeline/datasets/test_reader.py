"""Reading a dataset from a list, or from lists together with a directory."""

import contextlib
import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.annotations.text import read_text
from pipeline.datasets import Video
from tests.support.datasets import (
    count_splits,
    get_splits_and_labels,
    has_message,
    index_videos_by_id,
    load_dataset,
    write_files,
)
from vigat.errors import VigatError


@pytest.fixture(scope="module")
def sheet_path(tmp_path_factory):
    """One path for all examples of a property-based test."""
    return tmp_path_factory.mktemp("lists") / "labels.csv"


def test_directory_supplies_split_that_has_no_list(tmp_path):
    write_files(tmp_path, "a/x y.mp4", "a/z.mp4", "b/z.mp4", one_txt="a/x y.mp4 long jump\n", two_txt="b\\z.mp4\n")
    dataset = load_dataset(tmp_path, None, tmp_path / "one.txt", tmp_path / "two.txt")
    assert get_splits_and_labels(dataset) == {"a/x y.mp4": ("train", "long jump"), "b/z.mp4": ("val", "b")}
    assert count_splits(load_dataset(tmp_path, None, None, tmp_path / "two.txt")) == {"train": 2, "val": 1}


def test_csv_gives_spans_groups_and_merged_rows(tmp_path):
    table = "path,label,split,group,start,end,camera\n" + "\n".join(
        [
            "a/1.mp4,run;jump,train,,0,1:05.5",
            "a/1.mp4,sit,train,,70,80",
            "b/1.mp4,run,train",
            "./c.mp4,run,train,day1",
            "c.mp4,sit,train,day1",
            "../out.mp4,run,train",
            "../out.mp4,run,validation",
        ]
    )
    root = write_files(tmp_path / "set", "a/1.mp4", "c.mp4", "../out.mp4", labels_csv=table)
    dataset = load_dataset(root / "labels.csv")
    assert dataset.videos == [
        Video("../out.mp4", str(tmp_path / "out.mp4"), "val", ("run",), "../out.mp4"),
        Video("a/1.mp4@0.0-65.5", str(root / "a/1.mp4"), "train", ("run", "jump"), "a/1.mp4", 0, 65.5),
        Video("a/1.mp4@70.0-80.0", str(root / "a/1.mp4"), "train", ("sit",), "a/1.mp4", 70, 80),
        Video("b/1.mp4", None, "train", ("run",), "b/1.mp4"),  # a/1.mp4 has the same name, but does not match
        Video("c.mp4", str(root / "c.mp4"), "train", ("run", "sit"), "day1"),
    ]
    assert dataset.multilabel
    assert has_message(dataset, "two splits", "../out.mp4")
    assert has_message(dataset, "not used", "camera")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "lists no videos"),
        ("a/1.mp4,run", "line 1: no header"),
        ("path,file,label\nx,y,z", "line 1: two columns"),
        ("path,label\n\na/1.mp4,run,jump", "line 3: more cells"),
        ('path,label\na/1.mp4,"run\nb/1.mp4,sit', "line 2: .*quote"),
        ("path,label\n1.mp4,run", "line 2: 1.mp4 could be a/1.mp4 or b/1.mp4"),
        ("path,label\na/1.mp4,run\nTotal,", "line 3: 'Total' has no label and no file"),
        ("id,label\n#NAME?,run", "line 2: .*formula"),
        ("path,label,split\na/1.mp4,run,tarin", "line 2: 'tarin' is not a split"),
        ("path,label,split\na/1.mp4,,train", "line 2: .*no `label`"),
        ("path,label,split\na/1.mp4,run,val\nb/1.mp4,run,", "line 3: .*no split"),
        ("path;label;start\na/1.mp4;run;1,200", "line 2: '1,200' is an invalid or ambiguous time"),
        ("path,label,start,end\na/1.mp4,run,5,5", "line 2: .*not after its start"),
        ("id,path,label\nx,a/1.mp4,run\nx,b/1.mp4,run", "the id x names two different clips"),
    ],
)
def test_errors_name_file_line_and_cause(tmp_path, table, message):
    with pytest.raises(VigatError, match=rf"labels\.csv[:,] {message}"):
        load_dataset(write_files(tmp_path, "a/1.mp4", "b/1.mp4", labels_csv=table) / "labels.csv")


VIDEO_IDS = st.text('aA-. /,;"\\猫é😀', min_size=1, max_size=8).map(str.strip).filter(bool)


@pytest.mark.slow
@given(st.lists(VIDEO_IDS, min_size=1, unique=True), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-16"]))
def test_any_id_is_preserved(sheet_path, ids, separator, encoding):
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("id", "label"), *((video_id, "run") for video_id in ids)])
    sheet_path.write_bytes(table.getvalue().encode(encoding))
    assert read_text(sheet_path) == table.getvalue()
    assert [video.id for video in load_dataset(sheet_path, require_files=False).videos] == sorted(ids)


CSV_TOKENS = st.sampled_from(
    [b"path", b"label", b"start", b"a.mp4", b"1", b"\xff\xfe", *(bytes([byte]) for byte in b',; "\n\0\xc3')]
)


@given(st.sampled_from([b"", b"path,label,end\n"]), st.lists(CSV_TOKENS).map(b"".join))
def test_arbitrary_bytes_give_unique_ids_or_vigat_error(sheet_path, header, body):
    sheet_path.write_bytes(header + body)
    for paths in ([sheet_path], [sheet_path.parent, None, sheet_path]):
        with contextlib.suppress(VigatError):
            dataset = load_dataset(*paths, require_files=False)
            assert len(index_videos_by_id(dataset)) == len(dataset.videos) > 0


@pytest.mark.slow
def test_package_import_loads_no_heavy_library():
    code = "import sys, pipeline.datasets; print(*{'torch', 'av', 'pandas', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[3]).strip() == b""
