"""Execution of a CLI command: logs to stderr, one result to stdout, and the exit status."""

import gc
import json
import logging
import os
import signal
import sqlite3
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from errno import EACCES, EDQUOT, ENOSPC, EPERM, EROFS
from multiprocessing import util
from threading import RLock
from typing import NoReturn

from tqdm import tqdm

from cache import CacheError
from pipeline.execution.allocator import tune_allocator
from pipeline.output import tables
from pipeline.run_stats import Result, RunStats
from vigat.encoders.device_errors import translate_device_errors
from vigat.errors import VigatError

EXIT_SUCCESS = 0
EXIT_ERROR = 1
EXIT_TOO_MANY_FAILURES = 3
EXIT_INTERRUPTED = 130
DISK_FULL_REMEDY = "Free some space on that disk and rerun the command: finished work is kept."
PERMISSION_REMEDY = "Make it writable, or choose another --cache or --workdir."
REMEDY_BY_ERRNO = {
    ENOSPC: DISK_FULL_REMEDY,
    EDQUOT: DISK_FULL_REMEDY,
    EACCES: PERMISSION_REMEDY,
    EPERM: PERMISSION_REMEDY,
    EROFS: PERMISSION_REMEDY,
}
LOCKED_INDEX_REMEDY = "Another command holds the lock. Wait for it to exit and rerun this one: finished work is kept."
CORRUPT_INDEX_REMEDY = "Delete it, and it is rebuilt from the records."
REMEDY_BY_SQLITE_CODE = {
    sqlite3.SQLITE_BUSY: LOCKED_INDEX_REMEDY,
    sqlite3.SQLITE_LOCKED: LOCKED_INDEX_REMEDY,
    sqlite3.SQLITE_FULL: DISK_FULL_REMEDY,
    sqlite3.SQLITE_IOERR: "A disk read or write failed. Check its health, its mount, and any quota or file size limit.",
    sqlite3.SQLITE_READONLY: PERMISSION_REMEDY,
    sqlite3.SQLITE_CANTOPEN: PERMISSION_REMEDY,
    sqlite3.SQLITE_CORRUPT: CORRUPT_INDEX_REMEDY,
    sqlite3.SQLITE_NOTADB: CORRUPT_INDEX_REMEDY,
}

log = logging.getLogger(__name__)

type ResultFormatter = Callable[[Result], list[str]]


def _exit_process(status: int, message: str = "") -> NoReturn:
    """Print `message` to stderr and exit with `status`, skipping interpreter shutdown.

    A worker's threads cannot be stopped, and a normal shutdown would wait for them.
    """
    try:
        util._run_finalizers(0)  # type: ignore[attr-defined]  # unlinks the semaphores of Dask's worker processes
        sys.stdout.flush()
        if message:
            print(tables.escape_unprintable(message), file=sys.stderr, flush=True)
    finally:  # print raises if SIGINT interrupted another print, or if the disk behind stderr is full
        os._exit(status)


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return tables.escape_unprintable(super().format(record))


def _configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    for name in ("pipeline", "vigat"):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)


def _run_or_exit(command: Callable[[], Result]) -> Result:
    """Return the result of `command`. On an error that the user can fix, print it with its remedy and exit."""
    try:
        # The redirection keeps what libraries print out of the result on stdout.
        with redirect_stdout(sys.stderr), translate_device_errors():
            return command()
    except (VigatError, CacheError) as error:
        _exit_process(EXIT_ERROR, f"Error: {error}")
    except OSError as error:
        _exit_process(EXIT_ERROR, f"Error: {error}. {REMEDY_BY_ERRNO.get(error.errno or 0, '')}")
    except sqlite3.DatabaseError as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits hold the extended code
        remedy = REMEDY_BY_SQLITE_CODE.get(primary_code, "")
        _exit_process(EXIT_ERROR, f"Error: the cache's index.sqlite: {error}. {remedy}")


def _print_result(result: Result, formatters: Iterable[ResultFormatter], as_json: bool) -> None:
    if as_json:
        text = json.dumps(result)
        for line in tables.format_warnings(result):
            log.warning(line)
    else:
        formatters = (*formatters, tables.format_failures, tables.format_warnings)
        lines = [line for formatter in formatters for line in formatter(result)]
        text = tables.escape_unprintable("\n".join(lines))
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def execute_command(
    command: Callable[[], Result], formatters: Iterable[ResultFormatter], as_json: bool, stats: RunStats
) -> NoReturn:
    """Run `command`, print its result as JSON or through `formatters`, and exit the process.

    `stats` is the object that `command` updates. It supplies the failure count and the message for SIGINT.
    """
    _configure_logging()
    tqdm.set_lock(RLock())  # its default lock is a named semaphore, which a kill would leak
    tune_allocator()
    gc.set_threshold(100_000)  # by default the collector rescans a long list of videos many times while it grows
    signal.signal(
        signal.SIGINT, lambda *_: _exit_process(EXIT_INTERRUPTED, f"\nInterrupted. {stats.interrupt_message}")
    )
    result = _run_or_exit(command)
    _print_result(result, formatters, as_json)
    if "error" in result:
        _exit_process(EXIT_ERROR, result["error"])
    failure_count = len(stats.failed)
    video_count = len(stats.videos | stats.recordings)
    if stats.max_failed is not None and failure_count > stats.max_failed * video_count:
        noun = "recordings and spans" if stats.recordings else "videos"
        _exit_process(
            EXIT_TOO_MANY_FAILURES,
            f"{failure_count:,} of {video_count:,} {noun} failed, more than --max-failed {stats.max_failed:g} allows.",
        )
    _exit_process(EXIT_SUCCESS)
