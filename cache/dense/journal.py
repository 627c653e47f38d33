"""A file with a rollback journal, because an HDF5 file is unreadable if its writer is killed between two flushes."""

import io
import struct
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path

from cache.files import write_atomically

HEADER = struct.Struct("<Q")  # the file's size at the last commit
ENTRY_HEADER = struct.Struct("<QQ")  # the byte offset and the length of the original content that follows


def locate_journal(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


class JournaledFile(io.FileIO):
    """Opens or creates `path`, and restores the content that it had at the last `commit` of any earlier process.

    Committed bytes are copied to the journal before they are overwritten. This protects against a killed process, and
    not against a power failure.

    h5py mishandles an exception from a file object, so `write` and `truncate` defer theirs: see `raise_deferred_error`.
    """

    def __init__(self, path: Path) -> None:
        self._journal_path = locate_journal(path)
        self._committed_size = 0
        self._deferred_error: BaseException | None = None
        if not path.exists():
            self._journal_path.unlink(missing_ok=True)
            path.touch()
        super().__init__(path, "r+")
        if self._journal_path.exists():
            self._roll_back()
        self.commit()

    def raise_deferred_error(self) -> None:
        """Raise the first exception of `write` or `truncate`, if there was one. No commit is possible after it."""
        if self._deferred_error:
            raise self._deferred_error

    def commit(self) -> None:
        self.raise_deferred_error()
        self._committed_size = self.seek(0, io.SEEK_END)
        write_atomically(self._journal_path, HEADER.pack(self._committed_size))

    def write(self, content: Buffer) -> int:
        remaining = memoryview(content).cast("B")
        byte_count = len(remaining)
        with self._defer_error():
            self._journal_range(self.tell(), self.tell() + byte_count)
            while remaining:  # h5py does not handle short writes
                remaining = remaining[super().write(remaining) :]
        return byte_count

    def truncate(self, size: int | None = None) -> int:
        size = self.tell() if size is None else size
        with self._defer_error():
            self._journal_range(size, self._committed_size)
            super().truncate(size)
        return size

    @contextmanager
    def _defer_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyboardInterrupt) as error:
            self._deferred_error = self._deferred_error or error

    def _journal_range(self, start: int, end: int) -> None:
        self.raise_deferred_error()  # the journal may end with a truncated entry
        if start >= self._committed_size:
            return
        byte_offset = self.tell()
        self.seek(start)
        original_content = self.read(min(end, self._committed_size) - start)
        self.seek(byte_offset)
        with self._journal_path.open("ab") as journal:
            journal.write(ENTRY_HEADER.pack(start, len(original_content)) + original_content)

    def _roll_back(self) -> None:
        journal = io.BytesIO(self._journal_path.read_bytes())
        [committed_size] = HEADER.unpack(journal.read(HEADER.size))
        entries = []
        while len(header := journal.read(ENTRY_HEADER.size)) == ENTRY_HEADER.size:
            byte_offset, byte_count = ENTRY_HEADER.unpack(header)
            entries.append((byte_offset, journal.read(byte_count)))  # if it is truncated, its write never started
        for byte_offset, original_content in reversed(entries):
            self.seek(byte_offset)
            self.write(original_content)
        self.truncate(committed_size)
