"""The rows of chosen streams at every sampled position or grid point, for `export --format zarr|hdf5`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from pipeline.datasets import Video
from pipeline.experiment.extraction import ensure_features, extract_items
from pipeline.experiment.registry import list_namespaces
from pipeline.experiment.revisions import pin_revisions
from pipeline.experiment.session import Experiment
from pipeline.experiment.untrimmed import GridVideo, plan_page_extraction
from pipeline.experiment.work_estimate import report_work_estimate
from stages.extract import CacheRequest
from vigat.errors import VigatError
from vigat.imported import unqualify_stream_name
from vigat.settings import PAGE_SIZE, EventSettings, Recipe, Step
from vigat.streams import STREAMS
from vigat.streams.mover import MOVER_STREAM_NAMES
from vigat.streams.stream import Arrays, concatenate_arrays
from vigat.temporal.grid import group_by_page
from vigat.video.borders import to_frame_coordinates
from vigat.video.timeline import find_nearest_grid_points

CHUNK_ROW_COUNT = PAGE_SIZE
CLIP_ONLY_STREAM = "actor_motion"  # a row averages over neighbouring positions of a clip


class DenseVideo(NamedTuple):
    key: str
    points: Sequence[int]  # one for each row: the positions of a clip, or points of the file's grid
    grid_video: GridVideo | None = None


@dataclass(frozen=True)
class DenseFeatures:
    """Extracts and reads the rows of an export. `select_dense_features` creates it."""

    experiment: Experiment  # with the export's recipe
    streams: tuple[str, ...]
    frame_count: int | None  # rows per video; None: a row for each grid point
    step: float | None  # of the grid that the rows are read from; None: videos are read as clips

    @property
    def stages(self) -> tuple[str, ...]:
        """The streams to compute: the exported ones, their dependencies, and `frames` where it gives times or areas."""
        if not self.experiment.layout.has_pixels:
            return () if self.step else self.streams
        return _list_stages(self.streams)

    def extract_videos(self, videos: Sequence[Video]) -> dict[str, DenseVideo]:
        """Extract the missing rows of `videos`, and return those that did not fail, by id."""
        experiment = self.experiment
        position_count = PAGE_SIZE if self.step else experiment.recipe.frames.count
        last_step = Step.from_counts(dict.fromkeys(("global", "objects", *self.stages), position_count))
        request = CacheRequest(position_count, (last_step,), self.stages)
        if not self.step:
            items = ensure_features(experiment, videos, request)
            positions = range(position_count)
            return {id: DenseVideo(item.key, positions) for id, item in items.items()}
        grid_videos, pages = plan_page_extraction(experiment, videos, request)
        report_work_estimate(experiment, [(pages, request)])
        extract_items(experiment, pages, request)
        return {
            id: DenseVideo(video.item.key, self._select_points(video), video)
            for id, video in grid_videos.items()
            if id not in experiment.stats.failed
        }

    def read_chunks(self, video: DenseVideo, stream: str) -> Iterator[Arrays]:
        """Yield the stream's rows, CHUNK_ROW_COUNT at a time. Raises RecordLostError if a record is damaged."""
        if not video.grid_video:
            arrays = self._read_rows(stream, video.key, video.points)
            for start in range(0, len(video.points), CHUNK_ROW_COUNT):
                yield {name: array[start : start + CHUNK_ROW_COUNT] for name, array in arrays.items()}
            return
        item, grid, _ = video.grid_video
        for points in map(np.array, batched(video.points, CHUNK_ROW_COUNT, strict=False)):
            parts = [
                self._read_rows(stream, item.select_part(grid.make_page_clip("", page)).key, positions)
                for page, positions in group_by_page(points).items()
            ]
            arrays = concatenate_arrays(parts)
            arrays.setdefault("times", grid.get_center_times(points))
            yield arrays

    def _select_points(self, video: GridVideo) -> Sequence[int]:
        if not self.frame_count:
            return video.points
        return find_nearest_grid_points(
            *video.interval, self.frame_count, video.grid.duration, video.grid.step
        ).tolist()

    def _read_rows(self, stream: str, key: str, positions: Sequence[int]) -> Arrays:
        """Return a record's rows with their times, and with boxes as fractions of the whole frame."""
        layout = self.experiment.layout
        arrays = dict(layout.read_record(stream, key, positions).arrays)
        arrays.pop("previews", None)
        if not layout.has_pixels:
            return arrays
        if stream == "objects":
            arrays = layout.read_record("detect", key, positions).arrays | arrays
        if _needs_frames(stream):
            frame_rows = layout.read_record("frames", key, positions).arrays
            arrays.setdefault("times", frame_rows["times"])
            if "boxes" in arrays and "areas" in frame_rows:
                arrays["boxes"] = to_frame_coordinates(arrays["boxes"], frame_rows["areas"][0])
        return arrays


def select_dense_features(
    experiment: Experiment, stream_names: Sequence[str], frame_count: int | None, fps: float | None
) -> DenseFeatures:
    """Return the features that the options of `export` describe. Without options, they are those of the recipe."""
    recipe = experiment.recipe
    has_pixels = experiment.layout.has_pixels
    step = recipe.events.step if recipe.events else None
    if has_pixels and (frame_count or fps):
        step = 1 / fps if fps else None
    elif (fps and not (step and np.isclose(fps * step, 1))) or (
        frame_count and not step and frame_count != recipe.frames.count
    ):
        sampling = f"a row every {step:g} s" if step else f"{recipe.frames.count} frames"
        raise VigatError(
            f"{experiment.workdir.path} has imported features with {sampling}, and no others can be computed. "
            f"Omit {'--fps' if fps else '--frames'}."
        )
    streams = _select_streams(experiment, stream_names, is_on_grid=step is not None)
    if has_pixels:
        experiment = _derive_experiment(experiment, streams, frame_count, step)
    return DenseFeatures(experiment, streams, frame_count if step else experiment.recipe.frames.count, step)


def _needs_frames(stream: str) -> bool:
    """Return whether the stream's rows lack times, or have boxes that are relative to a frame's trimmed area."""
    return not STREAMS[stream].is_motion or STREAMS[stream].is_picked or stream in MOVER_STREAM_NAMES


def _list_stages(streams: Sequence[str]) -> tuple[str, ...]:
    required = {dependency.name for stream in streams for dependency in STREAMS[stream].list_lineage()}
    if any(map(_needs_frames, streams)):
        required.add("frames")
    return tuple(name for name in STREAMS if name in required)


def _select_streams(experiment: Experiment, stream_names: Sequence[str], is_on_grid: bool) -> tuple[str, ...]:
    """Return the qualified names of `stream_names`, or if that is empty, the streams that the recipe's model reads."""
    recipe = experiment.recipe
    default_streams = recipe.events.streams if recipe.events else list(recipe.schedule[-1].position_counts)
    if recipe.imported_streams:
        default_streams = [stream.qualified_name for stream in recipe.imported_streams]
    excluded_streams = {name for name in ("second", "layout") if not getattr(recipe, name)}
    if is_on_grid:
        excluded_streams.add(CLIP_ONLY_STREAM)
    candidates = STREAMS if experiment.layout.has_pixels else default_streams
    available_streams = {unqualify_stream_name(name): name for name in candidates if name not in excluded_streams}
    for name in stream_names:
        if name not in available_streams:
            cause = " at a frame rate, only with --frames" if name == CLIP_ONLY_STREAM and is_on_grid else ""
            raise VigatError(
                f"--streams {name}: {experiment.workdir.path} has no such stream{cause}. "
                f"Choose among {', '.join(available_streams)}."
            )
    selected_streams = [available_streams[name] for name in stream_names] or default_streams
    return tuple(name for name in available_streams.values() if name in selected_streams)


def _derive_recipe(recipe: Recipe, streams: Sequence[str], frame_count: int | None, step: float | None) -> Recipe:
    frames = recipe.frames.model_copy(update={"count": frame_count or recipe.frames.count})
    schedule = (Step.from_counts(dict.fromkeys(("global", *streams), frames.count)),)
    events = None
    if step:  # only the step is read
        events = EventSettings.model_construct(step=step, schedule=schedule)
    return recipe.model_copy(update={"frames": frames, "schedule": schedule, "events": events})


def _derive_experiment(
    experiment: Experiment, streams: Sequence[str], frame_count: int | None, step: float | None
) -> Experiment:
    """Return `experiment` with a recipe for the export, and protect that recipe's records from `clean`."""
    recipe = _derive_recipe(experiment.recipe, streams, frame_count, step)
    recipe = pin_revisions(recipe, experiment.index, ("global", *_list_stages(streams)))
    derived_experiment = replace(experiment, recipe=recipe, purpose=["export"])
    if not list_namespaces(recipe) <= list_namespaces(experiment.recipe):
        derived_experiment.register_namespaces()
    return derived_experiment
