"""The durations of an experiment's recordings, and the pages of their grids that need extraction."""

from collections.abc import Sequence

from cache.index import SECONDS_TOPIC
from pipeline.datasets import Recording, Video
from pipeline.experiment.durations import measure_durations
from pipeline.experiment.plan import ResolvedVideos, find_pending_items, get_failures_topic, resolve_videos
from pipeline.experiment.session import Experiment
from stages.extract import CacheRequest, Purpose
from stages.layout import KeyedVideo
from vigat.settings import PAGE_SIZE, Recipe
from vigat.streams.frame_change import FRAME_CHANGE, PROBES_PER_PAGE
from vigat.temporal.grid import Grid


def get_split_recordings(experiment: Experiment, split: str | None) -> list[Recording]:
    return [recording for recording in experiment.dataset.recordings if recording.is_in_split(split)]


def resolve_with_durations(experiment: Experiment, videos: Sequence[Video], read_new: bool = True) -> ResolvedVideos:
    """Return `resolve_videos`, with each item's `seconds` set to its file's duration. The index caches durations."""
    items, failed = resolve_videos(experiment, videos, read_new)
    if experiment.recipe.imported_streams:
        return _fail_incomplete_imports(experiment, ResolvedVideos(items, failed))
    cached_seconds = experiment.index.get_entries(SECONDS_TOPIC)
    seconds_by_id = {id: float(cached_seconds[item.key]) for id, item in items.items() if item.key in cached_seconds}
    unmeasured_items = [item for item in items.values() if item.id not in seconds_by_id]
    paths_by_id = {item.id: item.clip.path if item.clip else item.id for item in unmeasured_items}
    timeout = experiment.config.compute.decode_timeout
    player_clock = experiment.recipe.frames.player_clock
    durations = measure_durations(
        experiment.index, set(paths_by_id.values()), timeout, retry_failed=True, player_clock=player_clock
    )
    for id, path in paths_by_id.items():
        if path in durations.seconds:
            seconds_by_id[id] = durations.seconds[path]
        else:
            failed[id] = durations.errors.get(path, f"{path} is missing. Correct the path, or download the video.")

    cacheable_items = [item for item in unmeasured_items if item.key and item.clip]
    new_seconds = {item.key: repr(seconds_by_id[item.id]) for item in cacheable_items if item.id in seconds_by_id}
    new_failures = {item.key: failed[item.id] for item in cacheable_items if item.id in failed}
    experiment.index.put_entries({SECONDS_TOPIC: new_seconds, get_failures_topic(experiment): new_failures})
    measured_items = {id: item._replace(seconds=seconds_by_id[id]) for id, item in items.items() if id in seconds_by_id}
    return ResolvedVideos(measured_items, failed)


def _fail_incomplete_imports(experiment: Experiment, resolved: ResolvedVideos) -> ResolvedVideos:
    """Return `resolved` with each video marked as failed whose imported pages were deleted from the cache."""
    events = experiment.recipe.events
    if not events:
        return resolved
    masks = [experiment.index.get_position_masks(experiment.layout.namespaces[name]) for name in events.streams]
    failed = {
        id: f"Its imported features are missing from {experiment.index.store.root}. Run `import` again."
        for id, item in resolved.items.items()
        if item.seconds == item.file_seconds
        and any(page.key not in mask for page in item.list_pages(make_item_grid(item, events.step)) for mask in masks)
    }
    items = {id: item for id, item in resolved.items.items() if id not in failed}
    return ResolvedVideos(items, resolved.failed | failed)


def make_item_grid(item: KeyedVideo, step: float) -> Grid:
    """Return the grid of a recording, with one point every `step` seconds."""
    assert item.seconds is not None, "item must come from resolve_with_durations"
    return Grid(item.seconds, step)


def build_page_request(recipe: Recipe, purpose: Purpose, stage: str | None = None) -> CacheRequest:
    """Return the points of each page that are needed for `purpose`. Training reads the last step of events.schedule."""
    assert recipe.events
    if purpose == "all":
        probe_counts = {} if recipe.imported_streams else {FRAME_CHANGE.name: PROBES_PER_PAGE}
        return CacheRequest.for_pages(dict.fromkeys(recipe.events.streams, PAGE_SIZE) | probe_counts, stage)
    return CacheRequest.for_pages(recipe.events.schedule[-1 if purpose == "training" else 0].position_counts, stage)


def plan_grid_extraction(
    experiment: Experiment, split: str | None, stage: str | None = None, purpose: Purpose = "training"
) -> list[tuple[list[KeyedVideo], CacheRequest]]:
    """Return one job with the incomplete pages of the recordings in `split`, or no job if it has none."""
    recordings = get_split_recordings(experiment, split)
    event_settings = experiment.recipe.events
    if not (recordings and event_settings):
        return []
    videos = [recording.to_video(split) for recording in recordings]
    resolved = resolve_with_durations(experiment, videos, read_new=not experiment.options.dry_run)
    experiment.stats.add_recordings(videos, resolved.failed)
    request = build_page_request(experiment.recipe, purpose, stage)
    readable_items = [item for item in resolved.items.values() if item.id not in experiment.stats.failed]
    pages = (page for item in readable_items for page in item.list_pages(make_item_grid(item, event_settings.step)))
    return [(find_pending_items(experiment, pages, request), request)]
