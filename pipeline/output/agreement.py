"""Agreement of the detected counts and durations with the annotated ones, over recordings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.output.events import RecordingEvents
from pipeline.output.predictions import format_count
from pipeline.output.tables import MAX_LISTED_CLASSES, format_table, format_truncation_notice
from pipeline.run_stats import Result
from vigat.temporal.events import Event, Interval, find_overlaps

AGREEMENT_COLUMNS = ("recording", "class", "true_count", "count", "true_seconds", "total_seconds", "annotated_seconds")
MIN_RECORDINGS = 3  # for the intraclass correlation and the limits of agreement
NORMAL_QUANTILE = 1.96  # of the 95% limits of agreement


class Annotation(NamedTuple):
    """A recording's true events, and the disjoint intervals in which it is scored."""

    events: Sequence[Event]
    intervals: Sequence[Interval]


class PairedMeasures(NamedTuple):
    """One class in the scored intervals of one recording. The fields are the AGREEMENT_COLUMNS."""

    recording_name: str
    label: str
    true_count: int
    detected_count: int
    true_seconds: float
    detected_seconds: float
    annotated_seconds: float


def _measure_events(events: Sequence[Event], intervals: Sequence[Interval]) -> tuple[Counter[str], dict[str, float]]:
    """Return each label's event count and seconds within `intervals`. An event in several of them counts once."""
    counts = Counter[str]()
    seconds = defaultdict[str, float](float)
    overlaps = find_overlaps([(event.start, event.end) for event in events], intervals)
    for event, indices in zip(events, overlaps, strict=True):
        if duration := sum(event.clip_to(*intervals[index]).duration for index in indices):
            counts[event.label] += 1
            seconds[event.label] += duration
    return counts, seconds


def pair_measures(
    recordings: Sequence[RecordingEvents], classes: Sequence[str], annotations: Mapping[str, Annotation]
) -> list[PairedMeasures]:
    """Return the measures of each recording that is in `annotations`, for `classes` and any other true label."""
    true_labels = {event.label for annotation in annotations.values() for event in annotation.events}
    labels = [*classes, *sorted(true_labels.difference(classes))]
    pairs = []
    for recording in recordings:
        if annotation := annotations.get(recording.path):
            true_counts, true_seconds = _measure_events(annotation.events, annotation.intervals)
            counts, seconds = _measure_events(recording.events, annotation.intervals)
            annotated_seconds = sum(max(0, end - start) for start, end in annotation.intervals)
            pairs += [
                PairedMeasures(
                    recording.name,
                    label,
                    true_counts[label],
                    counts[label],
                    true_seconds[label],
                    seconds[label],
                    annotated_seconds,
                )
                for label in labels
            ]
    return pairs


def compute_icc(ratings: np.ndarray) -> float | None:
    """Return the intraclass correlation ICC(2,1) of subjects×raters `ratings`, or None if they are all equal.

    That is the absolute agreement of single ratings under two-way random effects, so a constant bias lowers it.
    """
    if not np.ptp(ratings):
        return None
    subject_count, rater_count = ratings.shape
    subject_means = ratings.mean(1, keepdims=True)
    rater_means = ratings.mean(0)
    residuals = ratings - subject_means - rater_means + ratings.mean()
    error_variance = (residuals**2).sum() / ((subject_count - 1) * (rater_count - 1))
    subject_variance = subject_means.var(ddof=1) - error_variance / rater_count
    rater_variance = rater_means.var(ddof=1) - error_variance / subject_count
    return float(subject_variance / (subject_variance + rater_variance + error_variance))


def _compare_values(values: np.ndarray) -> Result:
    """Return the agreement statistics of recordings×2 `values`: the true one, and the detected one."""
    true_total, detected_total = values.sum(0).tolist()
    errors = values[:, 1] - values[:, 0]
    bias = float(errors.mean())
    statistics: Result = {
        "true": true_total,
        "found": detected_total,
        "bias": bias,
        "mean_absolute_error": float(np.abs(errors).mean()),
        "limits_of_agreement": None,
        "icc": None,
    }
    if len(values) >= MIN_RECORDINGS:
        margin = NORMAL_QUANTILE * float(errors.std(ddof=1))
        statistics |= {"limits_of_agreement": [bias - margin, bias + margin], "icc": compute_icc(values)}
    return statistics


def compute_agreement(pairs: Sequence[PairedMeasures]) -> Result:
    """Return the result's "agreement". Each recording is one observation of each class."""
    pairs_by_label = defaultdict(list)
    for pair in pairs:
        pairs_by_label[pair.label].append(pair)
    return {
        "recordings": len({pair.recording_name for pair in pairs}),
        "by_class": [
            {
                "class": label,
                "count": _compare_values(np.array([(pair.true_count, pair.detected_count) for pair in group])),
                "seconds": _compare_values(np.array([(pair.true_seconds, pair.detected_seconds) for pair in group])),
            }
            for label, group in pairs_by_label.items()
        ],
    }


def _list_cells(statistics: Result) -> list[object]:
    icc = statistics["icc"]
    icc_text = None if icc is None else f"{icc:z.2f}"
    return [statistics["true"], statistics["found"], statistics["mean_absolute_error"], icc_text]


def format_agreement(result: Result) -> list[str]:
    """Return the terminal's table of the result's "agreement", the classes with the most true events first."""
    if "agreement" not in result:
        return []
    rows = sorted(result["agreement"]["by_class"], key=lambda row: -row["count"]["true"])
    cells = [
        [row["class"], *_list_cells(row["count"]), *_list_cells(row["seconds"])] for row in rows[:MAX_LISTED_CLASSES]
    ]
    headers = ["class", "true count", "found", "error", "ICC", "true seconds", "found", "error", "ICC"]
    return [
        "",
        f"Agreement of counts and durations in {format_count(result['agreement']['recordings'], 'recording')}:",
        format_table(cells, headers),
        *format_truncation_notice(len(rows), MAX_LISTED_CLASSES, "rarer classes"),
        f"The error is the mean absolute error for a recording. ICC(2,1) needs {MIN_RECORDINGS} recordings.",
        f"Each recording's values: {result['agreement_csv']}",
    ]
