"""Fitting each stream's projection, and the limits of the unknown state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.imported import STREAM_PREFIX
from vigat.streams import STREAMS
from vigat.temporal.info import SegmentDetectorInfo, StreamInfo
from vigat.temporal.projection import (
    PROTOTYPE_COUNT,
    ProjectedRows,
    StreamProjection,
    concatenate_rows,
)
from vigat.temporal.unknown import MIN_CHANGE, MIN_CONTRAST, compute_novelty, find_signal_faults
from vigat.training.blend import STD_SMOOTHING
from vigat.training.point_dataset import PointDataset

MAX_PROJECTION_POINTS = 16_000  # on which the principal components are fitted
MAX_PROTOTYPE_POINTS = 4000  # among which the prototypes are chosen
PCA_OVERSAMPLING = 1.25  # times as many components are estimated as are kept
SKETCH_WIDTH = 128  # random projections, by which the distances between candidate prototypes are estimated
USUAL_DISTANCE_PERCENTILE = 99
# A test of the signal is disabled if it rejects more of the training events' time, or of all annotated time.
MAX_FAULTY_EVENT_FRACTION = 0.005
MAX_FAULTY_FRACTION = 0.05


def _choose_prototypes(features: Tensor) -> Tensor:
    """Return the indices of PROTOTYPE_COUNT rows of `features` (n×D), spread out as by k-means++."""
    pool = torch.randperm(len(features))[:MAX_PROTOTYPE_POINTS]
    pool_features = functional.normalize(features[pool] @ torch.randn(features.shape[1], SKETCH_WIDTH))
    distances = torch.full((len(pool),), 2.0)
    indices = []
    for _ in range(PROTOTYPE_COUNT):
        indices.append(int(torch.multinomial(distances.clamp_min(1e-6).square(), 1)))
        distances = distances.minimum(1 - pool_features @ pool_features[indices[-1]])
    return pool[indices]


def fit_projection(
    stream: str, dataset: PointDataset, text_vectors: np.ndarray | None, component_count: int
) -> tuple[StreamInfo, StreamProjection, ProjectedRows]:
    """Return a stream's metadata, its fitted projection, and the rows of all N points, with held-out distances.

    If the stream's backbone has a text tower, `text_vectors` has (G+1)×D embeddings: one for each class name, then one
    for generic activity, which represents the background.
    """
    is_sampled, _ = dataset.sample_points(MAX_PROJECTION_POINTS)
    parts = zip(dataset.recordings, dataset.recording_slices, strict=True)
    sample = np.concatenate(
        [recording.read_rows(stream)["features"][is_sampled[points].numpy()] for recording, points in parts]
    )
    info = StreamInfo(
        width=sample.shape[1],
        takes_square_root=stream.startswith(STREAM_PREFIX) and bool(sample.min() >= 0),
        has_text=text_vectors is not None,
        is_appearance=not STREAMS[stream].is_motion,
    )
    projection = StreamProjection(stream, info, dataset.layout.column_count, component_count)
    features = projection.normalize_features(sample)
    projection.mean.copy_(features.mean(0))
    if STREAMS[stream].blocks[0].needs_scaling:
        stds = features.std(0, correction=0)
        projection.scale /= (stds + STD_SMOOTHING * stds.mean()).clamp_min(1e-6)
    scaled_features = (features - projection.mean) * projection.scale
    rank = min(round(PCA_OVERSAMPLING * component_count), *features.shape)
    _, singular_values, axes = torch.svd_lowrank(scaled_features, rank)
    axes = axes[:, :component_count]
    projection.axes.copy_(functional.pad(axes, (0, component_count - axes.shape[1])))
    projection.scale *= len(features) ** 0.5 / singular_values[:component_count].norm().clamp_min(1e-3)
    if text_vectors is not None:  # the class index of a background column is -1
        projection.text_vectors.copy_(torch.from_numpy(text_vectors[dataset.layout.column_classes]).T)
    prototype_folds = torch.empty(0)
    if info.is_appearance:
        scenes = projection.describe_scene(features)
        indices = _choose_prototypes(scenes)
        projection.prototypes.copy_(scenes[indices])
        prototype_folds = dataset.folds[is_sampled][indices]

    recording_rows = [
        projection(recording.read_rows(stream), dataset.folds[points, None] == prototype_folds)
        for recording, points in zip(dataset.recordings, dataset.recording_slices, strict=True)
    ]
    rows = concatenate_rows(recording_rows)
    if info.is_appearance:
        distance = float(np.percentile(rows["distance"][dataset.is_annotated], USUAL_DISTANCE_PERCENTILE))
        info = info.model_copy(update={"usual_distance": max(distance, STREAMS[stream].same_scene_distance)})
    return info, projection, rows


def _is_rare(is_faulty: np.ndarray, dataset: PointDataset) -> bool:
    is_rare_in_events = is_faulty[dataset.is_event].mean() <= MAX_FAULTY_EVENT_FRACTION
    return is_rare_in_events and is_faulty[dataset.is_annotated].mean() <= MAX_FAULTY_FRACTION


def fit_unknown_state(
    info: SegmentDetectorInfo, dataset: PointDataset, rows: Mapping[str, ProjectedRows]
) -> SegmentDetectorInfo:
    """Return `info` with the held-out novelty, and with each test of the signal that the training footage passes.

    Some cameras encode a still scene as a frozen image. The detector then learns that as it does any other footage.
    """
    changes: dict[str, Any] = {}
    for stream_rows in rows.values():
        if "signal" in stream_rows and _is_rare(find_signal_faults(stream_rows, MIN_CONTRAST, 0), dataset):
            changes["min_contrast"] = MIN_CONTRAST
        if "signal" in stream_rows and _is_rare(find_signal_faults(stream_rows, 0, MIN_CHANGE), dataset):
            changes["min_change"] = MIN_CHANGE
    if (novelty := compute_novelty(rows, info.streams, np.zeros(len(dataset.folds), bool))) is not None:
        changes["novelty_percentiles"] = np.percentile(novelty[dataset.is_annotated], range(101)).tolist()
    return info.model_copy(update=changes)
