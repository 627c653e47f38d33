"""Construction of prediction rows for clips, windowed videos and failures. See docs/commands.md#json."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from vigat.errors import VigatError
from vigat.models.info import ModelInfo
from vigat.temporal.events import Event
from vigat.video import Clip

if TYPE_CHECKING:
    from vigat.models.loop import LoopResult
    from vigat.models.model import Model
    from vigat.temporal.attribution import EventAttribution

MAX_FULL_PRECISION_CLASSES = 32  # with more classes, low scores are rounded to keep rows small
DEFAULT_CLASS_THRESHOLD = 0.5  # for a multi-label model without `class_thresholds`


class LabelFields(TypedDict, total=False):
    label: str | None  # from a single-label model
    labels: list[str]  # from a multi-label model


class Segment(LabelFields, total=False):
    """An interval of a timeline, in seconds, over which the predicted labels are constant."""

    start: float | None
    end: float | None
    probability: float | None
    unknown: bool  # present only if true


class PredictionRow(LabelFields, total=False):
    """One video's prediction. The keys are stored in JSON and documented, so they cannot be renamed."""

    id: str
    failed: str  # the reason, if the video could not be read
    unknown: bool
    scores: dict[str, float]  # by class, in descending order
    exit_step: int | None
    gates: list[dict[str, Any]]
    seen: list[int]  # positions of the global stream
    frames: list[int]  # positions of the objects stream, in the order that the policy selected them
    positions: dict[str, list[int]]  # by stream, for all other streams
    frames_seen: int
    frames_examined: int
    gmacs: float | None
    # Only for a long video:
    timeline: list[Segment]
    events: list[dict[str, Any]]  # each has the fields of Event
    window: dict[str, float | None]  # "start" and "end" of the window that the positions and gates refer to
    span: list[float] | None  # the start and end of the segment that decided; None if nothing happens
    candidates: list[dict[str, Any]]  # as `events`, most probable first
    interval: list[float]  # the start and end of the searched time, in a row without a timeline
    clock_start: str  # in ISO 8601, if the file's name or a joined recording's metadata gives it
    file_count: int  # of a joined recording
    # Only from a segment detector:
    has_video_label: bool  # present only if true: the label is the whole video's, and not that of its best event
    rows_read: dict[str, int]  # grid points, by stream
    attributions: list[EventAttribution]  # only on the way to the explainer, which removes them
    # Only in a predictions file, which `infer` resumes from:
    key: str  # the video's cache key
    made_by: str  # InferenceTask.fingerprint
    # Only after explanation:
    explanation: dict[str, Any]
    truth: list[str]  # true labels
    is_negative: bool  # the video is evaluated, and is annotated as showing none of the classes
    sheet: dict[str, Any] | None  # file and tile layout of the sprite sheet that holds the displayed frames
    video: dict[str, Any] | None  # the file that the report plays
    true_events: list[dict[str, Any]]
    scored_events: list[dict[str, Any]]  # the parts of `events` within `scored_intervals`
    scored_intervals: list[list[float]]
    recording: str  # for a span, the id of the recording that has a row of its own
    picture: str  # relative path of the explanation's PNG
    trials: list[dict[str, Any]] | None  # faithfulness results


def get_predicted_labels(row: LabelFields) -> list[str]:
    """Return the labels of a row or of a timeline segment, for single-label and multi-label models alike."""
    if "labels" in row:
        return row["labels"]
    label = row.get("label")
    return [label] if label else []


def build_failure_row(id: str, reason: str) -> PredictionRow:
    return {"id": id, "label": None, "scores": {}, "exit_step": None, "frames": [], "failed": reason}


def get_unknown_threshold(model: Model, false_reject_percent: float | None) -> float | None:
    """Return the open-set score below which a video is marked unknown, or None if none is marked.

    `false_reject_percent` is the percentage of videos of known classes that may be marked. None selects the model's
    default.
    """
    if false_reject_percent is None:
        false_reject_percent = model.info.default_false_reject_percent
    if false_reject_percent is None:
        return None
    if not (model.open_set_score and model.info.gates == "confidence"):
        raise VigatError(
            f"--unknown {false_reject_percent:g} needs a model with open-set statistics and confidence gates. "
            "Train one with the fast, accurate or glance recipe."
        )
    return model.open_set_score.compute_threshold(false_reject_percent / 100)


def select_labels(scores: dict[str, float], info: ModelInfo, is_unknown: bool) -> LabelFields:
    """Return the label fields for `scores`, which must be in descending order.

    A multi-label model predicts every class whose score reaches its threshold. If there is none, and every training
    video had a label, it predicts the top class.
    """
    top_class = next(iter(scores))
    if not info.multilabel:
        return {"label": None if is_unknown else top_class}
    if is_unknown:
        return {"labels": []}
    fallback_labels = [] if info.has_negatives else [top_class]
    thresholds = info.class_thresholds
    labels = [name for name, score in scores.items() if score >= thresholds.get(name, DEFAULT_CLASS_THRESHOLD)]
    return {"labels": labels or fallback_labels}


def _round_score(score: float, affects_metrics: bool) -> float:
    """Round a score of at most 0.5 to four significant digits. The other digits would be half of a row's size.

    A score below 1e-6 becomes 0, unless a metric (top-5 or mAP) ranks by it.
    """
    if score > 0.5:
        return score
    return float(f"{score:.4g}") if affects_metrics or score >= 1e-6 else 0


def build_clip_row(model: Model, result: LoopResult, unknown_threshold: float | None = None) -> PredictionRow:
    """Return the row of one clip, without its id. It is unknown if its open-set score is below `unknown_threshold`."""
    info = model.info
    probabilities = model.compute_probabilities(np.array(result.logits)).numpy()  # steps×classes
    class_order = np.argsort(-result.logits[-1], kind="stable")
    scores = {info.classes[index]: float(probabilities[-1, index]) for index in class_order}
    if len(scores) > MAX_FULL_PRECISION_CLASSES:
        scores = {
            name: _round_score(score, info.multilabel or rank < 5) for rank, (name, score) in enumerate(scores.items())
        }
    is_unknown = unknown_threshold is not None and result.open_set_score < unknown_threshold
    thresholds = model.gates.thresholds.tolist() if model.gates else []
    gates = [
        {
            "label": info.classes[step_probabilities.argmax()],
            "probability": float(step_probabilities.max()),
            "score": gate_score,
            "threshold": threshold,
        }
        for step_probabilities, gate_score, threshold in zip(
            probabilities, result.gate_scores, thresholds, strict=False
        )
    ]
    row: PredictionRow = {
        **select_labels(scores, info, is_unknown),
        "unknown": is_unknown,
        "exit_step": result.exit_step,
        "frames": result.examined,
        "seen": result.seen,
        "frames_seen": len(result.seen),
        "frames_examined": len(result.examined),
        "gmacs": info.costs.compute_gmacs(result.final_step, result.object_count) if info.costs else None,
        "gates": gates,
        "scores": scores,
    }
    if other_counts := result.final_step.other_counts:
        row["positions"] = {stream: result.positions[stream] for stream, _ in other_counts}
    return row


def _build_segment(window_rows: Sequence[tuple[Clip, PredictionRow]]) -> Segment:
    """Return the segment that covers consecutive windows with the same labels."""
    windows, rows = zip(*window_rows, strict=True)
    label_fields: LabelFields = {"labels": rows[0]["labels"]} if "labels" in rows[0] else {"label": rows[0]["label"]}
    labels = get_predicted_labels(label_fields)
    probability = max((row["scores"][label] for row in rows for label in labels), default=None)
    segment: Segment = {"start": windows[0].start, "end": windows[-1].end, **label_fields, "probability": probability}
    return segment | {"unknown": True} if rows[0]["unknown"] else segment


def build_timeline_fields(windows: Sequence[Clip], rows: Sequence[PredictionRow]) -> PredictionRow:
    """Return a long video's timeline, events and total cost, from the `rows` of its consecutive `windows`."""
    window_rows = list(zip(windows, rows, strict=True))
    label_groups = groupby(window_rows, lambda pair: (set(get_predicted_labels(pair[1])), pair[1]["unknown"]))
    return {
        "gmacs": rows[0]["gmacs"] and sum(row["gmacs"] or 0 for row in rows),
        "frames_seen": sum(row["frames_seen"] for row in rows),
        "frames_examined": sum(row["frames_examined"] for row in rows),
        "timeline": [_build_segment(list(group)) for _, group in label_groups],
        "events": [event._asdict() for event in _merge_window_events(window_rows)],
    }


def merge_window_rows(windows: Sequence[Clip], rows: Sequence[PredictionRow], info: ModelInfo) -> PredictionRow:
    """Return the row of a long video from the `rows` of its consecutive `windows`, for a model that cannot rank them.

    Scores are pooled over the windows that are not unknown (over all, if every one is): by maximum for a multi-label
    model, otherwise by mean. Positions and gates come from the window with the highest score for the top class.
    """
    known_rows = [row for row in rows if not row["unknown"]] or rows
    pool_scores = max if info.multilabel else fmean
    pooled_scores = {name: pool_scores([row["scores"][name] for row in known_rows]) for name in rows[0]["scores"]}
    scores = dict(sorted(pooled_scores.items(), key=lambda item: -item[1]))
    top_class = next(iter(scores))
    window_rows = zip(windows, rows, strict=True)
    best_window, best_row = max(window_rows, key=lambda pair: (not pair[1]["unknown"], pair[1]["scores"][top_class]))
    return {
        **best_row,
        **select_labels(scores, info, best_row["unknown"]),
        "scores": scores,
        "window": {"start": best_window.start, "end": best_window.end},
        **build_timeline_fields(windows, rows),
    }


def _merge_window_events(window_rows: Sequence[tuple[Clip, PredictionRow]]) -> list[Event]:
    """Return one event for each run of consecutive windows that have a label, with the run's maximum score."""
    events: list[Event] = []
    open_event_indices: dict[str, int] = {}  # by label, for the events that include the previous window
    for window, row in window_rows:
        labels = get_predicted_labels(row)
        open_event_indices = {label: index for label, index in open_event_indices.items() if label in labels}
        for label in labels:
            score = row["scores"][label]
            if label in open_event_indices:
                index = open_event_indices[label]
                probability = max(events[index].probability, score)
                events[index] = events[index]._replace(end=window.end or 0, probability=probability)
            else:
                open_event_indices[label] = len(events)
                events.append(Event(label, window.start or 0, window.end or 0, score))
    return events
