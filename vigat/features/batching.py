"""Splitting videos into batches that fill the device and whose decoded frames fit in memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched, chain, pairwise
from threading import Thread

import numpy as np
from tqdm import tqdm

from vigat.encoders.pretrained import Pretrained
from vigat.errors import VideoError, VigatError
from vigat.features.extractor import FeatureExtractor
from vigat.features.pages import GridPages, PageId
from vigat.streams.positions import select_spaced_positions
from vigat.streams.stream import Arrays
from vigat.temporal.grid import Grid
from vigat.video import DecoderPool
from vigat.video.source import VideoSource

# Decoded frames in one batch of videos, at about 0.7 MB each: normally, and at most, to fill a GPU.
DEFAULT_FRAMES_IN_MEMORY = 160
MAX_FRAMES_IN_MEMORY = 1024


def compute_video_batch_size(frames_per_video: int, videos_to_fill_batch: int = 0) -> int:
    """Return the number of videos in a batch: `videos_to_fill_batch`, within the limits on decoded frames."""
    default_size = DEFAULT_FRAMES_IN_MEMORY // frames_per_video
    max_size = MAX_FRAMES_IN_MEMORY // frames_per_video
    return max(1, default_size, min(videos_to_fill_batch, max_size))


def count_videos_to_fill_batch(pretrained: Pretrained) -> int:
    """Return the number of videos that fills `runtime.batch_size` at schedule step 0."""
    return pretrained.runtime.batch_size // pretrained.recipe.schedule[0].seen


def choose_clip_batch_size(pretrained: Pretrained) -> int:
    return compute_video_batch_size(pretrained.recipe.frames.count, count_videos_to_fill_batch(pretrained))


def prefetch_first_step(extractor: FeatureExtractor, sources: Sequence[VideoSource]) -> None:
    """Start decoding the frames that the backbone needs at schedule step 0."""
    recipe = extractor.pretrained.recipe
    positions = select_spaced_positions(recipe.frames.count, recipe.schedule[0].seen)
    extractor.prefetch({"global": dict.fromkeys(sources, positions)})


def iter_video_batches(
    sources: Iterable[VideoSource], pretrained: Pretrained, decoders: DecoderPool
) -> Iterator[tuple[Sequence[VideoSource], FeatureExtractor]]:
    """Yield batches of `sources`, each with its own in-memory extractor. The next batch is always being decoded."""
    event_settings = pretrained.recipe.events

    def start_batch(batch: Sequence[VideoSource]) -> tuple[Sequence[VideoSource], FeatureExtractor]:
        extractor = FeatureExtractor(pretrained, decoders)
        if not event_settings:  # the frames of a recording depend on its duration
            prefetch_first_step(extractor, batch)
        return batch, extractor

    if "backbone" not in pretrained.loaded_models and (not event_settings or "global" in event_settings.streams):
        Thread(target=_load_backbone, args=[pretrained]).start()  # while the first videos are decoded
    batches = map(start_batch, batched(sources, choose_clip_batch_size(pretrained), strict=False))
    for current, _ in pairwise(chain(batches, [None])):  # pairwise starts the next batch before this one is yielded
        assert current
        yield current


def _load_backbone(pretrained: Pretrained) -> None:
    with suppress(VigatError):  # the thread that needs the backbone raises the same error
        pretrained.backbone.tower  # noqa: B018


def iter_grid_rows(
    extractor: FeatureExtractor,
    source: VideoSource,
    grid: Grid,
    points_by_stream: Mapping[str, np.ndarray],
    keep_rows: bool = False,
) -> Iterator[tuple[str, Arrays]]:
    """Yield each stream's name and rows at its grid points, one page at a time and in time order.

    A few pages are in memory at once, however long the recording is. With `keep_rows`, their rows stay in the store,
    and the caller must release the pages. Raises VideoError if the recording cannot be read.
    """
    grid_pages = GridPages(source, grid)
    positions_by_stream = {stream: grid_pages.group_points(points) for stream, points in points_by_stream.items()}
    pages = sorted({page for positions_by_page in positions_by_stream.values() for page in positions_by_page})
    page_sources = {page: grid_pages.make_source(page) for page in pages}
    batch_size = _choose_page_batch_size(positions_by_stream, extractor.pretrained.runtime.batch_size)
    batches = list(batched(pages, batch_size, strict=False))
    requests = [
        {
            stream: {page_sources[page]: positions_by_page[page] for page in batch if page in positions_by_page}
            for stream, positions_by_page in positions_by_stream.items()
        }
        for batch in batches
    ]
    for index, batch in enumerate(tqdm(batches, "scan", leave=False, unit="batch", delay=5, mininterval=1)):
        for request in requests[index : index + 2]:
            extractor.prefetch(request)
        features = extractor.extract(requests[index])
        batch_sources = [page_sources[page] for page in batch]
        extractor.release_sources(batch_sources, keep_rows)
        for page_source in batch_sources:
            if page_source in extractor.failure_reasons:
                raise VideoError(extractor.failure_reasons[page_source])
        for stream, rows_by_page in features.items():
            yield from ((stream, rows) for rows in rows_by_page.values())


def _choose_page_batch_size(positions_by_stream: Mapping[str, Mapping[PageId, Sequence[int]]], batch_size: int) -> int:
    counts = [len(positions) for by_page in positions_by_stream.values() for positions in by_page.values()]
    max_count = max(counts, default=1)
    min_backbone_count = min(map(len, positions_by_stream.get("global", {}).values()), default=max_count)
    return compute_video_batch_size(max_count, batch_size // min_backbone_count)
