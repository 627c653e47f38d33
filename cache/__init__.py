"""The feature cache: atomically written, checksummed records in Zarr or HDF5, and a SQLite index of them."""

from cache.files import write_atomically
from cache.index import CacheIndex
from cache.record import FORMAT_VERSION, CacheError, Record
from cache.store import CacheNamespace, RecordStore, compute_fingerprint

__all__ = [
    "FORMAT_VERSION",
    "CacheError",
    "CacheIndex",
    "CacheNamespace",
    "Record",
    "RecordStore",
    "compute_fingerprint",
    "write_atomically",
]
