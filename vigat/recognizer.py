"""Labelling video files with a model, with no cache and no cluster."""

import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from vigat.encoders.device_errors import translate_device_errors
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.errors import VideoError, VigatError
from vigat.explain.explainer import explain_predictions
from vigat.explain.object_names import find_label_nouns
from vigat.features.batching import iter_video_batches
from vigat.features.extractor import FeatureExtractor
from vigat.imported import NEEDS_IMPORT_MESSAGE
from vigat.inference.options import InferenceOptions
from vigat.inference.predictor import Predictor
from vigat.inference.rows import PredictionRow, build_failure_row
from vigat.models.gate_target import GateTarget
from vigat.models.model import Model
from vigat.plugins import allow_imports
from vigat.settings import Recipe
from vigat.streams import make_zero_shot_recipe
from vigat.temporal.thresholds import OperatingPoint
from vigat.video import DecoderPool
from vigat.video.inputs import VideoInput, convert_to_clip, is_on_disk
from vigat.video.source import Failure, VideoSource

DEFAULT_FPS = 30
TEMPORARY_DIRECTORY_PREFIX = "gated-vigat-in-memory-"


class Recognizer:
    """A loaded model with its pretrained encoders and decoder processes. It is thread-safe."""

    def __init__(self, model: Model, pretrained: Pretrained, decode_timeout: float = 600) -> None:
        self.model = model.prepare_for_inference(pretrained.runtime.device, pretrained.runtime.dtype)
        self.pretrained = pretrained
        self.is_closed = False
        self.decoders = DecoderPool(None, decode_timeout)
        weakref.finalize(self, self.decoders.close)

    @classmethod
    def load(
        cls,
        file: str | os.PathLike[str],
        runtime: Runtime | None = None,
        plugins: Iterable[str] = (),
        *,
        max_drop: float | None = None,
        budget: float | None = None,
    ) -> Self:
        """Load the model.safetensors that training wrote, or a bundle. `plugins` are the import paths that it may run.

        `max_drop` (percentage points) or `budget` (mean GMACs per video) replaces the one that it was trained for.
        """
        allow_imports(plugins)
        model = Model.load(file).apply_gate_target(GateTarget(max_drop, budget))
        if model.info.recipe.imported_streams:
            raise VigatError(f"{file}: {NEEDS_IMPORT_MESSAGE}")
        return cls(model, Pretrained(model.info.recipe, runtime or Runtime.choose()))

    @classmethod
    def from_labels(cls, labels: Sequence[str], recipe: Recipe, runtime: Runtime | None = None) -> Self:
        """Build a zero-shot model from class names, with no training."""
        from vigat.inference.zero_shot import build_zero_shot_model

        pretrained = Pretrained(make_zero_shot_recipe(recipe), runtime or Runtime.choose())
        return cls(build_zero_shot_model(labels, pretrained), pretrained)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the decoder processes."""
        self.is_closed = True
        self.decoders.close()

    def warm_up(self, thorough: bool = False) -> Self:
        """Load and run every model that a video could need, so that the first call is as fast as later ones."""
        info = self.model.info
        noise = np.random.default_rng(0).integers(0, 256, (8, 240, 320, 3), np.uint8)
        streams = set(info.streams)
        if thorough:
            streams |= {"objects", "flow"}
        for sources, extractor in self._iter_batches([noise] * self.decoders.process_count, DEFAULT_FPS):
            for stream in sorted(streams):  # one at a time, so that every decoder gets a pass of each kind
                extractor.extract({stream: dict.fromkeys(sources, (0,))})
        if thorough and any(map(find_label_nouns, info.classes)):
            self.pretrained.open_vocabulary_detector.detect_by_name(noise[0], ["ball"])
        self.predict(noise)
        return self

    def predict(
        self,
        video: VideoInput,
        *,
        window: float | None = None,
        unknown: float | None = None,
        thorough: bool = False,
        fps: float = DEFAULT_FPS,
        target_recall: float | None = None,
        max_false_alarms_per_hour: float | None = None,
    ) -> PredictionRow:
        """Return a prediction row with its "explanation". Raises VideoError if the video cannot be read.

        `video` is a path, a Clip, a file's bytes, a binary file, or count×height×width×3 RGB frames at `fps`.
        A video much longer than the training videos gets a timeline. `window` sets its windows' duration in seconds.
        With 0, the video is instead searched for its best segment, which costs less.
        With `unknown`, a video that shows no class gets no label; the value is the percentage of known videos that may
        be rejected too. `thorough` locates the evidence within each frame, as `explain` does.
        `target_recall` and `max_false_alarms_per_hour` move the thresholds of a model that was trained on recordings.
        """
        [row] = self.predict_many(
            [video],
            window=window,
            unknown=unknown,
            thorough=thorough,
            fps=fps,
            target_recall=target_recall,
            max_false_alarms_per_hour=max_false_alarms_per_hour,
        )
        if "failed" in row:
            raise VideoError(row["failed"])
        return row

    def predict_many(
        self,
        videos: Sequence[VideoInput],
        *,
        window: float | None = None,
        unknown: float | None = None,
        thorough: bool = False,
        fps: float = DEFAULT_FPS,
        target_recall: float | None = None,
        max_false_alarms_per_hour: float | None = None,
    ) -> Iterator[PredictionRow]:
        """Yield each video's row as `predict` returns it. An unreadable video's row has the reason in "failed"."""
        operating_point = OperatingPoint(target_recall, max_false_alarms_per_hour)
        options = InferenceOptions(window=window, false_reject_percent=unknown, operating_point=operating_point)
        predictor = Predictor(self.model, options, with_attributions=True)
        for sources, extractor in self._iter_batches(videos, fps):
            with translate_device_errors():
                predictions = explain_predictions(
                    self.model, predictor.predict_videos(sources, extractor), extractor, thorough
                )
            for source in sources:
                prediction = predictions[source]
                if isinstance(prediction, Failure):
                    yield build_failure_row(source.id, prediction.reason.replace(source.clip.path, source.id))
                else:
                    yield {"id": source.id, **prediction}

    def _iter_batches(
        self, videos: Sequence[VideoInput], fps: float
    ) -> Iterator[tuple[Sequence[VideoSource], FeatureExtractor]]:
        """Yield batches of sources with their extractors. A video in memory is a temporary file during its batch."""
        if self.is_closed:
            raise VigatError("This Recognizer has been closed. Load another.")
        with (
            nullcontext("")
            if all(map(is_on_disk, videos))
            else TemporaryDirectory(prefix=TEMPORARY_DIRECTORY_PREFIX) as directory
        ):
            sources = (
                _make_source(video, Path(directory, f"video {index}"), fps) for index, video in enumerate(videos)
            )
            for batch, extractor in iter_video_batches(sources, self.pretrained, self.decoders):
                yield batch, extractor
                for source in batch:
                    if source.id != source.clip.path:
                        os.remove(source.clip.path)


def _make_source(video: VideoInput, temporary_path: Path, fps: float) -> VideoSource:
    """Return a source whose id is the video's path or, for a video in memory, the name of `temporary_path`."""
    clip = convert_to_clip(video, temporary_path, fps)
    return VideoSource(clip, clip.path if is_on_disk(video) else temporary_path.name)
