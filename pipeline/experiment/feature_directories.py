"""Import features stored in the directory layout of the paper's authors.

Each video has vit_global/<id>.npy of shape (P, D) and vit_local/<id>.npy of shape (P, K, D), for P frames, K objects
per frame and feature width D.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cache import Record, compute_fingerprint
from cache.hashing import hash_files
from cache.index import VIDEO_KEYS_TOPIC
from pipeline.experiment.feature_files import encode_file_stem, open_array
from pipeline.experiment.plan import get_scoped_name
from pipeline.experiment.session import Experiment
from vigat.errors import VideoError, VigatError

STREAM_DIRECTORIES = {"global": "vit_global", "objects": "vit_local"}
IMPORT_THREAD_COUNT = 4


@dataclass
class FeatureDirectory:
    path: Path  # the value of --features

    @cached_property
    def root(self) -> Path:
        """The directory that contains vit_global/ and vit_local/."""
        for directory in (self.path, self.path / "feats"):
            if all((directory / name).is_dir() for name in STREAM_DIRECTORIES.values()):
                return directory.resolve()
        raise VigatError(
            f"{self.path} must contain vit_global/ and vit_local/, directly or under feats/. For a directory of "
            "T×D arrays, write --features NAME=DIRECTORY --feature-step SECONDS."
        )

    @cached_property
    def stems(self) -> set[str]:
        """The file stems of the videos that have both files."""
        name_sets = (set(os.listdir(self.root / name)) for name in STREAM_DIRECTORIES.values())
        return {name.removesuffix(".npy") for name in set.intersection(*name_sets) if name.endswith(".npy")}

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """(P, K, D), from the first valid vit_local file."""
        for stem in sorted(self.stems):
            _, objects_path = self._get_paths(stem)
            with suppress(VideoError):
                shape = open_array(objects_path).shape
                if len(shape) == 3:
                    return shape
        raise VigatError(f"{self.root} has no video with a vit_global file and a frames×objects×width vit_local file.")

    def find_files(self, id: str) -> tuple[str, ...]:
        """Return the paths of a video's vit_global and vit_local files, or () if either is missing."""
        candidate_stems = (encode_file_stem(id), id, f"{id}_frames", f"v_{id}", os.path.splitext(id)[0])
        return next((self._get_paths(stem) for stem in candidate_stems if stem in self.stems), ())

    def load_records(self, paths: tuple[str, ...], metadata: dict[str, str]) -> list[Record]:
        """Return the `global` and `objects` records of the two files that `find_files` returned."""
        frame_count, _, width = self.shape
        arrays: list[np.ndarray] = []
        for path, expected_shape in zip(paths, ((frame_count, width), self.shape), strict=True):
            features = open_array(path)
            if features.shape != expected_shape:
                raise VideoError(
                    f"{path} has the shape {features.shape}, but the other files have {expected_shape}. "
                    "Extract it again."
                )
            if not (np.abs(features) <= np.finfo(np.float16).max).all():
                raise VideoError(f"{path} contains values that are not finite in float16. Extract it again.")
            arrays.append(np.array(features, np.float16))
        frame_features, object_features = arrays
        scores = np.asarray(object_features.any(-1), np.float32)  # a row of zeros is padding
        return [
            Record(list(range(frame_count)), {"features": frame_features}, metadata),
            Record(list(range(frame_count)), {"features": object_features, "scores": scores}, metadata),
        ]

    def _get_paths(self, stem: str) -> tuple[str, ...]:
        return tuple(str(self.root / name / f"{stem}.npy") for name in STREAM_DIRECTORIES.values())


def import_features(experiment: Experiment, directory: FeatureDirectory) -> None:
    """Copy the features of the experiment's videos from `directory` into the cache, keyed by the files' digests."""
    index = experiment.index
    stats = experiment.stats
    videos = experiment.dataset.videos
    paths_by_id = {video.id: directory.find_files(video.id) for video in videos}
    if not any(paths_by_id.values()):
        raise VigatError(
            f"{directory.root} has features for none of the listed videos: it has {min(directory.stems)}, and the list "
            f"has {videos[0].id}. Check --dataset."
        )
    file_hashes = hash_files(index, (path for paths in paths_by_id.values() for path in paths))
    namespaces = [experiment.layout.namespaces[stage] for stage in STREAM_DIRECTORIES]
    cached_keys = set.intersection(*(set(index.get_position_masks(namespace)) for namespace in namespaces))
    stats.add_videos(videos, {})

    def import_video(id: str) -> str | None:
        """Store a video's records unless they are cached. Return their key, or None on failure."""
        paths = paths_by_id[id]
        if not paths:
            stats.failed[id] = f"Its vit_global or vit_local file is missing from {directory.root}."
            return None
        key = "".join(compute_fingerprint(file_hashes[path].digest) for path in paths)
        try:
            if key not in cached_keys:
                records = directory.load_records(paths, {"id": id, "name": get_scoped_name(experiment, id)})
                for namespace, record in zip(namespaces, records, strict=True):
                    index.store.add_record(namespace, key, record)
        except VideoError as error:
            stats.failed[id] = str(error)
            return None
        return key

    with ThreadPoolExecutor(IMPORT_THREAD_COUNT) as executor:
        results = tqdm(executor.map(import_video, paths_by_id), "import", len(paths_by_id), unit="video", delay=1)
        keys_by_name = {get_scoped_name(experiment, id): key for id, key in zip(paths_by_id, results, strict=True)}
    index.delete_entries(VIDEO_KEYS_TOPIC, (name for name, key in keys_by_name.items() if not key))
    index.put_entries({VIDEO_KEYS_TOPIC: {name: key for name, key in keys_by_name.items() if key}})
    new_keys = {key for key in keys_by_name.values() if key} - cached_keys
    frame_count = directory.shape[0]
    index.put_cached_positions({(namespace, key): range(frame_count) for namespace in namespaces for key in new_keys})
    stats.computed.update(dict.fromkeys(STREAM_DIRECTORIES, len(new_keys) * frame_count))
