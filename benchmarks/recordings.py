"""Print the figures of docs/recordings.md: python -m benchmarks.recordings SCRATCH [REPORT ...]"""

import csv
import sys
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import DATA_DIRECTORY, make_workdir_options, read_predictions, run_cli
from benchmarks.synthetic_recordings import (
    FRAME_RATE,
    iter_resampled_frames,
    write_faulty_recordings,
    write_joined_workouts,
    write_recording,
)
from pipeline.datasets import Recording, read_dataset
from pipeline.output.event_tables import format_events
from pipeline.output.predictions import read_rows
from pipeline.output.training import format_training
from vigat.temporal.events import Event

ROOM = DATA_DIRECTORY / "room/events.csv"
FOLD_COUNT = 4
PIECE_SECONDS = 10
SUMMARY_KEYS = ("events", "misses", "false_alarms", "f1_25", "f1_50", "map", "frame_accuracy", "edit_score")


def list_room_recordings(split: str) -> list[Recording]:
    return [
        recording
        for recording in read_dataset(str(ROOM), val_fraction=0, gaps_are_background=True).recordings
        if recording.is_in_split(split)
    ]


def train_on_room(scratch: Path) -> dict:
    return run_cli("run", "--dataset", ROOM, *make_workdir_options(scratch, "room"))


def infer_with_room_model(scratch: Path, directory: Path) -> list[dict]:
    with TemporaryDirectory(dir=scratch) as workdir:
        options = "--model", train_on_room(scratch)["model"], "--workdir", workdir, "--cache", scratch / "cache"
        return read_predictions(run_cli("infer", "--dataset", directory, *options))


def print_run(name: str, result: dict) -> None:
    print(f"\n## {name}", *format_training(result), *format_events(result), sep="\n")
    print(f"Background predicted as events: {result['timelines']['gaps_called_events']:.1f}%.", flush=True)


def print_cross_validation(title: str, *options: object) -> None:
    result = run_cli("compare", "--folds", FOLD_COUNT, *options)
    print(f"\n## {title}; held out: {result['fold_members']}")
    for row in result["tables"]["gates"]:
        figures = ", ".join(f"{key} {row['timelines'][key]:.3g}" for key in SUMMARY_KEYS)
        print(
            f"{row['method']}, reading {row['fraction_read']:.0%}: {figures}; F1 at 0.5 in {row['interval']}",
            flush=True,
        )


def report_room(scratch: Path) -> None:
    print_run("room", train_on_room(scratch))
    print_cross_validation("room", "--workdir", scratch / "room")


def report_workouts(scratch: Path) -> None:
    csv_path = write_joined_workouts(scratch / "joined")
    print_run("joined workouts", run_cli("run", "--dataset", csv_path, *make_workdir_options(scratch, "workouts")))


def report_falls(scratch: Path) -> None:
    """Cross-validate on room with only its falls annotated. The other recordings are listed as empty."""
    rows = [("path", "label", "start", "end", "split")]
    for split in ("train", "val"):
        for recording in list_room_recordings(split):
            falls = [event[:3] for event in recording.events if event.label == "falling"]
            rows += [(recording.path, *fall, split) for fall in falls or [("", "", "")]]
    with (scratch / "falls.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    run_cli("extract", "--dataset", scratch / "falls.csv", *make_workdir_options(scratch, "falls"))
    print_cross_validation("falls", "--workdir", scratch / "falls")
    print_cross_validation("falls, --target-recall 90", "--workdir", scratch / "falls", "--target-recall", 90)


def mark_centiseconds(intervals: list, duration: float) -> np.ndarray:
    """Return whether each hundredth of a second lies in one of `intervals`, which have a start and an end."""
    mask = np.zeros(round(100 * duration), bool)
    for start, end in intervals:
        mask[round(100 * start) : round(100 * end)] = True
    return mask


def list_unknown_intervals(row: dict) -> list[tuple[float, float]]:
    return [(segment["start"], segment["end"]) for segment in row["timeline"] if segment.get("unknown")]


def read_validation_rows(scratch: Path) -> dict[str, dict]:
    path = Path(train_on_room(scratch)["predictions"]).with_name("val-recordings.jsonl")
    return {row["id"]: row for row in read_rows(path)}


def report_unknown(scratch: Path) -> None:
    """Apply room's model to footage that it must not label, and to its own validation recordings."""
    faulty_directory = write_faulty_recordings(scratch / "faulty", list_room_recordings("val")[0].path)
    for row in [
        *infer_with_room_model(scratch, faulty_directory),
        *infer_with_room_model(scratch, DATA_DIRECTORY / "long"),
    ]:
        is_unknown = mark_centiseconds(list_unknown_intervals(row), row["timeline"][-1]["end"])
        print(f"{row['id']}: {len(row['events'])} events, {is_unknown.mean():.0%} unknown", flush=True)
    rows = read_validation_rows(scratch)
    for recording in list_room_recordings("val"):
        row = rows[recording.id]
        duration = row["timeline"][-1]["end"]
        is_event = mark_centiseconds([event[1:3] for event in recording.events], duration)
        lost_fraction = mark_centiseconds(list_unknown_intervals(row), duration)[is_event].mean()
        print(f"{recording.id}: {len(row['events'])} events, {lost_fraction:.1%} of the true event time is unknown")


def measure_event_time(recording: Recording, events: list[Event], duration: float) -> np.ndarray:
    """Return the seconds of `events` that lie in a true event of their class, and the seconds that do not."""
    seconds = np.zeros(2)
    for label in {event.label for event in events}:
        is_true, is_found = (
            mark_centiseconds([event[1:3] for event in listed_events if event.label == label], duration)
            for listed_events in (recording.events, events)
        )
        seconds += np.array([(is_found & is_true).sum(), (is_found & ~is_true).sum()]) / 100
    return seconds


def report_pieces(scratch: Path) -> None:
    """Compare the events in room's validation recordings with those in the same footage, cut into short files."""
    directory = scratch / "pieces"
    recordings = list_room_recordings("val")
    if not directory.exists():
        directory.mkdir()
        for recording in recordings:
            pieces = batched(iter_resampled_frames(recording.path), PIECE_SECONDS * FRAME_RATE, strict=False)
            for index, images in enumerate(pieces):
                write_recording(directory / f"{index * PIECE_SECONDS}-{recording.id}", [images])
    piece_events = {recording.id: [] for recording in recordings}
    for row in infer_with_room_model(scratch, directory):
        offset, _, recording_id = row["id"].partition("-")
        piece_events[recording_id] += [
            Event(event["label"], event["start"] + int(offset), event["end"] + int(offset)) for event in row["events"]
        ]
    rows = read_validation_rows(scratch)
    whole_events = {id: [Event(**event) for event in row["events"]] for id, row in rows.items()}
    for name, events in (("whole", whole_events), (f"{PIECE_SECONDS} s files", piece_events)):
        true_seconds, false_seconds = sum(
            measure_event_time(recording, events[recording.id], rows[recording.id]["timeline"][-1]["end"])
            for recording in recordings
        )
        print(f"{name}: {true_seconds:.1f} s of true event time found, and {false_seconds:.1f} s of false time")


if __name__ == "__main__":
    reports = {
        "room": report_room,
        "workouts": report_workouts,
        "falls": report_falls,
        "unknown": report_unknown,
        "pieces": report_pieces,
    }
    for report_name in sys.argv[2:] or reports:
        reports[report_name](Path(sys.argv[1]).resolve())
