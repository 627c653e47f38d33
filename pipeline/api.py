"""Python API for the commands and for the cached feature arrays."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.commands.extract import run_extract
from pipeline.commands.infer import run_infer
from pipeline.commands.run import run_all
from pipeline.commands.train import run_train_gates
from pipeline.config import flatten_settings
from pipeline.datasets import Video
from pipeline.experiment.cached_streams import StreamReader
from pipeline.experiment.extraction import get_split_videos
from pipeline.experiment.last_inference import LastInference
from pipeline.experiment.plan import assign_video_keys
from pipeline.experiment.registry import list_namespaces
from pipeline.experiment.session import Experiment, ExternalModel, open_experiment
from pipeline.experiment.workdir import Workdir
from pipeline.inference.dense_recording import DenseRecording, compute_dense_recording
from pipeline.inference.models import ResolvedModel, resolve_model_file, resolve_workdir_model
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats
from vigat.errors import VigatError

PATH_OPTIONS = [field.name for field in fields(Options) if field.type == Path | None]


@dataclass(frozen=True)
class CachedVideo:
    id: str
    split: str
    labels: tuple[str, ...]
    streams: dict[str, dict[str, np.ndarray]]
    """Each stream's arrays with their `positions` and `times`, by stream name. `boxes` are fractions of the frame."""


class Study:
    """The experiment in one workdir.

    Keyword arguments are the command-line options, and `settings` has the structure of a --config file. `run`,
    `extract`, `train` and `evaluate` return what the corresponding command prints with --json.
    """

    def __init__(
        self, workdir: str | os.PathLike[str], settings: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        assignments = tuple(
            f"{key}={value if key.endswith('.weights') and value else json.dumps(value)}"
            for key, value in flatten_settings(settings or {})
        )
        self._options = {"workdir": workdir, "assignments": assignments, **options}

    def _build_options(self, overrides: Mapping[str, Any]) -> Options:
        """Return the constructor's options updated with `overrides`. A value of None unsets an option."""
        values = {name: value for name, value in {**self._options, **overrides}.items() if value is not None}
        values.update({name: Path(values[name]) for name in PATH_OPTIONS if name in values})
        if "dataset" in values:
            values["dataset"] = os.fspath(values["dataset"])
        return Options(**values)

    def run(self, **options: Any) -> Result:
        """Extract, train and evaluate, skipping completed work."""
        return run_all(self._build_options(options), RunStats())

    def extract(self, split: str | None = None, stage: str | None = None, all: bool = False, **options: Any) -> Result:
        """Cache the features of `split` (default: every split). With `all`, cache every feature of every frame."""
        return run_extract(self._build_options(options), RunStats(), split, stage, all_features=all)

    def train(self, **options: Any) -> Result:
        """Train the head and the gates, unless they are up to date."""
        return run_train_gates(self._build_options(options), RunStats())

    def evaluate(self, split: str = "val", gates: bool = True, **options: Any) -> Result:
        """Classify and score `split` of the workdir's dataset. Without `gates`, run the whole schedule."""
        # Given a dataset, `infer` would treat it as new videos.
        infer_options = self._build_options({"dataset": None, "limit": None, **options})
        return run_infer(infer_options, RunStats(), split, model=None, labels=None, cut=None, window=None, gated=gates)

    def video(self, id: str) -> CachedVideo:
        """Return the cached arrays of a video, a span or a whole recording. Nothing is computed."""
        with self._open_video(id) as (video, experiment, last_inference):
            return next(_read_videos(StreamReader(experiment, last_inference), [video]))

    def videos(self, split: str | None = None) -> Iterator[CachedVideo]:
        """Yield the videos of `split` (default: every split) lazily. A video with no records has empty `streams`."""
        last_inference = self._list_sources()[0]
        with self._open_experiment(last_inference) as experiment:
            yield from _read_videos(StreamReader(experiment, last_inference), get_split_videos(experiment, split))

    def recording(self, id: str) -> DenseRecording:
        """Return a recording's features and class probabilities at every grid point. Missing features are extracted."""
        with self._open_video(id, writes=True) as (video, experiment, last_inference):
            model = _resolve_last_model(last_inference) if last_inference else resolve_workdir_model(experiment)
            if not model.info.segment_detector:
                raise VigatError(
                    f"{model.file.path} gives no probabilities over time. Train a model on recordings or on untrimmed "
                    "videos with this release, or use `Study.video` for the cached features."
                )
            return compute_dense_recording(experiment, video._replace(snap=None), model.file.path)

    def _list_sources(self) -> list[LastInference | None]:
        """Return None for the workdir's own dataset, then its last `infer --dataset`, omitting one that it lacks."""
        options = self._build_options({})
        workdir = Workdir(options.workdir)
        last_inference = LastInference.load(workdir)
        if not last_inference:
            return [None]
        return [None, last_inference] if options.dataset or workdir.load_state().dataset else [last_inference]

    def _open_experiment(
        self, last_inference: LastInference | None, writes: bool = False
    ) -> AbstractContextManager[Experiment]:
        """Open the videos of `last_inference` or, for None, the workdir's own dataset."""
        options = self._build_options({})
        if not last_inference:
            return open_experiment(options, RunStats(), writes=writes)
        info = last_inference.info
        purpose = str(last_inference.model)
        external_model = ExternalModel(purpose, info.classes, info.multilabel, info.recipe, last_inference.videos)
        options = replace(
            options,
            dataset=last_inference.dataset,
            cache=options.cache or last_inference.cache,
            root=None,
            train_list=None,
            val_list=None,
            limit=None,
        )
        return open_experiment(options, RunStats(), writes=writes, external_model=external_model)

    @contextmanager
    def _open_video(self, id: str, writes: bool = False) -> Iterator[tuple[Video, Experiment, LastInference | None]]:
        """Yield the video with this `id`, its open experiment, and the entry of `_list_sources` that has it."""
        example_id = None
        for last_inference in self._list_sources():
            with self._open_experiment(last_inference, writes) as experiment:
                recordings = [recording.to_video() for recording in experiment.dataset.recordings]
                for video in (
                    *(last_inference.recordings if last_inference else recordings),
                    *experiment.dataset.videos,
                ):
                    if video.id == id:
                        yield video, experiment, last_inference
                        return
                    example_id = example_id or video.id
        workdir = self._build_options({}).workdir
        raise VigatError(f"{workdir} has no video with the id {id!r}. An example of a valid id is {example_id!r}.")


def _resolve_last_model(last_inference: LastInference) -> ResolvedModel:
    """Return the model of `last_inference`. Raise VigatError if it is gone, or no longer reads the same features."""
    path = last_inference.model
    model = resolve_model_file(path, gated=False) if path and path.exists() else None
    if not model or list_namespaces(model.info.recipe) != list_namespaces(last_inference.info.recipe):
        raise VigatError(f"The model that labelled {last_inference.dataset} has moved or changed. Run `infer` again.")
    return model


def _read_videos(reader: StreamReader, videos: Sequence[Video]) -> Iterator[CachedVideo]:
    items = assign_video_keys(reader.experiment, videos).items
    for video in videos:
        streams = reader.read_streams(video, items[video.id]) if video.id in items else {}
        yield CachedVideo(video.id, video.split, video.labels, streams)
