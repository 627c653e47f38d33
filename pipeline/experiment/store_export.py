"""Write an experiment's dense features to a Zarr or HDF5 store. docs/features.md describes its content."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from pathlib import Path

from tqdm import tqdm

from cache import compute_fingerprint
from cache.backends import require_h5py
from cache.dense.reader import escape_attribute
from cache.dense.writer import FORMAT_NAME, FORMAT_VERSION, ROOT, Attributes, DenseWriter
from cache.dense.zarr_writer import open_zarr_writer
from cache.names import assign_names
from pipeline.datasets import Recording, Video
from pipeline.experiment.dense_features import DenseFeatures, DenseVideo
from pipeline.experiment.extraction import compute_cached, get_split_videos
from vigat import __version__
from vigat.errors import VigatError
from vigat.imported import unqualify_stream_name
from vigat.settings import PRETRAINED_SECTIONS

MIXED_SPLIT = "mixed"  # of a recording that has intervals in several splits


def open_writer(path: Path, store_format: str) -> AbstractContextManager[DenseWriter]:
    if store_format == "zarr":
        return open_zarr_writer(path)
    require_h5py("--format zarr")
    from cache.dense.hdf5_writer import open_hdf5_writer

    return open_hdf5_writer(path)


class StoreExport:
    """The export of `split` (None: every split) through `writer`.

    It raises VigatError on construction if the store has other settings, so before anything is computed.
    """

    def __init__(self, features: DenseFeatures, writer: DenseWriter, split: str | None) -> None:
        self._features = features
        self._writer = writer
        self._experiment = features.experiment
        dataset = self._experiment.dataset
        has_whole_recordings = bool(dataset.recordings) and not features.frame_count
        self._recordings = {recording.id: recording for recording in dataset.recordings if has_whole_recordings}
        self._videos = self._select_videos(split)
        self._class_indices = {name: index for index, name in enumerate(dataset.classes)}
        names = assign_names([unqualify_stream_name(stream) for stream in features.streams])
        self._stream_names = dict(zip(features.streams, names.values(), strict=True))
        namespaces = [str(self._experiment.layout.namespaces[stream]) for stream in features.streams]
        self._fingerprint = compute_fingerprint([namespaces, features.frame_count, features.step, split])
        stored_attributes = writer.read_attributes(ROOT)
        if stored_attributes.get("fingerprint", self._fingerprint) != self._fingerprint:
            raise VigatError(
                f"{writer.path} was not overwritten: it is an export of {', '.join(stored_attributes['streams'])} with "
                "other streams, settings, --frames, --fps or --split. Choose another --out, or delete it."
            )

    def write_store(self) -> int:
        """Extract the missing features, write the videos that the store lacks, and return the number that it lists."""
        writer = self._writer
        dense_videos = self._features.extract_videos(self._videos)
        if not dense_videos:
            reason = self._experiment.stats.failed[self._videos[0].id]
            raise VigatError(f"None of the {len(self._videos):,} videos can be exported. {reason}")
        videos = [video for video in self._videos if video.id in dense_videos]
        names = assign_names([video.id for video in self._videos], writer.path if writer.path.is_dir() else None)
        root_attributes = self._build_root_attributes()
        is_marked_incomplete = False
        for video in tqdm(videos, "export", unit="video", delay=1):
            name = names[video.id]
            dense_video = dense_videos[video.id]
            if writer.read_attributes(name).get("key") != dense_video.key:
                if not is_marked_incomplete:
                    writer.update_attributes(ROOT, root_attributes | {"complete": False})
                    is_marked_incomplete = True
                self._write_streams(name, dense_video)
            writer.update_attributes(name, self._build_video_attributes(video, dense_video))
        listing = {"ids": [names[video.id] for video in videos], "splits": [video.split for video in videos]}
        writer.update_attributes(ROOT, root_attributes | listing | {"complete": True})
        return len(videos)

    def _select_videos(self, split: str | None) -> list[Video]:
        if not self._recordings:
            videos = get_split_videos(self._experiment, split)
            # With pixels, a span is decoded as a clip. Otherwise its rows are read from its file's grid.
            return [video._replace(snap=None) if video.snap else video for video in videos]
        videos = []
        for video in self._experiment.dataset.list_grid_videos():
            recording = self._recordings.get(video.id)
            splits = {interval.split for interval in recording.split_intervals} if recording else {video.split}
            if split is None or split in splits:
                videos.append(video._replace(split=MIXED_SPLIT) if len(splits) > 1 else video)
        return videos or get_split_videos(self._experiment, split)  # which raises, with the names of the splits

    def _write_streams(self, name: str, video: DenseVideo) -> None:
        """Write the arrays of a video. It has no `key` meanwhile, so an interrupted write is repeated."""
        self._writer.update_attributes(name, {"key": ""})
        for stream, stream_name in self._stream_names.items():
            chunks = self._features.read_chunks(video, stream)
            self._writer.write_arrays(f"{name}/{stream_name}", len(video.points), chunks)

    def _build_root_attributes(self) -> Attributes:
        experiment = self._experiment
        features = self._features
        detector_classes = []
        if "detect" in features.stages:
            key = f"classes of {experiment.layout.namespaces['detect']}"
            detector_classes = compute_cached(experiment, key, attrgetter("detector.names"))
        sections = {"frames", "objects", *PRETRAINED_SECTIONS} if experiment.layout.has_pixels else set()
        return {
            "format": FORMAT_NAME,
            "format_version": FORMAT_VERSION,
            "written_by": f"gated-vigat {__version__}",
            "fingerprint": self._fingerprint,
            "recipe": experiment.config.recipe,
            "settings": json.dumps(experiment.recipe.model_dump(include=sections)),
            "streams": list(self._stream_names.values()),
            **({"frame_count": features.frame_count} if features.frame_count else {"step": features.step}),
            "classes": list(map(escape_attribute, experiment.dataset.classes)),
            "multilabel": experiment.dataset.multilabel,
            "detector_classes": list(detector_classes),
        }

    def _build_video_attributes(self, video: Video, dense_video: DenseVideo) -> Attributes:
        recording = self._recordings.get(video.id)
        labels: Sequence[str] = sorted({event.label for event in recording.events}) if recording else video.labels
        attributes = {
            "id": escape_attribute(video.id),
            "key": dense_video.key,
            "split": video.split,
            "group": escape_attribute(video.group),
            "labels": list(map(escape_attribute, labels)),
            "label_indices": [self._class_indices.get(label, -1) for label in labels],
        }
        if recording and dense_video.grid_video:
            attributes |= _build_recording_attributes(recording, dense_video.grid_video.grid.duration)
        return attributes


def _build_recording_attributes(recording: Recording, duration: float) -> Attributes:
    intervals = recording.split_intervals
    return {
        "event_labels": [escape_attribute(event.label) for event in recording.events],
        "event_starts": [float(event.start) for event in recording.events],
        "event_ends": [float(min(event.end, duration)) for event in recording.events],
        "interval_splits": [interval.split for interval in intervals],
        "interval_starts": [float(interval.start) for interval in intervals],
        "interval_ends": [float(min(interval.end, duration)) for interval in intervals],
        "fully_annotated": recording.is_fully_annotated,
    }
