"""Train an experiment's model. An up-to-date model is reused; a stale one is backed up and retrained."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cache import write_atomically
from pipeline.annotations.names import summarize_names
from pipeline.config import read_overrides
from pipeline.experiment import diagnostics, staleness
from pipeline.experiment.detector_results import describe_training, report_thresholds
from pipeline.experiment.detector_training import update_detector_model
from pipeline.experiment.extraction import (
    build_feature_request,
    ensure_features,
    get_split_videos,
    load_pretrained_metadata,
)
from pipeline.experiment.plan import get_selections_topic
from pipeline.experiment.session import Experiment
from pipeline.experiment.trainability import check_readable_labels
from pipeline.experiment.training_jobs import run_training_job
from pipeline.experiment.training_list import (
    TrainingVideo,
    build_training_list,
    build_training_metadata,
    exclude_failed_videos,
    merge_groups_of_copies,
)
from pipeline.output.directory import back_up_file
from stages.checkpoints import CheckpointDirectory
from stages.layout import RecordLostError
from stages.pretrained_metadata import PretrainedMetadata
from vigat.encoders.weights import record_digests
from vigat.errors import VigatError
from vigat.models.info import GRAPH_SOURCE, ModelInfo, read_model_info
from vigat.settings import serialize_schedule
from vigat.temporal.thresholds import OperatingPoint
from vigat.training.folds import find_single_group_classes
from vigat.training.metrics import encode_targets

if TYPE_CHECKING:
    import torch

    from vigat.models.model import Model
    from vigat.training.examples import Examples
    from vigat.training.fitting import HeldOutPredictions


log = logging.getLogger(__name__)


def save_model(experiment: Experiment, model: Model, keep_backup: bool = True) -> None:
    """Write `model` to the workdir. With `keep_backup`, an existing model file is backed up first."""
    workdir = experiment.workdir
    if keep_backup and workdir.model.exists() and not experiment.sweep_workdir:  # a sweep's models start as copies
        backup_path = back_up_file(workdir.model, workdir.previous)
        log.info(f"The previous model is kept as {backup_path}.")
    model.info = model.info.model_copy(update={"recipe": record_digests(model.info.recipe)})
    write_atomically(workdir.model, model.to_bytes())
    experiment.stats.has_saved_model = True
    experiment.register_namespaces()


def finalize_checkpoints(experiment: Experiment, checkpoints: CheckpointDirectory, stem: str) -> None:
    """Write the learning curves in `checkpoints` to files named after `stem`, then delete the checkpoints."""
    if not checkpoints.exists():
        return
    from vigat.training.epochs import read_learning_curve

    curves = {}
    for name in checkpoints.list_names():
        content = checkpoints.load(name)
        curve = read_learning_curve(content) if content else None
        if curve is not None:
            curves[name] = curve
    if curves:
        from pipeline.output.curves import write_curves  # imports matplotlib, which is slow

        write_curves(experiment.workdir.open_outputs("loss-curves"), stem, curves)
    checkpoints.clear()


def build_training_examples(experiment: Experiment, videos: Sequence[TrainingVideo]) -> Examples:
    """Return the targets, cross-validation groups and cached features of `videos`."""
    from stages.examples import ExampleReader
    from vigat.encoders.runtime import get_head_device
    from vigat.training.examples import Examples

    check_readable_labels(experiment, [video.labels for video in videos])
    experiment.workers.restore_torch_threads()
    groups = np.array(merge_groups_of_copies(videos))
    targets = encode_targets([video.labels for video in videos], experiment.dataset.classes)
    device = get_head_device(experiment.workers.devices[0])
    reader = ExampleReader(experiment.layout, [video.item for video in videos])
    return Examples(experiment.recipe, reader, np.arange(len(videos)), targets, groups, device)


def retry_on_damaged_record[Value](experiments: Sequence[Experiment], operation: Callable[[], Value]) -> Value:
    """Return `operation()`. If it meets a damaged record, discard the record and call `operation` again.

    `operation` must extract any missing features itself. A record that is damaged twice raises VigatError.
    """
    seen_errors = set()
    while True:
        try:
            return operation()
        except RecordLostError as error:
            affected_experiments = [
                experiment for experiment in experiments if experiment.index.store.root == error.root
            ]
            store = affected_experiments[0].index.store
            if error.args in seen_errors:
                raise VigatError(
                    f"The record {error.key} in {store.root / str(error.namespace)} is damaged again after being "
                    "recomputed. Check the disk, then run `verify`."
                ) from error
            seen_errors.add(error.args)
            log.warning(f"The {error.namespace.stage} record {error.key} is damaged: extracting it again.")
            store.discard_if_damaged(error.namespace, error.key)
            for experiment in affected_experiments:
                selections_topic = get_selections_topic(experiment, build_feature_request(experiment, "training"))
                experiment.index.delete_entries(str(error.namespace), [error.key])
                experiment.index.delete_entries(selections_topic, [error.key])


def prepare_training_set(experiment: Experiment) -> tuple[list[TrainingVideo], staleness.Stamp]:
    """Extract the training split's missing features. Return the usable videos, and the stamp of a head for them."""
    split_videos = get_split_videos(experiment, "train")
    ready_items = ensure_features(experiment, split_videos, build_feature_request(experiment, "training"))
    exclude_failed_videos(experiment, split_videos, ready_items)

    training_list = build_training_list(experiment)
    experiment.stats.add_warnings(training_list.warnings)
    videos = [video for video in training_list.videos if video.item.id in ready_items]
    classes = experiment.dataset.classes
    targets = encode_targets([video.labels for video in videos], classes)
    groups = np.array([video.group for video in videos])
    single_group_classes = np.array(classes)[find_single_group_classes(targets, groups)].tolist() if classes else []
    message = "Classes trained on one source video, which inflates the held-out metrics"
    experiment.stats.add_warnings(summarize_names(message, single_group_classes))
    return videos, staleness.compute_head_stamp(experiment, videos)


def build_held_out_stamp(experiment: Experiment, head_stamp: staleness.Stamp) -> object:
    """Return the value that identifies held-out predictions: they are valid for one head and one schedule."""
    return [head_stamp, serialize_schedule(experiment.recipe.schedule)]


def _finalize_leftover_checkpoints(experiment: Experiment, info: ModelInfo, current_stamp: staleness.Stamp) -> None:
    """Finalize the checkpoints of a command that was killed just after it saved the model described by `info`."""
    root = experiment.workdir.checkpoints
    head_stamp = {part: value for part, value in info.training_stamp.items() if part != "gates"}
    finalize_checkpoints(experiment, CheckpointDirectory(root, head_stamp), "head")
    if info.gates:
        finalize_checkpoints(experiment, CheckpointDirectory(root, current_stamp | info.training_stamp), "gates")


def _train_head_on_device(
    examples: Examples,
    classes: list[str],
    multilabel: bool,
    metadata: PretrainedMetadata,
    checkpoints: CheckpointDirectory,
    device: torch.device,
) -> tuple[Model, HeldOutPredictions | None]:
    from stages.train_head import train_head

    model, held_out = train_head(replace(examples, device=device), classes, multilabel, metadata, checkpoints)
    return model.cpu(), held_out


def _train_stale_parts(experiment: Experiment, with_gates: bool) -> ModelInfo:
    """Train the head and, if `with_gates`, the gates, skipping whichever is up to date."""
    workdir = experiment.workdir
    recipe = experiment.recipe
    dataset = experiment.dataset
    info = read_model_info(workdir.model) if workdir.model.exists() else None
    videos, head_stamp = prepare_training_set(experiment)
    if info:
        _finalize_leftover_checkpoints(experiment, info, head_stamp)
    gates_stamp = staleness.compute_gates_stamp(experiment)
    training_metadata = build_training_metadata(experiment, videos, dataset.classes)
    is_imported = info is not None and not info.is_trained_locally
    stale_parts = staleness.list_stale_parts(info, head_stamp) if info else []
    needs_head = info is None or bool(stale_parts) or (is_imported and not with_gates)
    if info and not needs_head and not (with_gates and staleness.list_stale_parts(info, head_stamp | gates_stamp)):
        log.info(f"{workdir.model} is up to date.")
        return info if is_imported else info.model_copy(update=training_metadata)
    if stale_parts:
        log.info(f"The model was trained on {staleness.describe_stale_parts(stale_parts)}: training it again.")

    from stages.train_gates import load_held_out, save_held_out, train_gates
    from vigat.models.model import Model

    examples = build_training_examples(experiment, videos)
    held_out_stamp = build_held_out_stamp(experiment, head_stamp)
    held_out = load_held_out(workdir.held_out, held_out_stamp)
    # A blend's held-out predictions can be obtained only by training it.
    if needs_head or (recipe.head.blend and not held_out):
        checkpoints = CheckpointDirectory(workdir.checkpoints, head_stamp)
        metadata = load_pretrained_metadata(experiment)
        job = partial(_train_head_on_device, examples, dataset.classes, dataset.multilabel, metadata, checkpoints)
        model, held_out = run_training_job(experiment, job)
        model = model.copy_with_info(training_stamp=head_stamp, **training_metadata)
        if held_out:
            save_held_out(workdir.held_out, held_out, held_out_stamp)
        save_model(experiment, model)
        experiment.stats.trained_parts.append("head")
        finalize_checkpoints(experiment, checkpoints, "head")
    else:
        model = Model.load(workdir.model)
    if not with_gates:
        return model.info

    if not model.info.is_trained_locally and recipe.gates.needs_held_out:
        raise VigatError(
            "An imported head has no held-out predictions to calibrate thresholds or search for beta on. Use the "
            "paper's gates (--set gates.targets=beta --set gates.beta=1e-6), or first train a head with `train-head`."
        )
    checkpoints = CheckpointDirectory(workdir.checkpoints, head_stamp | model.info.training_stamp | gates_stamp)
    model, new_held_out = train_gates(model, examples, held_out, checkpoints)
    if new_held_out and not held_out:
        save_held_out(workdir.held_out, new_held_out, held_out_stamp)
    model = model.copy_with_info(training_stamp=model.info.training_stamp | gates_stamp)
    save_model(experiment, model, keep_backup=read_model_info(workdir.model).gates is not None)
    experiment.stats.trained_parts.append("gates")
    finalize_checkpoints(experiment, checkpoints, "gates")
    return model.info


def _train_stale_detector(experiment: Experiment) -> ModelInfo:
    path = experiment.workdir.model
    previous_info = read_model_info(path) if path.exists() else None
    info, new_model = update_detector_model(experiment)
    if new_model:
        save_model(experiment, new_model)
        is_reused = previous_info and staleness.list_stale_parts(previous_info, info.training_stamp) == ["gates"]
        experiment.stats.trained_parts += ["gates"] if is_reused else ["detector", "gates"]
    return info


def train_experiment(experiment: Experiment, with_gates: bool) -> dict[str, Any]:
    """Bring the workdir's model up to date, and return the command's result. A detector always gets its gate."""
    stats = experiment.stats
    trains_detector = experiment.dataset.trains_detector
    train = partial(
        _train_stale_detector if trains_detector else partial(_train_stale_parts, with_gates=with_gates), experiment
    )
    earlier_part_count = len(stats.trained_parts)
    info = retry_on_damaged_record([experiment], train)
    stats.add_warnings(diagnostics.describe_model_problems(info))
    if experiment.config.supports_untrimmed and experiment.config.length == "auto":
        stats.add_warnings(diagnostics.describe_long_clips(info, experiment.config.long_seconds))
    results: dict[str, Any] = {}
    if with_gates:
        gate_overrides = read_overrides(experiment.options.config, experiment.options.assignments).get("gates", {})
        stats.add_warnings(
            diagnostics.describe_unused_gate_settings(gate_overrides, experiment.recipe.gates, trains_detector)
        )
        results["gates"] = info.gate_report
    if trains_detector and experiment.options.budget:
        stats.add_warnings(["--budget has no effect on a segment detector. To lower its cost, raise --max-drop."])
    if trains_detector:
        results |= describe_training(info) | report_thresholds(stats, info, OperatingPoint())
    is_graph_only = info.paths == ("graph",)
    return {
        **stats.build_summary(),
        "model": str(experiment.workdir.model),
        "trained": stats.trained_parts[earlier_part_count:],
        "multilabel": info.multilabel,
        "blend_weights": [{GRAPH_SOURCE: 1.0} for _ in info.schedule] if is_graph_only else info.blend_weights,
        **results,
    }
