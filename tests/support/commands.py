"""Commands in processes forked from a server that has already imported the project, and checks of their output."""

import csv
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from cache import RecordStore
from vigat.streams import STREAMS

PRELOAD_MODULE = "tests.support.preload"
FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload([PRELOAD_MODULE])
TIMEOUT_SECONDS = 120


def _run_in_child(arguments, stream_directory, prepare, cwd):
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        flags = os.O_RDONLY if name == "stdin" else os.O_WRONLY | os.O_APPEND
        os.dup2(os.open(Path(stream_directory, name), flags), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing has replaced it with /dev/null
    import_module(PRELOAD_MODULE)  # the fork server ignores an ImportError, so report it here
    os.process_cpu_count = lambda: 1  # starting a second decoder process costs more than it saves on tiny clips
    sys.argv = ["cli.py", *arguments]
    if cwd:
        os.chdir(cwd)
    if prepare:
        prepare()
    import_module("cli").main()


class ForkedCommand:
    """A command that starts on construction, in the directory `cwd`, with the text `stdin` as its input.

    `prepare` is a picklable callable that runs first in the command's process, usually to inject a fault. The
    project's modules are already imported by then, so it must patch a name in the module that uses it.
    """

    def __init__(self, *arguments, prepare=None, cwd=None, stdin=""):
        self._stream_directory = tempfile.TemporaryDirectory()
        directory = self._stream_directory.name
        for name, text in {"stdin": stdin, "stdout": "", "stderr": ""}.items():
            Path(directory, name).write_text(text)
        self.process = FORKSERVER.Process(target=_run_in_child, args=([*map(str, arguments)], directory, prepare, cwd))
        self.process.start()

    @property
    def stdout(self):
        return Path(self._stream_directory.name, "stdout").read_text()

    @property
    def stderr(self):
        return Path(self._stream_directory.name, "stderr").read_text()

    def wait_until(self, condition):
        """Wait until `condition()` is true. Fail if the command exits first."""
        wait_until(lambda: condition() or not self.process.is_alive())
        assert condition(), self.stderr

    def wait_for_exit(self, status=0):
        """Wait for the command to exit with `status` and without a traceback, and return it."""
        self.process.join(TIMEOUT_SECONDS)
        self.process.kill()
        assert self.process.exitcode == status, f"exit status {self.process.exitcode}, not {status}:\n{self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def stop_with_signal(self, signal_number=signal.SIGKILL):
        """Send the signal, check that every child process exits too, and return whether the command was interrupted."""
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            parent.suspend()  # so that it starts no process between the listing and the signal
            children = parent.children(recursive=True)
            parent.send_signal(signal_number)
            with suppress(psutil.NoSuchProcess):
                parent.resume()
            wait_until(lambda: not any(map(is_running, children)), timeout=20)
        self.process.join(TIMEOUT_SECONDS)
        return self.process.exitcode != 0


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition {condition} was still false after timeout={timeout} s"
        time.sleep(0.01)


def run_command(*arguments, status=0, **options):
    """Run a command with --json and return its result. `options` are those of ForkedCommand."""
    return json.loads(ForkedCommand(*arguments, "--json", **options).wait_for_exit(status).stdout)


def run_failing_command(*arguments, status=1, **options):
    """Run a command that must exit with `status`, and return its standard error."""
    return ForkedCommand(*arguments, **options).wait_for_exit(status).stderr


def has_warning(result, *fragments):
    """Return whether one warning of a command's result contains all the fragments."""
    return any(all(fragment in warning for fragment in fragments) for warning in result["warnings"])


def read_cached_positions(cache_directory):
    """Return each record's set of positions, by (namespace, key). Fail if a record is corrupt."""
    store = RecordStore(Path(cache_directory), "zarr")
    positions = {}
    for namespace in store.list_namespaces():
        for key in store.list_keys(namespace):
            record = store.read_record(namespace, key)
            assert record, f"record {key} of {namespace} is corrupt"
            positions[namespace, key] = set(record.positions)
    return positions


def count_cached_frames(cache_directory):
    """Return the total number of cached positions of each stream."""
    counts = dict.fromkeys(STREAMS, 0)
    for (namespace, _), positions in read_cached_positions(cache_directory).items():
        counts[namespace.stage] += len(positions)
    return counts


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_report(result):
    """Read the JSON report that the result of `explain` names."""
    return json.loads(Path(result["report_json"]).read_text())


def read_prediction_lines(workdir):
    return (workdir / "predictions" / "val.jsonl").read_text().splitlines()


def assert_predictions_close(actual, expected):
    """Compare two lists of predictions (dictionaries or JSON lines), with a tolerance on the scores.

    For runs with different batches: on some CPUs the rounding of a matrix product depends on its row count.
    """
    for rows in zip(actual, expected, strict=True):
        actual_row, expected_row = (json.loads(row) if isinstance(row, str) else row for row in rows)
        for key in ("label", "labels", "exit_step", "seen", "frames"):
            assert actual_row.get(key) == expected_row.get(key), key
        assert actual_row["scores"] == pytest.approx(expected_row["scores"], abs=1e-3)
