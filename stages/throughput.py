"""Timing extraction on a few videos, for the plan's time estimate. Nothing is stored."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from time import perf_counter

from stages.extract import CacheRequest
from stages.layout import CachedSource
from vigat.features.batching import compute_video_batch_size, count_videos_to_fill_batch
from vigat.features.extractor import FeatureExtractor
from vigat.streams import STREAMS
from vigat.temporal.grid import clamp_positions
from vigat.video.source import VideoSource

MIN_TIMED_SECONDS = 4


@dataclass
class _Timings:
    """Totals by stream."""

    frame_counts: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def time_batch(self, sources: Sequence[CachedSource], extractor: FeatureExtractor, request: CacheRequest) -> None:
        """Extract one stream after another. A stream whose frames are picked is timed on one frame of each video."""
        extractor = FeatureExtractor(extractor.pretrained, extractor.decoders)  # in memory, with nothing computed yet
        for stream in request.stages:
            positions = request.list_positions(stream)[: 1 if STREAMS[stream].is_picked else None]
            positions_by_source: dict[VideoSource, list[int]] = {
                source: clamp_positions(positions, source.item.point_count) for source in sources
            }
            start_time = perf_counter()
            readable = extractor.extract({stream: positions_by_source})[stream]
            self.seconds[stream] += perf_counter() - start_time
            self.frame_counts[stream] += sum(len(positions_by_source[source]) for source in readable)


def measure_throughput(
    sources: Sequence[CachedSource], extractor: FeatureExtractor, request: CacheRequest
) -> dict[VideoSource, dict[str, float]]:
    """A ShardTask. Return each stream's frames per second, as the result of the shard's first video."""
    videos_to_fill_batch = max(1, count_videos_to_fill_batch(extractor.pretrained))
    batch_size = min(videos_to_fill_batch, compute_video_batch_size(request.frame_count, videos_to_fill_batch))
    _Timings().time_batch(sources[:batch_size], extractor, request)  # this loads the models
    timings = _Timings()
    for batch in batched(sources, batch_size, strict=False):
        timings.time_batch(batch, extractor, request)
        if sum(timings.seconds.values()) > MIN_TIMED_SECONDS:
            break
    return {
        sources[0]: {stream: count / timings.seconds[stream] for stream, count in timings.frame_counts.items() if count}
    }
