"""`export`: write every frame's features as one Zarr or HDF5 store, or as .npy files with the model."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from tqdm import tqdm

from pipeline.datasets import Video
from pipeline.experiment.dense_features import select_dense_features
from pipeline.experiment.extraction import (
    build_feature_request,
    ensure_features,
    ensure_untrimmed_features,
    get_split_videos,
)
from pipeline.experiment.feature_directories import STREAM_DIRECTORIES
from pipeline.experiment.feature_files import encode_file_stem
from pipeline.experiment.session import Experiment, open_experiment
from pipeline.experiment.store_export import StoreExport, open_writer
from pipeline.experiment.training import retry_on_damaged_record
from pipeline.experiment.untrimmed import GridVideo
from pipeline.options import Options
from pipeline.output.directory import OutputDirectory
from pipeline.run_stats import Result, RunStats
from stages.layout import CacheLayout, KeyedVideo
from vigat.errors import VigatError
from vigat.imported import unqualify_stream_name
from vigat.streams import STREAMS

type FeatureReaders = dict[str, Callable[[str], np.ndarray]]  # by video id: each returns the named stream's features


def _get_stream_directories(experiment: Experiment) -> dict[str, str]:
    """Return each exported stream's directory: for clips, that of the paper's authors."""
    if experiment.dataset.is_untrimmed and experiment.recipe.events:
        return {stream: stream for stream in experiment.recipe.events.streams}
    stages = build_feature_request(experiment, "all").stages
    return {stream: directory for stream, directory in STREAM_DIRECTORIES.items() if stream in stages}


def _extract_clips(experiment: Experiment, videos: Sequence[Video], streams: Mapping[str, str]) -> FeatureReaders:
    request = build_feature_request(experiment, "all")
    required_stages = {upstream.name for stream in streams for upstream in STREAMS[stream].list_lineage()}
    request = replace(request, stages=tuple(stage for stage in request.stages if stage in required_stages))

    def read_features(item: KeyedVideo, stream: str) -> np.ndarray:
        return experiment.layout.read_record(stream, item.key, request.list_positions(stream)).arrays["features"]

    return {id: partial(read_features, item) for id, item in ensure_features(experiment, videos, request).items()}


def _read_grid_features(layout: CacheLayout, video: GridVideo, stream: str) -> np.ndarray:
    """Return the features at every grid point of `video`."""
    records = (layout.read_record(stream, page.key, range(page.point_count or 0)) for page in video.list_pages())
    return np.concatenate([record.arrays["features"] for record in records])[video.page_rows]


def _extract_videos(experiment: Experiment, videos: Sequence[Video], streams: Mapping[str, str]) -> FeatureReaders:
    """Extract the missing features of `streams`, and return a reader for each video that did not fail."""
    if not experiment.dataset.is_untrimmed:
        return _extract_clips(experiment, videos, streams)
    grid_videos = ensure_untrimmed_features(experiment, videos, "all")
    return {id: partial(_read_grid_features, experiment.layout, video) for id, video in grid_videos.items()}


def run_export(
    options: Options,
    stats: RunStats,
    out: Path,
    split: str | None,
    store_format: str | None = None,
    streams: Sequence[str] | None = None,
    frame_count: int | None = None,
    fps: float | None = None,
) -> Result:
    """Write the features of `split` (None: every split) to `out`, extracting any that are missing."""
    if store_format is None:
        return _export_npy_files(options, stats, out, split)
    with open_experiment(options, stats) as experiment:
        features = select_dense_features(experiment, streams or (), frame_count, fps)
        with open_writer(out.resolve(), store_format) as writer:
            export = StoreExport(features, writer, split)
            video_count = retry_on_damaged_record([experiment], export.write_store)
        sampling = f"{features.frame_count} frames each" if features.frame_count else f"a row every {features.step:g} s"
        stream_names = ", ".join(map(unqualify_stream_name, features.streams))
        notice = f"Wrote {stream_names} of {video_count:,} videos to {out}, with {sampling}."
        return {**stats.build_summary(), "store": str(out.absolute()), "exported": video_count, "notice": notice}


def _export_npy_files(options: Options, stats: RunStats, out: Path, split: str | None) -> Result:
    if out.is_file():
        raise click.UsageError(f"--out {out} is a file. Give a directory, or --format hdf5.")
    with open_experiment(options, stats) as experiment:
        if experiment.recipe.imported_streams:
            raise VigatError(
                f"{experiment.workdir.path} has only imported streams, which do not fit the authors' layout. "
                f"Use --format zarr or --format hdf5, and the model at {experiment.workdir.model}."
            )
        videos = get_split_videos(experiment, split)
        directories = _get_stream_directories(experiment)
        is_untrimmed = experiment.dataset.is_untrimmed
        is_kinetics = "kinetics" in (experiment.state.dataset or "") and experiment.state.root
        suffix = "_frames" if is_kinetics and not is_untrimmed else ""
        file_names = {video.id: f"{encode_file_stem(video.id)}{suffix}.npy" for video in videos}
        listing_name = f"{split or 'videos'}.json"
        model_path = experiment.workdir.model

        outputs = OutputDirectory(out)
        outputs.check_names([listing_name, model_path.name] if model_path.exists() else [listing_name])
        outputs.check_names(f"{directory}/{name}" for directory in directories.values() for name in file_names.values())

        def export_features() -> set[str]:
            readers = _extract_videos(experiment, videos, directories)
            for id, read_features in tqdm(readers.items(), "export", unit="video", delay=1):
                for stream, directory in directories.items():
                    buffer = io.BytesIO()
                    np.save(buffer, read_features(stream).astype(np.float32))
                    outputs.write(f"{directory}/{file_names[id]}", buffer.getvalue())
            return set(readers)

        exported_ids = retry_on_damaged_record([experiment], export_features)
        listing = [
            {"id": video.id, "file": file_names[video.id], "split": video.split, "labels": video.labels}
            for video in videos
            if video.id in exported_ids
        ]
        outputs.write(listing_name, json.dumps(listing, indent=1).encode())
        if model_path.exists():
            outputs.write(model_path.name, model_path.read_bytes())
        events = experiment.recipe.events
        step_text = f", with a row every {events.step:g} s" if is_untrimmed and events else ""
        notice = f"Wrote the features of {len(exported_ids):,} videos to {out}{step_text}."
        return {**stats.build_summary(), "notice": notice}
