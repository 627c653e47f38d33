"""The label of a long video from its classified segments: that of the segment most likely to show an event."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.inference.rows import PredictionRow, build_clip_row, get_predicted_labels, select_labels
from vigat.inference.windows import is_zero_shot
from vigat.models.loop import LoopResult
from vigat.models.model import Model
from vigat.streams import get_block
from vigat.temporal.events import Event
from vigat.temporal.negative_class import is_negative_class_name
from vigat.video import Clip

# Open-set scores map linearly to log-odds: 0 at this quantile of known videos, and MEDIAN_LOG_ODDS at their median.
EVEN_ODDS_QUANTILE = 0.05
MEDIAN_LOG_ODDS = log(19)
MIN_SCORE_RANGE = 1e-3  # between those two quantiles, which are equal if there were very few held-out videos


class ClassifiedSegment(NamedTuple):
    clip: Clip
    row: PredictionRow  # as for a trimmed video
    open_set_score: float
    has_event: bool  # `row` has a label that is not a negative class
    candidates: list[Event]  # one for each such label or, with none, for the best other class; most probable first
    relevance: float  # the log-odds of the first candidate


class SegmentScorer:
    """Ranks frames and segments by their relevance: the log-odds that they show an event of one class.

    Relevance is the open-set score as log-odds, plus the log-probability of the class. Probabilities alone are not
    enough, since footage that shows no class is often confidently one of them. Negative classes are not events.
    """

    def __init__(self, model: Model, unknown_threshold: float | None) -> None:
        assert model.open_set_score
        self.model = model
        self.unknown_threshold = unknown_threshold
        self._open_set_score = model.open_set_score
        classes = model.info.classes
        negative_classes = [name for name in classes if is_negative_class_name(name, classes)]
        self._negative_classes = negative_classes if len(negative_classes) < len(classes) else []
        self._event_classes = [name for name in classes if name not in self._negative_classes]
        self._event_mask = torch.from_numpy(~np.isin(classes, self._negative_classes))
        self._even_odds_score = model.open_set_score.compute_threshold(EVEN_ODDS_QUANTILE)
        self._score_range = max(model.open_set_score.compute_threshold(0.5) - self._even_odds_score, MIN_SCORE_RANGE)

    def score_frames(self, features: np.ndarray) -> np.ndarray:
        """Return the (n,) relevances of n×D `global` features, each classified as the only frame of a video."""
        classifier = self.model.classifier
        encoding = classifier.encode_stream("global", torch.from_numpy(features).to(self.model.device).float()[:, None])
        assert classifier.linear and encoding.vectors is not None
        logits = classifier.classify_encodings({"global": encoding}, 0).logits
        for name, block_means in classifier.linear.means_by_block.items():
            if get_block(name)[0].name != "global":  # an absent stream counts as its training mean, not as zeros
                logits = logits + block_means[0] @ classifier.linear.weights_by_block[name][0]
        open_set_scores = self._open_set_score(logits, encoding.vectors[:, 0])
        return self._compute_relevances(logits.cpu(), open_set_scores.cpu()).amax(-1).numpy()

    def score_segment(self, clip: Clip, result: LoopResult) -> ClassifiedSegment:
        row = build_clip_row(self.model, result, self.unknown_threshold)
        relevances = self._compute_relevances(torch.from_numpy(result.logits[-1]), torch.tensor(result.open_set_score))
        by_class = dict(zip(self._event_classes, relevances.tolist(), strict=True))
        event_labels = [label for label in get_predicted_labels(row) if label in by_class]
        labels = event_labels or [max(by_class, key=by_class.__getitem__)]
        candidates = [
            Event(label, clip.start or 0, clip.end or 0, _to_probability(by_class[label])) for label in labels
        ]
        return ClassifiedSegment(clip, row, result.open_set_score, bool(event_labels), candidates, by_class[labels[0]])

    def _compute_relevances(self, logits: Tensor, open_set_scores: Tensor) -> Tensor:
        """Return …×E relevances of the E event classes, from …×G `logits` and … `open_set_scores`."""
        log_probabilities = functional.logsigmoid(logits) if self.model.info.multilabel else logits.log_softmax(-1)
        log_odds = MEDIAN_LOG_ODDS * (open_set_scores - self._even_odds_score) / self._score_range
        return log_odds[..., None] + log_probabilities[..., self._event_mask]

    def build_decision_row(self, segments: Sequence[ClassifiedSegment]) -> PredictionRow:
        """Return the row of the segment that decides, with "window", "span" and the "candidates" of all `segments`."""
        row = self._pool_labels(segments) if self.model.info.multilabel else self._choose_label(segments)
        has_event = any(label not in self._negative_classes for label in get_predicted_labels(row))
        span = [row["window"]["start"] or 0, row["window"]["end"] or 0]
        candidates = [event._asdict() for event in merge_candidates(segments)]
        return row | {"span": span if has_event else None, "candidates": candidates}

    def _choose_label(self, segments: Sequence[ClassifiedSegment]) -> PredictionRow:
        best = select_deciding_segment(segments)
        row = best.row | {"window": {"start": best.clip.start, "end": best.clip.end}}
        if not (row["unknown"] and self._negative_classes and is_zero_shot(self.model.info)):
            return row
        # Footage seldom matches the text `normal`, so for a zero-shot model that class is whatever matches no name.
        assert self.unknown_threshold is not None
        match_probability = _to_probability(best.open_set_score - self.unknown_threshold)  # under 0.5
        scores = {name: match_probability * score for name, score in row["scores"].items()}
        label = next(name for name in scores if name in self._negative_classes)
        scores[label] += 1 - match_probability
        return row | {"label": label, "unknown": False, "scores": _sort_scores(scores)}

    def _pool_labels(self, segments: Sequence[ClassifiedSegment]) -> PredictionRow:
        """Return a multi-label row with each event class's highest score.

        A negative class has its lowest score, or 0 if any segment has an event.
        """
        known_segments = [segment for segment in segments if not segment.row["unknown"]] or segments
        scores = {
            name: (min if name in self._negative_classes else max)(
                segment.row["scores"][name] for segment in known_segments
            )
            for name in self.model.info.classes
        }
        if any(segment.has_event for segment in segments):
            scores |= dict.fromkeys(self._negative_classes, 0.0)
        scores = _sort_scores(scores)
        best = max(known_segments, key=lambda segment: segment.row["scores"][next(iter(scores))])
        return {
            **best.row,
            **select_labels(scores, self.model.info, best.row["unknown"]),
            "scores": scores,
            "window": {"start": best.clip.start, "end": best.clip.end},
        }


def _to_probability(log_odds: float) -> float:
    return float(torch.tensor(log_odds, dtype=torch.float64).sigmoid())


def _sort_scores(scores: dict[str, float]) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def select_deciding_segment(segments: Sequence[ClassifiedSegment]) -> ClassifiedSegment:
    """Return the most relevant segment that has an event; with none, of a negative class; with none, of all."""
    return max(segments, key=lambda segment: (segment.has_event, not segment.row["unknown"], segment.relevance))


def merge_candidates(segments: Sequence[ClassifiedSegment]) -> list[Event]:
    """Return the segments' candidates, most probable first.

    Those of one class that touch or overlap become one, with the highest probability, if both are predicted labels.
    """
    candidates: list[Event] = []
    last_indices: dict[str, int] = {}  # by class, of the latest candidate that is a predicted label
    for segment in sorted(segments, key=lambda segment: segment.clip.start or 0):
        for event in segment.candidates:
            index = last_indices.get(event.label) if segment.has_event else None
            if index is not None and event.start <= candidates[index].end:
                previous = candidates[index]
                probability = max(previous.probability, event.probability)
                candidates[index] = previous._replace(end=max(previous.end, event.end), probability=probability)
                continue
            if segment.has_event:
                last_indices[event.label] = len(candidates)
            candidates.append(event)
    return sorted(candidates, key=lambda event: -event.probability)
