"""Collect the results of one Label Studio annotation into regions on the timeline.

A region is a range of <TimelineLabels>, a span of <Labels> on <Audio>, or the lifespan of a <VideoRectangle>. Frames
are numbered from 1, and a range includes its last frame.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from vigat.temporal.events import Interval

EXACT_SECONDS_KEY = "seconds"  # in a result's `meta`: the times from which `convert` computed the range
GEOMETRY_KEYS = ("ranges", "sequence", "start", "end")

type FrameRange = tuple[float, float | None]  # the first and the last frame; None if it runs to the video's end


@dataclass
class Region:
    control: str  # the name of the tag that labels it
    frame_ranges: list[FrameRange] = field(default_factory=list)
    seconds: Interval | None = None
    keyframe_rate: float | None = None  # frames per second, if a keyframe has both its number and its time
    labels: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    score: float | None = None

    def compute_intervals(self, frame_rate: float) -> list[tuple[float, float | None]]:
        """Return the start and end of each range, in seconds. `seconds` applies unless the ranges were edited."""
        if self.seconds and self.frame_ranges in ([], [compute_frame_range(*self.seconds, frame_rate)]):
            return [self.seconds]
        return [(max(first - 1, 0) / frame_rate, last and last / frame_rate) for first, last in self.frame_ranges]


def compute_frame_range(start: float, end: float, frame_rate: float) -> tuple[int, int]:
    """Return the first and the last frame of the interval from `start` to `end` seconds. It has at least one frame."""
    first_frame = round(start * frame_rate) + 1
    return first_frame, max(first_frame, round(end * frame_rate))


def parse_regions(results: Iterable[Mapping[str, Any]]) -> tuple[list[Region], list[tuple[str, str]]]:
    """Return the regions, and the control and label of each choice that applies to the whole video.

    Each control that describes a region has a result of its own, with the region's id and geometry.
    """
    regions: dict[object, Region] = {}
    video_choices = []
    for index, result in enumerate(results):
        value = result.get("value") or {}
        control = str(result.get("from_name", ""))
        labels = _list_names(value.get("timelinelabels") or value.get("labels"))
        choices = _list_names(value.get("choices")) + [str(path[-1]) for path in value.get("taxonomy", ())]
        geometry = [value.get(key) for key in GEOMETRY_KEYS]
        if geometry.count(None) == len(geometry) or isinstance(value.get("text"), str):  # the latter is a text span
            video_choices += [(control, choice) for choice in choices]
            continue
        key: object = (result.get("id"), json.dumps(geometry))
        if labels and key in regions and regions[key].labels:
            key = index
        if key not in regions:
            regions[key] = _parse_geometry(control, result, value)
        if labels:
            regions[key].control = control
        regions[key].labels += labels
        regions[key].choices += choices
    return list(regions.values()), video_choices


def _list_names(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names or ()]


def _parse_number(value: Any) -> float:
    number = float(value)
    if not isfinite(number):
        raise ValueError(f"{value} is not a time or a frame")
    return number


def _parse_geometry(control: str, result: Mapping[str, Any], value: Mapping[str, Any]) -> Region:
    score = result.get("score")
    region = Region(control, score=score if isinstance(score, float | int) else None)
    if "ranges" in value:
        for frames in value["ranges"]:
            first, last = frames.get("start"), frames.get("end")
            last = None if last is None else _parse_number(last)
            region.frame_ranges.append((_parse_number(last if first is None else first), last))
        if exact_seconds := (result.get("meta") or {}).get(EXACT_SECONDS_KEY):
            region.seconds = (_parse_number(exact_seconds[0]), _parse_number(exact_seconds[1]))
    elif "sequence" in value:
        keyframes = sorted(value["sequence"], key=lambda keyframe: keyframe["frame"])
        region.frame_ranges = list(_list_lifespans(keyframes, value.get("framesCount")))
        if keyframes and keyframes[-1].get("time"):
            region.keyframe_rate = round(keyframes[-1]["frame"] / _parse_number(keyframes[-1]["time"]), 6)
    else:
        region.seconds = (_parse_number(value["start"]), _parse_number(value["end"]))
    return region


def _list_lifespans(keyframes: Sequence[Mapping[str, Any]], frame_count: Any) -> Iterator[FrameRange]:
    """Yield the ranges in which a box is shown. An enabled keyframe lasts until the next one, or to the end."""
    first_frame = None
    for keyframe in keyframes:
        frame = _parse_number(keyframe["frame"])
        first_frame = frame if first_frame is None else first_frame
        if not keyframe.get("enabled", True):
            yield first_frame, frame
            first_frame = None
    if first_frame is not None:
        yield first_frame, _parse_number(frame_count) if frame_count else None


def read_keyframe_rate(regions: Iterable[Region]) -> float | None:
    return next((region.keyframe_rate for region in regions if region.keyframe_rate), None)


def list_last_frames(regions: Iterable[Region]) -> list[float]:
    return [last or first for region in regions for first, last in region.frame_ranges]
