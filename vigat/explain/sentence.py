"""The one-sentence summary of an explanation.

Evidence has two modalities, with the JSON keys "look" (appearance) and "motion".
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vigat.encoders.text import normalize_label

MIN_SUBJECT_FRACTION = 0.4  # of a modality's saliency, which named boxes must cover to be the subject of its clause
MIN_CLAUSE_RELIANCE_RATIO = 1 / 3  # of the larger reliance, which the other modality needs to get a clause


def find_max_sum_run(scores: Sequence[float]) -> tuple[int, int]:
    """Return the first and the last index of the non-empty run of consecutive `scores` with the largest sum."""
    prefix_sums = np.cumsum([0, *scores])
    last = int((prefix_sums[1:] - np.minimum.accumulate(prefix_sums[:-1])).argmax())
    return int(prefix_sums[: last + 1].argmin()), last


def find_salient_interval(times: Sequence[float], scores: Sequence[float]) -> tuple[float, float]:
    """Return the start and end of the run of consecutive motion bursts with the largest sum of `scores`.

    `times` holds each burst's time in seconds. The interval is padded by half their mean spacing on each side.
    """
    first, last = find_max_sum_run(scores)
    padding = (times[-1] - times[0]) / max(1, len(times) - 1) / 2
    return max(0.0, times[first] - padding), times[last] + padding


def _format_subject_phrase(objects: Sequence[Mapping[str, Any]], modality: str, verb: str, fallback: str) -> str:
    """Return text such as "the person moves", or `fallback` if named boxes cover too little of the saliency."""
    named_objects = [
        detection
        for detection in objects
        if detection.get("name") and detection.get(modality, 0) >= MIN_SUBJECT_FRACTION / 3
    ]
    if sum(detection[modality] for detection in named_objects) < MIN_SUBJECT_FRACTION:
        return fallback
    names = [detection["name"] for detection in named_objects]
    nouns = list(dict.fromkeys("people" if name == "person" and names.count(name) > 1 else name for name in names))
    is_singular = len(nouns) == 1 and nouns != ["people"]
    return f"the {' and the '.join(nouns)} {verb}{'s' if is_singular else ''}"


def describe_evidence(
    frame: Mapping[str, Any], reliance: Mapping[str, float], motion_interval: tuple[float, float] | None
) -> str:
    """Return text such as "how the person moves between 0.8 and 2.0 s".

    `frame` is the explanation's top frame, and `reliance` has the log-odds that are due to each modality.
    `motion_interval` is the time in which motion supports the label most, or None if the prediction used no motion.
    """
    time_phrase = f"in frame {frame['position']}" if frame["time"] is None else f"at {frame['time']:.1f} s"
    appearance_phrase = _format_subject_phrase(frame["objects"], "look", "look", "the scene looks")
    clauses = {"look": f"how {appearance_phrase} {time_phrase}"}
    if motion_interval:
        start, end = motion_interval
        motion_phrase = _format_subject_phrase(frame["objects"], "motion", "move", "things move")
        clauses["motion"] = f"how {motion_phrase} between {start:.1f} and {end:.1f} s"
    primary, *secondaries = sorted(clauses, key=lambda modality: -reliance.get(modality, 0))
    min_reliance = MIN_CLAUSE_RELIANCE_RATIO * reliance.get(primary, 0)
    modalities = [primary, *(modality for modality in secondaries if reliance.get(modality, 0) >= min_reliance)]
    return ", and ".join(clauses[modality] for modality in modalities)


def build_sentence(label: str, evidence_text: str, rejection_text: str | None = None) -> str:
    """Return a sentence such as "Squat, because of how the person moves between 0.8 and 2.0 s."

    If the video got no label, `rejection_text` says so, and `label` is only the top-scoring class.
    """
    class_name = normalize_label(label)
    if rejection_text:
        return f"{rejection_text} The nearest is {class_name}, because of {evidence_text}."
    return f"{class_name.capitalize()}, because of {evidence_text}."
