"""Which model file a dataset job uses: a given one, the workdir's own, or one built from class names."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from cache import write_atomically
from pipeline.experiment import staleness
from pipeline.experiment.runner import make_worker_config
from pipeline.experiment.session import Experiment
from pipeline.experiment.training_list import (
    build_detector_metadata,
    build_training_list,
    build_training_metadata,
    select_detector_training_set,
)
from stages.infer import ModelFile, serialize_zero_shot_model
from vigat.encoders.text import check_label_scripts
from vigat.errors import VigatError
from vigat.models.gate_target import GateTarget, resolve_gate_target
from vigat.models.info import ModelInfo, read_model_info


class ResolvedModel(NamedTuple):
    file: ModelFile
    info: ModelInfo

    def apply_gate_target(self, target: GateTarget) -> ResolvedModel:
        """Return the model under `target`. If that changes nothing, its stored prediction rows stay valid."""
        info, _ = resolve_gate_target(self.info, target)
        return self if info is self.info else ResolvedModel(self.file._replace(gate_target=target), info)


def resolve_model_file(path: Path, gated: bool = True) -> ResolvedModel:
    info = read_model_info(path)
    if gated and not info.gates:
        raise VigatError(f"{path} has a head but no gates. Run `train-gates`, or use --no-gates.")
    return ResolvedModel(ModelFile.from_path(path), info)


def _check_up_to_date(path: Path, info: ModelInfo, stamp: staleness.Stamp) -> None:
    if parts := staleness.list_stale_parts(info, stamp):
        causes = staleness.describe_stale_parts(parts)
        raise VigatError(f"{path} is stale: it was trained on {causes}. Run `train-gates` again.")


def resolve_workdir_model(experiment: Experiment, gated: bool = True) -> ResolvedModel:
    """Return the workdir's own model. Raises VigatError if it is stale."""
    path = experiment.workdir.model
    if not path.exists():
        raise VigatError(f"{experiment.workdir.path} has no model yet. Run `train-gates` first.")
    file, info = resolve_model_file(path, gated)
    if experiment.dataset.trains_detector:
        training_set = select_detector_training_set(experiment)
        experiment.stats.add_warnings(training_set.warnings)
        _check_up_to_date(path, info, staleness.compute_detector_stamp(experiment, training_set))
        metadata = build_detector_metadata(experiment, training_set, info.classes)
        return ResolvedModel(file, info.model_copy(update=metadata))
    training_list = build_training_list(experiment)
    videos = staleness.select_training_videos(experiment, info, training_list)
    stamp = staleness.compute_head_stamp(experiment, videos)
    if gated:
        stamp |= staleness.compute_gates_stamp(experiment)
    _check_up_to_date(path, info, stamp)
    if not info.is_trained_locally:
        return ResolvedModel(file, info)
    if videos is training_list.videos:
        experiment.stats.add_warnings(training_list.warnings)
    # A model of an earlier release does not record all its training videos, but its workdir knows them.
    return ResolvedModel(file, info.model_copy(update=build_training_metadata(experiment, videos, info.classes)))


def save_zero_shot_model(experiment: Experiment, classes: list[str]) -> Path:
    """Build a model from class names and return its path. Workers load models from files."""
    check_label_scripts(classes, experiment.recipe.backbone)
    serialize = partial(serialize_zero_shot_model, classes=classes)
    path = experiment.workdir.predictions / "labels.safetensors"
    write_atomically(path, experiment.workers.call_with_models(make_worker_config(experiment), serialize))
    return path
