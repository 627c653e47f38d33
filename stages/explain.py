"""The explanation stage: explain a batch's predictions, and save the images and previews that the report shows."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cache import write_atomically
from vigat.errors import VideoError
from vigat.explain.event_explainer import rank_events
from vigat.explain.explainer import explain_predictions
from vigat.explain.frame_images import load_frame_images
from vigat.features.extractor import FeatureExtractor
from vigat.inference.predictor import Predictions
from vigat.inference.recording import make_file_grid
from vigat.inference.recording_rows import get_row_interval
from vigat.inference.rows import PredictionRow
from vigat.inference.windows import get_evidence_source
from vigat.models.model import Model
from vigat.settings import PAGE_SIZE
from vigat.temporal.grid import Grid, group_by_page
from vigat.video import Clip
from vigat.video.joined import split_clip
from vigat.video.source import Failure, VideoSource

SPRITE_COLUMNS = 8
PREVIEW_SECONDS = 4
PREVIEW_SIDE = 360
# Of a recording's events, only the most probable get these files.
MAX_EVENTS_WITH_IMAGES = 200
MAX_EVENTS_WITH_PREVIEWS = 20


@dataclass(frozen=True)
class ExplanationStage:
    """Without `report_directory`, as for `predict`, an explanation uses only the features that the prediction did."""

    report_directory: Path | None = None
    faithfulness: bool = False  # also run the deletion and insertion trials
    truth: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the true labels, by video id

    def explain_batch(self, model: Model, predictions: Predictions, extractor: FeatureExtractor) -> Predictions:
        """Return the rows with an "explanation" and, for a report, a "sheet" of frames and a "video" to play."""
        directory = self.report_directory
        explained = explain_predictions(model, predictions, extractor, thorough=bool(directory), truth=self.truth)
        if not directory:
            return explained
        from vigat.explain.faithfulness import run_trials  # it imports SciPy, which `predict` does not need

        for source, row in explained.items():
            if isinstance(row, Failure):
                continue
            if model.info.segment_detector:
                _add_event_assets(model, extractor, source, row, directory)
                continue
            evidence_source = get_evidence_source(source, row, model.info)
            images = _load_shown_images(extractor, evidence_source, row)
            row["sheet"] = _save_sprite_sheet(images, directory) if images else None
            row["video"] = _prepare_playback(extractor, evidence_source, row["explanation"], directory)
            if self.faithfulness:
                labels = {evidence_source: self.truth.get(source.id, ())}
                row["trials"] = run_trials(model, extractor, labels).get(evidence_source)
        return explained


def _save_asset(directory: Path, content: bytes, suffix: str) -> str:
    """Write a file that is named by its content, so that it replaces no other. Return its relative path."""
    name = f"frames/{hashlib.sha256(content).hexdigest()[:24]}{suffix}"
    write_atomically(directory / name, content)
    return name


def _save_sprite_sheet(images: Mapping[int, Image.Image], directory: Path) -> dict[str, Any]:
    """Write a video's frames, given by position, as the tiles of one JPEG. Return its path and layout."""
    width, height = next(iter(images.values())).size
    column_count = min(len(images), SPRITE_COLUMNS)
    sheet = Image.new("RGB", (width * column_count, height * ceil(len(images) / column_count)))
    for index, image in enumerate(images.values()):
        row, column = divmod(index, column_count)
        sheet.paste(image.resize((width, height)), (column * width, row * height))
    content = io.BytesIO()
    sheet.save(content, "JPEG", quality=85)
    layout = {"width": width, "height": height, "columns": column_count, "positions": list(images)}
    return {"file": _save_asset(directory, content.getvalue(), ".jpg"), **layout}


def _load_shown_images(extractor: FeatureExtractor, source: VideoSource, row: PredictionRow) -> dict[int, Image.Image]:
    """Return, by position, the frames that the backbone saw and, if they can be read, those shown for motion."""
    explanation = row["explanation"]
    views = [explanation, *explanation["alternatives"], *filter(None, [explanation.get("truth")])]
    shown = sorted({*row["seen"], *(frame["position"] for view in views for frame in view["frames"])})
    for positions in (shown, row["seen"]) if extractor.store.has_pixels else ():
        if images := load_frame_images(extractor, source, positions):
            return dict(zip(positions, images, strict=True))
    return {}


def _load_grid_images(
    extractor: FeatureExtractor, source: VideoSource, grid: Grid, points: Sequence[int]
) -> dict[int, Image.Image]:
    """Return the frames at those of the grid's `points` that can be read, by point."""
    images = {}
    for page, positions in group_by_page(np.sort(points)).items():
        page_source = source.select_part(grid.make_page_clip(source.clip.path, page))
        for position, image in zip(positions, load_frame_images(extractor, page_source, positions), strict=False):
            images[page * PAGE_SIZE + position] = image
        extractor.release_sources([page_source])
    return images


def _add_event_assets(
    model: Model, extractor: FeatureExtractor, source: VideoSource, row: PredictionRow, directory: Path
) -> None:
    """Give a segment detector's row, and the explanations of its most probable events, a "sheet" and a "video".

    An event has a "video" of its own only if the file needs previews. The row has those of its top event.
    """
    explanation = row["explanation"]
    row["sheet"] = None
    row["video"] = None
    if not extractor.store.has_pixels:
        return
    row["video"] = _prepare_playback(extractor, source, explanation, directory)
    entries = [explanation["events"][index] for index in rank_events(row)] or [dict(explanation)]
    start, end = get_row_interval(row)
    with suppress(VideoError):
        grid = make_file_grid(model, extractor, source, end - start)
        for entry in entries[:MAX_EVENTS_WITH_IMAGES]:
            images = _load_grid_images(extractor, source, grid, [frame["position"] for frame in entry["frames"]])
            entry["sheet"] = _save_sprite_sheet(images, directory) if images else None
        row["sheet"] = entries[0]["sheet"]
    if row["video"] and row["video"].get("is_preview"):
        entries[0]["video"] = row["video"]
        for entry in entries[1:MAX_EVENTS_WITH_PREVIEWS]:
            entry["video"] = _prepare_playback(extractor, source, entry, directory)


def _prepare_playback(
    extractor: FeatureExtractor, source: VideoSource, explanation: Mapping[str, Any], directory: Path
) -> dict[str, Any] | None:
    """Return the file's URI or, if browsers cannot play it, a short preview around the first frame shown."""
    decoders = extractor.decoders
    path = os.path.abspath(source.clip.path)
    time = explanation["frames"][0]["time"] if explanation["frames"] else source.clip.start or 0
    player_clock = extractor.pretrained.recipe.frames.player_clock
    with suppress(VideoError):
        origin = decoders.submit_browser_origin(path, player_clock).result() if extractor.store.has_pixels else None
        if origin is not None:
            return {"path": path, "file": Path(path).as_uri(), "start": origin}
        if time is not None:
            start = max(0, time - PREVIEW_SECONDS / 2)
            end = min(decoders.submit_duration(path, player_clock).result(), start + PREVIEW_SECONDS)
            preview = decoders.submit_cut(Clip(path, start, end), PREVIEW_SIDE, player_clock).result()
            return {
                "path": split_clip(Clip(path, start, end))[0].path,  # of a joined recording, the file at `start`
                "file": _save_asset(directory, preview, ".mp4"),
                "start": start,
                "is_preview": True,
            }
    return None
