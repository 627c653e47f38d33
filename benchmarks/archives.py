"""Measure `infer` on a camera's archive: python -m benchmarks.archives WORKDIR [--only accuracy|growth]

WORKDIR must be trained on room/events.csv, and is not modified. The `ffmpeg` program cuts the recordings.

accuracy: the event F1 of room's validation recordings, whole and as files of 10 s in Frigate's layout.
growth: the time of a run on 10,000 finished files and a new one. The finished files are hard links to a few of those
pieces, so that their features are cached. The first run is not timed.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from benchmarks.common import DATA_DIRECTORY, measure_process, run_cli
from cache import CacheIndex, RecordStore
from cache.hashing import read_stat_signature
from pipeline.experiment import file_joiner
from pipeline.experiment.workdir import Workdir
from vigat.temporal.events import Event
from vigat.temporal.metrics import score_timelines, split_recording

FILE_SECONDS = 10
FINISHED_FILE_COUNT = 10_000
DISTINCT_FILE_COUNT = 6  # it divides the files of a section, so the first run predicts few distinct sections
START_TIME = datetime(2026, 10, 9, 23, 59, tzinfo=UTC)  # so that each recording crosses midnight and a section's end
# Runs the command line, and prints the CPU time of it and of its decoders, which exit without being waited for.
CPU_TIME_SCRIPT = """
import json, psutil, sys
import cli
from pipeline.output import console
def print_with_cpu_time(result, *_):
    process = psutil.Process()
    cpu_seconds = sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(recursive=True)))
    print(json.dumps(result | {"cpu_seconds": cpu_seconds}), flush=True)
console._print_result = print_with_cpu_time
cli.main(sys.argv[1:])
"""


def make_frigate_path(directory: Path, camera: str, index: int) -> Path:
    start_time = START_TIME + timedelta(seconds=FILE_SECONDS * index)
    path = directory / f"{start_time:%Y-%m-%d/%H}" / camera / f"{start_time:%M.%S}.mp4"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def cut_recording(path: Path, directory: Path) -> list[Path]:
    """Split a recording into files of FILE_SECONDS, for a camera named after it. Return them in order.

    As in Frigate, the stream is copied. room has a keyframe every 2 s.
    """
    pieces_directory = directory.with_name("pieces") / path.stem
    if not pieces_directory.exists():
        pieces_directory.mkdir(parents=True)
        muxing = ["-f", "segment", "-segment_time", str(FILE_SECONDS), "-reset_timestamps", "1"]
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", path, "-c", "copy", *muxing, pieces_directory / "%03d.mp4"], check=True
        )
    pieces = sorted(pieces_directory.iterdir())
    return [shutil.copy2(piece, make_frigate_path(directory, path.stem, index)) for index, piece in enumerate(pieces)]


def infer_archive(workdir: Workdir, directory: Path, *options: str) -> dict[str, Any]:
    arguments = ["--dataset", directory, "--model", workdir.model, "--workdir", directory.with_name("work"), *options]
    return measure_process([sys.executable, "-c", CPU_TIME_SCRIPT, "infer", *arguments])


def measure_accuracy(workdir: Workdir, scratch: Path) -> None:
    dataset = workdir.load_dataset()
    assert dataset, f"{workdir.path} must be trained on room/events.csv"
    recordings = [recording for recording in dataset.recordings if recording.is_in_split("val")]
    origins = {}  # by file, its recording's id and its start in that
    for recording in recordings:
        for index, path in enumerate(cut_recording(DATA_DIRECTORY / "room" / recording.id, scratch / "archive")):
            origins[str(path)] = recording.id, FILE_SECONDS * index
    copy = shutil.copytree(workdir.path, scratch / "whole", dirs_exist_ok=True)
    print(f"whole files: F1 {run_cli('infer', '--workdir', copy)['timelines']['f1_50']:.1f}")
    for title, options in {"joined": [], "each file alone": ["--set", "dataset.join_files=none"]}.items():
        result = infer_archive(workdir, scratch / "archive", *options)
        events = defaultdict(list)
        with open(result["events_csv"], encoding="utf-8-sig", newline="") as file:
            for row in filter(lambda row: row["label"], csv.DictReader(file)):
                id, offset = origins[row["path"]]
                times = offset + float(row["start"]), offset + float(row["end"])
                events[id].append(Event(row["label"], *times, float(row["probability"])))
        timelines = [
            timeline
            for id, _, _, true_events, _ in recordings
            for timeline in split_recording(true_events, events[id], [(0, FILE_SECONDS * len(origins))], events[id])
        ]
        print(f"{len(origins)} files, {title}: F1 {score_timelines(timelines, dataset.classes)['f1_50']:.1f}")


def store_summaries(cache_directory: Path, sources_by_path: dict[Path, Path]) -> None:
    """Index each path with the summary of its source, which saves the first run from opening every file."""
    store = RecordStore(cache_directory, "zarr")
    store.write_marker()
    index = CacheIndex(store)
    joiner = file_joiner.FileJoiner(cache_directory, None, timeout=60, player_clock=True)
    summaries = joiner.read_summaries(set(map(str, sources_by_path.values())))
    entries = {
        str(path): json.dumps([read_stat_signature(str(path)), summaries[str(source)]])
        for path, source in sources_by_path.items()
    }
    index.put_entries({file_joiner.TOPIC: entries})


def measure_growth(workdir: Workdir, scratch: Path) -> None:
    pieces = cut_recording(DATA_DIRECTORY / "room/05.mp4", scratch / "sources")
    directory = scratch / "growing"
    shutil.rmtree(directory, ignore_errors=True)
    sources_by_path = {
        make_frigate_path(directory, "room", index): pieces[index % DISTINCT_FILE_COUNT]
        for index in range(FINISHED_FILE_COUNT)
    }
    for path, source in sources_by_path.items():
        os.link(source, path)
    store_summaries(scratch / "work/cache", sources_by_path)
    infer_archive(workdir, directory)
    report_run("no new file", infer_archive(workdir, directory))
    for title, parent in {"one new file": directory, "that file alone": scratch / "alone"}.items():
        write_new_file(pieces[DISTINCT_FILE_COUNT], make_frigate_path(parent, "room", FINISHED_FILE_COUNT))
        report_run(title, infer_archive(workdir, parent))


def write_new_file(source: Path, path: Path) -> None:
    """Copy a video with a random title, so that its content is new to the cache."""
    options = ["-c", "copy", "-metadata", f"title={uuid4()}"]
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", source, *options, path], check=True)
    os.utime(path, (0, path.stat().st_mtime - FILE_SECONDS))


def report_run(title: str, result: dict[str, Any]) -> None:
    print(
        f"{title}: {result['cpu_seconds']:.1f} CPU s, {result['wall_seconds']:.1f} s, {result['videos']:,} files, "
        f"{result['totals']['events']:,} events, {sum(result['computed'].values())} rows computed"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--only", choices=["accuracy", "growth"])
    parser.add_argument("--scratch", type=Path, help="a directory that keeps the files and the cache between runs")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        scratch = (arguments.scratch or Path(temporary_directory)).resolve()
        if arguments.only != "growth":
            measure_accuracy(Workdir(arguments.workdir), scratch)
        if arguments.only != "accuracy":
            measure_growth(Workdir(arguments.workdir), scratch)


if __name__ == "__main__":
    main()
