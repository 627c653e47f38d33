"""Print the figures of docs/untrimmed.md: python -m benchmarks.untrimmed SCRATCH REPORT [DIRECTORY]

`videos` takes a directory with videos/SPLIT/CLASS/ and spans.csv (id,start,end). `features` takes one with rgb/, flow/,
videos.csv and events.csv. `falls` takes none. True times are used only for scoring.
"""

import csv
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.common import make_workdir_options, read_predictions, run_cli
from benchmarks.recordings import FOLD_COUNT, list_room_recordings
from vigat.video import DecoderPool

FEATURE_STEP = 0.64  # seconds
PIECE_SECONDS = 30
MIN_PIECE_SECONDS = 15
DECODE_TIMEOUT = 600


def read_true_spans(directory: Path) -> dict[str, list[tuple[float, float]]]:
    with (directory / "spans.csv").open() as file:
        return {row["id"]: [(float(row["start"]), float(row["end"]))] for row in csv.DictReader(file)}


def is_span_on_event(row: dict, true_spans: list[tuple[float, float]]) -> bool:
    return bool(row["span"]) and any(start <= fmean(row["span"]) <= end for start, end in true_spans)


def report_videos(scratch: Path, directory: Path) -> None:
    true_spans = read_true_spans(directory)
    result = run_cli("run", "--dataset", directory / "videos", *make_workdir_options(scratch, "untrimmed"))
    rows = read_predictions(result)
    hit_fraction = fmean(is_span_on_event(row, true_spans[row["id"]]) for row in rows)
    print(
        f"top-1 {result['top1']:.1f} at {fmean(row['gmacs'] for row in rows):.0f} GMACs; "
        f"the span's middle is in the event in {hit_fraction:.1%}; held out: {result['finder']}"
    )


def report_features(scratch: Path, directory: Path) -> None:
    options = make_workdir_options(scratch, "features")
    streams = [argument for name in ("rgb", "flow") for argument in ("--features", f"{name}={directory / name}")]
    run_cli("import", "--dataset", directory / "videos.csv", *streams, "--feature-step", FEATURE_STEP, *options)
    training = run_cli("run", *options)
    print(f"video-level mAP {training['map']:.1f}, in {training['wall_seconds']:.0f} s; {training['finder']}")
    scoring = "--dataset", directory / "events.csv", "--split", "val", "--set", "dataset.clip_segments=true"
    timelines = run_cli("infer", *scoring, *options)["timelines"]
    print(f"mAP over IoU 0.1 to 0.7: {timelines['map_10_70']:.1f}; by IoU: {timelines['map_by_iou']}")


def list_fall_pieces() -> list[dict]:
    """Return the pieces of room's recordings. A piece has the falls whose middle is in it."""
    recordings = sorted([*list_room_recordings("train"), *list_room_recordings("val")])
    decoders = DecoderPool(1, DECODE_TIMEOUT)
    durations = [decoders.submit_duration(recording.path).result() for recording in recordings]
    decoders.close()
    pieces = []
    for index, (recording, duration) in enumerate(zip(recordings, durations, strict=True)):
        falls = [event[1:3] for event in recording.events if event.label == "falling"]
        for start in range(0, int(duration) - MIN_PIECE_SECONDS, PIECE_SECONDS):
            end = min(start + PIECE_SECONDS, int(duration))
            piece_falls = [fall for fall in falls if start <= fmean(fall) < end]
            fields = {"id": f"{recording.id}-{start}", "path": recording.path, "start": start, "end": end}
            label = "fall" if piece_falls else "normal"
            pieces.append(
                fields | {"label": label, "group": recording.id, "fold": index % FOLD_COUNT, "falls": piece_falls}
            )
    return pieces


def report_falls(scratch: Path) -> None:
    """Cross-validate by recording on pieces of room that are labelled only as `fall` or `normal`."""
    pieces = {piece["id"]: piece for piece in list_fall_pieces()}
    rows = []
    for fold in range(FOLD_COUNT):
        path = scratch / f"fall-pieces-{fold}.csv"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(
                file, ("id", "path", "label", "start", "end", "group", "split"), extrasaction="ignore"
            )
            writer.writeheader()
            writer.writerows(
                piece | {"split": "val" if piece["fold"] == fold else "train"} for piece in pieces.values()
            )
        options = "--set", "dataset.gaps_are_nothing=false", *make_workdir_options(scratch, path.stem)
        rows += read_predictions(run_cli("run", "--dataset", path, *options))
    fall_rows = [row for row in rows if pieces[row["id"]]["falls"]]
    found_rows = [row for row in fall_rows if row["label"] == "fall"]
    print(
        f"{sum(row['label'] == pieces[row['id']]['label'] for row in rows)} of {len(rows)} pieces are right. "
        f"{len(found_rows)} of the {len(fall_rows)} with a fall are found, and the span's middle is on the fall in "
        f"{sum(is_span_on_event(row, pieces[row['id']]['falls']) for row in found_rows)} of those."
    )


if __name__ == "__main__":
    reports = {"videos": report_videos, "features": report_features, "falls": report_falls}
    scratch_name, report_name, *directory_names = sys.argv[1:]
    reports[report_name](*(Path(name).resolve() for name in (scratch_name, *directory_names)))
