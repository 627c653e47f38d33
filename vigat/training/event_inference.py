"""Inferring the events of untrimmed videos from their video-level labels, so that a detector can be trained on them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat.temporal.activations import propose_from_activations
from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.temporal.instance_scorers import AttentionScorer, InstanceScorer
from vigat.temporal.negative_class import is_negative_class_name
from vigat.temporal.selection import resolve_overlaps
from vigat.training.attention_scorer import train_attention_scorer
from vigat.training.bags import Bags
from vigat.training.blend import UNCONSTRAINED, WeightConstraint, fit_blend_weights
from vigat.training.linear_scorer import LinearInputs, fit_linear_scorer

MIN_ATTENTION_VIDEOS = 80  # with events. On fewer, the attention scorer memorises the videos
MAX_ATTENTION_DEFICIT = 0.03  # in the fraction of held-out videos whose top class is right
# A class's separation is the area under the ROC curve of its highest held-out score in each video.
MIN_EVENT_SEPARATION = 0.8
MAX_NEGATIVE_SEPARATION = 0.65
MAX_NEGATIVE_LOSS_INCREASE = 2.0  # nats over the held-out videos, if that class is given no events
MIN_TRANSITION_GAIN = 0.5  # nats. At an equal loss, the features at a point locate an event better than their change
MIN_RELATIVE_SCORE = 0.45  # of an inferred event, as a fraction of the best one of its class in its video


class ScorerTrial(NamedTuple):
    """A scorer, with its results on the held-out videos."""

    scorer: InstanceScorer
    bags: Bags  # with the streams that the scorer takes
    streams: list[int]  # the indices of those among all streams
    loss: float  # in nats, summed over the videos
    accuracy: float  # the fraction of videos whose top class is among their labels


def _evaluate_scorer(scorer: InstanceScorer, bags: Bags, streams: list[int]) -> ScorerTrial:
    logits = torch.stack([scorer.pool_logits(scores.logits) for scores in bags.iter_scores(scorer)])
    is_nothing = functional.pad(torch.zeros_like(logits), (0, 1), value=1)
    has_videos = bags.distributions.any(0)
    scores = torch.stack([is_nothing, functional.pad(logits, (0, 1))], 2)[:, has_videos]
    targets = bags.distributions[:, has_videos]
    calibrated = scores @ fit_blend_weights(scores, targets, False, [UNCONSTRAINED, WeightConstraint(0)])
    loss = functional.cross_entropy(calibrated, targets, reduction="sum")
    is_right = targets.gather(1, calibrated.argmax(1, keepdim=True)) > 0
    return ScorerTrial(scorer, bags, streams, float(loss), float(is_right.float().mean()))


def _try_linear_scorer(bags: Bags, inputs: LinearInputs) -> ScorerTrial:
    """Return the trial of a scorer that takes the streams of `inputs`, and the required ones with no weight."""
    streams = sorted({*inputs.levels, *inputs.changes, *bags.required_streams})
    selected_inputs = LinearInputs(*([streams.index(stream) for stream in indices] for indices in inputs))
    bags = bags.select_streams(streams)
    return _evaluate_scorer(fit_linear_scorer(bags, selected_inputs), bags, streams)


def _choose_linear_scorer(bags: Bags) -> ScorerTrial:
    """Return the linear scorer of least held-out loss.

    One candidate comes from a forward selection of streams. The other weighs all motion, and only the change of the
    appearance, which suits a fixed camera: there an event is a transition, and the appearance is mostly the scene's.
    """
    remaining_streams = list(range(bags.stream_count))
    appearance_streams = [stream for stream in remaining_streams if stream not in bags.motion_streams]
    transition_trial = _try_linear_scorer(bags, LinearInputs(bags.motion_streams, appearance_streams))
    best_trial = None
    selected_streams: list[int] = []
    while remaining_streams:
        extensions = {
            stream: _try_linear_scorer(bags, LinearInputs([*selected_streams, stream])) for stream in remaining_streams
        }
        stream, trial = min(extensions.items(), key=lambda item: item[1].loss)
        if best_trial and trial.loss >= best_trial.loss:
            break
        best_trial = trial
        selected_streams.append(stream)
        remaining_streams.remove(stream)
    assert best_trial
    return transition_trial if transition_trial.loss < best_trial.loss - MIN_TRANSITION_GAIN else best_trial


def _find_unspecific_class(trial: ScorerTrial, classes: Sequence[str]) -> str | None:
    """Return a class whose most typical moments occur as much in the other videos, if another class's do not."""
    leads = (scores.logits - scores.logits.mean(2, keepdim=True) for scores in trial.bags.iter_scores(trial.scorer))
    peaks = torch.stack([values.amax((0, 1)) for values in leads])
    separations = {
        name: float((class_peaks[is_member, None] > class_peaks[~is_member]).float().mean())
        for name, class_peaks, is_member in zip(classes, peaks.T, trial.bags.targets.bool().T, strict=True)
        if 0 < is_member.sum() < len(is_member)
    }
    if max(separations.values(), default=0) < MIN_EVENT_SEPARATION:
        return None
    name = min(separations, key=separations.__getitem__)
    return name if separations[name] <= MAX_NEGATIVE_SEPARATION else None


def choose_scorer(bags: Bags, classes: Sequence[str], device: torch.device) -> tuple[ScorerTrial, str | None]:
    """Return the instance scorer, and the class of the videos in which nothing happens, if there is one.

    That class is found by its name, or else because its videos show nothing that the others lack. The attention scorer
    locates events better, unless it has memorised the videos, which its held-out accuracy then shows.
    """
    has_videos = bags.targets.any(0).tolist()
    is_alone = (~bags.targets[bags.targets.sum(1) > 1].any(0)).tolist()
    eligible = [name for index, name in enumerate(classes) if has_videos[index] and is_alone[index]]
    eligible = eligible if sum(has_videos) > 1 else []
    negative_class = next((name for name in eligible if is_negative_class_name(name, classes)), None)
    if negative_class:
        bags = bags.remove_class(classes.index(negative_class))
    trial = _choose_linear_scorer(bags)
    if (
        not negative_class
        and bags.targets.any(1).all()
        and (name := _find_unspecific_class(trial, classes)) in eligible
    ):
        alternative_bags = bags.remove_class(classes.index(name))
        alternative = _choose_linear_scorer(alternative_bags)
        if alternative.loss <= trial.loss + MAX_NEGATIVE_LOSS_INCREASE:
            trial = alternative
            negative_class = name
            bags = alternative_bags
    if bags.targets.any(1).sum() >= MIN_ATTENTION_VIDEOS:
        all_streams = list(range(bags.stream_count))
        alternative = _evaluate_scorer(train_attention_scorer(bags, device), bags, all_streams)
        if alternative.accuracy >= trial.accuracy - MAX_ATTENTION_DEFICIT:
            trial = alternative
    return trial, negative_class


def _select_events(label: str, activations: Tensor, grid: Grid) -> list[Event]:
    """Return the best disjoint events in the `activations` (T) of the class `label`. There is at least one."""
    segments = propose_from_activations(activations[:, None].numpy())
    segments = segments.select(segments.scores >= MIN_RELATIVE_SCORE * segments.scores.max(initial=0))
    ranked_bounds = segments.bounds[np.argsort(-segments.scores, kind="stable")] * grid.step
    candidates = [Event(label, start, end) for start, end in ranked_bounds.tolist()]
    events = resolve_overlaps(candidates, {label: label}, trims=False) or [
        Event(label, 0, len(activations) * grid.step)
    ]
    return [event.clip_to(0, grid.duration) for event in events]


def infer_events(trial: ScorerTrial, grids: Sequence[Grid], classes: Sequence[str]) -> Iterator[list[Event]]:
    """Yield each video's events in time order: at least one for each of its labels, except the negative class."""
    # A linear member fits an arbitrary segment of a video whose event it misses, so only the held-out one is asked.
    all_scores = trial.bags.iter_scores(trial.scorer, holds_out=not isinstance(trial.scorer, AttentionScorer))
    for scores, targets, grid in zip(all_scores, trial.bags.targets, grids, strict=True):
        events = [
            event
            for class_index in targets.nonzero()[:, 0].tolist()
            for event in _select_events(classes[class_index], scores.activations[:, class_index], grid)
        ]
        yield sorted(events, key=lambda event: event.start)
