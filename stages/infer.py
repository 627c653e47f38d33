"""The inference stage: predict a batch of videos and, on request, explain the predictions."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from cache import compute_fingerprint
from vigat.encoders.pretrained import Pretrained
from vigat.inference.options import InferenceOptions
from vigat.models.bundle import locate_model_file
from vigat.models.gate_target import GateTarget
from vigat.video.source import VideoSource

if TYPE_CHECKING:  # a command whose rows are all stored imports no torch
    import torch

    from stages.explain import ExplanationStage
    from vigat.features.extractor import FeatureExtractor
    from vigat.inference.predictor import Predictions
    from vigat.models.model import Model

ROWS_VERSION = 5  # increase it when the rows' content changes: stored rows are then computed again, from the cache


class ModelFile(NamedTuple):
    """A model as it is sent to a worker, which loads it once for each digest and gate target."""

    path: Path
    digest: str
    gate_target: GateTarget = GateTarget()

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """`path` is a model file or its directory. A linked file is not resolved, since it may be in a bundle."""
        file = locate_model_file(path)
        return cls(file.parent.resolve() / file.name, hashlib.sha256(file.read_bytes()).hexdigest())


@dataclass(frozen=True)
class InferenceTask:
    """The ShardTask of `predict`, `infer` and `explain`."""

    model: ModelFile | Model  # a loaded model, for a task that runs in the command's own process
    options: InferenceOptions
    explanation: ExplanationStage | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the rows. Prediction files store it."""
        assert isinstance(self.model, ModelFile)
        stored_options: dict[str, object] = {
            "gated": self.options.gated,
            "window": self.options.window,
            "known_lost": self.options.false_reject_percent,
            "must_choose": self.options.force_choice,
            "as_recordings": self.options.as_recordings,
            "operating_point": self.options.operating_point,
        }
        if not self.model.gate_target.is_default:
            stored_options["gate_target"] = self.model.gate_target
        return compute_fingerprint([ROWS_VERSION, self.model.digest, stored_options])

    @property
    def paths(self) -> list[Path]:
        """What a worker must be able to open, besides the cache and the videos."""
        model_path = self.model.path if isinstance(self.model, ModelFile) else None
        report_directory = self.explanation.report_directory if self.explanation else None
        return [path for path in (model_path, report_directory) if path]

    def __call__(self, sources: Sequence[VideoSource], extractor: FeatureExtractor) -> Predictions:
        from stages.feature_store import CacheFeatureStore
        from vigat.inference.predictor import Predictor

        store = extractor.store
        if isinstance(store, CacheFeatureStore) and not self.options.may_give_timelines:
            # The duration decides whether a video is searched. With it, a cached clip's file need not be opened.
            sources = [replace(source, duration=source.duration or store.find_duration(source)) for source in sources]
        runtime = extractor.pretrained.runtime
        model = self.model
        if isinstance(model, ModelFile):
            model = _load_model(model, runtime.device, runtime.dtype)
        predictions = Predictor(model, self.options, with_attributions=bool(self.explanation)).predict_videos(
            sources, extractor
        )
        return self.explanation.explain_batch(model, predictions, extractor) if self.explanation else predictions


@lru_cache(maxsize=2)
def _load_model(file: ModelFile, device: torch.device, dtype: torch.dtype) -> Model:
    from vigat.models.model import Model

    return Model.load(file.path).apply_gate_target(file.gate_target).prepare_for_inference(device, dtype)


def serialize_zero_shot_model(pretrained: Pretrained, classes: Sequence[str]) -> bytes:
    from vigat.inference.zero_shot import build_zero_shot_model

    return build_zero_shot_model(classes, pretrained).to_bytes()
