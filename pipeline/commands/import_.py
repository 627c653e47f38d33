"""`import`: load named streams, an exported store, or the features, head and gates of the paper's authors.

Dimensions are inferred from the files.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import isclose
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cache import compute_fingerprint
from cache.dense.reader import DenseReader, is_store_path
from pipeline import config as settings
from pipeline.experiment.extraction import load_pretrained_metadata
from pipeline.experiment.feature_directories import FeatureDirectory, import_features
from pipeline.experiment.plan import assign_video_keys, resolve_videos
from pipeline.experiment.session import Experiment, apply_options, open_experiment
from pipeline.experiment.staleness import compute_features_stamp, compute_gates_stamp
from pipeline.experiment.store_import import add_clip_settings, import_clips, list_matrix_streams
from pipeline.experiment.store_list import add_store_list
from pipeline.experiment.stream_import import import_streams
from pipeline.experiment.training import save_model
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats
from vigat.errors import VigatError
from vigat.imported import REVISION_PREFIX

if TYPE_CHECKING:
    from vigat.models.model import Model

STREAM_NAME_PATTERN = re.compile(r"[\w.+-]{1,48}")  # a name is also part of a cache directory's


def _add_implied_settings(
    options: Options, feature_directory: FeatureDirectory | None, examined_counts: Sequence[int], same_models: bool
) -> Options:
    """Return `options` with the settings that the feature files and --schedule (`examined_counts`) imply.

    The user's own --set assignments come last, so they take precedence.
    """
    workdir = Workdir(options.workdir)
    state = apply_options(options, workdir.load_state())
    if state.overrides.get("imported_streams"):
        raise VigatError(f"{workdir.path} holds imported streams. Import the authors' files into another --workdir.")
    overrides = {"recipe": "paper"} | state.overrides
    is_long = state.dataset == "activitynet" or bool(state.long_videos)
    config = settings.load(overrides, is_long, defaults_file=workdir.defaults_file)
    frame_count = config.frames.count
    assignments = [f"recipe={config.recipe}"]
    if feature_directory:
        frame_count, object_count, _ = feature_directory.shape
        fingerprint = compute_fingerprint([str(feature_directory.root), feature_directory.shape])
        revision = "null" if same_models else REVISION_PREFIX + fingerprint
        assignments += [f"frames.count={frame_count}", f"detector.max_objects={object_count}"]
        assignments += [f"backbone.revision={revision}", f"detector.revision={revision}"]
    if examined_counts or frame_count != config.frames.count:
        recipe_counts = [step.examined for step in config.schedule if step.examined <= frame_count]
        examined_counts = examined_counts or recipe_counts or [frame_count]
        assignments.append(f"schedule={[[frame_count, count] for count in examined_counts]}")
    return replace(options, assignments=(*assignments, *options.assignments))


def _infer_class_names(experiment: Experiment, class_count: int, head_file: Path) -> list[str]:
    """Return the names of the head's `class_count` outputs: class indices, or else the dataset's class names."""
    dataset_classes = experiment.dataset.classes
    video_labels = {label for video in experiment.dataset.videos for label in video.labels}
    index_names = [str(index) for index in range(class_count)]
    if video_labels <= set(index_names):
        return index_names
    for classes in (dataset_classes, sorted(video_labels)):
        if len(classes) == class_count:
            return classes
    raise VigatError(
        f"{head_file} has {class_count} classes, and the dataset {len(dataset_classes)}. Use the lists that it was "
        "trained on, or give each label as its class index."
    )


def _read_cached_feature_width(experiment: Experiment) -> int:
    store = experiment.index.store
    namespace = experiment.layout.namespaces["global"]
    for key, _ in store.iter_record_files(namespace):
        if record := store.read_record(namespace, key):
            return record.arrays["features"].shape[1]
    raise VigatError("This experiment has no features yet. Give --features, or run `extract --recipe paper` first.")


def _check_feature_width(checkpoint_file: Path, expected_width: int, cached_width: int) -> None:
    if expected_width != cached_width:
        raise VigatError(
            f"{checkpoint_file} expects features of width {expected_width}, but the cached ones have width "
            f"{cached_width}. Import the features that it was trained on with --features."
        )


def _import_head(experiment: Experiment, head_file: Path, feature_width: int) -> Model:
    """Return a model without gates whose head is the checkpoint `head_file`."""
    from vigat.models.info import ModelInfo
    from vigat.models.model import Model
    from vigat.models.paper_checkpoints import load_head

    head = load_head(head_file)
    metadata = load_pretrained_metadata(experiment)
    class_count, head_width = head.state_dict()["output.3.weight"].shape
    _check_feature_width(head_file, head_width, feature_width)
    head_digest = hashlib.sha256(head_file.read_bytes()).hexdigest()
    info = ModelInfo(
        recipe=experiment.recipe,
        classes=_infer_class_names(experiment, class_count, head_file),
        multilabel=experiment.dataset.multilabel,
        width=feature_width,
        paths=("graph",),
        costs=metadata.costs,
        is_trained_locally=False,
        detector_names=metadata.detector_names,
        training_stamp=compute_features_stamp(experiment) | {"imported": head_digest},
    )
    model = Model(info)
    model.classifier.head = head
    return model


def _import_gates(experiment: Experiment, model: Model, gates_file: Path, feature_width: int) -> Model:
    """Return `model` with the gates of the checkpoint `gates_file`."""
    from vigat.models.paper_checkpoints import load_gates

    recipe = experiment.recipe
    gates = load_gates(gates_file)
    _check_feature_width(gates_file, gates.state_dict()["gates.0.rows.0.weight"].shape[1], feature_width)
    if len(gates.gates) != len(recipe.schedule):
        raise VigatError(
            f"{gates_file} contains {len(gates.gates)} gates, and --schedule has {len(recipe.schedule)} steps. "
            "Give one frame count for each gate."
        )
    stamp = model.info.training_stamp | compute_gates_stamp(experiment)
    model = model.copy_with_info(recipe=recipe, gates="paper", training_stamp=stamp, gate_report={"kind": "imported"})
    model.gates = gates
    return model


def _import_model(experiment: Experiment, head_file: Path | None, gates_file: Path | None) -> None:
    """Save a model made from the checkpoints. Without `head_file`, the gates join the previously imported head."""
    from vigat.models.model import Model

    feature_width = _read_cached_feature_width(experiment)
    if experiment.recipe.head.blend or experiment.recipe.saliency != "head":
        raise VigatError("The authors' head and gates require the paper recipe: pass --recipe paper.")
    if head_file:
        model = _import_head(experiment, head_file, feature_width)
    else:
        model = Model.load(experiment.workdir.model)
        if model.info.is_trained_locally:
            raise VigatError(f"{gates_file} works only with the head that it was trained on: give that with --head.")
    if gates_file:
        model = _import_gates(experiment, model, gates_file, feature_width)
    save_model(experiment, model)


def _parse_stream_sources(values: Sequence[str]) -> dict[str, Path | DenseReader]:
    """Return the directory or the store of each stream in the values of --features: NAME=PATH, or a whole store."""
    directories: dict[str, Path] = {}
    open_store = cache(DenseReader)
    named_values = []
    for value in values:
        if is_store_path(value):
            named_values += [f"{name}={value}" for name in list_matrix_streams(open_store(Path(value)))]
        else:
            named_values.append(value)
    for value in named_values:
        name, _, directory_name = value.partition("=")
        if not (directory_name and STREAM_NAME_PATTERN.fullmatch(name)):
            raise click.UsageError(
                f"--features {value}: with --feature-step, write NAME=DIRECTORY, as in rgb=features/rgb. "
                "A name has up to 48 letters, digits and characters from `_.+-`."
            )
        directory = Path(os.path.expanduser(directory_name))
        if not (directory.is_dir() or is_store_path(directory)):
            raise click.UsageError(f"--features {value}: {directory} is not a directory.")
        if directories.setdefault(name, directory) != directory:
            raise click.UsageError(
                f"--features gives two directories for {name}. Give each stream its own name. If they hold different "
                "videos of one stream, give a directory that contains both."
            )
    return {name: open_store(path) if is_store_path(path) else path for name, path in directories.items()}


def _resolve_step(stores: Sequence[DenseReader], feature_step: float | None) -> float:
    """Return the seconds per row. The stores that have a step and `feature_step` must agree."""
    stored_steps = {store.path: store.attributes["step"] for store in stores if "step" in store.attributes}
    step = next(iter(stored_steps.values()), feature_step)
    if step is None:
        raise click.UsageError("--features NAME=DIRECTORY needs --feature-step, the seconds from one row to the next.")
    for path, stored_step in stored_steps.items():
        if not isclose(stored_step, feature_step or step, rel_tol=1e-3):
            raise VigatError(
                f"{path} has a row every {stored_step:g} s, not {feature_step or step:g} s. Omit --feature-step, and "
                "export all streams with one --fps."
            )
    return step


def _run_clip_store_import(options: Options, stats: RunStats, store: DenseReader, same_models: bool) -> Result:
    options = add_store_list(add_clip_settings(options, store, same_models), store)
    with open_experiment(options, stats, defines_dataset=True, imports_features=True) as experiment:
        import_clips(experiment, store)
        video_count = len(assign_video_keys(experiment, experiment.dataset.videos).items)
        streams = ", ".join(experiment.recipe.schedule[-1].position_counts)
        notice = f"Imported into {experiment.workdir.path}: {streams} of {video_count:,} clips."
        return {**stats.build_summary(), "notice": notice}


def _run_stream_import(
    options: Options, stats: RunStats, features: Sequence[str], feature_step: float | None
) -> Result:
    sources = _parse_stream_sources(features)
    stores = [source for source in sources.values() if isinstance(source, DenseReader)]
    step = _resolve_step(stores, feature_step)
    if stores:
        options = add_store_list(options, stores[0])
    options, catalog = import_streams(options, stats, sources, step)
    with open_experiment(options, stats, defines_dataset=True) as experiment:
        videos = experiment.dataset.videos
        recordings = [recording.to_video() for recording in experiment.dataset.recordings]
        stats.add_videos(videos, resolve_videos(experiment, videos).failed)
        stats.add_recordings(recordings, resolve_videos(experiment, recordings).failed)
        streams = " and ".join(f"{stream.name} (width {stream.width:,})" for stream in catalog.streams)
        row_count = sum(entry.row_count for entry in catalog.entries.values())
        notice = (
            f"Imported into {experiment.workdir.path}: {streams} of {len(catalog.entries):,} videos, "
            f"{row_count:,} rows of {step:g} s."
        )
        return {**stats.build_summary(), "notice": notice}


def run_import(
    options: Options,
    stats: RunStats,
    features: Sequence[str],
    feature_step: float | None,
    head: Path | None,
    gates: Path | None,
    schedule: Sequence[int],
    same_models: bool,
) -> Result:
    """Import a store of clips, named streams on a grid, or the authors' files, according to `features`."""
    has_store = any(map(is_store_path, features))
    if has_store and (head or gates or schedule):
        raise click.UsageError("--head, --gates and --schedule are for the authors' files. Import them separately.")
    if has_store and len(set(features)) == 1 and feature_step is None:
        store = DenseReader(Path(features[0]))
        if "frame_count" in store.attributes:
            return _run_clip_store_import(options, stats, store, same_models)
    has_named_streams = any("=" in value and not os.path.isdir(value) for value in features)
    if feature_step is not None or has_store or has_named_streams:
        if head or gates or schedule or same_models:
            raise click.UsageError(
                "--head, --gates, --schedule and --same-models do not apply to streams with a time step. Omit them."
            )
        return _run_stream_import(options, stats, features, feature_step)
    if len(set(features)) > 1:
        raise click.UsageError("--features takes one directory in the authors' layout, or several NAME=DIRECTORY.")
    return _run_authors_import(
        options, stats, Path(features[0]) if features else None, head, gates, schedule, same_models
    )


def _run_authors_import(
    options: Options,
    stats: RunStats,
    features: Path | None,
    head: Path | None,
    gates: Path | None,
    schedule: Sequence[int],
    same_models: bool,
) -> Result:
    if not (features or head or gates):
        raise click.UsageError("Give --features, --head or --gates.")
    feature_directory = FeatureDirectory(features) if features else None
    has_features = feature_directory is not None
    if not (has_features or same_models or Workdir(options.workdir).load_state().imported_features):
        raise VigatError(
            f"{head or gates} was trained on the authors' backbone and detector weights, and features computed "
            "here come from other weights. Import their features too (--features), or pass --same-models if you know "
            "that the weights match."
        )
    options = _add_implied_settings(options, feature_directory, schedule, same_models)
    with open_experiment(
        options, stats, saves_settings=True, defines_dataset=has_features, imports_features=has_features
    ) as experiment:
        if feature_directory:
            import_features(experiment, feature_directory)
            assign_video_keys(experiment, experiment.dataset.videos)  # for the workdir's links
        if head or gates:
            _import_model(experiment, head, gates)
        parts = [name for name, path in (("features", features), ("head", head), ("gates", gates)) if path]
        return {**stats.build_summary(), "notice": f"Imported into {experiment.workdir.path}: {', '.join(parts)}."}
