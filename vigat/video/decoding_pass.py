"""One pass over a video that serves several requests. It runs in a decoder process."""

from collections.abc import Iterator, Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from vigat.video.borders import FULL_FRAME, Area, crop_to_area
from vigat.video.requests import Burst
from vigat.video.timeline import DirectoryTimeline, Size, Timeline

FRAMES_PER_BURST = 3
MAX_CHUNK_PIXELS = 100_000_000  # decoded at once, at 3 bytes each: 4 bursts at 4K


class FrameGroup(NamedTuple):
    """The frames that one request needs, and how to convert them."""

    indices: np.ndarray  # frame numbers; for bursts, FRAMES_PER_BURST consecutive entries each
    size: Size  # to which the whole frame is scaled
    burst: Burst | None = None  # None: the images themselves are returned
    area: Area = FULL_FRAME  # the part of the scaled frame that the burst's describer gets
    crop_side: int | None = None  # if given, that part is then scaled to a square of this side, in pixels


def read_images(path: str, timeline: Timeline, sizes: Sequence[Size], tone_map: bool) -> list[np.ndarray]:
    """Return every frame of `timeline` at its entry in `sizes`, from a video file or a directory of images."""
    module = "frame_directory" if isinstance(timeline, DirectoryTimeline) else "decode"
    return resolve_name(f"vigat.video.{module}:read_images")(path, timeline, sizes, tone_map)


def decode_groups(path: str, timeline: Timeline, groups: Sequence[FrameGroup], tone_map: bool) -> list[np.ndarray]:
    """Return each group's n×height×width×3 images, or its burst descriptors.

    `timeline` holds exactly the groups' frames, in order. Descriptors are computed here so that they run on the
    decoder's core, and so that the bursts' pixels are never sent between processes.
    """
    chunks = list(_split_into_chunks(groups))
    if len(chunks) == 1:
        return _decode_chunk(path, timeline, groups, tone_map)
    stops = np.cumsum([len(group.indices) for group in groups])
    frame_indices = [np.arange(stop - len(group.indices), stop) for group, stop in zip(groups, stops, strict=True)]
    results: dict[int, np.ndarray] = {}
    for chunk in chunks:
        chunk_timeline = timeline.select_frames(np.concatenate([frame_indices[index] for index in chunk]))
        chunk_results = _decode_chunk(path, chunk_timeline, [groups[index] for index in chunk], tone_map)
        results |= zip(chunk, chunk_results, strict=True)
    return [results[index] for index in range(len(groups))]


def _split_into_chunks(groups: Sequence[FrameGroup]) -> Iterator[list[int]]:
    """Yield lists of indices into `groups`, in time order, each within MAX_CHUNK_PIXELS unless it has one group."""
    chunk: list[int] = []
    chunk_pixel_count = 0
    for index in sorted(range(len(groups)), key=lambda index: groups[index].indices[:1].tolist()):
        width, height = groups[index].size
        pixel_count = len(groups[index].indices) * width * height
        if chunk and chunk_pixel_count + pixel_count > MAX_CHUNK_PIXELS:
            yield chunk
            chunk = []
            chunk_pixel_count = 0
        chunk.append(index)
        chunk_pixel_count += pixel_count
    yield chunk


def _decode_chunk(path: str, timeline: Timeline, groups: Sequence[FrameGroup], tone_map: bool) -> list[np.ndarray]:
    images = read_images(path, timeline, [group.size for group in groups for _ in group.indices], tone_map)
    results = []
    start = 0
    for group in groups:
        stop = start + len(group.indices)
        if group.burst:
            results.append(_describe_bursts(images[start:stop], timeline.times[start:stop], group))
        else:
            width, height = group.size
            results.append(np.array(images[start:stop], np.uint8).reshape(-1, height, width, 3))
        start = stop
    return results


def _describe_bursts(images: Sequence[np.ndarray], times: np.ndarray, group: FrameGroup) -> np.ndarray:
    assert group.burst
    describe = resolve_name(group.burst.describer)
    slices = [slice(start, start + FRAMES_PER_BURST) for start in range(0, len(images), FRAMES_PER_BURST)]
    return np.stack(
        [describe(_crop_burst(images[frames], group), times[frames], *group.burst.arguments) for frames in slices]
    )


def _crop_burst(images: Sequence[np.ndarray], group: FrameGroup) -> np.ndarray:
    crops = crop_to_area(np.stack(images), group.area)
    if not group.crop_side:
        return crops
    from PIL import Image

    size = (group.crop_side, group.crop_side)
    return np.stack([np.asarray(Image.fromarray(crop).resize(size, Image.Resampling.BICUBIC)) for crop in crops])
