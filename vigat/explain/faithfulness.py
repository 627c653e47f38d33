"""Faithfulness of the rankings: ViGAT's four measures for frames, and deletion tests for objects and motion.

Each measure keeps or removes the top-ranked parts of a video and classifies it again. Random rankings are the baseline.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from zlib import crc32

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from vigat.explain.evidence import Evidence, ExitState, load_evidence
from vigat.features.requests import FeatureProvider
from vigat.models.loop import run_loop
from vigat.models.model import Model

RANKINGS = ("attribution", "wid")
TOP_FRAME_COUNTS = (1, 2, 4, 8)
DELETED_OBJECT_COUNT = 3  # in each frame with objects; at least one object always remains
DELETED_BURST_COUNT = 3
RANDOM_RANKING_COUNT = 20
HIGHER_IS_BETTER = {
    "increase in confidence": True,
    "average drop": False,
    "fidelity minus": False,
    "fidelity plus": True,
    "object deletion": True,
    "motion deletion": True,
}

type Trials = list[dict[str, Any]]
"""One video's results. Each entry has a "measure", its "top" count, and a value for each ranking and for "random"."""


@torch.inference_mode()
def run_trials[Video](
    model: Model, provider: FeatureProvider[Video], labels: Mapping[Video, Iterable[str]]
) -> dict[Video, Trials]:
    """Return the trials of each readable video at the schedule's last step. `labels` holds true labels by video."""
    loop_results = run_loop(model, provider, labels, early_exit=False)
    trials = {}
    for video, result in loop_results.items():
        if evidence := load_evidence(model, provider, video, ExitState(result.positions, result.exit_step)):
            trials[video] = run_video_trials(evidence, set(labels[video]))
    return trials


def run_video_trials(evidence: Evidence, labels: set[str]) -> Trials:
    """Evaluate every applicable measure for the top-scoring class. If `labels` is empty, that class counts as true."""
    model = evidence.model
    class_index = int(evidence.logits.argmax())
    is_true_class = evidence.to_tensor(np.isin(model.info.classes, list(labels or [model.info.classes[class_index]])))
    # Seeding by the features makes a video's random rankings independent of its batch.
    rng = np.random.default_rng([model.info.recipe.seed, crc32(evidence.frame_features.cpu().numpy().tobytes())])

    def stack_with_random_scores(scores: list[Tensor]) -> Tensor:
        random_scores = evidence.to_tensor(rng.random((RANDOM_RANKING_COUNT, *scores[0].shape)))
        return torch.cat([torch.stack(scores), random_scores])

    def compute_confidence(logits: Tensor) -> Tensor:
        return model.compute_probabilities(logits)[..., class_index]

    def compute_relative_drop(logits: Tensor) -> Tensor:
        return (full_confidence - compute_confidence(logits)) / full_confidence

    def compute_accuracy_drop(logits: Tensor) -> Tensor:
        return is_true_class[class_index] - is_true_class[logits.argmax(-1)]

    full_confidence = compute_confidence(evidence.logits)
    results = {}  # by (measure, top count): one value for each of RANKINGS, then one for each random ranking

    scores = [evidence.score_frames(ranking, class_index) for ranking in RANKINGS]
    ranks = _compute_ranks(stack_with_random_scores(scores))
    for top_count in TOP_FRAME_COUNTS:
        if top_count >= len(evidence.frame_features):
            break
        top_only_logits = evidence.classify_with_frame_mask((ranks < top_count).float())
        top_removed_logits = evidence.classify_with_frame_mask((ranks >= top_count).float())
        results["increase in confidence", top_count] = (compute_confidence(top_only_logits) > full_confidence).float()
        results["average drop", top_count] = compute_relative_drop(top_only_logits).clamp_min(0)
        results["fidelity minus", top_count] = compute_accuracy_drop(top_only_logits)
        results["fidelity plus", top_count] = compute_accuracy_drop(top_removed_logits)

    if evidence.object_positions:
        frame_indices = range(len(evidence.object_positions))
        scores = [
            torch.stack([evidence.score_objects(ranking, class_index, index) for index in frame_indices])
            for ranking in RANKINGS
        ]
        is_detected = evidence.object_confidences > 0
        ranks = _compute_ranks(stack_with_random_scores(scores).masked_fill(~is_detected, -torch.inf))
        deleted_counts = (is_detected.sum(-1, keepdim=True) - 1).clamp(0, DELETED_OBJECT_COUNT)
        logits = evidence.classify_with_object_mask(ranks >= deleted_counts)
        results["object deletion", DELETED_OBJECT_COUNT] = compute_relative_drop(logits)

    if len(evidence.exit_state.positions.get("motion", ())) > DELETED_BURST_COUNT:
        scores = [evidence.score_stream_positions("motion", class_index, ranking) for ranking in RANKINGS]
        ranks = _compute_ranks(stack_with_random_scores(scores))
        logits = evidence.classify_with_stream_mask("motion", (ranks >= DELETED_BURST_COUNT).float())
        results["motion deletion", DELETED_BURST_COUNT] = compute_relative_drop(logits)

    return [
        {"measure": measure, "top": top_count, "random": float(values[len(RANKINGS) :].mean())}
        | dict(zip(RANKINGS, values.tolist(), strict=False))
        for (measure, top_count), values in results.items()
    ]


def _compute_ranks(scores: Tensor) -> Tensor:
    """Return each score's rank along the last dimension, with 0 for the highest."""
    return scores.argsort(dim=-1, descending=True, stable=True).argsort(-1)


def summarize_trials(video_trials: Sequence[Trials]) -> list[dict[str, Any]]:
    """Return one row for each measure and top count, with each ranking's mean over the videos in percent.

    A ranking's "gain" is its mean paired improvement over the random baseline, and "margin" is the half-width of
    that gain's 95% t interval. All videos must have the same trials in the same order.
    """
    rows = []
    for trials in zip(*video_trials, strict=True):
        measure = trials[0]["measure"]
        higher_is_better = HIGHER_IS_BETTER[measure]
        values = {ranking: 100 * np.array([trial[ranking] for trial in trials]) for ranking in (*RANKINGS, "random")}
        row = {"measure": measure, "top": trials[0]["top"], "better": "higher" if higher_is_better else "lower"}
        for ranking in RANKINGS:
            gains = (values[ranking] - values["random"]) * (1 if higher_is_better else -1)
            mean_gain = float(gains.mean())
            margin = _compute_interval_half_width(gains)
            row[ranking] = {
                "mean": float(values[ranking].mean()),
                "gain": mean_gain,
                "margin": margin,
                "beats_random": margin is not None and mean_gain > margin,
            }
        row["random"] = {"mean": float(values["random"].mean())}
        rows.append(row)
    return sorted(rows, key=lambda row: list(HIGHER_IS_BETTER).index(row["measure"]))


def _compute_interval_half_width(samples: np.ndarray) -> float | None:
    """Return the half-width of the 95% t interval of the mean, or None for fewer than two samples."""
    sample_count = len(samples)
    if sample_count < 2:
        return None
    return float(stdtrit(sample_count - 1, 0.975) * samples.std(ddof=1) / sample_count**0.5)
