"""Small cache records for tests of the `cache` package."""

import numpy as np

from cache import CacheNamespace, Record

NAMESPACE = CacheNamespace("objects", "0" * 16)
KEY = "ab" * 16
BACKEND_NAMES = ["zarr", "hdf5"]


def make_record(positions, offset=0):
    """Return a record in which every feature of a row equals its position plus `offset`."""
    features = np.array(positions)[:, None, None] + np.zeros((2, 3)) + offset
    arrays = {"features": features.astype(np.float16), "scores": np.zeros((len(positions), 2), np.float32)}
    return Record(list(positions), arrays, {"id": "caf\udce9/видео"})


def assert_records_equal(actual, expected):
    assert actual.positions == expected.positions
    assert actual.metadata == expected.metadata
    assert actual.arrays.keys() == expected.arrays.keys()
    for name, array in expected.arrays.items():
        assert actual.arrays[name].dtype == array.dtype
        assert np.array_equal(actual.arrays[name], array)


def get_record_path(store):
    """Return the path of the only file in NAMESPACE. Fails if there is any other file, including a temporary one."""
    (path,) = (store.root / str(NAMESPACE)).glob("*/*")
    return path
