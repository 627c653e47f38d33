"""Predictions and their events as lines of terminal text: timelines, metrics, thresholds and counts."""

from collections.abc import Sequence

from pipeline.output.predictions import (
    count_predictions,
    format_count,
    format_prediction,
    format_segment_labels,
)
from pipeline.output.tables import MAX_LISTED_CLASSES, format_table, format_truncation_notice
from pipeline.run_stats import Result
from vigat.temporal.metrics import AVERAGED_MAP_IOUS, LOOSE_IOU, STRICT_IOU, WEAK_MAP_IOUS

EVENT_METRIC_TITLES = {  # the columns of the table of `timelines`, here and in the report
    "class": "class",
    "events": "true events",
    "found": "detections",
    "misses": "misses",
    "false_alarms": "false alarms",
    "false_alarms_per_hour": "false alarms/h",
    "f1_25": f"F1 at {LOOSE_IOU}",
    "f1_50": f"F1 at {STRICT_IOU}",
    "map": "mAP",
}
EVENT_METRICS_CAPTION = (
    f"Misses and false alarms have no match at an IoU of {LOOSE_IOU}. "
    f"mAP is averaged over IoUs from {AVERAGED_MAP_IOUS[0]} to {AVERAGED_MAP_IOUS[-1]}."
)
SEGMENTATION_METRIC_FORMATS = {
    "boundary_error": "median boundary error {:.2f} s",
    "frame_accuracy": "frame accuracy {:.1f}%",
    "kappa": "Cohen's kappa {:.2f}",
    "edit_score": "edit score {:.1f}",
}


def format_thresholds(rows: Sequence[Result]) -> list[str]:
    """Return a table of each class's threshold and its held-out metrics, the lowest recall first."""
    if not rows:
        return []
    columns = ["events", "recall", "precision", "false_alarms_per_hour"]
    headers = ["class", "threshold", "true events", "recall", "precision", "false alarms per hour"]
    sorted_rows = sorted(rows, key=lambda row: row["recall"] or 0)
    cells = [
        [row["class"], f"{row['threshold']:.3f}", *(row[key] for key in columns)]
        for row in sorted_rows[:MAX_LISTED_CLASSES]
    ]
    return [
        "",
        "Thresholds, with their metrics on held-out training recordings:",
        format_table(cells, headers),
        *format_truncation_notice(len(rows), MAX_LISTED_CLASSES, "better classes"),
        "--target-recall and --max-false-alarms-per-hour change them without retraining.",
    ]


def sort_event_metrics(metrics: Result) -> list[Result]:
    """Return the rows by class of the `timelines` metrics, the lowest F1 first and undefined ones last."""
    return sorted(metrics["by_class"], key=lambda row: (row["f1_50"] is None, row["f1_50"] or 0))


def format_segmentation_metrics(metrics: Result) -> str:
    """Return a sentence with those of SEGMENTATION_METRIC_FORMATS that are defined in `metrics`, or ""."""
    phrases = [
        template.format(metrics[key])
        for key, template in SEGMENTATION_METRIC_FORMATS.items()
        if metrics.get(key) is not None
    ]
    return f"Over all classes: {', '.join(phrases)}." if phrases else ""


def _format_event_metrics(metrics: Result) -> list[str]:
    sorted_rows = sort_event_metrics(metrics)
    listed_rows = [*sorted_rows[:MAX_LISTED_CLASSES], metrics | {"class": "all"}]
    cells = [[row[key] for key in EVENT_METRIC_TITLES] for row in listed_rows]
    return [
        "",
        f"Events in {60 * metrics['hours']:,.1f} minutes of annotated recordings:",
        format_table(cells, list(EVENT_METRIC_TITLES.values())),
        *format_truncation_notice(len(sorted_rows), MAX_LISTED_CLASSES, "better classes"),
        EVENT_METRICS_CAPTION,
        *filter(None, [format_segmentation_metrics(metrics)]),
    ]


def format_weak_map(metrics: Result) -> str:
    """Return a sentence with the mAP at the IoUs that results from video-level labels are published for, or ""."""
    if metrics["map_10_70"] is None:
        return ""
    values = ", ".join(f"{metrics['map_by_iou'][iou]:.1f}" for iou in WEAK_MAP_IOUS)
    return f"mAP at IoUs from {WEAK_MAP_IOUS[0]} to {WEAK_MAP_IOUS[-1]}: {values}. Mean: {metrics['map_10_70']:.1f}."


def format_span_metrics(result: Result) -> str:
    """Return a sentence on the annotated spans as clips. It omits their mAP, so that a result has only one."""
    top1_text = f"top-1 accuracy {result['top1']:.1f}, " if "top1" in result else ""
    return (
        f"Given the times of {format_count(result['evaluated'], 'annotated span')}, and asked only for the class: "
        f"{top1_text}balanced accuracy {result['balanced_accuracy']:.1f}."
    )


def _format_totals(totals: Result) -> list[str]:
    """Return the counts by class of `count_predictions`, with columns for clips, for events, or for both."""
    titles = {"class": "class"}
    lines = []
    if totals["clips"]:
        titles["clips"] = "videos"
    if totals["recordings"] or totals["untrimmed"]:
        titles |= {"events": "events", "event_seconds": "seconds"}
    if totals["recordings"]:
        lines.append(
            f"{format_count(totals['events'], 'event')} in {format_count(totals['recordings'], 'recording')} of "
            f"{totals['seconds'] / 60:,.1f} minutes in all."
        )
    if rows := totals["by_class"]:
        cells = [[row[key] for key in titles] for row in rows[:MAX_LISTED_CLASSES]]
        lines.append(format_table(cells, list(titles.values())))
        lines += format_truncation_notice(len(rows), MAX_LISTED_CLASSES, "rarer classes")
    return ["", *lines] if lines else []


def format_events(result: Result) -> list[str]:
    """Return the event metrics or, for unlabelled videos, the counts by class, and then the files of events."""
    lines = [] if "model" in result else format_thresholds(result.get("thresholds", []))  # else in `format_training`
    totals = result.get("totals")
    if result.get("timelines"):
        lines += _format_event_metrics(result["timelines"])
        if totals and totals["untrimmed"]:
            lines += filter(None, [format_weak_map(result["timelines"])])
        if result["evaluated"]:
            lines.append(format_span_metrics(result))
    elif totals and not result["evaluated"]:
        lines += _format_totals(totals)
    if totals and totals["unknown_seconds"]:
        lines.append(f"{totals['unknown_seconds']:,.1f} s of {totals['seconds']:,.1f} s are marked unknown.")
    if "events_csv" in result:
        lines.append(f"Events: {result['events_csv']}, with subtitles (.vtt) beside it")
    if "summary_csv" in result:
        lines.append(f"Counts and durations: {result['summary_csv']}. Ethogram: {result['ethogram']}")
    if "detections_json" in result:
        lines.append(f"All ranked candidates, in ActivityNet's format: {result['detections_json']}")
    if "clips" in result:
        lines.append(f"{len(result['clips']):,} events were cut into clips.")
    return lines


def format_predictions(result: Result) -> list[str]:
    """Return each video's labels, span and top three scores, followed by its explanation and timeline, if any.

    Several videos with timelines are followed by their counts by class.
    """
    lines = []
    for row in result["predictions"]:
        lines.append(f"{row['id']}: {format_prediction(row)}")
        if "explanation" in row:
            lines.append(f"  {row['explanation']['sentence']}")
        for segment in row.get("timeline", []):
            lines.append(f"  {segment['start']:8.1f} –{segment['end']:8.1f} s  {format_segment_labels(segment)}")
    totals = count_predictions(result["predictions"])
    return lines + _format_totals(totals) if totals["recordings"] > 1 else lines
