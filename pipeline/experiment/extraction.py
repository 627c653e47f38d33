"""Extract the features of an experiment's videos that are missing from the cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cache import compute_fingerprint
from pipeline.datasets import Video
from pipeline.experiment.plan import find_pending_items, resolve_videos, store_selected_positions
from pipeline.experiment.recordings import build_page_request, plan_grid_extraction
from pipeline.experiment.runner import make_worker_config, run_task
from pipeline.experiment.session import Experiment
from pipeline.experiment.untrimmed import GridVideo, plan_page_extraction
from pipeline.experiment.work_estimate import report_work_estimate
from stages import pretrained_metadata
from stages.extract import CacheRequest, Purpose, extract_features
from stages.layout import KeyedVideo
from stages.pretrained_metadata import PretrainedMetadata
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.text import clean_text
from vigat.errors import VigatError
from vigat.streams import STREAMS


def get_split_videos(experiment: Experiment, split: str | None) -> list[Video]:
    """Return the videos of `split`, or all videos if it is None. Raise VigatError if there are none."""
    videos = [video for video in experiment.dataset.videos if split in (None, video.split)]
    if not videos:
        splits = ", ".join(sorted({video.split for video in experiment.dataset.videos}))
        message = f"{experiment.state.dataset} has no '{split}' videos. Its splits are: {splits}."
        if not experiment.dataset.classes:
            message += (
                " No labels were found: add a `label` column to the annotation file, or put the videos in one "
                "directory per class."
            )
        raise VigatError(message)
    return videos


def build_feature_request(experiment: Experiment, purpose: Purpose, stage: str | None = None) -> CacheRequest:
    """Return the features needed for `purpose`. With imported features, only the streams that the model reads."""
    request = CacheRequest.from_recipe(experiment.recipe, purpose, stage)
    if experiment.layout.has_pixels:
        return request
    if experiment.recipe.imported_streams:  # they are on the grid, and a clip has no records of its own
        return replace(request, stages=())
    return replace(request, stages=tuple(name for name in request.stages if STREAMS[name].blocks))


def extract_items(
    experiment: Experiment, items: Sequence[KeyedVideo], request: CacheRequest, title: str = "extract"
) -> None:
    """Compute and cache `request` for `items` on the workers. `title` labels the progress bar."""
    task = partial(extract_features, request=request)
    for examined_positions in run_task(experiment, items, task, title, frames_per_video=request.frame_count):
        store_selected_positions(experiment, request, examined_positions)


def ensure_grid_features(experiment: Experiment, split: str) -> None:
    """Extract the missing grid points of the recordings in `split`, up to the last step of events.schedule."""
    for pages, request in plan_grid_extraction(experiment, split):
        report_work_estimate(experiment, [(pages, request)])
        extract_items(experiment, pages, request, f"{split} recordings")


def ensure_untrimmed_features(
    experiment: Experiment, videos: Sequence[Video], purpose: Purpose
) -> dict[str, GridVideo]:
    """Extract the grid points that `videos` are missing for `purpose`, and return those that did not fail, by id."""
    request = build_page_request(experiment.recipe, purpose)
    grid_videos, pages = plan_page_extraction(experiment, videos, request)
    report_work_estimate(experiment, [(pages, request)])
    extract_items(experiment, pages, request)
    return {id: video for id, video in grid_videos.items() if id not in experiment.stats.failed}


def ensure_features(experiment: Experiment, videos: Sequence[Video], request: CacheRequest) -> dict[str, KeyedVideo]:
    """Extract the features of `request` that `videos` are missing, and return the items that did not fail, by id."""
    stats = experiment.stats
    resolved = resolve_videos(experiment, videos)
    stats.add_videos(videos, resolved.failed)
    pending_items = find_pending_items(experiment, resolved.items.values(), request)
    pending_items = [item for item in pending_items if item.id not in stats.failed]
    report_work_estimate(experiment, [(pending_items, request)])
    extract_items(experiment, pending_items, request)
    return {id: item for id, item in resolved.items.items() if id not in stats.failed}


def compute_cached(experiment: Experiment, key: str, compute: Callable[[Pretrained], Any]) -> Any:
    """Return the index's JSON value for `key`. If there is none, call `compute` on a worker and store its result."""
    value = experiment.index.get_json_value(key)
    if value is None:
        value = experiment.workers.call_with_models(make_worker_config(experiment), compute)
        experiment.index.put_json_value(key, value)
    return value


def load_pretrained_metadata(experiment: Experiment) -> PretrainedMetadata:
    """Return the costs, detector class names and text embeddings of the pretrained models.

    The index caches them, so that training needs no pretrained weights.
    """
    recipe = experiment.recipe
    if recipe.has_imported_encoders:
        return PretrainedMetadata(None, [], {})
    used_streams = recipe.events.streams if recipe.events else recipe.streams
    main_streams = [name for name in ("objects", "global") if name in used_streams][:1]
    streams = [*main_streams, *sorted(set(used_streams) - {"global", "objects"})]
    costs_key = f"costs of {', '.join(str(experiment.layout.namespaces[stream]) for stream in streams)}"
    costs, detector_names = compute_cached(experiment, costs_key, pretrained_metadata.measure_pretrained_models)

    classes = experiment.dataset.classes
    class_embeddings = {}
    any_activity_embeddings = {}
    for block in (block for stream in used_streams for block in STREAMS[stream].blocks):
        if not (block.text_backbone and (recipe.head.blend or recipe.events)):
            continue
        backbone = getattr(recipe, block.text_backbone)
        if not backbone.text_tower:
            continue
        plugin_code = [backbone.code] if backbone.code else []
        texts = [clean_text(name) for name in classes]
        key = f"names {compute_fingerprint([backbone.revision, backbone.text_tower, texts, *plugin_code])}"
        embed_names = partial(pretrained_metadata.embed_class_names, backbone=block.text_backbone, classes=classes)
        class_embeddings[block.name] = np.array(compute_cached(experiment, key, embed_names), np.float32)
        if recipe.events:
            key = f"any activity {compute_fingerprint([backbone.revision, backbone.text_tower, *plugin_code])}"
            embed_activity = partial(pretrained_metadata.embed_any_activity, backbone=block.text_backbone)
            any_activity_embeddings[block.name] = np.array(compute_cached(experiment, key, embed_activity), np.float32)
    return PretrainedMetadata(
        pretrained_metadata.Costs(*costs), detector_names, class_embeddings, any_activity_embeddings
    )


def _plan_clip_split(
    experiment: Experiment, videos: Sequence[Video], purpose: Purpose, stage: str | None
) -> tuple[list[KeyedVideo], CacheRequest]:
    resolved = resolve_videos(experiment, videos, read_new=not experiment.options.dry_run)
    experiment.stats.add_videos(videos, resolved.failed)
    request = build_feature_request(experiment, purpose, stage)
    return find_pending_items(experiment, resolved.items.values(), request), request


def _plan_untrimmed_split(
    experiment: Experiment, videos: Sequence[Video], purpose: Purpose, stage: str | None
) -> tuple[list[KeyedVideo], CacheRequest]:
    request = build_page_request(experiment.recipe, purpose, stage)
    _, pages = plan_page_extraction(experiment, videos, request)
    return pages, request


def extract_splits(
    experiment: Experiment, split: str | None = None, stage: str | None = None, all_features: bool = False
) -> dict[str, Any]:
    """Extract the missing features of `split` (None: every split), and return the command's result.

    The training split gets all that training reads, and other splits what the schedule's first step reads.
    `all_features` extracts every feature of every frame instead. `stage` restricts the work to that stage and its
    dependencies. With --dry-run, the work is only estimated.
    """
    videos = get_split_videos(experiment, split)
    plan_split = _plan_untrimmed_split if experiment.dataset.is_untrimmed else _plan_clip_split
    jobs_by_title = {}
    if experiment.dataset.recordings:  # a detector reads only the grid
        resolved = resolve_videos(experiment, videos, read_new=not experiment.options.dry_run)
        experiment.stats.add_videos(videos, resolved.failed)
        for job in plan_grid_extraction(experiment, split, stage, "all" if all_features else "training"):
            jobs_by_title["recordings"] = job
    else:
        for name in dict.fromkeys(video.split for video in videos):
            default_purpose: Purpose = "training" if name == "train" else "first step"
            split_videos = [video for video in videos if video.split == name]
            jobs_by_title[name] = plan_split(
                experiment, split_videos, "all" if all_features else default_purpose, stage
            )
    estimate = report_work_estimate(experiment, list(jobs_by_title.values()))
    if not experiment.options.dry_run:
        for title, (pending_items, request) in jobs_by_title.items():
            extract_items(experiment, pending_items, request, f"extract {title}")
        if stage is None and any(video.split == "train" for video in videos):
            load_pretrained_metadata(experiment)
    return {**experiment.stats.build_summary(), "plan": estimate}
