"""What the writers of both formats share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from cache.backends import RecordArrays
from cache.record import CacheError

type Attributes = dict[str, Any]  # strings, numbers and flat lists of them, which both formats can store

FORMAT_NAME = "gated-vigat features"  # the value of the root attribute `format`
FORMAT_VERSION = 1
ROOT = ""  # the name of the root group


class DenseWriter(Protocol):
    """Writes groups by their path in the store. After a kill, a group's attributes are never newer than its arrays."""

    path: Path  # where the store is now

    def read_attributes(self, name: str) -> Attributes:
        """Return the group's attributes, or {} if there is no such group."""
        ...

    def update_attributes(self, name: str, attributes: Attributes) -> None:
        """Set `attributes` and keep any others. The group and its parents are created if necessary."""
        ...

    def write_arrays(self, name: str, row_count: int, chunks: Iterable[RecordArrays]) -> None:
        """Write the group's arrays of `row_count` rows. All `chunks` but the last must have one number of rows."""
        ...


@contextmanager
def lock_store(path: Path, lock_path: Path) -> Iterator[None]:
    """Hold the lock of the store at `path`, or raise CacheError if another process has it."""
    try:
        lock = FileLock(lock_path, blocking=False).acquire()
    except Timeout:
        raise CacheError(f"Another export is writing to {path}. Wait for it, or choose another --out.") from None
    with lock:
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)


def build_foreign_path_error(path: Path, format_title: str) -> CacheError:
    return CacheError(
        f"{path} was not overwritten: it is not {format_title} store that gated-vigat exported. "
        "Choose another --out, or move it."
    )
