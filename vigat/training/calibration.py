"""What the segment detector chooses on held-out points: how to weigh its evidence, its thresholds, and its gate."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from vigat.settings import PAGE_SIZE, Step
from vigat.streams.costs import Costs
from vigat.temporal.candidates import (
    convert_to_events,
    convert_to_probabilities,
    fuse_proposals,
    list_candidates,
    propose_from_anchors,
    propose_from_points,
)
from vigat.temporal.detector import PRIOR_COUNT, SegmentDetector
from vigat.temporal.events import Event
from vigat.temporal.info import GateTrial, SegmentDetectorInfo
from vigat.temporal.metrics import TimelinePair, compute_mean_average_precision, score_timelines, split_recording
from vigat.temporal.projection import ProjectedRows, select_rows
from vigat.temporal.scan import REFERENCE_SPACING, Scan, Scanner, make_memory_reader
from vigat.temporal.selection import group_classes, resolve_overlaps, select_events
from vigat.temporal.thresholds import OperatingPoint, choose_thresholds
from vigat.training.curves import (
    build_curve,
    choose_default_thresholds,
    compute_best_f1,
    fit_platt_scaling,
    rank_detections,
)
from vigat.training.path_weights import PathSample
from vigat.training.point_dataset import PointDataset
from vigat.training.round_robin import sample_round_robin
from vigat.training.threads import map_concurrently, raise_if_cancelled

SECTION_SIZE = 2048  # grid points
MAX_SAMPLED_POINTS = 30_000  # in the sections on which the weights and the gate are chosen
MAX_SENSITIVITY_SECTIONS = 40
# Logit adjustment: this multiple of a class's log count is subtracted from its logit, to raise rare classes' recall.
RARE_CLASS_ADJUSTMENT = 0.25
VIEW_SHRINKAGE_EVENT_COUNT = 100  # with this many events, each view's weight is moved halfway to their mean
CLASS_CONTEXT_WEIGHTS = (0.0, 3.0)
POINT_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
UNCERTAINTY_THRESHOLDS = (0.0, 0.04, 0.08, 0.11, 0.2)  # ascending from 0, which disables the gate
UNCOUNTED_ROW_GMACS = 0.5  # what a CPU computes in the time of a row's decoding and optical flow
GATE_EVENT_COUNT = 100  # with this many annotated events, the thresholds are halved
PRIOR_DROP_SCALE = 80  # times the squared threshold is about the drop in mAP on THUMOS14's held-out training videos
PRIOR_DROP_EVENT_COUNT = 300  # the prior has the weight of this many events


class Section(NamedTuple):
    """Consecutive grid points of one recording, which are scanned together."""

    recording_index: int
    points: range


def sample_sections(dataset: PointDataset, seed: int, splits_recordings: bool = True) -> list[Section]:
    """Return sections of up to MAX_SAMPLED_POINTS in all. Each class, and the background, chooses one in turn."""
    sections_by_column: list[list[Section]] = [[] for _ in range(dataset.layout.column_count)]
    for recording_index, points in enumerate(dataset.recording_slices):
        point_count = points.stop - points.start
        for indices in torch.arange(point_count).tensor_split(
            ceil(point_count / SECTION_SIZE) if splits_recordings else 1
        ):
            targets = dataset.targets[points][indices][dataset.is_annotated[points][indices]]
            for column in targets.unique().tolist():
                sections_by_column[column].append(Section(recording_index, range(indices[0], indices[-1] + 1)))
    return sample_round_robin(
        sections_by_column, lambda section: len(section.points), MAX_SAMPLED_POINTS, len(sections_by_column), seed
    )


@dataclass
class Calibrator:
    """Each method that is named `fit_…` updates `info` or `detector` in place, and relies on those above it."""

    detector: SegmentDetector
    info: SegmentDetectorInfo
    dataset: PointDataset
    rows: Mapping[str, ProjectedRows]  # of all N points, by stream
    schedule: Sequence[Step]
    sections: list[Section]

    @property
    def threshold_factor(self) -> float:
        """A detector that has seen few events gives a new one a low probability, so its gate must open earlier."""
        return self.dataset.event_count / (self.dataset.event_count + GATE_EVENT_COUNT)

    @property
    def curve_sections(self) -> list[Section]:
        """All recordings, so that a curve's rate of false alarms is that of real footage."""
        return [Section(index, range(count)) for index, count in enumerate(self.dataset.point_counts)]

    def fit_path_weights(self, scans: Sequence[Scan]) -> None:
        """`scans` are those of `sections`."""
        sample = PathSample.draw(self.dataset, torch.cat([self._locate_section(section) for section in self.sections]))
        weights, _ = sample.fit_weights(torch.cat([scan.evidence.path_logits for scan in scans])[sample.indices])
        self.detector.path_weights.copy_(weights)
        # The views are strongly correlated, so few events decide between them almost at random.
        view_weights = self.detector.path_weights[PRIOR_COUNT + 1 :][: len(self.detector.kernels.coefficients)]
        shrinkage = VIEW_SHRINKAGE_EVENT_COUNT / (VIEW_SHRINKAGE_EVENT_COUNT + self.dataset.event_count)
        view_weights.lerp_(view_weights.mean(), shrinkage)
        self.detector.path_weights[0] -= RARE_CLASS_ADJUSTMENT

    def fit_fusion(self, scans: list[Scan]) -> None:
        """Choose `class_context_weight`, and then `point_weight`, by held-out mAP plus F1."""
        from_points = [propose_from_points(self.detector, scan) for scan in scans]
        from_anchors = {
            weight: [propose_from_anchors(self.detector, scan, weight) for scan in scans]
            for weight in CLASS_CONTEXT_WEIGHTS
        }

        @cache
        def score_weights(context_weight: float, point_weight: float) -> float:
            fused = map(
                partial(fuse_proposals, point_weight=point_weight),
                from_points,
                from_anchors[context_weight],
                strict=True,
            )
            candidates = [
                convert_to_events(
                    segments, scan, self.dataset.recordings[section.recording_index].grid, self.dataset.classes
                )
                for segments, scan, section in zip(fused, scans, self.sections, strict=True)
            ]
            timelines = self._pair_resolved_events(self.sections, candidates, by_track=True)
            best_f1 = compute_best_f1(rank_detections(timelines, self.dataset.classes))
            return compute_mean_average_precision(timelines) + best_f1

        context_weight = max(CLASS_CONTEXT_WEIGHTS, key=lambda weight: score_weights(weight, 0.0))
        point_weight = max(POINT_WEIGHTS, key=partial(score_weights, context_weight))
        self.info = self.info.model_copy(update={"class_context_weight": context_weight, "point_weight": point_weight})

    def fit_curves(self, scans: Sequence[Scan]) -> None:
        """Build each class's curve from `curve_sections`.

        The candidates' scores are turned into probabilities from here on.
        """
        classes = self.dataset.classes
        sections = self.curve_sections
        candidates = list(map(self._list_candidates, sections, self.iter_scans(sections, scans), strict=True))
        exclusive_timelines = self._pair_resolved_events(sections, candidates, by_track=True)
        exclusive_rankings = rank_detections(exclusive_timelines, classes)
        scaling = fit_platt_scaling(exclusive_rankings)
        default_thresholds = convert_to_probabilities(np.array(choose_default_thresholds(exclusive_rankings)), scaling)
        timelines = self._pair_resolved_events(sections, candidates, by_track=False)
        rankings = [
            ranking._replace(probabilities=convert_to_probabilities(ranking.probabilities, scaling))
            for ranking in rank_detections(timelines, classes)
        ]
        curves = list(map(build_curve, rankings, default_thresholds.tolist(), strict=True))
        hours = sum(timeline.duration for timeline in timelines) / 3600
        self.info = self.info.model_copy(update={"curves": curves, "held_out_hours": hours, "platt_scaling": scaling})

    def fit_gate_weights(self, scans: Sequence[Scan], costs: Costs | None) -> None:
        """Weigh each stream by the squared change of the evidence when it alone is read sparsely.

        That is divided by the square root of a row's cost: with the cost itself, an expensive stream is never read
        densely. The stream whose change is largest gets a weight of 1.
        """
        last_counts = self.schedule[-1].position_counts
        dense_values = list(map(self._summarize_evidence, scans[:MAX_SENSITIVITY_SECTIONS]))

        def measure_sensitivity(stream: str) -> float:
            sparse_count = min(ceil(last_counts[stream] / 2), PAGE_SIZE // REFERENCE_SPACING)
            step = Step.from_counts(last_counts | {stream: sparse_count})
            changes = (
                self._summarize_evidence(self.scan_section(section, schedule=[step])) - values
                for section, values in zip(self.sections, dense_values, strict=False)
            )
            return 1e-12 + sum(float(change.square().sum()) for change in changes)

        sensitivities = np.array(map_concurrently(measure_sensitivity, self.info.streams))
        row_gmacs = [
            costs.compute_gmacs(Step.from_counts({stream: 1}), 0) if costs else 0 for stream in self.info.streams
        ]
        weights = sensitivities / np.sqrt(np.add(row_gmacs, UNCOUNTED_ROW_GMACS))
        weights /= weights[sensitivities.argmax()]
        streams = {
            stream: stream_info.model_copy(update={"gate_weight": weight})
            for (stream, stream_info), weight in zip(self.info.streams.items(), weights.tolist(), strict=True)
        }
        self.info = self.info.model_copy(update={"streams": streams})

    def fit_gate_trials(self, scans: Sequence[Scan], costs: Costs | None) -> None:
        """Measure each of UNCERTAINTY_THRESHOLDS, multiplied by `threshold_factor`.

        On a few events, noise in the mAP exceeds its drop. So the drops are made monotonic, and averaged with a prior.
        """
        thresholds = [round(self.threshold_factor * threshold, 4) for threshold in UNCERTAINTY_THRESHOLDS]
        first_scans = map_concurrently(partial(self.scan_section, schedule=self.schedule[:1]), self.sections)

        def run_trial(threshold: float) -> tuple[GateTrial, float]:
            gated_scans = scans
            if threshold:
                gated_scans = [
                    self.scan_section(section, threshold, first_scan=first_scan)
                    for section, first_scan in zip(self.sections, first_scans, strict=True)
                ]
            trial = self._build_gate_trial(threshold, gated_scans, costs)
            return trial, self.score_gate_trial(trial, gated_scans)

        trials, scores = zip(*map_concurrently(run_trial, thresholds), strict=True)
        measured_drops = isotonic_regression([scores[0] - score for score in scores]).x.clip(0)
        prior_drops = PRIOR_DROP_SCALE * np.square(UNCERTAINTY_THRESHOLDS)
        drops = np.average([measured_drops, prior_drops], 0, [trials[0].events, PRIOR_DROP_EVENT_COUNT]).tolist()
        gate_trials = [trial.model_copy(update={"drop": drop}) for trial, drop in zip(trials, drops, strict=True)]
        self.info = self.info.model_copy(update={"gate_trials": gate_trials})

    def score_gate_trial(self, trial: GateTrial, scans: Sequence[Scan]) -> float:
        """Return the percentage whose drop `events.max_drop` limits."""
        return trial.map

    def iter_scans(self, sections: Iterable[Section], known_scans: Sequence[Scan]) -> Iterator[Scan]:
        """Yield the dense scan of each of `sections`. `known_scans`, those of `self.sections`, are reused."""
        scans_by_section = dict(zip(self.sections, known_scans, strict=True))
        return (scans_by_section.get(section) or self.scan_section(section) for section in sections)

    def scan_sections(self) -> list[Scan]:
        """Return the held-out scan of each of `sections`, at the schedule's last step."""
        return map_concurrently(self.scan_section, self.sections)

    def scan_section(
        self,
        section: Section,
        threshold: float = 0,
        schedule: Sequence[Step] | None = None,
        first_scan: Scan | None = None,
    ) -> Scan:
        """Return the held-out scan of `section`, gated at the uncertainty `threshold`."""
        raise_if_cancelled()
        recording_points = self.dataset.recording_slices[section.recording_index]
        read_rows = make_memory_reader(
            {stream: select_rows(rows, recording_points) for stream, rows in self.rows.items()}
        )
        info = self.info.model_copy(update={"uncertainty_threshold": threshold})
        grid = self.dataset.recordings[section.recording_index].grid
        folds = self.dataset.folds[self._locate_section(section)]
        return Scanner(self.detector, info, schedule or self.schedule).scan_points(
            grid, section.points, read_rows, folds, first_scan
        )

    def _locate_section(self, section: Section) -> Tensor:
        """Return the indices of the section's points among the N."""
        offset = self.dataset.recording_slices[section.recording_index].start
        return torch.arange(section.points.start, section.points.stop) + offset

    def _summarize_evidence(self, scan: Scan) -> Tensor:
        """Return the points' evidence and the anchors' objectness, flattened and weighted as in the candidates."""
        if self.info.has_video_labels:
            probabilities = scan.evidence.activations.flatten()
        else:
            probabilities = self.detector.compute_point_log_probabilities(scan.evidence).exp().flatten()
        objectness = scan.evidence.objectness.sigmoid()
        return torch.cat([self.info.point_weight * probabilities, (1 - self.info.point_weight) * objectness])

    def _list_candidates(self, section: Section, scan: Scan) -> list[Event]:
        grid = self.dataset.recordings[section.recording_index].grid
        return list_candidates(self.detector, self.info, scan, grid, self.dataset.classes)

    def _pair_events(
        self, section: Section, events: Sequence[Event], candidates: Sequence[Event]
    ) -> list[TimelinePair]:
        """Return the detections beside the true events, within the section's annotated intervals."""
        recording = self.dataset.recordings[section.recording_index]
        first_time = recording.grid.get_start_time(section.points.start)
        last_time = recording.grid.get_start_time(section.points.stop)
        intervals = [(max(start, first_time), min(end, last_time)) for start, end in recording.training_intervals]
        return split_recording(
            recording.events, events, [(start, end) for start, end in intervals if start < end], candidates
        )

    def _pair_resolved_events(
        self, sections: Iterable[Section], candidates: Iterable[Sequence[Event]], by_track: bool
    ) -> list[TimelinePair]:
        """Return timelines whose events are all of each section's `candidates` that fit beside the better ones."""
        groups = group_classes(self.info, self.dataset.classes, by_track)
        return [
            timeline
            for section, section_candidates in zip(sections, candidates, strict=True)
            for timeline in self._pair_events(section, resolve_overlaps(section_candidates, groups), section_candidates)
        ]

    def _build_gate_trial(self, threshold: float, scans: Sequence[Scan], costs: Costs | None) -> GateTrial:
        classes = self.dataset.classes
        thresholds = choose_thresholds(self.info, classes, OperatingPoint())
        groups = group_classes(self.info, classes, by_track=True)
        grid_step = self.dataset.recordings[0].grid.step
        timelines = []
        row_counts = Counter[str]()
        for section, scan in zip(self.sections, scans, strict=True):
            candidates = self._list_candidates(section, scan)
            events = select_events(candidates, thresholds, groups, self.info, grid_step, [])
            timelines += self._pair_events(section, events, candidates)
            row_counts.update(scan.row_counts)
        point_count = sum(len(section.points) for section in self.sections)
        gmacs = costs.compute_gmacs(Step.from_counts(row_counts), 0) if costs else None
        metrics = score_timelines(timelines, classes)
        return GateTrial(
            threshold=threshold,
            drop=0,
            fraction_read=row_counts.total() / (point_count * len(self.info.streams)),
            gmacs_per_minute=gmacs and 60 * gmacs / (point_count * grid_step),
            **{key: metrics[key] or 0 for key in ("events", "f1_25", "f1_50", "map")},
        )
