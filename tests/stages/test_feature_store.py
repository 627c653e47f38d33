import io
import threading

import numpy as np
import pytest
from PIL import Image

from cache import RecordStore
from cache.hashing import read_stat_signature
from pipeline.config import load
from stages.feature_store import CacheFeatureStore
from stages.layout import CachedSource, CacheLayout, KeyedVideo
from vigat.encoders.runtime import Runtime
from vigat.features.store import RowSelection
from vigat.video import Clip

RUNTIME = Runtime.choose("cpu")
ARRAYS = {"features": np.eye(2, 4, dtype=np.float16)}


@pytest.fixture(scope="module")
def recipe():
    return load({}).method


@pytest.fixture
def layout(recipe, tmp_path):
    store = RecordStore(tmp_path / "cache", "zarr")
    store.write_marker()
    return CacheLayout(store, recipe)


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "video.mp4"
    path.write_bytes(b"content")
    return CachedSource.from_item(KeyedVideo("id", "name", "a" * 32, Clip(str(path)), read_stat_signature(str(path))))


def test_rows_are_readable_while_their_write_is_blocked(layout, source, monkeypatch):
    may_write = threading.Event()
    add_record = RecordStore.add_record
    monkeypatch.setattr(RecordStore, "add_record", lambda *arguments: may_write.wait(60) and add_record(*arguments))
    rows = RowSelection("global", source, [5, 1])
    with CacheFeatureStore(layout, RUNTIME) as store:
        assert store.find_missing_positions(rows) == [5, 1]
        store.add_rows(rows, ARRAYS, duration=2)
        assert np.array_equal(store.read_rows(rows)["features"], ARRAYS["features"])
        assert layout.store.read_record(layout.namespaces["global"], source.key) is None
        may_write.set()
    assert np.array_equal(layout.read_record("global", source.key, [5, 1]).arrays["features"], ARRAYS["features"])
    assert store.cached_positions == {(layout.namespaces["global"], source.key): [1, 5]}


def test_writer_error_is_raised_on_exit(layout, source, monkeypatch):
    def fail_write(*_):
        raise OSError("disk full")

    monkeypatch.setattr(RecordStore, "add_record", fail_write)
    with pytest.raises(OSError, match="disk full"), CacheFeatureStore(layout, RUNTIME) as store:
        store.add_rows(RowSelection("global", source, [0, 1]), ARRAYS, duration=2)


def test_copied_rows_keep_previews_after_release(layout, source):
    page = source.select_part(Clip(source.clip.path, 0, 32, step=0.5))
    images = [np.full((8, 8, 3), level, np.uint8) for level in (40, 200)]
    span_rows = RowSelection("frames", source, [0, 1, 2])
    with CacheFeatureStore(layout, RUNTIME) as store:
        store.add_rows(RowSelection("frames", page, [3, 4]), {"times": np.array([1.75, 2.25])}, 32, images)
        store.copy_rows(RowSelection("frames", page, [4, 4, 3]), span_rows, duration=1)
        store.release_source(source)
        assert store.find_missing_positions(span_rows) == []
        levels = [np.mean(Image.open(io.BytesIO(jpeg))) for jpeg in store.read_previews(source, [0, 1, 2])]
    assert levels == pytest.approx([200, 200, 40], abs=2)
    assert store.computed_counts == {"frames": 2}


def test_changed_file_is_refused(layout, source, tmp_path):
    with CacheFeatureStore(layout, RUNTIME) as store:
        assert store.find_file_problem(source) is None
        (tmp_path / "video.mp4").write_bytes(b"other content")
        assert "changed" in store.find_file_problem(source)
