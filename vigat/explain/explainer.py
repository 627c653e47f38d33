"""The frames and objects behind a prediction, as JSON data. docs/explanations.md describes the keys."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from vigat.explain.event_explainer import explain_recording
from vigat.explain.evidence import DEFAULT_RANKING, Evidence, ExitState, argsort_descending, load_evidence
from vigat.explain.frame_boxes import FrameBoxes
from vigat.explain.sentence import build_sentence, describe_evidence, find_salient_interval
from vigat.features.extractor import FeatureExtractor
from vigat.features.requests import merge_positions
from vigat.inference.predictor import Predictions
from vigat.inference.rows import PredictionRow, get_predicted_labels
from vigat.inference.windows import get_evidence_source
from vigat.models.model import Model
from vigat.streams.mover import MOVER_STREAM_NAMES
from vigat.video.borders import FULL_FRAME
from vigat.video.source import Failure, VideoSource

MAX_SHOWN_FRAMES = 3
MIN_SHOWN_EXAMINED_FRAMES = 2  # among those, if that many were examined and no other boxes may be computed
MAX_EXPLAINED_LABELS = 5
MOTION_STREAMS = ("motion", "mover_motion", "layout_motion")  # the first that was read gives the time of the motion

# The explanation's note, by the role that objects had in the prediction.
NOTES = {
    "decided": None,
    "supporting": "Boxes on frames that were not examined for objects were detected afterwards: they show "
    "where the evidence lies, but did not affect the prediction.",
    "not computed": "This prediction used no objects. `explain` also finds objects that support the label.",
    "unavailable": "This prediction used no objects, and the video file is unavailable for detection.",
    "imported": "The features were imported without images, times or boxes, so frames are given by position and "
    "objects by slot.",
}
MOVER_NOTE = "A box of what moves is an exception, since the prediction read that."


@torch.inference_mode()
def explain_predictions(
    model: Model,
    predictions: Predictions,
    extractor: FeatureExtractor,
    thorough: bool,
    truth: Mapping[str, Sequence[str]] | None = None,
) -> Predictions:
    """Return `predictions` with an "explanation" in each row. `truth` has any true labels, by video id.

    With `thorough`, it also computes features that the prediction did not need, to locate the evidence in each frame.
    """
    explained = dict(predictions)
    builders = {}
    for source, row in predictions.items():
        if isinstance(row, Failure):
            continue
        if model.info.segment_detector:
            explained[source] = explain_recording(model, extractor, source, row, thorough)
            continue
        evidence_source = get_evidence_source(source, row, model.info)
        positions = {"global": row["seen"], **row.get("positions", {}), "objects": row["frames"]}
        exit_state = ExitState({stream: used for stream, used in positions.items() if used}, row["exit_step"] or 0)
        if evidence := load_evidence(model, extractor, evidence_source, exit_state):
            true_labels = (truth or {}).get(source.id, ())
            builders[source] = _ExplanationBuilder(extractor, evidence_source, evidence, row, true_labels, thorough)
        else:
            explained[source] = Failure(extractor.failure_reasons[evidence_source])
    # One request for all videos fills the models' batches, and decodes each video once.
    requests: dict[str, dict[VideoSource, list[int]]] = {}
    for builder in builders.values():
        for stream, position in builder.list_overlay_rows():
            merge_positions(requests, stream, builder.source, [position])
    extractor.extract(requests)
    for source, builder in builders.items():
        explained[source] = builder.row | {"explanation": builder.build_explanation()}
    return explained


class _ShownFrame(NamedTuple):
    rank: int  # from 1
    score: float
    boxes: FrameBoxes


class _View(NamedTuple):
    """The frames that support `label` most in one ranking, the best first."""

    label: str
    ranking: str
    frames: list[_ShownFrame]


class _ExplanationBuilder:
    """Builds the explanation of one video. The constructor selects the frames, and runs no pretrained model."""

    def __init__(
        self,
        extractor: FeatureExtractor,
        source: VideoSource,
        evidence: Evidence,
        row: PredictionRow,
        truth: Sequence[str],
        thorough: bool,
    ) -> None:
        self.extractor = extractor
        self.source = source
        self.evidence = evidence
        self.row = row
        self.thorough = thorough
        self.times: dict[int, float] = {}  # by position; empty for imported features
        self.content_area = FULL_FRAME
        self.object_roles = set[str]()  # keys of NOTES, for the boxes that were computed after the prediction
        positions = evidence.exit_state.positions
        self.motion_stream = next((stream for stream in MOTION_STREAMS if stream in positions), MOTION_STREAMS[0])
        if extractor.store.has_pixels:
            for stream in (*MOVER_STREAM_NAMES, self.motion_stream):
                self._load_times(stream, positions.get(stream, []))
            self._load_times("frames", evidence.global_positions)
        label, *other_labels = labels = get_predicted_labels(row) or [next(iter(row["scores"]))]
        missed_labels = [name for name in truth if name in evidence.model.info.classes and name not in labels]
        self.main_view = self._select_frames(label, DEFAULT_RANKING, MAX_SHOWN_FRAMES)
        self.alternative_views = [self._select_frames(label, "wid", MAX_SHOWN_FRAMES)]
        for other_label in other_labels[: MAX_EXPLAINED_LABELS - 1]:
            self.alternative_views.append(self._select_frames(other_label, DEFAULT_RANKING, MAX_SHOWN_FRAMES))
        self.truth_view = self._select_frames(missed_labels[0], DEFAULT_RANKING, 1) if missed_labels else None

    def _load_times(self, stream: str, positions: Sequence[int]) -> None:
        if positions and (rows := self.extractor.extract({stream: {self.source: positions}})[stream].get(self.source)):
            self.times |= zip(positions, rows["times"].round(3).tolist(), strict=True)
            if "areas" in rows:
                self.content_area = rows["areas"][0]

    def list_overlay_rows(self) -> Iterator[tuple[str, int]]:
        """Yield the stream and the position of each row that `build_explanation` is certain to need."""
        for view in filter(None, (self.main_view, *self.alternative_views, self.truth_view)):
            for index, frame in enumerate(view.frames):
                yield from ((stream, frame.boxes.position) for stream in frame.boxes.list_streams(is_first=not index))

    def build_explanation(self) -> dict[str, Any]:
        evidence = self.evidence
        label = self.main_view.label
        target = evidence.model.info.classes.index(label)
        main_view = self._describe_view(self.main_view)
        alternatives = [self._describe_view(view) for view in self.alternative_views]
        frame_scores = {ranking: evidence.score_frames(ranking, target).tolist() for ranking in ("attribution", "wid")}
        seen = [
            self._describe_frame(position)
            | {ranking: round(scores[index], 4) for ranking, scores in frame_scores.items()}
            for index, position in enumerate(evidence.global_positions)
        ]
        streams = {
            stream: self._describe_stream(stream, positions, target)
            for stream, positions in self.row.get("positions", {}).items()
        }
        reliance = evidence.compute_reliance(target)
        interval = None
        if bursts := streams.get(self.motion_stream):
            interval = find_salient_interval(
                [burst["time"] for burst in bursts], [burst["attribution"] for burst in bursts]
            )
        evidence_text = describe_evidence(main_view["frames"][0], reliance, interval)
        preamble = None if get_predicted_labels(self.row) else "None of the classes fits."
        return {
            "sentence": build_sentence(label, evidence_text, preamble),
            **main_view,
            **({"truth": self._describe_view(self.truth_view)} if self.truth_view else {}),
            "reliance": {modality: round(drop, 4) for modality, drop in reliance.items()},
            "objects_decided": bool(evidence.object_positions),
            "note": self._build_note(),
            "seen": seen,
            "alternatives": alternatives,
            **({"streams": streams} if streams else {}),
        }

    def _build_note(self) -> str | None:
        note = NOTES[self._get_object_role()]
        has_read_mover = any(stream in self.evidence.exit_state.positions for stream in MOVER_STREAM_NAMES)
        return f"{note} {MOVER_NOTE}" if note and has_read_mover else note

    def _get_object_role(self) -> str:
        if not self.extractor.store.has_pixels:
            return "imported"
        default = "decided" if self.evidence.object_positions else "not computed"
        return next((role for role in ("supporting", "unavailable") if role in self.object_roles), default)

    def _describe_frame(self, position: int) -> dict[str, Any]:
        is_examined = position in self.evidence.object_positions
        return {"position": position, "time": self.times.get(position), "examined": is_examined}

    def _describe_stream(self, stream: str, positions: Sequence[int], target: int) -> list[dict[str, Any]]:
        scores = self.evidence.score_stream_positions(stream, target).tolist()
        return [
            self._describe_frame(position) | {"attribution": round(score, 4)}
            for position, score in zip(positions, scores, strict=True)
        ]

    def _select_frames(self, label: str, ranking: str, frame_count: int) -> _View:
        """Return up to `frame_count` frames that support `label` most. Only the first may have a negative score."""
        evidence = self.evidence
        target = evidence.model.info.classes.index(label)
        may_compute = self.thorough and ranking != "wid"
        positions = evidence.global_positions if ranking == "wid" else evidence.all_positions
        scores = evidence.score_frames(ranking, target) if ranking == "wid" else evidence.score_all_positions(target)
        order = [index for index in argsort_descending(scores) if positions[index] in self.times or not self.times]
        examined = []
        if not (may_compute and self.times):  # only the examined frames will have boxes, so they are preferred
            examined = [index for index in order if positions[index] in evidence.object_positions]
        supporting = [index for index in examined[:MIN_SHOWN_EXAMINED_FRAMES] + order if scores[index] > 0]
        shown = list(dict.fromkeys(order[:1] + supporting))[:frame_count]
        frames = []
        for rank, index in enumerate(order, 1):
            if index in shown:
                boxes = FrameBoxes(
                    self.extractor, self.source, evidence, positions[index], self.content_area, may_compute
                )
                frames.append(_ShownFrame(rank, round(float(scores[index]), 4), boxes))
        return _View(label, ranking, frames)

    def _describe_view(self, view: _View) -> dict[str, Any]:
        target = self.evidence.model.info.classes.index(view.label)
        frames = []
        for index, (rank, score, boxes) in enumerate(view.frames):
            overlay = boxes.build_overlay(view.ranking, target, [frame.boxes for frame in view.frames[:index]])
            if boxes.may_compute and not boxes.was_examined:
                self.object_roles.add("supporting" if boxes.has_detections else "unavailable")
            frames.append({**self._describe_frame(boxes.position), "rank": rank, "score": score, **overlay})
        return {"label": view.label, "ranking": view.ranking, "frames": frames}
