"""Choose the step of the grid, for `events.step: auto`."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import isfinite

import numpy as np

from cache.hashing import FILE_DIGESTS_TOPIC, read_stat_signature
from cache.index import CacheIndex, escape_surrogates
from pipeline.datasets import Recording
from pipeline.experiment.workdir import Workdir

GRID_STEPS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0)  # seconds
MIN_POINTS_PER_EVENT = 4
SHORT_EVENT_QUANTILE = 0.25  # of a class's durations, so that a few very short events do not decide
MIN_CLASS_EVENTS = 3  # the events of a smaller class may all be outliers
UNTRIMMED_STEP = 1.0
LONG_UNTRIMMED_STEP = 2.0  # if the median duration exceeds LONG_UNTRIMMED_SECONDS
LONG_UNTRIMMED_SECONDS = 300

log = logging.getLogger(__name__)


def find_shortest_usual_event(recordings: Iterable[Recording]) -> tuple[float, str] | None:
    """Return the lowest SHORT_EVENT_QUANTILE of any class's training durations, in seconds, and that class.

    Each class is measured separately, so a rare class of short events counts as much as a frequent one. Classes with
    under MIN_CLASS_EVENTS count only if no other is larger. Returns None if no training event has a known duration.
    """
    durations_by_class = defaultdict(list)
    for recording in recordings:
        for event in recording.get_events("train"):
            if isfinite(event.duration):
                durations_by_class[event.label].append(event.duration)
    if not durations_by_class:
        return None
    min_count = min(MIN_CLASS_EVENTS, max(map(len, durations_by_class.values())))
    return min(
        (float(np.quantile(durations, SHORT_EVENT_QUANTILE, method="higher")), label)
        for label, durations in durations_by_class.items()
        if len(durations) >= min_count
    )


def choose_grid_step(recordings: Iterable[Recording]) -> float | None:
    """Return and log the largest of GRID_STEPS that gives the shortest usual event MIN_POINTS_PER_EVENT points.

    Returns the smallest step if none does, and None if there is no such event.
    """
    shortest_event = find_shortest_usual_event(recordings)
    if not shortest_event:
        return None
    seconds, label = shortest_event
    max_step = round(seconds / MIN_POINTS_PER_EVENT, 6)  # 1.4 - 0.4 is under 1 in floating point
    step = max((step for step in GRID_STEPS if step <= max_step), default=GRID_STEPS[0])
    log.info(
        f"The grid has a point every {step:g} s, because the shortest usual training event lasts {seconds:.3g} s "
        f"({label}). The workdir keeps this step: to change it, --set events.step=SECONDS."
    )
    return step


def choose_untrimmed_step(median_seconds: float | None) -> float:
    """Return and log the step for untrimmed videos, whose events have no known durations."""
    step = LONG_UNTRIMMED_STEP if (median_seconds or 0) > LONG_UNTRIMMED_SECONDS else UNTRIMMED_STEP
    log.info(
        f"The grid has a point every {step:g} s. The workdir keeps this step: for events of under "
        f"{MIN_POINTS_PER_EVENT * step:g} s, --set events.step=SECONDS."
    )
    return step


def _has_previous_files(recordings: Iterable[Recording], workdir: Workdir, index: CacheIndex) -> bool:
    """Return whether at least half of `recordings`, or of the workdir's stored ones, are in both sets.

    Files are identified by their size, which survives a move or a rename, and needs no hashing.
    """
    stored_dataset = workdir.load_dataset()
    file_states = index.get_entries(FILE_DIGESTS_TOPIC)  # by path: the signature, a space and the digest
    previous_signatures = [
        file_states.get(escape_surrogates(recording.path or ""), "").partition(" ")[0]
        for recording in (stored_dataset.recordings if stored_dataset else ())
    ]
    signatures = [read_stat_signature(recording.path) for recording in recordings if recording.path]
    previous_sizes = {signature.partition(":")[0] for signature in previous_signatures if signature}
    sizes = {signature.partition(":")[0] for signature in signatures if signature}
    return 2 * len(sizes & previous_sizes) >= min(len(sizes), len(previous_sizes)) > 0


def resolve_grid_step(recordings: Sequence[Recording], workdir: Workdir, index: CacheIndex) -> float | None:
    """Return the workdir's step if `recordings` are its files under another list, or else `choose_grid_step`."""
    saved_step = workdir.load_state().grid_step
    if saved_step and _has_previous_files(recordings, workdir, index):
        return saved_step
    return choose_grid_step(recordings)
