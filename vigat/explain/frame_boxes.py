"""What an explanation draws on one frame: boxes, motion arrows and a heat map."""

from collections.abc import Mapping, Sequence
from itertools import compress
from math import log
from typing import Any

import numpy as np

from vigat.explain.boxes import compute_box_areas, compute_box_iou, compute_intersection_areas
from vigat.explain.evidence import Evidence
from vigat.explain.frame_images import load_frame_images
from vigat.explain.mover_box import Candidate, build_mover_entry, insert_mover
from vigat.explain.object_names import get_reliable_name, select_possible_nouns
from vigat.explain.saliency import SpatialSaliency
from vigat.explain.tracking import track_boxes
from vigat.features.extractor import FeatureExtractor
from vigat.streams import STREAMS
from vigat.streams.mover import MOVER_MOTION, MOVER_STREAM_NAMES
from vigat.streams.stream import Arrays, split_rows
from vigat.video.borders import Area, crop_to_area, to_frame_coordinates
from vigat.video.source import VideoSource

MAX_SHOWN_OBJECTS = 3
MAX_DISTINCT_IOU = 0.4  # two boxes that overlap more than this are duplicates
MAX_CONTAINED_FRACTION = 0.7  # a box with more of its area inside an earlier box of its name is a part of that
MIN_EVIDENCE_FRACTION = 0.15  # of the frame's appearance or motion evidence, for a box after the first
MIN_BOXED_FRACTION = 0.6  # if the boxes contain less of the appearance evidence, the heat map is shown
MIN_SCORE_RATIO = 0.05  # to the best object's score, for another object to be shown


def select_distinct_boxes(order: Sequence[int], boxes: np.ndarray, count: int) -> list[int]:
    """Return the first `count` indices of `order` whose boxes duplicate no earlier one."""
    selected: list[int] = []
    ious = compute_box_iou(boxes, boxes)
    for slot in order:
        if len(selected) < count and not (ious[slot, selected] > MAX_DISTINCT_IOU).any():
            selected.append(slot)
    return selected


class FrameBoxes:
    """The overlay of one frame.

    With `may_compute`, it computes detections and saliency that the prediction did not need. Without, it shows only
    the objects and the mover that the classifier read.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        source: VideoSource,
        evidence: Evidence,
        position: int,
        content_area: Area,
        may_compute: bool,
    ) -> None:
        self.extractor = extractor
        self.source = source
        self.evidence = evidence
        self.position = position
        self.content_area = content_area
        self.may_compute = may_compute and extractor.store.has_pixels
        self.was_examined = position in evidence.object_positions
        self.has_detections = False  # set by `build_overlay`: the boxes were detected or tracked
        self.drawn_detections: list[Candidate] = []  # set by `build_overlay`, for other frames to track

    def list_streams(self, is_first: bool) -> list[str]:
        """Return the streams that `build_overlay` is certain to read. Only a first frame is certain not to track."""
        if not self.may_compute:
            return []
        streams = ["frames", "flow", *filter(None, [self._choose_mover_stream()])]
        if is_first or self.was_examined:
            streams += ["objects", "places"] if self._has_windows else ["objects"]
        return streams

    def build_overlay(self, ranking: str, target: int, earlier_frames: Sequence[FrameBoxes]) -> dict[str, Any]:
        """Return the frame's "objects" for class `target` and, with `may_compute`, its "arrows" and any "heat".

        `earlier_frames` are the better frames of the same view. If the boxes of one can be tracked to this frame, no
        pretrained model runs on it, and it has no heat map.
        """
        mover = self._find_mover(target) if ranking == "attribution" else None
        if not self.may_compute:
            return {"objects": self._list_read_objects(ranking, target, mover)}
        candidates = [] if self.was_examined else self._track_detections(earlier_frames)
        detections = None if candidates else self._extract_row("detect")
        if not (candidates or detections):
            return {"objects": self._list_read_objects(ranking, target, mover)}
        self.has_detections = True
        flow = self._extract_row("flow")
        window_log_odds = self._classify_windows(target) if detections else None
        saliency = SpatialSaliency(window_log_odds, flow["features"] if flow else None)
        if detections:
            candidates = self._rank_detections(detections, saliency, ranking, target)
        candidates_by_slot = {entry["slot"]: (entry, box) for entry, box in candidates}
        if detections and not earlier_frames:
            index = int(bool(candidates and candidates[0][0]["name"]))  # they go first, unless the best box has a name
            candidates[index:index] = self._detect_label_nouns(detections, target)
        if mover:
            candidates = insert_mover(candidates, mover, self.was_examined)
        mover_fractions = self._compute_mover_fractions(target) if mover else {}
        entries = [entry for entry, _ in _select_relevant_boxes(candidates, saliency, mover_fractions)]
        for entry in entries:
            if entry["slot"] is not None:
                detected_entry, box = candidates_by_slot[entry["slot"]]
                self.drawn_detections.append((detected_entry | {"look": entry["look"]}, box))
        overlay: dict[str, Any] = {"objects": entries, "arrows": self._build_arrows(saliency)}
        if saliency.heatmap.any() and sum(entry["look"] for entry in entries) < MIN_BOXED_FRACTION:
            overlay["heat"] = {
                "box": self._convert_box(np.array([0, 0, 1, 1])),
                "cells": saliency.heatmap.round(2).tolist(),
            }
        return overlay

    @property
    def _has_windows(self) -> bool:
        """Whether the backbone computes region features, and so those of the heat map's windows."""
        return self.evidence.model.info.recipe.objects.features == "regions"

    def _list_read_objects(self, ranking: str, target: int, mover: Candidate | None) -> list[dict[str, Any]]:
        """Return the entries of the objects and of the mover that the classifier read, if they support `target`."""
        supporting_mover = mover if mover and (mover[0]["score"] or 0) > 0 else None
        objects = self._extract_row("objects") if self.was_examined else None
        if objects is None:
            return [supporting_mover[0]] if supporting_mover else []
        scores = self._attribute_objects(ranking, target)
        min_score = max(0, MIN_SCORE_RATIO * scores.max())
        slots = [
            int(slot)
            for slot in np.argsort(-scores, kind="stable")
            if objects["scores"][slot] > 0 and scores[slot] > min_score
        ]
        if not self.extractor.store.has_pixels or (detections := self._extract_row("detect")) is None:
            return [{"slot": slot, "score": _round_value(scores[slot])} for slot in slots[:MAX_SHOWN_OBJECTS]]
        slots = select_distinct_boxes(slots, detections["boxes"], MAX_SHOWN_OBJECTS)
        candidates = self._build_candidates(detections, slots, scores, target)
        if supporting_mover:
            candidates = insert_mover(candidates, supporting_mover, self.was_examined)
        return [entry for entry, _ in candidates[:MAX_SHOWN_OBJECTS]]

    @property
    def _detector_names(self) -> Sequence[str]:
        return self.evidence.model.info.detector_names or self.extractor.pretrained.detector.names

    def _list_categories(self, detections: Arrays) -> list[str]:
        return [self._detector_names[label] for label in detections["labels"]]

    def _build_candidates(
        self, detections: Arrays, slots: Sequence[int], scores: np.ndarray | None, target: int
    ) -> list[Candidate]:
        categories = self._list_categories(detections)
        label = self.evidence.model.info.classes[target]
        candidates = []
        for slot in slots:
            name = get_reliable_name(categories[slot], detections["scores"][slot], label)
            entry = {
                "slot": slot,
                "score": None if scores is None else _round_value(scores[slot]),
                "box": self._convert_box(detections["boxes"][slot]),
                "name": name,
                "named_by": name and "detector",
            }
            candidates.append((entry, detections["boxes"][slot]))
        return candidates

    def _rank_detections(
        self, detections: Arrays, saliency: SpatialSaliency, ranking: str, target: int
    ) -> list[Candidate]:
        """Return the distinct detections, the most salient first."""
        boxes = detections["boxes"]
        confidences = detections["scores"]
        box_scores = saliency.score_boxes(boxes, confidences, np.equal(self._list_categories(detections), "person"))
        ranked_slots = [int(slot) for slot in np.argsort(-box_scores) if confidences[slot] > 0]
        scores = self._attribute_objects(ranking, target) if self.was_examined else self._score_unread_objects(target)
        return self._build_candidates(
            detections, select_distinct_boxes(ranked_slots, boxes, len(boxes)), scores, target
        )

    def _track_detections(self, earlier_frames: Sequence[FrameBoxes]) -> list[Candidate]:
        """Return the drawn detections of the nearest of `earlier_frames` that they can be tracked from, or none."""
        references = [frame for frame in earlier_frames if frame.drawn_detections]
        for reference in sorted(references, key=lambda frame: abs(frame.position - self.position)):
            if not (images := load_frame_images(self.extractor, self.source, [reference.position, self.position])):
                return []
            reference_image, image = (crop_to_area(np.asarray(image), self.content_area) for image in images)
            boxes = track_boxes(reference_image, image, np.stack([box for _, box in reference.drawn_detections]))
            if boxes is not None:
                changes = {"slot": None, "score": None, "tracked_from": reference.position}
                return [
                    (entry | changes | {"box": self._convert_box(box)}, box)
                    for (entry, _), box in zip(reference.drawn_detections, boxes, strict=True)
                ]
        return []

    def _extract_row(self, stream: str) -> Arrays | None:
        """Return this frame's row of `stream`, or None if it is not cached and the video cannot be read."""
        rows = self.extractor.extract({stream: {self.source: [self.position]}})[stream].get(self.source)
        return split_rows(rows)[0] if rows else None

    def _choose_mover_stream(self) -> str | None:
        """Return the stream that holds this frame's mover: one that was read here or, with `may_compute`, any."""
        positions = self.evidence.exit_state.positions
        read_streams = [stream for stream in MOVER_STREAM_NAMES if self.position in positions.get(stream, ())]
        uses_movers = not self.evidence.model.info.schedule[-1].position_counts.keys().isdisjoint(MOVER_STREAM_NAMES)
        return next(iter(read_streams), MOVER_MOTION.name if uses_movers and self.may_compute else None)

    def _find_mover(self, target: int) -> Candidate | None:
        """Return this frame's mover, if there is one and the model uses movers.

        Its score is this position's part of the mover streams' attributions.
        """
        evidence = self.evidence
        if not (mover_stream := self._choose_mover_stream()):
            return None
        row = self._extract_row(mover_stream)
        if not (row and row["presence"]):
            return None
        score = sum(
            stream_score * evidence.compute_presence_fraction(stream, self.position)
            for stream, stream_score in evidence.score_mover(target).items()
        )
        was_read = self.position in evidence.exit_state.positions.get(mover_stream, ())
        return build_mover_entry(self._convert_box(row["boxes"]), score if was_read else None), row["boxes"]

    def _compute_mover_fractions(self, target: int) -> dict[str, float]:
        """Return the mover's fractions of the reliance on appearance ("look") and on motion, from 0 to 1."""
        reliance = self.evidence.compute_reliance(target)
        fractions = {}
        for stream, score in self.evidence.score_mover(target).items():
            modality = "motion" if STREAMS[stream].is_motion else "look"
            if score > 0:
                fractions[modality] = score / max(score, reliance[modality])
        return fractions

    def _attribute_objects(self, ranking: str, target: int) -> np.ndarray:
        """Return the K scores of an examined frame's objects."""
        frame_index = self.evidence.object_positions.index(self.position)
        return self.evidence.score_objects(ranking, target, frame_index).cpu().numpy()

    def _score_unread_objects(self, target: int) -> np.ndarray | None:
        """Return each of K objects' log-odds above chance, times its presence, or None if the video cannot be read."""
        evidence = self.evidence
        if not (objects := self._extract_row("objects")):
            return None
        presence = evidence.classifier.compute_presence(evidence.to_tensor(objects["scores"])).cpu().numpy()
        chance = -log(len(evidence.model.info.classes) - 1 or 1)
        return (self._classify_regions(objects, target) - chance) * presence

    def _classify_windows(self, target: int) -> np.ndarray | None:
        windows = self._extract_row("places") if self._has_windows else None
        return self._classify_regions(windows, target) if windows else None

    def _classify_regions(self, regions: Arrays, target: int) -> np.ndarray:
        """Return the log-odds of `target` from each region alone."""
        return self.evidence.compute_log_odds(self.evidence.classify_regions(regions["features"]), target).cpu().numpy()

    def _detect_label_nouns(self, detections: Arrays, target: int) -> list[Candidate]:
        """Return open-vocabulary boxes for the nouns in the class name, which the detector's classes seldom cover."""
        label = self.evidence.model.info.classes[target]
        detected_categories = list(compress(self._list_categories(detections), detections["scores"] > 0))
        if not (nouns := select_possible_nouns(label, self._detector_names, detected_categories)):
            return []
        if not (frames := self.extractor.read_frames(self.source, [self.position])):
            return []
        image = crop_to_area(frames[0].images[0], frames[0].area)
        return [
            ({"slot": None, "score": None, "named_by": "label", "box": self._convert_box(box), "name": name}, box)
            for name, box in self.extractor.pretrained.open_vocabulary_detector.detect_by_name(image, nouns)
        ]

    def _convert_box(self, box: np.ndarray) -> list[float]:
        """Return a box inside the black borders as fractions of the whole frame."""
        return [_round_value(coordinate) for coordinate in to_frame_coordinates(box, self.content_area)]

    def _build_arrows(self, saliency: SpatialSaliency) -> list[list[float]]:
        top_left, bottom_right = np.reshape(self.content_area, (2, 2))
        arrows = saliency.compute_arrows() * np.tile(bottom_right - top_left, 2) + [*top_left, 0, 0]
        return arrows.round(3).tolist()


def _is_duplicate(candidate: Candidate, earlier: Candidate) -> bool:
    """Return whether `candidate` repeats `earlier`. An object of the class name may overlap the person who holds it."""
    entry, box = candidate
    earlier_entry, earlier_box = earlier
    intersection = compute_intersection_areas(box[None], earlier_box[None])
    if entry["name"] == earlier_entry["name"] and intersection > MAX_CONTAINED_FRACTION * compute_box_areas(box):
        return True
    has_label_noun = "label" in (entry["named_by"], earlier_entry["named_by"])
    if has_label_noun and "person" in (entry["name"], earlier_entry["name"]):
        return False
    return bool(compute_box_iou(box[None], earlier_box[None]) > MAX_DISTINCT_IOU)


def _select_relevant_boxes(
    candidates: Sequence[Candidate], saliency: SpatialSaliency, mover_fractions: Mapping[str, float]
) -> list[Candidate]:
    """Return the first candidate, and the later ones that have a name and more evidence than their area accounts for.

    Each entry gains its fractions of the appearance evidence ("look") and of the motion. The mover's are at least
    its `mover_fractions`, since it may be too small for `saliency` to resolve. A tracked entry keeps its "look".
    """
    selected: list[Candidate] = []
    for entry, box in candidates:
        appearance = entry.get("look", float(saliency.compute_appearance_fractions(box[None])[0]))
        motion = float(saliency.compute_motion_fractions(box[None])[0])
        if entry.get("moves"):
            appearance = max(appearance, mover_fractions.get("look", 0))
            motion = max(motion, mover_fractions.get("motion", 0))
        min_fraction = max(0 if entry["named_by"] == "label" else MIN_EVIDENCE_FRACTION, float(compute_box_areas(box)))
        is_distinct = not any(_is_duplicate((entry, box), earlier) for earlier in selected)
        if not selected or (entry["name"] and max(appearance, motion) > min_fraction and is_distinct):
            selected.append((entry | {"look": round(appearance, 2), "motion": round(motion, 2)}, box))
    return selected[:MAX_SHOWN_OBJECTS]


def _round_value(value: Any) -> float:
    return round(float(value), 4)
