"""Find the files that a camera or a copy is still writing."""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

from pipeline.archives.clocks import NameClock, parse_name_clock
from pipeline.archives.joining import SummaryReader

# Seconds since a file's last modification.
MIN_STABLE_AGE = 2  # a camera's newest file is watched until it has been unchanged for this long
MAX_OPEN_AGE = 300  # an older file is not checked for a writer, since a network file system may always report one
MAX_UNREADABLE_AGE = 86_400  # an older file that cannot be read is damaged


def find_unfinished_files(paths: Collection[str], read_summaries: SummaryReader) -> set[str]:
    """Return the `paths` that are open for writing, and each camera's newest file if it grows or is unreadable."""
    now = time.time()
    write_times = {}
    for path in paths:
        with suppress(OSError):
            write_times[path] = os.path.getmtime(path)
    ages = {path: now - write_time for path, write_time in write_times.items()}
    unfinished_paths = {path for path, age in ages.items() if age < MAX_OPEN_AGE and is_open_for_writing(path)}
    newest_paths = [path for path in _list_newest_files(ages) if ages[path] < MAX_UNREADABLE_AGE]
    if recent_ages := [ages[path] for path in newest_paths if abs(ages[path]) < MIN_STABLE_AGE]:
        time.sleep(MIN_STABLE_AGE - max(0, min(recent_ages)))
    summaries = read_summaries(newest_paths)
    for path in newest_paths:
        with suppress(OSError):
            if path not in summaries or os.path.getmtime(path) != write_times[path]:
                unfinished_paths.add(path)
    return unfinished_paths


def _list_newest_files(paths: Collection[str]) -> list[str]:
    """Return the last file of each camera, by the clock in its name."""
    newest: dict[str, tuple[NameClock, str]] = {}
    for path in paths:
        if (clock := parse_name_clock(path)) and (
            clock.camera not in newest or clock.start.timestamp() > newest[clock.camera][0].start.timestamp()
        ):
            newest[clock.camera] = clock, path
    return [path for _, path in newest.values()]


def is_open_for_writing(path: str) -> bool:
    """Return whether Linux refuses a read lease on the file. It is False on other systems, and for others' files."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that opens the file during the lease sends a signal. SIGURG is ignored, and SIGIO would be fatal.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)  # this releases the lease
    return False
