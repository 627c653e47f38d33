"""The run log: an append-only JSON Lines file that tolerates a line which a killed command left incomplete."""

import json
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

type RunRecord = dict[str, Any]

RECORD_PREFIX = b'{"time": "'  # every record starts with it
REQUIRED_TYPES = {"time": str, "kind": str, "metrics": dict}


def _iter_lines_reversed(path: Path) -> Iterator[bytes]:
    """Yield the lines of `path` from the last one, which is empty if the file ends with a newline."""
    if not (path.exists() and path.stat().st_size):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end = len(content)
        while end >= 0:
            start = content.rfind(b"\n", 0, end) + 1
            yield content[start:end]
            end = start - 1


def _parse_record(line: bytes) -> RunRecord | None:
    try:
        record = json.loads(line)
    except ValueError, RecursionError:
        return None
    if isinstance(record, dict) and all(isinstance(record.get(key), type_) for key, type_ in REQUIRED_TYPES.items()):
        return record
    return None


def iter_latest_records(path: Path) -> Iterator[RunRecord]:
    """Yield the records in `path`, the latest first. Lines that are not records are skipped."""
    return filter(None, map(_parse_record, _iter_lines_reversed(path)))


def _is_incomplete_record(line: bytes) -> bool:
    """Return whether `line` is the start of a record, or empty. A whole record followed by other text is not."""
    try:
        json.JSONDecoder().raw_decode(line.decode(errors="replace"))
    except ValueError, RecursionError:
        return RECORD_PREFIX.startswith(line[: len(RECORD_PREFIX)])
    return False


def append_record(path: Path, record: RunRecord) -> None:
    """Append `record`, whose first key is "time". The caller must hold the workdir's lock.

    An incomplete record at the end is removed first, so that every line is valid JSON. Any other text is kept.
    """
    line = json.dumps(record, default=str).encode() + b"\n"
    last_line = next(_iter_lines_reversed(path), b"")
    with path.open("ab") as file:
        if _is_incomplete_record(last_line):
            file.truncate(file.tell() - len(last_line))
        else:
            file.write(b"\n")
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
