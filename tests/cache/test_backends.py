"""Compatibility of record files with the zarr and h5py libraries."""

import json
import sys
import zipfile

import h5py
import numpy as np
import pytest
import zarr

from cache import CacheError, Record, RecordStore
from tests.support.records import KEY, NAMESPACE, assert_records_equal, get_record_path, make_record


def test_record_is_readable_by_zarr_and_h5py(store):
    record = make_record([1, 4])
    store.add_record(NAMESPACE, KEY, record)
    path = get_record_path(store)
    if path.suffix == ".h5":
        group = h5py.File(path)
        header = json.loads(group.attrs["header"])
    else:
        group = zarr.open_group(zarr.storage.ZipStore(path), mode="r")
        header = group.attrs
    assert header["format_version"] == 1
    arrays = {name: group[name][:] for name in group}
    assert_records_equal(Record(header["positions"], arrays, header["about"]), record)


def test_missing_chunk_is_not_read_as_zeros(store):
    store.add_record(NAMESPACE, KEY, make_record([1, 4]))
    path = get_record_path(store)
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            del file["features"]
            file.create_dataset("features", (2, 2, 3), np.float16)
    else:
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        del entries["features/c/0/0/0"]
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in entries.items():
                archive.writestr(name, content)
    assert store.read_record(NAMESPACE, KEY) is None


def test_missing_h5py_raises_error_without_deleting_records(tmp_path, monkeypatch):
    RecordStore(tmp_path, "hdf5").add_record(NAMESPACE, KEY, make_record([0]))
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(CacheError, match=r"needs Python 3\.14"):
        RecordStore(tmp_path, "hdf5")
    zarr_store = RecordStore(tmp_path, "zarr")
    with pytest.raises(CacheError, match=r"needs Python 3\.14"):
        zarr_store.discard_if_damaged(NAMESPACE, KEY)
    assert zarr_store.list_keys(NAMESPACE) == {KEY}
