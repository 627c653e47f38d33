"""The probability of each of G classes for a whole video, from the evidence at its T grid points."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.temporal.detector import PRIOR_COUNT, Evidence, SegmentDetector

ATTENTION_EXPONENT = 4  # a point's weight is this power of its activation, so the best segments decide
MIN_ACTIVATION = 1e-3
BACKGROUND_UNCERTAINTY = 0.1  # of a point without activation, relative to that of the video's most active point


def pool_evidence(detector: SegmentDetector, evidence: Evidence, is_unknown: np.ndarray) -> Tensor:
    """Return the G×components scores that `detector.video_weights` blends.

    The components are a constant, an indicator of the negative class, the instance scorer's logits and their
    log-softmax, and each path's log-odds against the background where the class is active. The negative class has only
    the first two.
    """
    assert detector.instance_scorer
    points = torch.from_numpy(np.flatnonzero(~is_unknown | is_unknown.all())).to(evidence.activations.device)
    layout = detector.layout
    background_columns = np.flatnonzero(layout.is_background)[layout.column_tracks[layout.class_columns]]
    path_logits = evidence.path_logits[points, :, PRIOR_COUNT:]
    log_odds = path_logits[:, layout.class_columns] - path_logits[:, background_columns]
    attention = (evidence.activations[points].clamp_min(MIN_ACTIVATION).log() * ATTENTION_EXPONENT).softmax(0)
    logits = detector.instance_scorer.pool_logits(evidence.instance_logits[points])[:, None]
    scores = torch.cat([logits, logits.log_softmax(0), (attention[..., None] * log_odds).sum(0)], 1)
    is_negative = detector.is_negative_class[:, None]
    return functional.pad(torch.cat([is_negative, scores * ~is_negative], 1), (1, 0), value=1)


def compute_video_probabilities(
    detector: SegmentDetector, evidence: Evidence, is_unknown: np.ndarray, multilabel: bool
) -> np.ndarray:
    """Return G probabilities, in float64 so that those near 1 keep their order."""
    logits = (pool_evidence(detector, evidence, is_unknown) @ detector.video_weights).cpu().double()
    return (logits.sigmoid() if multilabel else logits.softmax(0)).numpy()


def spread_video_uncertainty(probabilities: np.ndarray, activations: np.ndarray) -> np.ndarray:
    """Return, for each point, the video's expected count of wrong labels, weighted by its `activations` (T×G)."""
    error_probability = np.minimum(probabilities, 1 - probabilities).sum().clip(max=1)
    peaks = activations.max(1)
    relative_peaks = peaks / max(peaks.max(), MIN_ACTIVATION)
    return error_probability * (BACKGROUND_UNCERTAINTY + (1 - BACKGROUND_UNCERTAINTY) * relative_peaks**2)
