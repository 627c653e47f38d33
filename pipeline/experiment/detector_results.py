"""What a command reports of a temporal detector's held-out results, and the warnings that follow from them."""

from collections.abc import Sequence

from pipeline.annotations.names import summarize_names
from pipeline.run_stats import Result, RunStats
from vigat.inference.recording_rows import is_mostly_unknown
from vigat.inference.rows import PredictionRow
from vigat.models.info import ModelInfo
from vigat.temporal.info import LegacyDetectorInfo
from vigat.temporal.thresholds import OperatingPoint, describe_thresholds

MIN_PRECISION = 25  # percent, held out at a class's default threshold: less gives a warning


def describe_training(info: ModelInfo) -> Result:
    """Return the result's `finder`: the held-out metrics and cost at the gate that was selected."""
    detector = info.temporal_detector
    assert detector
    if isinstance(detector, LegacyDetectorInfo):
        trials = {trial["doubt"]: trial for trial in detector.threshold_trials}
    else:
        trials = {trial.threshold: trial.model_dump() for trial in detector.gate_trials}
        if detector.has_video_labels:  # the trial's other metrics compare the detector with inferred events
            costs = {key: trials[detector.uncertainty_threshold][key] for key in ("gmacs_per_minute", "fraction_read")}
            return {
                "finder": {"accuracy": detector.held_out_accuracy, "negative_class": detector.negative_class, **costs}
            }
    return {"finder": {**trials[detector.uncertainty_threshold], "idle_streams": info.pruned_streams}}


def report_thresholds(stats: RunStats, info: ModelInfo, requested: OperatingPoint) -> Result:
    """Return the result's `thresholds`, if the model has any. Warn of classes that they cannot be expected to find."""
    operating_point = info.resolve_operating_point(requested)
    if not info.segment_detector or info.is_video_level_detector:  # whose curves count inferred events
        return {}
    rows = describe_thresholds(info.segment_detector, info.classes, operating_point)
    if operating_point.max_false_alarms_per_hour is not None:
        remedy = "Raise --max-false-alarms-per-hour"
    else:
        remedy = "Annotate more of them" if operating_point.target_recall else "Annotate more, or try --target-recall"
    unfound_classes = [row["class"] for row in rows if row["recall"] == 0]
    warnings = summarize_names(f"Classes of which no held-out event was found. {remedy}", unfound_classes)
    if target_recall := operating_point.target_recall:
        recalls = [f"{row['class']} {row['recall']:.0f}%" for row in rows if 0 < (row["recall"] or 0) < target_recall]
        warnings += summarize_names(f"Classes below --target-recall {target_recall:g} when held out. {remedy}", recalls)
    if operating_point.is_default:
        imprecise_classes = [row["class"] for row in rows if 0 < (row["precision"] or 0) < MIN_PRECISION]
        message = f"Classes of which over {100 - MIN_PRECISION}% of the held-out detections were false alarms"
        warnings += summarize_names(f"{message}. Annotate more, or try --max-false-alarms-per-hour", imprecise_classes)
    stats.add_warnings(warnings)
    return {"thresholds": rows}


def describe_unknown_footage(rows: Sequence[PredictionRow]) -> list[str]:
    """Warn of the videos that a segment detector found to be mostly unknown."""
    ids = [row["id"] for row in rows if "rows_read" in row and is_mostly_unknown(row["timeline"])]
    if any(row.get("has_video_label") for row in rows):
        return summarize_names("Videos that are mostly blank, frozen or unknown, so their labels are unreliable", ids)
    message = (
        "Recordings that are mostly blank, frozen or unlike the training footage, where no event is detected. "
        "For another camera or scene, annotate some of its footage, or give --unknown 0"
    )
    return summarize_names(message, ids)
