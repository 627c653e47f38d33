"""Serialization of records as Zarr or HDF5.

Both backends convert to and from bytes in memory, so that `write_atomically` does all writing to disk.
"""

import io
import json
import sys
import zipfile
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from cache.record import CacheError

type RecordHeader = dict[str, Any]
type RecordArrays = dict[str, np.ndarray]


class Backend(Protocol):
    """A file format for records. `suffix` is its file name extension."""

    suffix: str

    def encode_record(self, header: RecordHeader, arrays: RecordArrays) -> bytes: ...

    def decode_record(self, content: bytes) -> tuple[RecordHeader, RecordArrays]: ...


class ZarrBackend:
    """A zipped Zarr 3 group with one chunk per array, uncompressed because features compress poorly.

    Such a chunk is the array's raw buffer. Reading it directly is several times faster than using the zarr library.
    """

    suffix = ".zarr.zip"

    def encode_record(self, header: RecordHeader, arrays: RecordArrays) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo("zarr.json"), json.dumps(build_group_metadata(header)))
            for name, array in arrays.items():
                array_metadata = build_array_metadata(array, len(array))
                archive.writestr(zipfile.ZipInfo(f"{name}/zarr.json"), json.dumps(array_metadata))
                archive.writestr(zipfile.ZipInfo(get_chunk_key(name, array.ndim)), array.tobytes())
        return buffer.getvalue()

    def decode_record(self, content: bytes) -> tuple[RecordHeader, RecordArrays]:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            header = json.loads(archive.read("zarr.json"))["attributes"]
            arrays = {}
            for name in header["arrays"]:
                array_metadata = json.loads(archive.read(f"{name}/zarr.json"))
                shape = array_metadata["shape"]
                chunk = bytearray(archive.read(get_chunk_key(name, len(shape))))
                arrays[name] = np.frombuffer(chunk, array_metadata["data_type"]).reshape(shape)
        return header, arrays


def build_group_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def build_array_metadata(chunk: np.ndarray, row_count: int) -> dict[str, Any]:
    """Return the Zarr metadata of an uncompressed array of `row_count` rows, whose chunks are like `chunk`."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": (row_count, *chunk.shape[1:]),
        "data_type": chunk.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk.shape}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": chunk.dtype.type(0).item(),
        "codecs": [{"name": "bytes", "configuration": {"endian": sys.byteorder}}],
    }


def get_chunk_key(array_name: str, ndim: int, chunk_index: int = 0) -> str:
    """Return the path of a chunk of an array that is chunked by rows, in Zarr's default chunk key encoding."""
    return f"{array_name}/c/{chunk_index}" + "/0" * (ndim - 1)


def require_h5py(alternative: str = "a new --cache with --set cache.backend=zarr") -> None:
    """Raise CacheError if h5py is not installed, without importing it. The message recommends `alternative`."""
    if find_spec("h5py") is None:
        raise CacheError(
            "The HDF5 backend needs Python 3.14, since h5py has no build for later versions yet and is not installed. "
            f"Install gated-vigat on Python 3.14, or use {alternative}."
        )


class Hdf5Backend:
    """An HDF5 file with one dataset per array, and the header as JSON in the attribute `header`."""

    suffix = ".h5"

    def encode_record(self, header: RecordHeader, arrays: RecordArrays) -> bytes:
        import h5py

        buffer = io.BytesIO()
        # The 1.10 format checksums HDF5's internal structures, so a corrupt file raises an error instead of crashing.
        with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
            file.attrs["header"] = np.bytes_(json.dumps(header))
            file.update(arrays)
        return buffer.getvalue()

    def decode_record(self, content: bytes) -> tuple[RecordHeader, RecordArrays]:
        require_h5py()  # the store would treat an ImportError as corruption, and delete the record
        import h5py

        with h5py.File(io.BytesIO(content)) as file:
            header = json.loads(file.attrs["header"])
            return header, {name: file[name][()] for name in header["arrays"]}


BACKENDS: dict[str, Backend] = {"zarr": ZarrBackend(), "hdf5": Hdf5Backend()}
