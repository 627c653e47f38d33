"""From videos to prediction rows. `predict`, `infer`, `explain` and `Recognizer` all come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import torch

from vigat.errors import VideoError
from vigat.features.batching import choose_clip_batch_size, prefetch_first_step
from vigat.features.extractor import FeatureExtractor
from vigat.inference.decision import SegmentScorer
from vigat.inference.legacy_recording import build_legacy_row, detect_legacy_events
from vigat.inference.options import InferenceOptions
from vigat.inference.recording import attribute_events, scan_source
from vigat.inference.recording_rows import build_recording_row
from vigat.inference.rows import (
    PredictionRow,
    build_clip_row,
    build_timeline_fields,
    get_unknown_threshold,
    merge_window_rows,
)
from vigat.inference.search import VideoSearch
from vigat.inference.windows import is_clip_model, is_legacy_recording, is_searched, is_zero_shot, split_into_windows
from vigat.models.loop import LoopResult, run_loop
from vigat.models.model import Model
from vigat.temporal.events import Detections, Event
from vigat.video import Clip
from vigat.video.source import Failure, VideoSource

type Predictions = dict[VideoSource, PredictionRow | Failure]


@dataclass(frozen=True)
class Predictor:
    """Gives each video one of four kinds of row.

    - A clip is classified whole.
    - A long video is split into windows, each of which is classified as a clip. Together they are its timeline.
    - A long video that is to get one label, from a model of trimmed clips, is searched for its best segment.
    - A model that was trained on recordings gives every video a timeline, from its segment detector. A legacy detector
      does so only for a long file, and its most probable event is then classified as a clip, to be explained.
    """

    model: Model
    options: InferenceOptions
    with_attributions: bool = False  # a segment detector's rows get the "attributions" that the explainer needs

    @torch.inference_mode()
    def predict_videos(self, sources: Sequence[VideoSource], extractor: FeatureExtractor) -> Predictions:
        """Return a row or a Failure for each source. All sources must fit in one batch: see `iter_video_batches`."""
        self.model.info.resolve_operating_point(self.options.operating_point)
        if self.model.info.segment_detector:
            predictions = self._detect_segments(sources, extractor)
        elif self._ranks_segments and not self.options.may_give_timelines:
            predictions = self._search_videos(sources, extractor)
        else:
            predictions = self._classify_videos(sources, extractor)
        return {source: self._apply_forced_choice(predictions[source]) for source in sources}

    def _detect_segments(self, sources: Sequence[VideoSource], extractor: FeatureExtractor) -> Predictions:
        durations = extractor.measure_durations(sources)
        predictions: Predictions = {
            source: Failure(extractor.failure_reasons[source]) for source in sources if source not in durations
        }
        for source, duration in durations.items():
            try:
                recording = scan_source(self.model, extractor, source, duration, self.options)
            except VideoError as error:
                predictions[source] = Failure(str(error))
                continue
            row = build_recording_row(
                recording.detections, self.model.info, may_reject=bool(self.options.false_reject_percent)
            )
            if self.with_attributions:  # of the row's events, which include the span that decided a video-level label
                detections = recording.detections._replace(events=[Event(**event) for event in row["events"]])
                row["attributions"] = attribute_events(self.model, recording._replace(detections=detections))
            predictions[source] = row
        return predictions

    def _search_videos(self, sources: Sequence[VideoSource], extractor: FeatureExtractor) -> Predictions:
        """Return one label for each video. One whose file is gone is classified whole, from the features it has."""
        store = extractor.store
        readable_sources = [source for source in sources if store.has_pixels and not store.find_file_problem(source)]
        durations = extractor.measure_durations(readable_sources)
        predictions: Predictions = {
            source: Failure(extractor.failure_reasons[source]) for source in readable_sources if source not in durations
        }
        long_sources = {
            source: seconds for source, seconds in durations.items() if is_searched(seconds, self.model.info)
        }
        clips = [source for source in sources if source not in long_sources and source not in predictions]
        predictions |= self._classify_clips(clips, extractor)
        for source, duration in long_sources.items():
            try:
                predictions[source] = VideoSearch(
                    self._scorer, extractor, source, duration, self.options.gated
                ).build_row()
            except VideoError as error:
                predictions[source] = Failure(str(error))
        return predictions

    def _classify_videos(self, sources: Sequence[VideoSource], extractor: FeatureExtractor) -> Predictions:
        info = self.model.info
        windows: dict[VideoSource, list[VideoSource]] = {}
        detections: dict[VideoSource, Detections] = {}
        failures: dict[VideoSource, Failure] = {}
        durations = extractor.measure_durations(sources) if self.options.may_give_timelines else {}
        for source in sources if self.options.may_give_timelines else ():
            try:
                if source not in durations:
                    failures[source] = Failure(extractor.failure_reasons[source])
                elif is_legacy_recording(source.clip, durations[source], info, self.options):
                    detections[source], evidence_window = detect_legacy_events(
                        self.model, extractor, source, durations[source], self.options.gated
                    )
                    windows[source] = [source.select_part(evidence_window)]
                elif clips := split_into_windows(source.clip, durations[source], info, self.options.window):
                    windows[source] = [source.select_part(clip) for clip in clips]
            except VideoError as error:
                failures[source] = Failure(str(error))

        unsplit_sources = [source for source in sources if source not in windows and source not in failures]
        predictions = {**failures, **self._classify_clips(unsplit_sources, extractor)}

        window_results: dict[VideoSource, LoopResult] = {}
        owners = [(window, source) for source, parts in windows.items() for window in parts]
        batches = list(batched(owners, choose_clip_batch_size(extractor.pretrained), strict=False))
        for index, batch in enumerate(batches):
            for upcoming_batch in batches[index : index + 2]:
                prefetch_first_step(
                    extractor, [window for window, source in upcoming_batch if source not in predictions]
                )
            pending = {window: source for window, source in batch if source not in predictions}
            window_results |= self._run_loop(list(pending), extractor)
            extractor.release_sources(window for window, _ in batch)
            for window, source in pending.items():
                if window not in window_results:  # it fails its video, whose other windows are skipped
                    predictions.setdefault(source, Failure(extractor.failure_reasons[window]))

        for source, parts in windows.items():
            if source not in predictions:
                results = {window.clip: window_results[window] for window in parts}
                predictions[source] = self._build_timeline_row(results, detections.get(source))
        return predictions

    @property
    def _ranks_segments(self) -> bool:
        """Whether a long video's best segment gives its label. A model of 0.2.0 or earlier keeps its predictions."""
        info = self.model.info
        is_current_format = is_zero_shot(info) or "trained_spans" in info.model_fields_set
        return is_current_format and is_clip_model(info)

    @cached_property
    def _unknown_threshold(self) -> float | None:
        return get_unknown_threshold(self.model, self.options.false_reject_percent)

    @cached_property
    def _scorer(self) -> SegmentScorer:
        return SegmentScorer(self.model, self._unknown_threshold)

    def _run_loop(self, clips: Sequence[VideoSource], extractor: FeatureExtractor) -> dict[VideoSource, LoopResult]:
        schedule = None if self.options.gated else self.model.info.recipe.training_schedule
        return run_loop(self.model, extractor, clips, schedule=schedule)

    def _classify_clips(self, clips: Sequence[VideoSource], extractor: FeatureExtractor) -> Predictions:
        threshold = self._unknown_threshold  # an invalid --unknown raises before any work
        results = self._run_loop(clips, extractor)
        return {
            clip: build_clip_row(self.model, results[clip], threshold)
            if clip in results
            else Failure(extractor.failure_reasons[clip])
            for clip in clips
        }

    def _build_timeline_row(self, results: Mapping[Clip, LoopResult], detections: Detections | None) -> PredictionRow:
        """Return the row of a long video from the `results` of its windows, which are in time order."""
        windows = list(results)
        if self._ranks_segments:
            segments = [self._scorer.score_segment(window, result) for window, result in results.items()]
            timeline_fields = build_timeline_fields(windows, [segment.row for segment in segments])
            return self._scorer.build_decision_row(segments) | timeline_fields
        rows = [build_clip_row(self.model, result, self._unknown_threshold) for result in results.values()]
        if detections is None:
            return merge_window_rows(windows, rows, self.model.info)
        return build_legacy_row(detections, windows[0], rows[0], self.model.info)

    def _apply_forced_choice(self, prediction: PredictionRow | Failure) -> PredictionRow | Failure:
        if isinstance(prediction, Failure) or not self.options.force_choice:
            return prediction
        row = prediction | {"label": next(iter(prediction["scores"])), "unknown": False}
        if prediction["unknown"] and "span" in row:
            row["span"] = [row["window"]["start"] or 0, row["window"]["end"] or 0]
        return row
