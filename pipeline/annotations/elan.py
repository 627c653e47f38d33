"""Parse an ELAN document (.eaf) with pympi."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from pipeline.annotations.context import ReadContext
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import get_suffix
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.tool_rows import build_event_row, build_video_row
from vigat.temporal.events import Interval
from vigat.video.formats import VIDEO_SUFFIXES

FILE_SCHEME = re.compile(r"^file:(/*(?=[A-Za-z]:|\.)|//(?=/))?")


class TierAnnotation(NamedTuple):
    line: int
    tier: str
    value: str
    start: float  # seconds
    end: float


class LinkedMedia(NamedTuple):
    urls: tuple[str, ...]  # the relative URL first
    origin: float  # the media's time, in seconds, at the annotations' time 0


def parse_elan_document(path: Path, context: ReadContext) -> list[AnnotationRow]:
    from pympi import Eaf

    try:
        document = Eaf(path, suppress_version_warning=True)
        time_unit = document.header.get("TIME_UNITS", "milliseconds")
        if time_unit != "milliseconds":
            raise ValueError(f"its TIME_UNITS are {time_unit}")
        annotations = list(_list_annotations(document))
        media = [
            LinkedMedia(
                tuple(filter(None, (descriptor.get("RELATIVE_MEDIA_URL"), descriptor["MEDIA_URL"]))),
                float(descriptor.get("TIME_ORIGIN") or 0) / 1000,
            )
            for descriptor in document.media_descriptors
        ]
    except Exception as error:  # pympi raises Exception itself for invalid XML
        message = f"cannot be read as an ELAN document ({error.__context__ or error!r}). Save it again from ELAN."
        raise build_file_error(path, 0, message) from error
    name, origin = register_linked_video(path, media, context)
    video = build_video_row(name, path.name, dict(document.properties))
    return build_tier_rows(video, annotations, origin, context)


def register_linked_video(source: Path, media: Iterable[LinkedMedia], context: ReadContext) -> tuple[str, float]:
    """Return the name and time origin of the first linked video, or else of one named like the sound or `source`."""
    linked_files = [([FILE_SCHEME.sub("", url) for url in entry.urls], entry.origin) for entry in media if entry.urls]
    videos = [(names, origin) for names, origin in linked_files if get_suffix(names[0]) in VIDEO_SUFFIXES]
    if videos:
        (names, origin), *other_videos = videos
        context.add_note("Further linked videos, which get no events", *(other[0] for other, _ in other_videos))
        return context.register_video(source, *names, *map(unquote, names)), origin
    stem = source.stem.removesuffix(".eaf")
    if not linked_files:
        return context.register_video(source, stem), 0
    names, origin = linked_files[0]
    return context.register_video(source, *names, names[0].rpartition(".")[0] or stem, stem), origin


def build_tier_rows(
    video: AnnotationRow, annotations: list[TierAnnotation], origin: float, context: ReadContext
) -> list[AnnotationRow]:
    """Return `video` and a row for each annotation. A tier with no values at all is a class itself."""
    tiers_with_values = {annotation.tier for annotation in annotations if annotation.value.strip()}
    rows = [video]
    for line, tier, value, start, end in annotations:
        if tier not in tiers_with_values:
            context.add_note("Tiers whose annotations have no values, so that the tier's name is the label", tier)
        label = value if tier in tiers_with_values else tier
        rows.append(build_event_row(video, label, origin + start, origin + end, line=line, track=tier))
    return rows


def _list_annotations(document: Any) -> Iterator[TierAnnotation]:
    """Yield the annotations of all tiers, with the times that ELAN shows for them."""
    times = dict(document.timeslots)  # in milliseconds; None for a slot that is not aligned
    intervals: dict[str, Interval] = {}
    tiers = document.tiers
    for tier in sorted(tiers, key=lambda tier: _count_ancestors(tiers, tier)):
        aligned, references, *_ = tiers[tier]
        _interpolate_slots(times, {start: end for start, end, *_ in aligned.values()})
        for annotation_id, (start, end, *_) in aligned.items():
            if times[start] is None or times[end] is None:
                raise ValueError(f"annotation {annotation_id} of tier {tier} is not aligned to a time")
            intervals[annotation_id] = (times[start] / 1000, times[end] / 1000)
        intervals |= _divide_parents(references, intervals)
        values = {key: entry[2] for key, entry in aligned.items()} | {
            key: entry[1] for key, entry in references.items()
        }
        yield from (TierAnnotation(0, tier, value, *intervals[key]) for key, value in values.items())


def _count_ancestors(tiers: Mapping[str, Any], tier: str) -> int:
    parent = tiers[tier][2].get("PARENT_REF")
    return 1 + _count_ancestors(tiers, parent) if parent in tiers else 0


def _interpolate_slots(times: dict[str, float | None], next_slots: Mapping[str, str]) -> None:
    """Space the unaligned slots of a subdivision evenly between the aligned slots before and after them."""
    for first_slot, slot in next_slots.items():
        start = times[first_slot]
        if start is None:
            continue
        unaligned_slots: dict[str, None] = {}
        while times[slot] is None and slot in next_slots and slot not in unaligned_slots:
            unaligned_slots[slot] = None
            slot = next_slots[slot]
        if (end := times[slot]) is not None:
            for number, unaligned_slot in enumerate(unaligned_slots, 1):
                times[unaligned_slot] = start + (end - start) * number / (len(unaligned_slots) + 1)


def _divide_parents(references: Mapping[str, Any], intervals: Mapping[str, Interval]) -> dict[str, Interval]:
    """Return the interval of each symbolic annotation: its parent's, divided equally among the siblings in order."""
    siblings_by_parent = defaultdict(list)
    successors = {}
    for annotation_id, (parent, _, previous, _) in references.items():
        if previous:
            successors[previous] = annotation_id
        else:
            siblings_by_parent[parent].append(annotation_id)
    child_intervals = {}
    for parent, siblings in siblings_by_parent.items():
        while siblings[-1] in successors:
            siblings.append(successors.pop(siblings[-1]))
        start, end = intervals[parent]
        duration = (end - start) / len(siblings)
        for index, annotation_id in enumerate(siblings):
            child_intervals[annotation_id] = (start + index * duration, start + (index + 1) * duration)
    return child_intervals
