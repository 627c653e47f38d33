"""Matching listed names to .npy files, and reading the arrays that feature extractors write."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.experiment.feature_files import _infer_width, scan_stream_files
from vigat.errors import VideoError, VigatError

ROWS = np.arange(15, dtype=np.float32).reshape(5, 3)


def scan_arrays(directory, arrays, names=None):
    """Write `arrays` by file stem, beside two valid files, and scan them for `names`: by default, their stems."""
    for stem, array in {"first": np.ones((7, 3)), "second": np.ones((9, 3)), **arrays}.items():
        (directory / stem).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / f"{stem}.npy", array)
    return scan_stream_files(directory, {name: name for name in ("first", "second", *(names or arrays))})


@pytest.mark.parametrize(
    ("array", "expected", "dtype"),
    [
        (ROWS.astype(np.float64), ROWS, np.float32),
        (ROWS.astype(np.float16), ROWS, np.float16),
        (ROWS.astype(">f4"), ROWS, np.float32),
        (ROWS.astype(np.int64), ROWS, np.float32),
        (ROWS * 2**20, ROWS * 2**20, np.float32),
        (ROWS.T, ROWS, np.float32),
        (ROWS[:, None], ROWS, np.float32),
        (ROWS[None], ROWS, np.float32),
        (ROWS[:, :, None, None], ROWS, np.float32),
        (ROWS[:1, None], ROWS[:1], np.float32),
        (ROWS[:3], ROWS[:3], np.float32),
    ],
)
def test_array_is_read_as_rows(array, expected, dtype, tmp_path):
    file = scan_arrays(tmp_path, {"video": array}).files["video"]
    rows = file.read_rows(file.row_count)
    assert rows.dtype == dtype
    assert np.array_equal(rows, expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((0, 3)), "is empty"),
        (np.ones(3), "Save a row for each time step"),
        (np.ones((5, 10, 3)), "Average over the other axes"),
        (np.ones((5, 4)), "the other files have the width 3"),
        (np.array([["a", "b", "c"]]), "must be real numbers"),
        (np.array([{}]), "not a numeric NumPy array"),
    ],
)
def test_invalid_array_fails_only_its_video(array, message, tmp_path):
    stream_files = scan_arrays(tmp_path, {"video": array})
    assert stream_files.files.keys() == {"first", "second"}
    assert message in stream_files.failures["video"]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_non_finite_value_is_reported_with_its_row(value, tmp_path):
    array = np.ones((5, 3))
    array[2, 1] = value
    with pytest.raises(VideoError, match=r"video.npy has values .* row 2"):
        scan_arrays(tmp_path, {"video": array}).files["video"].read_rows(5)


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("abc", "v_abc"),
        ("v_abc", "abc"),
        ("v_abc", "v_v_abc"),
        ("abc.mp4", "abc"),
        ("abc", "abc.mp4"),
        ("abc.npy", "abc"),
        ("take.1", "take.1"),
        ("day/abc.avi", "abc"),
        ("day/abc.avi", "day%2Fabc.avi"),
        ("abc", "test/abc"),
    ],
)
def test_name_matches_file(name, stem, tmp_path):
    assert scan_arrays(tmp_path, {stem: ROWS}, [name]).files[name].path == str(tmp_path / f"{stem}.npy")


def test_different_videos_never_share_a_file(tmp_path):
    names = ["a/clip.mp4", "b/clip.mp4", "abc", "v_abc", "twice"]
    stream_files = scan_arrays(tmp_path, dict.fromkeys(["a/clip", "abc", "x/twice", "y/twice"], ROWS), names)
    assert stream_files.failures.keys() == {"b/clip.mp4", "v_abc", "twice"}
    assert "could be x/twice.npy or y/twice.npy" in stream_files.failures["twice"]


def test_directory_without_listed_videos_is_rejected(tmp_path):
    with pytest.raises(VigatError, match=r"has no .npy files"):
        scan_stream_files(tmp_path, {"listed": "listed"})
    np.save(tmp_path / "other.npy", ROWS)
    with pytest.raises(VigatError, match=r"it has other.npy, and the list has listed"):
        scan_stream_files(tmp_path, {"listed": "listed"})


@given(st.lists(st.integers(1, 9), min_size=2).filter(lambda counts: len(set(counts)) > 1), st.integers(1, 9))
@pytest.mark.slow
def test_width_is_the_constant_axis(row_counts, width):
    assert _infer_width((count, width) for count in row_counts) == (width, 1)
    assert _infer_width((width, count) for count in row_counts) == (width, 0)
