"""Action segmentation metrics, which treat a timeline as a label for every instant. Time is continuous.

The state of an instant is the set of classes whose events cover it, and background is the empty set. So where events
are concurrent, a prediction is correct only if it has all of their classes and no other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from vigat.temporal.events import Event

type State = frozenset[str]
type Confusion = defaultdict[tuple[State, State], float]  # seconds, by true and predicted state

BACKGROUND: State = frozenset()
MIN_SECONDS = 1e-6  # a shorter duration is rounding error


def add_to_confusion(
    confusion: Confusion, true_events: Sequence[Event], predicted_events: Sequence[Event], duration: float
) -> None:
    """Add a timeline of `duration` seconds, which contains all the events, to `confusion`."""
    true_counts: Counter[str] = Counter()  # the events that are in progress, by label
    predicted_counts: Counter[str] = Counter()
    boundaries = [
        (time, counts, event.label, change)
        for counts, events in ((true_counts, true_events), (predicted_counts, predicted_events))
        for event in events
        if event.duration
        for time, change in ((event.start, 1), (event.end, -1))
    ]
    background_seconds = duration
    previous_time = 0.0
    for time, counts, label, change in sorted(boundaries, key=lambda boundary: boundary[0]):
        if time > previous_time and (true_counts or predicted_counts):
            confusion[frozenset(true_counts), frozenset(predicted_counts)] += time - previous_time
            background_seconds -= time - previous_time
        counts[label] += change
        if not counts[label]:
            del counts[label]
        previous_time = time
    if background_seconds > MIN_SECONDS:
        confusion[BACKGROUND, BACKGROUND] += background_seconds


def compute_accuracy(confusion: Confusion) -> float | None:
    """Return the percentage of the time, background included, at which the predicted state is the true one."""
    total_seconds = sum(confusion.values())
    correct_seconds = sum(seconds for (true, predicted), seconds in confusion.items() if true == predicted)
    return 100 * correct_seconds / total_seconds if total_seconds else None


def compute_kappa(confusion: Confusion) -> float | None:
    """Return Cohen's kappa by time, from -1 to 1, or None if both timelines have one and the same state throughout."""
    accuracy = compute_accuracy(confusion)
    if accuracy is None or (len(confusion) == 1 and accuracy):
        return None
    total_seconds = sum(confusion.values())
    true_fractions: defaultdict[State, float] = defaultdict(float)
    predicted_fractions: defaultdict[State, float] = defaultdict(float)
    for (true, predicted), seconds in confusion.items():
        true_fractions[true] += seconds / total_seconds
        predicted_fractions[predicted] += seconds / total_seconds
    chance_agreement = sum(fraction * predicted_fractions[state] for state, fraction in true_fractions.items())
    return (accuracy / 100 - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else None


def compute_background_error(confusion: Confusion) -> float | None:
    """Return the percentage of the true background that predicted events cover, or None if there is no background."""
    seconds_by_prediction = {predicted: seconds for (true, predicted), seconds in confusion.items() if not true}
    background_seconds = sum(seconds_by_prediction.values())
    false_positive_seconds = sum(seconds for predicted, seconds in seconds_by_prediction.items() if predicted)
    return 100 * false_positive_seconds / background_seconds if background_seconds > MIN_SECONDS else None


def list_segment_labels(events: Sequence[Event]) -> list[str]:
    """Return the label of each segment, in order of start. A segment is a maximal interval that one class covers.

    Events of one class that touch or overlap are one segment, as they are in frame-wise labels. Concurrent segments of
    different classes are listed one after the other, by label if they start together.
    """
    labels = []
    segment_ends: dict[str, float] = {}  # the end of each class's latest segment
    for event in sorted(events, key=lambda event: (event.start, event.label)):
        previous_end = segment_ends.get(event.label, float("-inf"))
        if event.start > previous_end + MIN_SECONDS:
            labels.append(event.label)
        segment_ends[event.label] = max(previous_end, event.end)
    return labels


def compute_edit_score(sequences: Iterable[tuple[Sequence[str], Sequence[str]]]) -> float | None:
    """Return the segmental edit score of Lea et al., in percent, from each recording's true and predicted labels.

    As in MS-TCN's evaluation, it is the mean over recordings of 1 minus the Levenshtein distance divided by the longer
    length. That is undefined for a recording with no true and no predicted segment, which is omitted.
    """
    scores = [Levenshtein.normalized_similarity(true, predicted) for true, predicted in sequences if true or predicted]
    return 100 * fmean(scores) if scores else None
