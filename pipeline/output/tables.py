"""Formatting of command results as lines of terminal text.

cli.py selects each command's formatters by name: "status" stands for `format_status`.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from pipeline.datasets import Dataset
from pipeline.output.predictions import (
    format_count,
)
from pipeline.run_stats import Result

SPLITS = ("train", "val", "test")
MAX_LISTED_FAILURES = 10
MAX_LISTED_CLASSES = 25


def escape_unprintable(text: str) -> str:
    """Escape unprintable characters except newlines. A terminal would interpret those in a file or class name."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\|<`*]|(?<=\])\(", r"\\\g<0>", text)


def format_cell(value: Any, style: str = "simple") -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.1f}"
    text = escape_unprintable(str(value)).replace("\n", "\\n")
    return escape_markdown(text) if style == "github" else text


def format_table(rows: Iterable[Sequence[Any]], headers: Sequence[str], style: str = "simple") -> str:
    """Return a table with escaped cells and one decimal for floats. `style` is a tabulate format, such as "github"."""
    cells = [[format_cell(value, style) for value in row] for row in rows]
    return tabulate(cells, headers, style, disable_numparse=True)


def format_truncation_notice(total_count: int, limit: int, noun: str) -> list[str]:
    return [f"  and {total_count - limit:,} {noun}, which --json lists"] if total_count > limit else []


def format_class_counts(dataset: Dataset, list_all: bool) -> str:
    """Return one line with each class's number of videos, or of events in recordings, by split.

    Without `list_all`, it stops at MAX_LISTED_CLASSES.
    """
    if not dataset.classes:
        return "classes:   none"
    if dataset.recordings:
        noun = "events"
        counts = Counter(
            (split, event.label)
            for recording in dataset.recordings
            for split in SPLITS
            for event in recording.get_events(split)
        )
    else:
        noun = "videos"
        counts = Counter((video.split, label) for video in dataset.videos for label in video.labels)
    labelled_splits = {split for split, _ in counts}
    splits = [split for split in SPLITS if split in labelled_splits]
    listed_classes = dataset.classes if list_all else dataset.classes[:MAX_LISTED_CLASSES]
    entries = [f"{name} {'/'.join(str(counts[split, name]) for split in splits)}" for name in listed_classes]
    if omitted_count := len(dataset.classes) - len(listed_classes):
        entries.append(f"and {omitted_count:,} more")
    return f"classes:   {len(dataset.classes):,}, with their {'/'.join(splits)} {noun}: {', '.join(entries)}"


def format_warnings(result: Result) -> list[str]:
    return [f"Warning: {warning}" for warning in result.get("warnings", [])]


def format_class_metrics(rows: Sequence[Result], style: str = "simple") -> list[str]:
    """Return a table of the MAX_LISTED_CLASSES classes with the lowest recall."""
    present_rows = [row for row in rows if row["videos"] or row["predicted"]]
    sorted_rows = sorted(present_rows, key=lambda row: row["recall"] or 0)
    columns = ["class", "videos", "predicted", "precision", "recall"]
    if any("ap" in row for row in rows):  # they are from a multi-label model
        columns += ["f1", "ap"]
    cells = [[row[key] for key in columns] for row in sorted_rows[:MAX_LISTED_CLASSES]]
    notice = format_truncation_notice(len(sorted_rows), MAX_LISTED_CLASSES, "better classes")
    return [format_table(cells, columns, style), *notice]


def format_failures(result: Result) -> list[str]:
    failures = result.get("failed", [])
    if not failures:
        return []
    split_counts = ", ".join(f"{split} {count:,}" for split, count in result["failed_by_split"].items())
    if result.get("recordings"):
        recordings_text = f"{result['failed_recordings']:,} of {format_count(result['recordings'], 'recording')}"
        spans_text = format_count(len(failures) - result["failed_recordings"], "span")
        lines = [f"{recordings_text} and {spans_text} are missing or unreadable ({split_counts}):"]
    else:
        lines = [f"{len(failures):,} of {result['videos']:,} videos are missing or unreadable ({split_counts}):"]
    lines += [f"  {failure['id']}: {failure['reason']}" for failure in failures[:MAX_LISTED_FAILURES]]
    lines += format_truncation_notice(len(failures), MAX_LISTED_FAILURES, "more")
    if result["emptied_classes"]:
        lines.append(f"No video is left of: {', '.join(result['emptied_classes'])}.")
    return lines


def format_input_count(result: Result) -> str:
    """Return the number of files that a command read, such as "23 recordings" or "80 videos"."""
    if result.get("recordings"):
        return format_count(result["recordings"], "recording")
    return format_count(result["videos"], "video")


def format_work(result: Result) -> list[str]:
    """Return the elapsed time and the number of frames computed for each stream."""
    frame_counts = ", ".join(f"{stream} {count:,}" for stream, count in result["computed"].items() if count)
    return [f"{format_input_count(result)} in {result['seconds']:.1f} s. Frames computed: {frame_counts or 'none'}."]


def format_plan(result: Result) -> list[str]:
    """Return the summary of --dry-run."""
    pending_count = result["plan"]["videos"]
    pending_text = format_count(
        pending_count, "page" if result.get("recordings") or result["plan"].get("pages") else "video"
    )
    return [f"Dry run on {format_input_count(result)}: {pending_text} to extract. Nothing was stored."]


def format_hits(result: Result) -> list[str]:
    """Return the table of search results."""
    cells = [[f"{hit['score']:.3f}", hit["id"], hit["start"], hit["end"]] for hit in result["results"]]
    lines = [format_table(cells, ["score", "video", "from, s", "to, s"]), f"Contact sheet: {result['contact_sheet']}"]
    if clips := result.get("clips"):
        lines.append(f"{format_count(len(clips), 'clip')}: {os.path.dirname(clips[0])}")
    return lines


def _format_cost(totals: Result) -> list[str]:
    if not (totals["gmacs"] and totals["seconds"]):
        return []
    per_video = f", {totals['gmacs'] / totals['untrimmed']:,.0f} per video" if totals["untrimmed"] else ""
    return [f"Cost: {60 * totals['gmacs'] / totals['seconds']:,.0f} GMACs per minute{per_video}."]


def _format_clip_metrics(result: Result) -> list[str]:
    metric, metric_title = ("map", "mAP") if "map" in result else ("top1", "top-1")
    columns = ["gate", "predicted", "mean_global_frames", "mean_object_frames", metric, "gmacs_per_video"]
    cells = [[row.get(key) for key in columns] for row in (*result["exits"], result | {"gate": "all"})]
    lines = [format_table(cells, ["gate", "videos", "frames seen", "frames examined", metric_title, "GMACs"])]
    totals = result.get("totals")
    if totals and totals["untrimmed"]:  # a detector's gate decides for each interval, so no video exits at one
        lines = _format_cost(totals)
    if result["evaluated"]:
        top5_text = f", top-5 {result['top5']:.1f}" if "top5" in result else ""
        f1_text = f", macro F1 {result['macro_f1']:.1f}, micro F1 {result['micro_f1']:.1f}" if metric == "map" else ""
        lines += ["", *format_class_metrics(result["by_class"]), ""]
        lines.append(
            f"{metric_title} {result[metric]:.1f}{top5_text}{f1_text}, "
            f"balanced accuracy {result['balanced_accuracy']:.1f}, "
            f"on {result['evaluated']:,} of {result['listed']:,} videos."
        )
    if unknown_count := totals["unknown_clips"] if totals else result["unknown"]:
        lines.append(f"{unknown_count:,} videos are marked unknown.")
    return lines


def format_inference(result: Result) -> list[str]:
    """Return the metrics and costs of clips, or the cost of recordings, whose metrics `format_events` returns."""
    if "exits" not in result:  # `run` on a dataset without a val split
        return []
    totals = result.get("totals")
    lines = []
    if not (result.get("timelines") or (totals and totals["recordings"] and not result["evaluated"])):
        lines = _format_clip_metrics(result)
    elif totals:
        lines = _format_cost(totals)
    return [
        *lines,
        f"Backbone: {result['backbone']}. Detector: {result['detector'] or 'none'}.",
        f"Predictions: {result['predictions']} (and {os.path.basename(result['predictions_csv'])})",
        *([f"Confusion matrix: {result['confusion_csv']}"] if "confusion_csv" in result else []),
    ]


def format_status(result: Result) -> list[str]:
    if not result["dataset"]:
        return ["The workdir has no dataset or model of its own."]
    cached_streams = [name for name in result["folders"] if any(counts[name] for counts in result["splits"].values())]
    columns = ["videos", "ready", "to_extract", "failed", *cached_streams]
    noun = "recordings" if result.get("recordings") else "videos"
    headers = ["split", noun, "ready", "to extract", "failed", *cached_streams]
    cells = [[split, *(counts[key] for key in columns)] for split, counts in result["splits"].items()]
    return [
        f"{noun.capitalize()}, and those with records of each stage:",
        format_table(cells, headers),
        f"Model: {result['model_state']}.",
        f"Cache: {result['cache']}",
        *(f"  {stream}: {directory}" for stream, directory in result["folders"].items()),
    ]


def format_notice(result: Result) -> list[str]:
    return [result["notice"]]
