"""`status`: what is cached, missing, failed or stale, and the latest runs. It takes no lock and extracts nothing."""

from collections.abc import Sequence
from itertools import islice

from pipeline.datasets import Recording
from pipeline.experiment.extraction import build_feature_request
from pipeline.experiment.plan import ResolvedVideos, find_pending_items, resolve_videos
from pipeline.experiment.recordings import (
    build_page_request,
    get_split_recordings,
    make_item_grid,
    resolve_with_durations,
)
from pipeline.experiment.session import Experiment, open_experiment
from pipeline.experiment.staleness import (
    compute_detector_stamp,
    compute_gates_stamp,
    compute_head_stamp,
    describe_stale_parts,
    list_stale_parts,
    select_training_videos,
)
from pipeline.experiment.training_list import build_training_list, select_detector_training_set
from pipeline.experiment.untrimmed import resolve_grid_videos
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.output.runs import summarize_run
from pipeline.run_stats import Result, RunStats
from pipeline.runs.log import iter_latest_records
from stages.extract import CacheRequest
from stages.layout import KeyedVideo
from vigat.errors import VigatError
from vigat.models.info import read_model_info

LISTED_RUN_COUNT = 10


def _describe_model_state(experiment: Experiment, resolved: ResolvedVideos) -> str:
    if not experiment.workdir.model.exists():
        return "none yet; run `train-gates`"
    try:
        info = read_model_info(experiment.workdir.model)
    except VigatError as error:
        return str(error).removesuffix(".")
    if experiment.dataset.trains_detector:
        training_set = select_detector_training_set(experiment, resolved)
        items = training_set.items
        stamp = compute_detector_stamp(experiment, training_set)
    else:
        videos = select_training_videos(experiment, info, build_training_list(experiment, resolved))
        items = [video.item for video in videos]
        stamp = compute_head_stamp(experiment, videos) | (compute_gates_stamp(experiment) if info.gates else {})
    if not all(item.key for item in items):  # a file that has not been hashed has an empty key
        return "may be stale, since training videos are new or were modified; run `train-gates`"
    if parts := list_stale_parts(info, stamp):
        return f"stale, trained on {describe_stale_parts(parts)}; run `train-gates`"
    return "up to date" if info.gates else "a head without gates; run `train-gates`"


def _count_videos(experiment: Experiment, parts_by_video: Sequence[list[KeyedVideo]], request: CacheRequest) -> Result:
    """Return a split's counts. Each video is given as its records' items, and has none if it failed."""
    items = [item for parts in parts_by_video for item in parts]
    pending_keys = {item.key for item in find_pending_items(experiment, items, request, by_count=True)}
    readable_videos = [{item.key for item in parts} for parts in parts_by_video if parts]
    ready_count = sum(keys.isdisjoint(pending_keys) for keys in readable_videos)
    counts = {
        "videos": len(parts_by_video),
        "ready": ready_count,
        "to_extract": len(readable_videos) - ready_count,
        "failed": len(parts_by_video) - len(readable_videos),
    }
    for stage, namespace in experiment.layout.namespaces.items():
        cached_keys = experiment.index.get_position_masks(namespace).keys()
        counts[stage] = sum(not cached_keys.isdisjoint(keys) for keys in readable_videos)
    return counts


def _count_clips(experiment: Experiment, resolved: ResolvedVideos, split: str) -> Result:
    ids = [video.id for video in experiment.dataset.videos if video.split == split]
    request = build_feature_request(experiment, "training" if split == "train" else "first step")
    return _count_videos(experiment, [[resolved.items[id]] if id in resolved.items else [] for id in ids], request)


def _count_recordings(experiment: Experiment, recordings: Sequence[Recording]) -> Result:
    events = experiment.recipe.events
    assert events
    videos = [recording.to_video() for recording in recordings]
    resolved = resolve_with_durations(experiment, videos, read_new=False)
    experiment.stats.add_recordings(videos, resolved.failed)
    items = [resolved.items.get(video.id) for video in videos]
    pages = [item.list_pages(make_item_grid(item, events.step)) if item else [] for item in items]
    return _count_videos(experiment, pages, build_page_request(experiment.recipe, "training"))


def _count_untrimmed_videos(experiment: Experiment, split: str) -> Result:
    videos = [video for video in experiment.dataset.videos if video.split == split]
    resolved = resolve_grid_videos(experiment, videos, read_new=False)
    experiment.stats.add_videos(videos, resolved.failed)
    pages = [resolved.videos[video.id].list_pages() if video.id in resolved.videos else [] for video in videos]
    request = build_page_request(experiment.recipe, "training" if split == "train" else "first step")
    return _count_videos(experiment, pages, request)


def _list_latest_runs(workdir: Workdir) -> Result:
    records = list(islice(iter_latest_records(workdir.run_log), LISTED_RUN_COUNT))
    return {"run_log": str(workdir.run_log), "runs": [summarize_run(record) for record in reversed(records)]}


def run_status(options: Options, stats: RunStats) -> Result:
    workdir = Workdir(options.workdir)
    if workdir.run_log.exists() and not (options.dataset or workdir.load_state().dataset):
        # `sweep --dataset` and `infer --dataset` record their runs, and save no experiment.
        return {"dataset": None, "splits": {}, **_list_latest_runs(workdir), **stats.build_summary()}
    with open_experiment(options, stats, writes=False) as experiment:
        videos = experiment.dataset.videos
        resolved = resolve_videos(experiment, videos, read_new=False)
        stats.add_videos(videos, resolved.failed)
        counts_by_split = {}
        for split in dict.fromkeys(video.split for video in videos):
            if recordings := get_split_recordings(experiment, split):
                counts_by_split[split] = _count_recordings(experiment, recordings)
            elif experiment.dataset.is_untrimmed:
                counts_by_split[split] = _count_untrimmed_videos(experiment, split)
            else:
                counts_by_split[split] = _count_clips(experiment, resolved, split)
        cache_root = experiment.index.store.root
        return {
            "dataset": experiment.state.dataset,
            "recipe": experiment.config.recipe,
            "overrides": experiment.state.overrides,
            "splits": counts_by_split,
            "model_state": _describe_model_state(experiment, resolved),
            "cache": str(cache_root),
            "folders": {
                stage: str(cache_root / str(namespace))
                for stage, namespace in experiment.layout.namespaces.items()
                if experiment.index.get_position_masks(namespace)
            },
            **_list_latest_runs(workdir),
            **stats.build_summary(),
        }
