"""Reading, merging and validating records, with both backends."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cache import CacheError, RecordStore
from cache.store import CACHE_MARKER_FILE
from tests.support.records import BACKEND_NAMES, KEY, NAMESPACE, assert_records_equal, get_record_path, make_record


def test_record_round_trips_sorted_by_position(store):
    assert store.read_record(NAMESPACE, KEY) is None
    store.add_record(NAMESPACE, KEY, make_record([7, 2]))
    assert_records_equal(store.read_record(NAMESPACE, KEY), make_record([2, 7]))


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKEND_NAMES)
@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 9), min_size=1, unique=True), min_size=1, max_size=3))
def test_merge_keeps_first_written_row_of_each_position(backend, tmp_path_factory, writes):
    store = RecordStore(tmp_path_factory.mktemp("merge"), backend)
    expected_values = {}
    for write_index, positions in enumerate(writes):
        offset = 100 * write_index
        store.add_record(NAMESPACE, KEY, make_record(positions, offset))
        for position in positions:
            expected_values.setdefault(position, position + offset)
    record = store.read_record(NAMESPACE, KEY)
    values = record.arrays["features"][:, 0, 0]
    assert list(zip(record.positions, values, strict=True)) == sorted(expected_values.items())


def test_concurrent_writers_lose_no_rows(store):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda position: store.add_record(NAMESPACE, KEY, make_record([position])), range(12)))
    assert_records_equal(store.read_record(NAMESPACE, KEY), make_record(range(12)))


def test_backend_change_merges_rows_into_one_file(tmp_path):
    for position, backend in enumerate(2 * BACKEND_NAMES):
        store = RecordStore(tmp_path, backend)
        merged_record = store.add_record(NAMESPACE, KEY, make_record([position]))
        assert_records_equal(merged_record, make_record(range(position + 1)))
        assert get_record_path(store).name.endswith(store.backends[0].suffix)


@pytest.mark.slow
def test_bit_flip_never_returns_altered_record(store):
    record = make_record([1, 4])
    store.add_record(NAMESPACE, KEY, record)
    path = get_record_path(store)
    content = path.read_bytes()
    features = record.arrays["features"].tobytes()
    features_offset = content.index(features)
    with path.open("r+b", buffering=0) as file:
        for byte_offset, byte in enumerate(content):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << byte_offset % 8]), byte_offset)
            loaded_record = store.read_record(NAMESPACE, KEY)
            if loaded_record is not None:  # the flipped bit is unused
                assert not features_offset <= byte_offset < features_offset + len(features)
                assert_records_equal(loaded_record, record)
            os.pwrite(file.fileno(), bytes([byte]), byte_offset)


def test_truncated_record_is_treated_as_missing(store):
    store.add_record(NAMESPACE, KEY, make_record([1, 4]))
    path = get_record_path(store)
    file_size = path.stat().st_size
    for truncated_size in reversed([*range(0, file_size, 97), file_size - 1]):
        os.truncate(path, truncated_size)
        assert store.read_record(NAMESPACE, KEY) is None
    assert_records_equal(store.add_record(NAMESPACE, KEY, make_record([2])), make_record([2]))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_are_rejected(store, value):
    with pytest.raises(CacheError, match="not finite"):
        store.add_record(NAMESPACE, KEY, make_record([1], value))
    assert not store.list_keys(NAMESPACE)


def test_full_disk_leaves_only_previous_record(store, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store.add_record(NAMESPACE, KEY, make_record([1]))
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=KEY):
        store.add_record(NAMESPACE, KEY, make_record([2]))
    assert get_record_path(store).name.startswith(KEY)
    assert_records_equal(store.read_record(NAMESPACE, KEY), make_record([1]))


@pytest.mark.parametrize(("marker_text", "message"), [('{"format_version": 2}', "newer"), ("[", "damaged")])
def test_newer_or_corrupt_marker_is_rejected(tmp_path, marker_text, message):
    (tmp_path / CACHE_MARKER_FILE).write_text(marker_text)
    with pytest.raises(CacheError, match=message):
        RecordStore(tmp_path, "zarr")


def test_record_is_validated_by_its_format_version(store, monkeypatch):
    store.add_record(NAMESPACE, KEY, make_record([1]))
    with monkeypatch.context() as newer_release:
        for module in ("cache.record", "cache.store"):
            newer_release.setattr(f"{module}.FORMAT_VERSION", 2)
        store.write_marker()
        store.discard_if_damaged(NAMESPACE, KEY)
        assert_records_equal(store.add_record(NAMESPACE, KEY, make_record([2])), make_record([1, 2]))
    with pytest.raises(CacheError, match="newer"):
        RecordStore(store.root, "zarr")
    with pytest.raises(CacheError, match="newer"):
        store.discard_if_damaged(NAMESPACE, KEY)
    assert store.list_keys(NAMESPACE) == {KEY}
