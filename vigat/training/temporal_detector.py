"""Training the segment detector on annotated recordings, or on untrimmed videos with video-level labels."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean, median

import numpy as np
import torch
from torch import Tensor

from vigat.settings import Recipe, Step
from vigat.streams import STREAMS
from vigat.streams.costs import Costs
from vigat.temporal.detector import SegmentDetector, sum_text_scores
from vigat.temporal.events import Event
from vigat.temporal.info import COMPONENT_COUNT, SegmentDetectorInfo, StreamInfo
from vigat.temporal.projection import ProjectedRows
from vigat.training.bags import Bags
from vigat.training.calibration import Calibrator, sample_sections
from vigat.training.event_inference import choose_scorer, infer_events
from vigat.training.kernel import fit_kernel_classifiers
from vigat.training.metrics import encode_targets
from vigat.training.point_dataset import PointDataset
from vigat.training.point_labels import AnnotatedRecording
from vigat.training.projections import fit_projection, fit_unknown_state
from vigat.training.pyramid import (
    MANY_EVENTS,
    PyramidSize,
    choose_pyramid_size,
    compute_input_scales,
    train_pyramids,
)
from vigat.training.stream_pruning import select_streams
from vigat.training.threads import use_single_thread
from vigat.training.video_calibration import VideoCalibrator
from vigat.training.visible_boundaries import has_visible_boundaries

MAX_LARGE_FOLD_COUNT = 4  # from MANY_EVENTS on. Each fold costs a pyramid, whose training then takes minutes
FEW_EVENTS = 250  # with fewer annotated events, a smaller detector is as accurate
SMALL_COMPONENT_COUNT = 64
CENTRE_COUNT = 1024  # of the kernel classifiers
SMALL_CENTRE_COUNT = 512
MAX_RETRAINED_POINT_WEIGHT = 0.5  # up to this `point_weight`, the pyramids are trained on all folds in the end
MIN_GAPLESS_FRACTION = 0.9  # of the events that follow another start within a grid step of its end


def _is_gapless(recordings: Sequence[AnnotatedRecording]) -> bool:
    is_adjacent = [
        later.start - earlier.end <= recording.grid.step
        for recording in recordings
        for earlier, later in pairwise(recording.events)
    ]
    return bool(is_adjacent) and fmean(is_adjacent) >= MIN_GAPLESS_FRACTION


def _spread_video_labels(recording: AnnotatedRecording) -> AnnotatedRecording:
    """Return `recording` with an event of its whole duration for each video-level label, which decides its fold."""
    if recording.labels is None:
        return recording
    return recording._replace(events=[Event(label, 0, recording.grid.duration) for label in recording.labels])


def _list_components(rows: Mapping[str, ProjectedRows]) -> list[Tensor]:
    return [stream_rows["components"] for stream_rows in rows.values()]


def _build_bags(
    dataset: PointDataset, rows: Mapping[str, ProjectedRows], input_scales: Mapping[str, Tensor], targets: np.ndarray
) -> Bags:
    scaled_components = torch.stack([rows[stream]["components"] * input_scales[stream] for stream in rows], 1)
    return Bags(
        scaled_components.split(dataset.point_counts),
        sum_text_scores(rows, dataset.layout).split(dataset.point_counts),
        torch.from_numpy(targets).float(),
        dataset.folds[[points.start for points in dataset.recording_slices]],
        motion_streams=[index for index, stream in enumerate(rows) if STREAMS[stream].is_motion],
        required_streams=[index for index, keys in enumerate(rows.values()) if "text" in keys or "signal" in keys],
    )


def _build_info(
    dataset: PointDataset, streams: dict[str, StreamInfo], size: PyramidSize, centre_count: int, component_count: int
) -> SegmentDetectorInfo:
    return SegmentDetectorInfo(
        tracks=[list(track) for track in dataset.layout.tracks],
        streams=streams,
        fold_count=dataset.fold_count,
        width=size.width,
        level_count=size.level_count,
        centre_count=centre_count,
        component_count=component_count,
        typical_seconds=median(event.duration for recording in dataset.recordings for event in recording.events),
        is_gapless=_is_gapless(dataset.recordings),
    )


@use_single_thread()
def train_temporal_detector(
    recipe: Recipe,
    classes: Sequence[str],
    multilabel: bool,
    recordings: Sequence[AnnotatedRecording],
    text_vectors: Mapping[str, np.ndarray],
    costs: Costs | None,
    device: torch.device,
) -> tuple[SegmentDetectorInfo, SegmentDetector]:
    """Return a detector that is trained on `recordings`, preceded by its metadata. Its gate is not yet chosen.

    `text_vectors` are by stream, as `fit_projection` takes them. Only the networks are trained on `device`.
    """
    assert recipe.events
    torch.manual_seed(recipe.seed)
    has_video_labels = recordings[0].labels is not None
    fold_count = recipe.head.folds
    if has_video_labels or sum(len(recording.events) for recording in recordings) >= MANY_EVENTS:
        fold_count = min(fold_count, MAX_LARGE_FOLD_COUNT)
    dataset = PointDataset.build(list(map(_spread_video_labels, recordings)), classes, fold_count, recipe.seed)
    has_few_events = not has_video_labels and dataset.event_count < FEW_EVENTS
    component_count = SMALL_COMPONENT_COUNT if has_few_events else COMPONENT_COUNT
    stream_infos = {}
    projections = {}
    rows = {}
    for stream in recipe.events.streams:
        stream_infos[stream], projections[stream], rows[stream] = fit_projection(
            stream, dataset, text_vectors.get(stream), component_count
        )
    input_scales = {stream: compute_input_scales(rows[stream]["components"][dataset.is_annotated]) for stream in rows}
    video_fields = {}
    if has_video_labels:
        targets = encode_targets([recording.labels or () for recording in recordings], classes)
        trial, negative_class = choose_scorer(_build_bags(dataset, rows, input_scales, targets), classes, device)
        rows = {stream: rows[stream] for index, stream in enumerate(rows) if index in trial.streams}
        dataset = dataset.replace_events(infer_events(trial, [recording.grid for recording in recordings], classes))
        video_fields = {
            "instance_scorer": trial.scorer.name,
            "negative_class": negative_class,
            "is_multilabel": multilabel,
            "is_gapless": False,  # inferred events are no evidence for it
        }
    centre_count = min(SMALL_CENTRE_COUNT if has_few_events else CENTRE_COUNT, int(dataset.is_annotated.sum()))
    kernels = fit_kernel_classifiers(dataset, _list_components(rows), centre_count)
    if not has_video_labels and (streams := select_streams(kernels, dataset, rows)) != list(rows):
        rows = {stream: rows[stream] for stream in streams}
        kernels = fit_kernel_classifiers(dataset, _list_components(rows), centre_count)
    schedule = [
        Step.from_counts({stream: step.position_counts[stream] for stream in rows}) for step in recipe.events.schedule
    ]
    size = choose_pyramid_size(dataset, has_few_events)
    info = _build_info(dataset, {stream: stream_infos[stream] for stream in rows}, size, centre_count, component_count)
    info = info.model_copy(update={"skips_still_footage": has_visible_boundaries(dataset, rows), **video_fields})
    info = fit_unknown_state(info, dataset, rows)
    detector = SegmentDetector(info).eval()
    if has_video_labels:
        detector.instance_scorer = trial.scorer
        detector.is_negative_class.copy_(torch.tensor([name == negative_class for name in classes]))
    detector.projections.update({stream: projections[stream] for stream in rows})
    detector.priors.copy_(dataset.priors)
    detector.kernels = kernels
    detector.pyramids.input_scales.copy_(torch.stack([input_scales[stream] for stream in rows]))
    train = partial(
        train_pyramids, detector.pyramids, dataset, _list_components(rows), schedule, size, recipe.seed, device
    )
    train(holds_out=True)

    sections = sample_sections(dataset, recipe.seed, splits_recordings=not has_video_labels)
    arguments = (detector, info, dataset, rows, schedule, sections)
    calibrator = (
        VideoCalibrator(*arguments, targets, recipe.head.balance) if has_video_labels else Calibrator(*arguments)
    )
    scans = calibrator.scan_sections()
    calibrator.fit_path_weights(scans)
    calibrator.fit_fusion(scans)
    calibrator.fit_curves(scans)
    calibrator.fit_gate_weights(scans, costs)
    calibrator.fit_gate_trials(scans, costs)
    if calibrator.info.point_weight <= MAX_RETRAINED_POINT_WEIGHT:
        train(holds_out=False)
    return calibrator.info, detector
