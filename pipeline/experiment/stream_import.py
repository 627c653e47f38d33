"""Copy per-video features into the cache, as the pages of a grid whose step is the features' own."""

import json
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tqdm import tqdm

from cache import CacheIndex, CacheNamespace, Record, compute_fingerprint
from cache.dense.reader import DenseReader
from cache.hashing import hash_files
from pipeline.annotations.names import summarize_names
from pipeline.config import read_overrides
from pipeline.datasets import Dataset
from pipeline.experiment.dataset_loading import load_imported_dataset
from pipeline.experiment.feature_catalog import CatalogEntry, FeatureCatalog
from pipeline.experiment.feature_files import FeatureFile, StreamFiles, scan_stream_files
from pipeline.experiment.session import apply_options, load_config, open_index
from pipeline.experiment.store_import import scan_stored_stream
from pipeline.experiment.workdir import Workdir, WorkdirState
from pipeline.options import Options
from pipeline.run_stats import RunStats
from stages.layout import CacheLayout, KeyedVideo
from vigat.errors import VideoError, VigatError
from vigat.settings import PAGE_SIZE, ImportedStreamSettings
from vigat.temporal.grid import Grid

DEFAULT_POINT_COUNTS = (16, 32, 64)  # of each stream in a page, at each step of the default `events.schedule`
MAX_ROW_COUNT_DIFFERENCE = 2  # between a video's streams; flow, for example, is often one row shorter than RGB
COPY_THREAD_COUNT = 4

log = logging.getLogger(__name__)


def import_streams(
    options: Options, stats: RunStats, sources: Mapping[str, Path | DenseReader], step: float
) -> tuple[Options, FeatureCatalog]:
    """Import the listed videos from each stream's directory or store in `sources`, and save the workdir's catalog.

    The list is validated against the files' lengths before anything is copied. Returns `options` with the settings
    that the files imply, which the caller must save, and the catalog.
    """
    workdir = Workdir(options.workdir)
    with workdir.acquire_lock():
        saved_state = workdir.load_state()
        state = apply_options(options, saved_state)
        if not state.dataset:
            raise VigatError(f"{workdir.path} holds no experiment yet. Give the list of videos with --dataset.")
        # The widths are not known yet, and reading the list does not depend on them.
        provisional_options = _add_implied_settings(options, saved_state, dict.fromkeys(sources, 1), step)
        config = load_config(options, apply_options(provisional_options, saved_state))
        get_index = cache(partial(open_index, workdir, state, config, create=True))
        load_dataset = partial(load_imported_dataset, state, config, workdir, False, get_index)
        aliases = _list_video_names(load_dataset(FeatureCatalog(step=step, streams=())))

        files_by_stream = {
            name: scan_stream_files(source, aliases)
            if isinstance(source, Path)
            else scan_stored_stream(source, name, aliases)
            for name, source in sources.items()
        }
        catalog = _build_catalog(files_by_stream, step, stats)
        try:
            load_dataset(catalog)
        except VigatError as error:  # the list was valid without the lengths
            raise VigatError(
                f"{error} Durations are row counts times --feature-step ({step:g} s): check it too."
            ) from error

        widths = {stream.name: stream.width for stream in catalog.streams}
        options = _add_implied_settings(options, saved_state, widths, step)
        layout = CacheLayout(get_index().store, load_config(options, apply_options(options, saved_state)).method)
        _copy_videos(get_index(), layout, catalog, files_by_stream, stats)
        catalog.save(workdir)
    if dropped_names := [name for name in _list_saved_streams(saved_state) if name not in sources]:
        stats.add_warnings(summarize_names("Streams of the previous import, dropped from the workdir", dropped_names))
    return options, catalog


def _list_saved_streams(state: WorkdirState) -> list[str]:
    return [stream["name"] for stream in state.overrides.get("imported_streams", ())]


def _add_implied_settings(
    options: Options, saved_state: WorkdirState, widths: Mapping[str, int], step: float
) -> Options:
    """Return `options` with the streams, the step and, unless the user gave one for these streams, a schedule."""
    given_events = read_overrides(options.config, options.assignments).get("events")
    given_events = given_events if isinstance(given_events, dict) else {}
    if given_events.get("step", step) != step:
        raise VigatError(f"events.step must equal --feature-step ({step:g} s) for imported features. Omit events.step.")
    implied = {
        "imported_streams": [{"name": name, "width": widths[name]} for name in sorted(widths)],
        "events.step": step,
    }
    if "schedule" not in given_events and sorted(widths) != _list_saved_streams(saved_state):
        implied["events.schedule"] = [dict.fromkeys(widths, count) for count in DEFAULT_POINT_COUNTS]
    assignments = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in implied.items()]
    return replace(options, assignments=(*assignments, *options.assignments))


def _list_video_names(dataset: Dataset) -> dict[str, str]:
    """Map the name of each listed file to its id in the list, if that is the whole file's, or else to itself."""
    names = {video.listed_name: video.listed_name if video.start or video.end else video.id for video in dataset.videos}
    return {recording.id: recording.id for recording in dataset.recordings} | names


def _build_catalog(files_by_stream: Mapping[str, StreamFiles], step: float, stats: RunStats) -> FeatureCatalog:
    """Return the catalog of the videos whose streams have the same length, or nearly. Its keys are still empty."""
    streams = [ImportedStreamSettings(name=name, width=files.width) for name, files in sorted(files_by_stream.items())]
    catalog = FeatureCatalog(step=step, streams=tuple(streams))
    for stream, stream_files in files_by_stream.items():
        catalog.failures = stream_files.failures | catalog.failures
        transposed_names = [
            name for name, file in stream_files.files.items() if isinstance(file, FeatureFile) and file.is_transposed
        ]
        stats.add_warnings(summarize_names(f"Files of {stream} that are D×T, transposed", transposed_names))
    truncated_names = []
    for name in next(iter(files_by_stream.values())).files:
        if name in catalog.failures:
            continue
        row_counts = {stream: stream_files.files[name].row_count for stream, stream_files in files_by_stream.items()}
        difference = max(row_counts.values()) - min(row_counts.values())
        if difference > MAX_ROW_COUNT_DIFFERENCE:
            lengths = " and ".join(f"{count:,} rows of {stream}" for stream, count in row_counts.items())
            catalog.failures[name] = f"{name} has {lengths}. Extract all streams at the same time step."
            continue
        catalog.entries[name] = CatalogEntry(key="", row_count=min(row_counts.values()))
        if difference:
            truncated_names.append(name)
    for note in summarize_names("Videos whose streams differ in length, cut to the shortest", truncated_names):
        log.info(note)
    _check_has_entries(catalog)
    return catalog


def _check_has_entries(catalog: FeatureCatalog) -> None:
    if not catalog.entries:
        reason = next(iter(catalog.failures.values()))
        raise VigatError(f"None of the {len(catalog.failures):,} listed videos can be imported. {reason}")


def _copy_videos(
    index: CacheIndex,
    layout: CacheLayout,
    catalog: FeatureCatalog,
    files_by_stream: Mapping[str, StreamFiles],
    stats: RunStats,
) -> None:
    """Write the pages that the cache lacks. Set the keys in `catalog`, and move invalid videos to its failures."""
    namespaces = {stream.name: layout.namespaces[stream.qualified_name] for stream in catalog.streams}
    cached_masks = {stream: index.get_position_masks(namespace) for stream, namespace in namespaces.items()}
    files_by_name = {
        name: {stream: files_by_stream[stream].files[name] for stream in namespaces} for name in catalog.entries
    }
    all_files = (file for files in files_by_name.values() for file in files.values())
    file_hashes = hash_files(index, (file.path for file in all_files if isinstance(file, FeatureFile)))
    for name, files in files_by_name.items():
        identity = [
            (file_hashes[file.path].digest, file.is_transposed) if isinstance(file, FeatureFile) else file.digest
            for file in files.values()
        ]
        catalog.entries[name].key = compute_fingerprint(identity) + compute_fingerprint([identity, "imported"])

    def copy_video(name: str) -> dict[tuple[CacheNamespace, str], range] | VideoError:
        """Return the positions of each record that was written, or the error of an invalid file."""
        entry = catalog.entries[name]
        grid = Grid(entry.row_count * catalog.step, catalog.step)
        pages = KeyedVideo(name, name, entry.key, None, None).list_pages(grid)
        try:
            rows_by_stream = {
                stream: file.read_rows(entry.row_count)
                for stream, file in files_by_name[name].items()
                if any(page.key not in cached_masks[stream] for page in pages)
            }
        except VideoError as error:
            return error
        written_positions = {}
        for stream, rows in rows_by_stream.items():
            for page, start in zip(pages, range(0, len(rows), PAGE_SIZE), strict=True):
                page_rows = rows[start : start + PAGE_SIZE]
                positions = range(len(page_rows))
                record = Record(list(positions), {"features": page_rows}, {"id": name})
                layout.store.add_record(namespaces[stream], page.key, record)
                written_positions[namespaces[stream], page.key] = positions
        return written_positions

    new_positions: dict[tuple[CacheNamespace, str], range] = {}
    with ThreadPoolExecutor(COPY_THREAD_COUNT) as executor:
        results = executor.map(copy_video, files_by_name, buffersize=2 * COPY_THREAD_COUNT)
        progress = tqdm(results, "import", len(files_by_name), unit="video", delay=1)
        for name, result in zip(files_by_name, progress, strict=True):
            if isinstance(result, VideoError):
                del catalog.entries[name]
                catalog.failures[name] = str(result)
            else:
                new_positions |= result
    index.put_cached_positions(new_positions)
    _check_has_entries(catalog)
    for stream, namespace in namespaces.items():
        stats.computed[stream] = sum(len(rows) for (owner, _), rows in new_positions.items() if owner == namespace)
