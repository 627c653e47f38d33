"""The explanation of a segment detector's row: each event's attributions as JSON data. See docs/explanations.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vigat.errors import VideoError
from vigat.explain.boxes import compute_box_areas
from vigat.explain.cell_maps import find_peak_region, sum_cell_maps
from vigat.explain.frame_boxes import MAX_SHOWN_OBJECTS, MIN_EVIDENCE_FRACTION, select_distinct_boxes
from vigat.explain.mover_box import build_mover_entry
from vigat.explain.object_names import get_reliable_name
from vigat.explain.saliency import compute_covered_fractions
from vigat.explain.sentence import build_sentence, describe_evidence, find_max_sum_run
from vigat.features.extractor import FeatureExtractor
from vigat.imported import unqualify_stream_name
from vigat.inference.recording import make_file_grid
from vigat.inference.recording_rows import get_row_interval
from vigat.inference.rows import PredictionRow
from vigat.models.model import Model
from vigat.settings import PAGE_SIZE
from vigat.streams import STREAMS
from vigat.streams.mover import MOVER_STREAM_NAMES
from vigat.streams.stream import Arrays, split_rows
from vigat.temporal.attribution import EventAttribution
from vigat.temporal.events import Interval
from vigat.temporal.grid import Grid
from vigat.video.borders import FULL_FRAME, to_frame_coordinates
from vigat.video.source import Failure, VideoSource

MAX_SHOWN_FRAMES = 3
MIN_FRAME_SPACING = 1 / 6  # of the event's points, between two shown frames
MIN_SPATIAL_FRACTION = 0.25  # of a frame's attribution, which streams with cells must give for it to have a region
MAX_EVENTS_WITH_OBJECTS = 8  # the object detector runs on the top frame of this many events of a recording
NO_EVENT_TEXT = "No event was found."
IMPORTED_NOTE = "The features were imported without images, so the evidence is given by time only."
OBJECTS_NOTE = (
    f"Boxes were detected afterwards, on the top frame of up to {MAX_EVENTS_WITH_OBJECTS} of the most probable events. "
    "They did not affect the prediction."
)


def explain_recording(
    model: Model, extractor: FeatureExtractor, source: VideoSource, row: PredictionRow, thorough: bool
) -> PredictionRow | Failure:
    """Return `row` with an "explanation" in place of its "attributions". `thorough` adds heat maps and objects."""
    row = row.copy()
    attributions = row.pop("attributions")
    start, end = get_row_interval(row)
    try:
        grid = make_file_grid(model, extractor, source, end - start)
    except VideoError as error:
        return Failure(str(error))
    explainer = _EventExplainer(model, extractor, source, grid, thorough)
    ranking = rank_events(row) or range(len(attributions))  # with no event, any attribution is the best candidate's
    entries = {
        index: explainer.explain_event(attributions[index], rank, bool(row["events"]))
        for rank, index in enumerate(ranking)
    }
    top_entry: dict[str, Any]
    if not entries:
        is_unknown = all(segment.get("unknown") for segment in row["timeline"])
        reason = " The video is blank, frozen or unlike the training footage." if is_unknown else ""
        top_entry = {"sentence": NO_EVENT_TEXT + reason, "label": None, "frames": [], "reliance": {}, "by_stream": {}}
    else:
        top_entry = entries[ranking[0]]
    note = OBJECTS_NOTE if explainer.has_detected_objects else None
    row["explanation"] = {
        **top_entry,
        "ranking": "attribution",
        "objects_decided": False,
        "note": note if extractor.store.has_pixels else IMPORTED_NOTE,
        "seen": [],
        "alternatives": [],
        "events": [entries[index] for index in range(len(row["events"]))],
    }
    return row


def rank_events(row: PredictionRow) -> list[int]:
    """Return the indices of the row's "events": the one at its "span" first, then by descending probability."""
    keys = [([event["start"], event["end"]] != row.get("span"), -event["probability"]) for event in row["events"]]
    return sorted(range(len(keys)), key=keys.__getitem__)


def select_top_points(scores: np.ndarray) -> list[int]:
    """Return the indices of the highest `scores` that are MIN_FRAME_SPACING apart. Only the first may be negative."""
    indices: list[int] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if len(indices) == MAX_SHOWN_FRAMES or (indices and scores[index] <= 0):
            break
        if all(abs(index - other_index) >= MIN_FRAME_SPACING * len(scores) for other_index in indices):
            indices.append(index)
    return indices


def _group_by_modality(by_stream: Mapping[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Return the streams' arrays under the JSON keys "look" (appearance) and "motion"."""
    groups: dict[str, list[np.ndarray]] = {"look": [], "motion": []}
    for stream, values in by_stream.items():
        groups["motion" if STREAMS[stream].is_motion else "look"].append(values)
    return groups


class _EventExplainer:
    """Explains the events of one recording, the most probable first."""

    def __init__(
        self, model: Model, extractor: FeatureExtractor, source: VideoSource, grid: Grid, thorough: bool
    ) -> None:
        self.model = model
        self.extractor = extractor
        self.source = source
        self.grid = grid
        self.thorough = thorough
        self.content_area = FULL_FRAME  # inside any black borders; read from the first event's top frame
        self.has_detected_objects = False

    def explain_event(self, attribution: EventAttribution, rank: int, is_predicted: bool) -> dict[str, Any]:
        """Return an entry of the explanation's "events". `rank` is 0 for the most probable event."""
        event = attribution.event
        scores = np.sum(list(attribution.by_point.values()), 0)
        indices = select_top_points(scores)
        top_point = int(attribution.points[indices[0]])
        has_boxes = attribution.by_cell or any(stream in attribution.by_point for stream in MOVER_STREAM_NAMES)
        needs_area = has_boxes and not rank and self.extractor.pretrained.recipe.frames.may_crop
        if needs_area and (frame_row := self._extract_row("frames", top_point)):
            self.content_area = tuple(frame_row["areas"].tolist())
        frames = [self._describe_frame(attribution, index, scores) for index in indices]
        by_stream = {stream: round(float(values.sum()), 4) for stream, values in attribution.by_point.items()}
        reliance = {}
        if self.extractor.store.has_pixels:
            if self.thorough and rank < MAX_EVENTS_WITH_OBJECTS and "region" in frames[0]:
                frames[0]["objects"] = self._detect_objects(attribution, indices[0])
            if self.thorough:
                objects = self._find_mover(attribution, indices[0]) + frames[0]["objects"]
                frames[0]["objects"] = objects[:MAX_SHOWN_OBJECTS]
            by_modality = _group_by_modality(attribution.by_point)
            reliance = {modality: round(float(np.sum(values)), 4) for modality, values in by_modality.items()}
            motion_scores = by_modality["motion"]
            interval = self._find_interval(attribution, np.sum(motion_scores, 0)) if motion_scores else None
            evidence_text = describe_evidence(frames[0], reliance, interval)
        else:  # the modality of an imported stream is not known
            stream = max(by_stream, key=by_stream.__getitem__)
            start, end = self._find_interval(attribution, attribution.by_point[stream])
            evidence_text = f"the {unqualify_stream_name(stream)} features between {start:.1f} and {end:.1f} s"
        return {
            "sentence": build_sentence(event.label, evidence_text, None if is_predicted else NO_EVENT_TEXT),
            "label": event.label,
            "frames": frames,
            "reliance": reliance,
            "by_stream": {unqualify_stream_name(stream): total for stream, total in by_stream.items()},
        }

    def _find_interval(self, attribution: EventAttribution, scores: np.ndarray) -> Interval:
        """Return the part of the event whose consecutive points have the largest sum of `scores`."""
        first, last = find_max_sum_run(scores.tolist())
        start = self.grid.get_start_time(int(attribution.points[first]))
        end = self.grid.get_start_time(int(attribution.points[last]) + 1)
        return max(start, attribution.event.start), min(end, attribution.event.end)

    def _describe_frame(self, attribution: EventAttribution, index: int, scores: np.ndarray) -> dict[str, Any]:
        """Return the entry of "frames" for the event's point at `index`."""
        point = int(attribution.points[index])
        frame: dict[str, Any] = {
            "position": point,
            "time": round(min((point + 0.5) * self.grid.step, self.grid.duration), 3),
            "examined": False,
            "rank": int((scores > scores[index]).sum()) + 1,
            "score": round(float(scores[index]), 4),
            "objects": [],
        }
        cell_map = sum_cell_maps([cell_maps[index] for cell_maps in attribution.by_cell.values()])
        spatial_score = sum(attribution.by_point[stream][index] for stream in attribution.by_cell)
        if cell_map.any() and spatial_score > max(0, MIN_SPATIAL_FRACTION * scores[index]):
            frame["region"] = self._convert_box(find_peak_region(cell_map))
            if self.thorough:
                cells = (cell_map / cell_map.max()).round(2).tolist()
                frame["heat"] = {"box": self._convert_box(np.array(FULL_FRAME)), "cells": cells}
        return frame

    def _find_mover(self, attribution: EventAttribution, index: int) -> list[dict[str, Any]]:
        """Return the mover at the event's point `index`, if the detector read one there and it supports the event."""
        streams = [stream for stream in MOVER_STREAM_NAMES if stream in attribution.by_point]
        score = float(sum(attribution.by_point[stream][index] for stream in streams))
        row = self._extract_row(streams[0], int(attribution.points[index])) if score > 0 else None
        return (
            [build_mover_entry(self._convert_box(row["boxes"].astype(float)), score)] if row and row["presence"] else []
        )

    def _detect_objects(self, attribution: EventAttribution, index: int) -> list[dict[str, Any]]:
        """Return the named boxes at the event's point `index` that hold more of the evidence than of the area."""
        detections = self._extract_row("detect", int(attribution.points[index]))
        if detections is None:
            return []
        self.has_detected_objects = True
        boxes = detections["boxes"].astype(float)
        categories = self.model.info.detector_names or self.extractor.pretrained.detector.names
        names = [
            get_reliable_name(categories[label], confidence, attribution.event.label)
            for label, confidence in zip(detections["labels"], detections["scores"], strict=True)
        ]
        fractions = {
            modality: compute_covered_fractions(sum_cell_maps([cell_maps[index] for cell_maps in group]), boxes)
            for modality, group in _group_by_modality(attribution.by_cell).items()
        }
        max_fractions = np.maximum(*fractions.values())
        min_fractions = compute_box_areas(boxes).clip(MIN_EVIDENCE_FRACTION)
        slots = [
            slot
            for slot in np.argsort(-max_fractions, kind="stable").tolist()
            if names[slot] and max_fractions[slot] > min_fractions[slot]
        ]
        return [
            {
                "slot": slot,
                "score": None,
                "box": self._convert_box(boxes[slot]),
                "name": names[slot],
                "named_by": "detector",
                **{modality: round(float(values[slot]), 2) for modality, values in fractions.items()},
            }
            for slot in select_distinct_boxes(slots, boxes, MAX_SHOWN_OBJECTS)
        ]

    def _extract_row(self, stream: str, point: int) -> Arrays | None:
        """Return the row of `stream` at a grid point, or None if it is not cached and the video cannot be read."""
        page, position = divmod(point, PAGE_SIZE)
        page_source = self.source.select_part(self.grid.make_page_clip(self.source.clip.path, page))
        rows = self.extractor.extract({stream: {page_source: [position]}})[stream].get(page_source)
        self.extractor.release_sources([page_source])
        return split_rows(rows)[0] if rows else None

    def _convert_box(self, box: np.ndarray) -> list[float]:
        """Return a box inside the black borders as fractions of the whole frame."""
        return to_frame_coordinates(box, self.content_area).round(4).tolist()
