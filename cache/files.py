"""Atomic file writes: a reader sees the previous content or the new content, never a partial file."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

PARTIAL_SUFFIX = ".vigat-partial"


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file, fsync it, and rename it to `path`. Creates missing parent directories."""
    try:
        _write_and_rename(path, content)
    except FileNotFoundError:  # another command called `remove_partial_files` during the write
        _write_and_rename(path, content)


def _write_and_rename(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        partial_path.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def remove_partial_files(directory: Path, subdirectory_pattern: str = ".") -> None:
    """Remove the temporary files that killed commands left in the subdirectories matching `subdirectory_pattern`.

    A running command whose temporary file is removed retries its write.
    """
    for partial_path in directory.glob(f"{subdirectory_pattern}/.*{PARTIAL_SUFFIX}"):
        with suppress(FileNotFoundError, PermissionError):  # the write has completed, or belongs to another user
            partial_path.unlink()
