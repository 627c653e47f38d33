"""The stage that trains the segment detector on the cached grid features of recordings."""

from collections.abc import Sequence

import numpy as np
import torch

from cache.record import concatenate_records
from stages.layout import CacheLayout, KeyedVideo
from stages.pretrained_metadata import PretrainedMetadata
from vigat.inference.options import InferenceOptions
from vigat.inference.recording import scan_interval
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.settings import PAGE_SIZE, Recipe
from vigat.streams import get_block
from vigat.streams.positions import select_spaced_positions
from vigat.streams.stream import Arrays
from vigat.temporal.detector import SegmentDetector
from vigat.temporal.events import Detections
from vigat.temporal.grid import clamp_positions
from vigat.temporal.scan import make_memory_reader
from vigat.temporal.sequences import interpolate_rows
from vigat.training.point_labels import AnnotatedRecording
from vigat.training.temporal_detector import train_temporal_detector


def read_grid_rows(layout: CacheLayout, pages: Sequence[KeyedVideo], stream: str) -> Arrays:
    """Return the arrays of `stream` at every grid point of a recording, given its `pages`.

    The points that the last step of `events.schedule` does not read are interpolated, as in inference.
    """
    assert layout.recipe.events
    positions = select_spaced_positions(PAGE_SIZE, layout.recipe.events.schedule[-1].position_counts[stream])
    records = [layout.read_record(stream, page.key, clamp_positions(positions, page.point_count)) for page in pages]
    arrays = concatenate_records(records).arrays
    points = np.concatenate([np.add(record.positions, index * PAGE_SIZE) for index, record in enumerate(records)])
    point_count = sum(page.point_count or 0 for page in pages)
    if len(points) == point_count:
        return arrays
    return {
        name: interpolate_rows(points, torch.from_numpy(rows).reshape(len(points), -1).float(), point_count)
        .reshape(point_count, *rows.shape[1:])
        .numpy()
        for name, rows in arrays.items()
    }


def train_detector(
    recipe: Recipe,
    classes: list[str],
    multilabel: bool,
    recordings: Sequence[AnnotatedRecording],
    metadata: PretrainedMetadata,
    device: torch.device,
) -> Model:
    """Return a model whose only part is a segment detector, with the gate that `recipe` asks for."""
    assert recipe.events
    text_vectors = {
        get_block(block)[0].name: np.vstack([class_vectors, metadata.activity_vectors[block]])
        for block, class_vectors in metadata.class_vectors.items()
    }
    detector_info, detector = train_temporal_detector(
        recipe, classes, multilabel, recordings, text_vectors, metadata.costs, device
    )
    info = ModelInfo(
        recipe=recipe,
        classes=classes,
        multilabel=multilabel,
        width=0,
        paths=(),
        costs=metadata.costs,
        pruned_streams=[stream for stream in recipe.events.streams if stream not in detector_info.streams],
        temporal_detector=detector_info,
    )
    model = Model(info)
    model.temporal_detector = detector
    return apply_gate_settings(model, recipe)


def apply_gate_settings(model: Model, recipe: Recipe) -> Model:
    """Return a copy of `model` with the gate and the thresholds that `recipe` asks for. Nothing is trained."""
    assert model.info.segment_detector and recipe.events
    detector_info = model.info.segment_detector.select_gate(recipe.events.max_drop)
    return model.copy_with_info(recipe=recipe, gates="uncertainty", temporal_detector=detector_info)


def detect_in_memory(model: Model, recording: AnnotatedRecording, options: InferenceOptions) -> Detections:
    """Return what inference would detect in `recording`, from its cached rows."""
    detector = model.temporal_detector
    assert isinstance(detector, SegmentDetector)
    rows = {stream: projection(recording.read_rows(stream)) for stream, projection in detector.projections.items()}
    return scan_interval(
        model, recording.grid, (0, recording.grid.duration), make_memory_reader(rows), options
    ).detections
