"""Dataset paths and process measurement, shared by the benchmarks."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread
from typing import Any

import psutil

from pipeline.output.predictions import read_rows

PROJECT_ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("VIGAT_TEST_DATA", PROJECT_ROOT.parent / "shared")).resolve() / "data"
KINETICS = DATA_DIRECTORY / "kinetics20"
WORKOUT = DATA_DIRECTORY / "workout10"
MEMORY_POLL_SECONDS = 0.25


def run_cli(*arguments: object) -> dict[str, Any]:
    """Run a command with --json, and return its result with the measurements of `measure_process`."""
    return measure_process([sys.executable, PROJECT_ROOT / "cli.py", *arguments, "--json"])


def measure_process(command: Sequence[object]) -> dict[str, Any]:
    """Run a process, and return the JSON object that it prints, if any, with two more keys.

    "wall_seconds" includes start-up. "peak_bytes" is the highest total resident memory of it and its children.
    """
    command_line = list(map(str, command))
    peak_bytes = 0
    start_time = time.perf_counter()
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        process = subprocess.Popen(command_line, stdout=stdout, stderr=stderr, cwd=PROJECT_ROOT)
        waiter = Thread(target=process.wait)  # joining it ends as soon as the process does, unlike a polling wait
        waiter.start()
        while waiter.is_alive():
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                process_tree = [parent, *parent.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            waiter.join(MEMORY_POLL_SECONDS)
        wall_seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(
                f"{' '.join(command_line)} exited with status {process.returncode}:\n{stderr.read()[-2000:]}"
            )
        return json.loads(stdout.read() or "{}") | {"wall_seconds": wall_seconds, "peak_bytes": peak_bytes}


def read_predictions(result: dict[str, Any]) -> list[dict]:
    return read_rows(Path(result["predictions"]))


def make_workdir_options(scratch: Path, name: str) -> tuple[object, ...]:
    """Return the options of the experiment `name`. All experiments in the directory `scratch` share one cache."""
    return "--workdir", scratch / name, "--cache", scratch / "cache"
