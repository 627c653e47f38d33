"""The one path from a feature request to the decoder and the pretrained models."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from math import gcd

from vigat.encoders.pretrained import Pretrained
from vigat.errors import VideoError
from vigat.features.requests import FeatureRequests, Features, merge_positions
from vigat.features.spans import PageSlice, SpanLocation
from vigat.features.store import FeatureStore, MemoryStore, RowSelection
from vigat.streams import FRAMES, STREAMS
from vigat.streams.batch import FrameBatch
from vigat.streams.stream import Arrays, Stream, split_rows
from vigat.video import DecoderPool
from vigat.video.requests import FrameRequest, Frames, SamplingOptions
from vigat.video.source import VideoSource

type MissingRows = dict[str, dict[VideoSource, list[int]]]  # by stream and source, the positions to compute


class FeatureExtractor:
    """Computes each requested row once, for one batch of videos on one thread.

    For each call of `extract`, every video is decoded in one pass that serves all streams. The models start as soon
    as enough videos for a full batch are decoded, while the decoders continue with the rest. Decoded frames stay in
    memory until `release_sources`, or until the extractor is dropped.
    """

    def __init__(self, pretrained: Pretrained, decoders: DecoderPool, store: FeatureStore | None = None) -> None:
        self.pretrained = pretrained
        self.decoders = decoders
        self.store = store or MemoryStore()
        self.failure_reasons: dict[VideoSource, str] = {}  # why a source was omitted from its last result
        self._frame_count = pretrained.recipe.frames.count
        self._options = SamplingOptions(**pretrained.recipe.frames.model_dump(exclude={"count"}))
        self._batch = FrameBatch(pretrained)
        self._span_locations: dict[VideoSource, SpanLocation] = {}

    def extract(
        self, requests: FeatureRequests[VideoSource], upcoming: FeatureRequests[VideoSource] | None = None
    ) -> Features[VideoSource]:
        """Return the requested rows, computing those that the store lacks. See `failure_reasons` for absent videos.

        The frames for `upcoming` are decoded too, for videos whose bursts are decoded now: those passes reach most
        of the video anyway, so this is far cheaper than another pass later.
        """
        self._locate_spans(requests)
        span_slices = list(self._split_spans(requests))
        missing = self._find_missing_rows(requests)
        self._submit_decoding(missing, self._find_missing_rows(upcoming or {}, check_files=False))
        streams = _sort_by_dependency(missing)
        for group in self._group_sources(missing):
            for stream in streams:
                self._compute_stream(stream, group, missing[stream.name])
                if any(other.upstream is stream and other.plans_from_upstream for other in streams):
                    self._submit_decoding(missing, {})
        for stream_name, span, page_slice in span_slices:
            self._copy_from_page(stream_name, span, page_slice)
        return {
            stream_name: {
                source: self.store.read_rows(RowSelection(stream_name, source, positions))
                for source, positions in positions_by_source.items()
                if source not in self.failure_reasons
            }
            for stream_name, positions_by_source in requests.items()
        }

    def prefetch(self, requests: FeatureRequests[VideoSource]) -> None:
        """Start decoding for a later `extract`, without waiting for it."""
        self._locate_spans(requests)
        self._submit_decoding(self._find_missing_rows(requests), {})

    def measure_durations(self, sources: Iterable[VideoSource]) -> dict[VideoSource, float]:
        """Return the duration in seconds of each source that can be read."""
        durations = {source: source.duration or self._get_prefetched_duration(source) for source in sources}
        jobs = {
            source: self.decoders.submit_duration(source.clip, self._options.player_clock)
            for source, duration in durations.items()
            if duration is None
        }
        for source, job in jobs.items():
            if isinstance(error := job.exception(), VideoError):
                self.failure_reasons[source] = str(error)
            else:
                durations[source] = job.result()
        return {source: duration for source, duration in durations.items() if duration is not None}

    def read_frames(self, source: VideoSource, positions: Sequence[int]) -> list[Frames]:
        """Return the decoded frame at each position, or an empty list if the video cannot be read."""
        requests = [FrameRequest((position,)) for position in positions]
        if new_requests := [request for request in requests if not self._batch.has_request(source, request)]:
            decoding_pass = self.decoders.submit_requests(source.clip, self._frame_count, new_requests, self._options)
            self._batch.add_pass(source, new_requests, decoding_pass)
        if self._batch.wait_for_requests(source, requests):
            return []
        return [self._batch.get_frame((source, position)) for position in positions]

    def release_sources(self, sources: Iterable[VideoSource], keep_rows: bool = False) -> None:
        """Free the memory of windows or pages that have been processed, and of the pages that those windows read.

        With `keep_rows`, only the decoded frames are freed.
        """
        for source in sources:
            location = self._span_locations.pop(source, None)
            page_slices = location.split_by_page(range(self._frame_count)) if location else ()
            for part in (source, *(page_slice.page for page_slice in page_slices)):
                self._batch.release_source(part)
                if not keep_rows:
                    self.store.release_source(part)

    def _get_prefetched_duration(self, source: VideoSource) -> float | None:
        """Return the duration from a prefetch, if there is one. A new job would queue behind later prefetches."""
        requests = self._batch.list_requests(source)[:1]
        if not requests or self._batch.wait_for_requests(source, requests):
            return None
        return self._batch.get_result(source, requests[0]).duration

    def _locate_spans(self, requests: FeatureRequests[VideoSource]) -> None:
        """Forget the sources' earlier failures, and measure the spans on a grid that have missing rows."""
        jobs = {}
        for stream_name, positions_by_source in requests.items():
            for source, positions in positions_by_source.items():
                self.failure_reasons.pop(source, None)
                is_new_span = source.clip.snap and source not in self._span_locations and source not in jobs
                if is_new_span and self.store.find_missing_positions(RowSelection(stream_name, source, positions)):
                    jobs[source] = [
                        self.decoders.submit_duration(video, self._options.player_clock)
                        for video in (source.clip, source.clip.path)
                    ]
        for span, (span_job, file_job) in jobs.items():
            error = span_job.exception() or file_job.exception()
            if reason := self.store.find_file_problem(span) or (isinstance(error, VideoError) and str(error)):
                self.failure_reasons[span] = reason
            else:
                self._span_locations[span] = SpanLocation(span, span_job.result(), file_job.result(), self._frame_count)

    def _split_spans(self, requests: FeatureRequests[VideoSource]) -> Iterator[tuple[str, VideoSource, PageSlice]]:
        """Yield the stream, the span and the page for each run of missing rows that comes from a grid."""
        for stream_name, positions_by_source in requests.items():
            for source, positions in positions_by_source.items():
                if location := self._span_locations.get(source):
                    missing = self.store.find_missing_positions(RowSelection(stream_name, source, positions))
                    yield from ((stream_name, source, page_slice) for page_slice in location.split_by_page(missing))

    def _find_missing_rows(self, requests: FeatureRequests[VideoSource], check_files: bool = True) -> MissingRows:
        """Return the rows to compute, including their upstream streams'. Spans on a grid are replaced by pages."""
        selections = [
            RowSelection(stream_name, source, positions)
            for stream_name, positions_by_source in requests.items()
            for source, positions in positions_by_source.items()
            if not source.clip.snap
        ]
        selections += [
            RowSelection(stream_name, page_slice.page, page_slice.page_positions)
            for stream_name, _, page_slice in self._split_spans(requests)
        ]
        missing: MissingRows = {}
        for stream_name, source, positions in selections:
            for stream in reversed(STREAMS[stream_name].list_lineage()):
                positions = self.store.find_missing_positions(RowSelection(stream.name, source, positions))
                if not positions:
                    break
                merge_positions(missing, stream.name, source, positions)
        for source in _list_sources(missing) if check_files else ():
            self.failure_reasons.pop(source, None)
            if reason := self.store.find_file_problem(source):
                self.failure_reasons[source] = reason
        return missing

    def _submit_decoding(self, missing: MissingRows, upcoming: MissingRows) -> None:
        """Start one decoding pass for each source that needs frames which have not been requested yet."""
        for source in _list_sources(missing):
            requests = self._plan_new_requests(source, missing)
            if any(request.burst for request in requests):
                requests = list(dict.fromkeys(requests + self._plan_new_requests(source, upcoming)))
            if requests:
                decoding_pass = self.decoders.submit_requests(source.clip, self._frame_count, requests, self._options)
                self._batch.add_pass(source, requests, decoding_pass)

    def _plan_new_requests(self, source: VideoSource, missing: MissingRows) -> list[FrameRequest]:
        requests = []
        for stream_name, positions_by_source in missing.items():
            if source in positions_by_source and source not in self.failure_reasons:
                requests += self._plan_frames(STREAMS[stream_name], source, positions_by_source[source])
        return [request for request in dict.fromkeys(requests) if not self._batch.has_request(source, request)]

    def _plan_frames(self, stream: Stream, source: VideoSource, positions: Sequence[int]) -> list[FrameRequest]:
        """Return the stream's request for each position, or none while it waits for its upstream rows."""
        upstream_rows: list[Arrays] = [{}] * len(positions)
        if stream.upstream and stream.plans_from_upstream:
            selection = RowSelection(stream.upstream.name, source, positions)
            if self.store.find_missing_positions(selection):
                return []
            upstream_rows = split_rows(self.store.read_rows(selection))
        return [
            stream.plan_frames(self.pretrained, position, row)
            for position, row in zip(positions, upstream_rows, strict=True)
        ]

    def _group_sources(self, missing: MissingRows) -> Iterator[Sequence[VideoSource]]:
        """Split the sources into the smallest groups whose rows fill whole batches of the models."""
        row_counts = [len(positions) for by_source in missing.values() for positions in by_source.values()]
        batch_size = self.pretrained.runtime.batch_size
        return batched(_list_sources(missing), batch_size // gcd(batch_size, *row_counts), strict=False)

    def _compute_stream(
        self, stream: Stream, sources: Sequence[VideoSource], positions_by_source: dict[VideoSource, list[int]]
    ) -> None:
        """Wait for the frames of `sources`, compute the stream's rows of all of them at once, and store those."""
        ready: dict[VideoSource, float] = {}  # each readable source's duration
        for source in sources:
            if source in positions_by_source and source not in self.failure_reasons:
                requests = self._plan_frames(stream, source, positions_by_source[source])
                # The file is checked after decoding too, since it may have been replaced meanwhile.
                if reason := self._batch.wait_for_requests(source, requests) or self.store.find_file_problem(source):
                    self.failure_reasons[source] = self.store.find_file_problem(source) or reason
                else:
                    ready[source] = self._batch.get_result(source, requests[0]).duration
        if not ready:
            return
        frames = [(source, position) for source in ready for position in positions_by_source[source]]
        upstream_rows = []
        for source in ready if stream.upstream else ():
            assert stream.upstream
            selection = RowSelection(stream.upstream.name, source, positions_by_source[source])
            upstream_rows += split_rows(self.store.read_rows(selection))
        arrays = stream.compute(self._batch, frames, upstream_rows)
        start = 0
        for source, duration in ready.items():
            rows = slice(start, start + len(positions_by_source[source]))
            images = [self._batch.get_frame(frame).images[0] for frame in frames[rows]] if stream is FRAMES else []
            source_arrays = {name: array[rows] for name, array in arrays.items()}
            self.store.add_rows(
                RowSelection(stream.name, source, positions_by_source[source]), source_arrays, duration, images
            )
            start = rows.stop

    def _copy_from_page(self, stream_name: str, span: VideoSource, page_slice: PageSlice) -> None:
        origin = RowSelection(stream_name, page_slice.page, page_slice.page_positions)
        if self.store.find_missing_positions(origin):
            self.failure_reasons[span] = self.failure_reasons[page_slice.page]
        elif span not in self.failure_reasons:
            destination = RowSelection(stream_name, span, page_slice.span_positions)
            self.store.copy_rows(origin, destination, self._span_locations[span].duration)


def _list_sources(missing: MissingRows) -> list[VideoSource]:
    return list(dict.fromkeys(source for positions_by_source in missing.values() for source in positions_by_source))


def _sort_by_dependency(stream_names: Iterable[str]) -> list[Stream]:
    """Return the streams with each after its upstream. Those that wait for a second decoding pass come last."""
    streams = [stream for name, stream in STREAMS.items() if name in stream_names]
    return sorted(streams, key=lambda stream: (len(stream.list_lineage()), stream.plans_from_upstream))
