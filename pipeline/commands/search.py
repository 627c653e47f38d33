"""`search`. While no file has changed, a query reads one file and imports neither torch nor Dask."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from cache import RecordStore, compute_fingerprint
from cache.hashing import read_stat_signature
from pipeline.config import Config
from pipeline.datasets import Video
from pipeline.datasets.file_listing import scan_directory_tree
from pipeline.execution.shared_decoders import get_shared_decoders
from pipeline.experiment.plan import resolve_videos
from pipeline.experiment.runner import run_task
from pipeline.experiment.session import ExternalModel, apply_options, load_config, open_experiment
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.output.clips import ClipDirectory
from pipeline.output.events import RecordingEvents, make_file_stems
from pipeline.run_stats import Result, RunStats
from pipeline.search.contact_sheet import render_contact_sheet
from pipeline.search.index import SearchIndex
from pipeline.search.ranking import Hit, compute_query_similarities, select_top_hits
from stages import moments
from stages.layout import CacheLayout
from vigat.encoders import weights
from vigat.encoders.catalogue import get_model_spec
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.text import (
    TextEncoder,
    check_label_scripts,
    compute_mean_activity_vector,
    compute_name_vectors,
    l2_normalize,
)
from vigat.errors import VigatError
from vigat.features.extractor import FeatureExtractor
from vigat.settings import Recipe
from vigat.streams import make_zero_shot_recipe
from vigat.temporal.events import Event
from vigat.video import Clip
from vigat.video.source import Failure, VideoSource


def _resolve_dataset(options: Options, workdir: Workdir) -> str:
    if options.dataset:
        return os.path.realpath(options.dataset)
    if dataset := workdir.load_state().dataset:
        return dataset
    with suppress(FileNotFoundError):
        return os.fsdecode(workdir.search_directory_file.read_bytes())
    raise VigatError(f"{workdir.path} has no dataset yet. Specify the videos to search: --dataset DIRECTORY.")


def _list_video_paths(source: str, workdir: Workdir) -> dict[str, str]:
    """Return the paths by id of a directory's videos, or of the files that the workdir's dataset lists."""
    if os.path.isdir(source):
        files = scan_directory_tree(Path(source))
        return {name: files.prefix + name for name in files.videos}
    if source == workdir.load_state().dataset and (dataset := workdir.load_dataset()):
        paths = sorted(
            {video.path for videos in (dataset.videos, dataset.recordings) for video in videos if video.path}
        )
        root = os.path.commonpath([os.path.dirname(path) for path in paths] or ["."])
        return {os.path.relpath(path, root): path for path in paths}
    raise VigatError(f"{source} is not a directory. Specify the videos to search: --dataset DIRECTORY.")


def _update_search_index(
    old: SearchIndex | None, options: Options, stats: RunStats, paths: dict[str, str], signatures: dict[str, str | None]
) -> SearchIndex:
    """Return the index for `paths`. Only new and changed files are embedded, through the cache."""
    indexed = old.split_by_video() if old else {}
    moments_by_id = {id: entry for id, entry in indexed.items() if old and old.signatures[id] == signatures.get(id)}
    videos = [Video(id, path, "test", (), id) for id, path in paths.items() if id not in moments_by_id]
    with open_experiment(options, stats, external_model=ExternalModel("search", [], videos=videos)) as experiment:
        resolved = resolve_videos(experiment, videos)
        moments_by_key = dict[str, moments.Moments]()
        stats.add_videos(videos, resolved.failed)
        for results in run_task(experiment, list(resolved.items.values()), moments.compute_moments, "embed"):
            moments_by_key |= results
    moments_by_id |= {
        id: (item.key, moments_by_key[item.key]) for id, item in resolved.items.items() if item.key in moments_by_key
    }
    if not moments_by_id:
        raise VigatError(f"No video in {options.dataset} can be read. {next(iter(stats.failed.values()), '')}")
    return SearchIndex.from_videos(
        experiment.recipe, signatures, dict(sorted(moments_by_id.items())), dict(stats.failed)
    )


def _load_pretrained(recipe: Recipe, options: Options, config: Config) -> Pretrained:
    from pipeline.execution.cluster import choose_devices
    from vigat.encoders.runtime import Runtime

    return Pretrained(recipe, Runtime.choose(choose_devices(options.devices)[0], config.compute.precision))


def _embed_text(text: str, recipe: Recipe, options: Options, config: Config) -> np.ndarray:
    if numpy_encoder := get_model_spec(recipe.backbone).numpy_text_encoder:
        embed: TextEncoder = partial(resolve_name(numpy_encoder), weights.locate_weights(recipe.backbone)[0])
    else:
        embed = _load_pretrained(recipe, options, config).backbone.embed
    with weights.translate_load_errors(recipe.backbone):
        vector = compute_name_vectors(embed, [text])[0]
    return vector - compute_mean_activity_vector(embed, recipe.backbone)


def _embed_clip(path: Path, recipe: Recipe, options: Options, config: Config) -> np.ndarray:
    source = VideoSource(Clip(str(path)))
    decoders = get_shared_decoders(config.compute.decode_timeout)
    extractor = FeatureExtractor(_load_pretrained(recipe, options, config), decoders)
    result = moments.compute_moments([source], extractor)[source]
    if isinstance(result, Failure):
        raise VigatError(result.reason)
    return l2_normalize(result.vectors.mean(0, np.float32))


def _cut_hits(
    directory: ClipDirectory, hits: Sequence[Hit], label: str, paths: Mapping[str, str], config: Config, stats: RunStats
) -> list[str | None]:
    """Return the path of each hit's clip, or None if it cannot be cut. `paths` has all searched files, by id."""
    recordings = {path: RecordingEvents(path, stem, []) for path, stem in make_file_stems(paths.values()).items()}
    hit_events = [(paths[hit.id], Event(label, hit.start, hit.end)) for hit in hits]
    for path, event in hit_events:
        recordings[path].events.append(event)
    player_clock = config.method.frames.player_clock
    clips = directory.cut_events(list(recordings.values()), config.compute.decode_timeout, stats, player_clock)
    return [clips.get(hit_event) for hit_event in hit_events]


def run_search(
    options: Options, stats: RunStats, text: str | None, like: Path | None, top: int, cut: Path | None = None
) -> Result:
    if text is None and like is None:
        raise VigatError('Specify a query: search "a person falls", or search --like clip.mp4.')
    label = f"like {like.stem}" if like else str(text)
    clip_directory = ClipDirectory(cut, [label]) if cut else None
    workdir = Workdir(options.workdir)
    source = _resolve_dataset(options, workdir)
    options = replace(options, dataset=source)
    state = apply_options(options, workdir.load_state())
    config = load_config(options, state)
    paths = _list_video_paths(source, workdir)
    if text is not None:
        check_label_scripts([text], config.backbone)
    if not paths:
        raise VigatError(f"{source} holds no videos. Check --dataset.")
    store = RecordStore(state.get_cache_root(workdir), config.cache.backend)
    identity = [
        moments.VERSION,
        source,
        str(store.root),
        make_zero_shot_recipe(config.method).dump_fingerprint_fields("head", "gates"),
    ]
    file = workdir.search / f"{compute_fingerprint(identity)}.safetensors"
    search_index = SearchIndex.load(file)
    signatures = {id: read_stat_signature(path) for id, path in paths.items()}
    if not search_index or search_index.signatures != signatures or options.retry_failed:
        search_index = _update_search_index(search_index, options, stats, paths, signatures)
        search_index.save(file)
    workdir.save_search_directory(source)
    stats.add_videos((Video(id, paths[id], "test", (), id) for id in search_index.failed), search_index.failed)
    stats.max_failed = None  # what could be read is searched

    if like:
        query = _embed_clip(like, search_index.recipe, options, config)
    else:
        query = _embed_text(text or "", search_index.recipe, options, config)
    hits = select_top_hits(search_index, compute_query_similarities(search_index.moments.vectors, query), top)
    image = render_contact_sheet(CacheLayout(store, search_index.recipe), search_index, hits)
    result: Result = {
        "results": [{"id": id, "start": start, "end": end, "score": score} for id, start, end, score, *_ in hits],
        "contact_sheet": str(workdir.open_outputs("search").write("hits.jpg", image)),
        "moments": len(search_index.moments.points),
    }
    if clip_directory:
        clips = _cut_hits(clip_directory, hits, label, paths, config, stats)
        result["results"] = [fields | {"clip": clip} for fields, clip in zip(result["results"], clips, strict=True)]
        result["clips"] = list(filter(None, clips))
    return result | stats.build_summary() | {"videos": len(paths)}
