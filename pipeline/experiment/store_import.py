"""Import a store that `export` wrote: as named streams on a grid, or as clips with the streams of a recipe."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from tqdm import tqdm
from xxhash import xxh3_128

from cache import CacheError, Record
from cache.dense.reader import DenseReader
from cache.index import VIDEO_KEYS_TOPIC
from pipeline import config as settings
from pipeline.experiment.feature_files import StoredFeatures, StreamFiles
from pipeline.experiment.plan import get_scoped_name
from pipeline.experiment.session import Experiment, apply_options
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from vigat.errors import VideoError, VigatError
from vigat.imported import REVISION_PREFIX
from vigat.settings import PRETRAINED_SECTIONS, Step, serialize_schedule
from vigat.streams import STREAMS
from vigat.streams.stream import Arrays

log = logging.getLogger(__name__)


def _compute_digest(arrays_by_stream: Mapping[str, Arrays]) -> str:
    hasher = xxh3_128()
    for stream, arrays in arrays_by_stream.items():
        for name, array in arrays.items():
            hasher.update(repr((stream, name, array.dtype.str, array.shape)).encode())
            hasher.update(array.tobytes())
    return hasher.hexdigest()


def _read_first_shape(store: DenseReader, stream: str) -> tuple[int, ...]:
    """Return the shape of the first video's `features`, or () if the stream has none."""
    return store.read_feature_shape(store.attributes["ids"][0], stream) or ()


def _build_mismatch_error(store: DenseReader, listed_id: str) -> VigatError:
    return VigatError(
        f"{store.path} has none of the listed videos: it has {store.attributes['ids'][0]}, and the list has "
        f"{listed_id}. In a new --workdir, omit --dataset to use the store's own list."
    )


def _describe_missing_video(store: DenseReader, id: str) -> str:
    return f"{store.path} has no video {id}. Export it, or remove it from the list."


def list_matrix_streams(store: DenseReader) -> list[str]:
    """Return the streams whose features are T×D, which are those that a grid can hold."""
    all_streams = store.attributes["streams"]
    streams = [stream for stream in all_streams if len(_read_first_shape(store, stream)) == 2]
    if not streams:
        raise VigatError(f"{store.path} has no stream of T×D features, only {', '.join(all_streams)}. Export `global`.")
    if skipped_streams := [stream for stream in all_streams if stream not in streams]:
        log.info(f"Streams whose features are not T×D, skipped: {', '.join(skipped_streams)}.")
    return streams


def scan_stored_stream(store: DenseReader, stream: str, aliases: Mapping[str, str]) -> StreamFiles:
    """Return `scan_stream_files` for a stream of `store`."""
    if stream not in store.attributes["streams"] or len(shape := _read_first_shape(store, stream)) != 2:
        raise VigatError(
            f"{store.path} has no stream {stream} of T×D features. "
            f"Choose among {', '.join(list_matrix_streams(store))}."
        )
    stream_files = StreamFiles(shape[1], {}, {})
    for listed_name, alias in tqdm(aliases.items(), f"hash {stream}", unit="video", delay=2):
        name = store.find_name(alias) or store.find_name(listed_name)
        if not name:
            stream_files.failures[listed_name] = _describe_missing_video(store, listed_name)
            continue
        arrays = store.read_arrays(name, stream, ["features"])
        if arrays["features"].shape[1:] != shape[1:]:
            raise VigatError(f"{store.path}: the width of {name}/{stream} is not {shape[1]}. Export to a new path.")
        digest = _compute_digest({stream: arrays})
        stream_files.files[listed_name] = StoredFeatures(store, name, stream, len(arrays["features"]), digest)
    if not stream_files.files:
        raise _build_mismatch_error(store, next(iter(aliases)))
    return stream_files


def add_clip_settings(options: Options, store: DenseReader, same_models: bool) -> Options:
    """Return `options` with the store's recipe and frame count, and that recipe's schedule for the store's streams.

    The user's own --set assignments come last, so they take precedence.
    """
    streams = set(store.attributes["streams"])
    if "global" not in streams:
        raise VigatError(
            f"{store.path} has no `global` stream, which a classifier of clips needs. Export that too, or give "
            "--feature-step to import its rows as a time series."
        )
    workdir = Workdir(options.workdir)
    state = apply_options(options, workdir.load_state())
    if state.overrides.get("imported_streams"):
        raise VigatError(f"{workdir.path} holds imported streams. Import {store.path} into another --workdir.")
    overrides = {"recipe": store.attributes["recipe"]} | state.overrides
    config = settings.load(overrides, False, defaults_file=workdir.defaults_file)
    frame_count = store.attributes["frame_count"]
    steps = (
        Step.from_counts(
            {
                stream: frame_count if count == config.frames.count else min(count, frame_count)
                for stream, count in step.position_counts.items()
                if stream in streams and ("objects" in streams or not STREAMS[stream].is_picked)
            }
        )
        for step in config.schedule
    )
    implied = {
        "recipe": config.recipe,
        "length": "short",
        "frames.count": frame_count,
        "schedule": serialize_schedule(list(dict.fromkeys(steps))),
    }
    if "objects" in streams:
        implied["detector.max_objects"] = _read_first_shape(store, "objects")[1]
    for section in PRETRAINED_SECTIONS:
        if getattr(config, section):
            implied[f"{section}.revision"] = None if same_models else REVISION_PREFIX + store.attributes["fingerprint"]
    assignments = [f"{key}={json.dumps(value)}" for key, value in implied.items()]
    return replace(options, assignments=(*assignments, *options.assignments))


def import_clips(experiment: Experiment, store: DenseReader) -> None:
    """Copy the scheduled streams of the experiment's videos from `store` into the cache, keyed by their content."""
    index = experiment.index
    stats = experiment.stats
    videos = experiment.dataset.videos
    if not any(store.find_name(video.id) for video in videos):
        raise _build_mismatch_error(store, videos[0].id)
    namespaces = {name: experiment.layout.namespaces[name] for name in experiment.recipe.schedule[-1].position_counts}
    cached_masks = {stream: index.get_position_masks(namespace) for stream, namespace in namespaces.items()}
    positions = list(range(experiment.recipe.frames.count))
    stats.add_videos(videos, {})
    keys_by_name = {}
    new_positions = {}
    for video in tqdm(videos, "import", unit="video", delay=1):
        try:
            arrays_by_stream = _read_clip(store, video.id, list(namespaces), len(positions))
        except (VideoError, CacheError) as error:
            stats.failed[video.id] = str(error)
            continue
        key = _compute_digest(arrays_by_stream)
        metadata = {"id": video.id, "name": get_scoped_name(experiment, video.id)}
        keys_by_name[metadata["name"]] = key
        for stream, namespace in namespaces.items():
            if key not in cached_masks[stream]:
                index.store.add_record(namespace, key, Record(positions, arrays_by_stream[stream], metadata))
                new_positions[namespace, key] = positions
                stats.computed[stream] = stats.computed.get(stream, 0) + len(positions)
    index.delete_entries(VIDEO_KEYS_TOPIC, (get_scoped_name(experiment, id) for id in stats.failed))
    index.put_entries({VIDEO_KEYS_TOPIC: keys_by_name})
    index.put_cached_positions(new_positions)


def _read_clip(store: DenseReader, id: str, streams: list[str], frame_count: int) -> dict[str, Arrays]:
    name = store.find_name(id)
    if not name:
        raise VideoError(_describe_missing_video(store, id))
    arrays_by_stream = {stream: store.read_arrays(name, stream) for stream in streams}
    for stream, arrays in arrays_by_stream.items():
        is_valid = all(len(array) == frame_count and np.isfinite(array).all() for array in arrays.values())
        if not (is_valid and "features" in arrays):
            raise VideoError(
                f"{store.path}: {name}/{stream} does not have {frame_count} rows of finite features. Export it again."
            )
    return arrays_by_stream
