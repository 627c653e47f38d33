"""What a detector of video-level labels chooses on held-out videos, in addition to what `Calibrator` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch

from vigat.temporal.detector import VIDEO_COMPONENT_COUNT
from vigat.temporal.info import GateTrial
from vigat.temporal.scan import Scan
from vigat.temporal.video_scores import compute_video_probabilities, pool_evidence
from vigat.training.blend import NONNEGATIVE_L1, UNCONSTRAINED, WeightConstraint, fit_blend_weights
from vigat.training.calibration import Calibrator, Section
from vigat.training.metrics import compute_primary_metric
from vigat.training.pyramid import MANY_EVENTS
from vigat.training.ridge import compute_sample_weights

MAX_BLEND_VIDEOS = 2000
POINT_WEIGHT = 0.5  # of the instance scorer's segments; the anchors' have the remainder
CLASS_CONTEXT_WEIGHT = 3.0  # a video that has labels as a whole tends to repeat their classes
MANY_EVENTS_PER_VIDEO = 3
INSTANCE_CONSTRAINT = WeightConstraint(0.5)  # with very few videos, no component would outweigh an L1 penalty


@dataclass
class VideoCalibrator(Calibrator):
    """The dataset's events were inferred by the instance scorer, so only `targets` can judge a choice.

    Every section is a whole video.
    """

    targets: np.ndarray  # videos×G booleans
    balances_classes: bool

    @property
    def threshold_factor(self) -> float:
        return 1  # the uncertainty is that of the video's label

    @property
    def curve_sections(self) -> list[Section]:
        """The sampled videos. Inferred events give no true rate of false alarms, so the others are not scanned."""
        return self.sections

    def fit_fusion(self, scans: list[Scan]) -> None:
        """Fit the blend of video-level scores. The weights of the proposals are fixed, since no true event is known."""
        self._fit_video_weights(scans)
        changes = {"point_weight": POINT_WEIGHT, "class_context_weight": CLASS_CONTEXT_WEIGHT}
        self.info = self.info.model_copy(update=changes)

    def _fit_video_weights(self, scans: list[Scan]) -> None:
        """Fit `video_weights`, and update `scans` in place with the probabilities that they give.

        A held-out video's label has affected the events that were inferred in the others. Unless those are many, the
        paths that were trained on them would be overrated, so they are left out.
        """
        point_counts = self.dataset.point_counts
        indices = Random(0).sample(range(len(point_counts)), min(len(point_counts), MAX_BLEND_VIDEOS))
        sections = [Section(index, range(point_counts[index])) for index in indices]
        scores = torch.stack(
            [pool_evidence(self.detector, scan.evidence, scan.is_unknown) for scan in self.iter_scans(sections, scans)]
        )
        if self.dataset.event_count < MANY_EVENTS:
            trained_path_count = 1 + len(self.detector.kernels.coefficients)
            scores[..., VIDEO_COMPONENT_COUNT : VIDEO_COMPONENT_COUNT + trained_path_count] = 0
        constraints = [UNCONSTRAINED, UNCONSTRAINED, INSTANCE_CONSTRAINT] + [NONNEGATIVE_L1] * (scores.shape[2] - 3)
        targets = self.targets[indices]
        is_multilabel = self.info.is_multilabel
        float_targets = torch.from_numpy(targets).float()
        sample_weight = compute_sample_weights(float_targets, self.balances_classes)
        weights = fit_blend_weights(scores, float_targets, is_multilabel, constraints, sample_weight)
        self.detector.video_weights.copy_(weights)
        for index, scan in enumerate(scans):
            probabilities = compute_video_probabilities(self.detector, scan.evidence, scan.is_unknown, is_multilabel)
            scans[index] = scan._replace(video_probabilities=probabilities)
        accuracy = compute_primary_metric((scores @ weights).numpy(), targets, is_multilabel)
        self.info = self.info.model_copy(update={"held_out_accuracy": accuracy})

    def score_gate_trial(self, trial: GateTrial, scans: Sequence[Scan]) -> float:
        """Return the videos' accuracy or, where a video has many events, the mAP against the inferred ones."""
        if self.dataset.event_count >= MANY_EVENTS_PER_VIDEO * len(self.targets):
            return trial.map
        probabilities = np.array([scan.video_probabilities for scan in scans])
        targets = self.targets[[section.recording_index for section in self.sections]]
        return compute_primary_metric(probabilities, targets, self.info.is_multilabel)
