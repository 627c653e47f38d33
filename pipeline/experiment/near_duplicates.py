"""Detect re-encoded copies of a video. Cached features propose candidate pairs, and thumbnails verify them."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from cache import compute_fingerprint
from cache.index import to_bitmask
from pipeline.experiment.duplicates import NEAR_DUPLICATES_TOPIC, compute_file_hashes
from pipeline.experiment.file_jobs import run_file_jobs
from pipeline.experiment.session import Experiment
from stages.layout import KeyedVideo
from vigat.encoders.text import l2_normalize
from vigat.errors import VideoError
from vigat.streams.positions import select_spaced_positions
from vigat.video import DecoderPool

THUMBNAILS_TOPIC = "thumbnails"
SEARCHES_TOPIC = "near-duplicate searches"
THUMBNAIL_SHAPE = (8, 32, 32)  # frames, height and width; in grey levels
FEATURE_FRAME_COUNT = 2  # few enough that a schedule's first step has cached them for every split
CANDIDATE_COUNT = 3  # per query video
MIN_CANDIDATE_COSINE = 0.75
MAX_DURATION_DIFFERENCE = 0.15  # seconds
# (minimum correlation of the temporal changes, maximum RMS difference in grey levels). Meeting either pair is a
# match. The second is for dark or nearly static videos, where compression noise lowers the correlation.
MATCH_LIMITS = ((0.95, 6.0), (0.75, 1.0))
QUERY_BATCH_SIZE = 256
PROGRESS_TITLE = "look for near-duplicates"


class Descriptor(NamedTuple):
    """The representation of one video for comparison: a unit feature vector or its thumbnails, and its duration."""

    values: np.ndarray
    seconds: float


def _compute_changes(thumbnails: np.ndarray) -> np.ndarray:
    """Return the frames minus their temporal mean as a unit vector, which removes a static background."""
    return l2_normalize((thumbnails - thumbnails.mean(0)).ravel())


def is_match(first: Descriptor, second: Descriptor) -> bool:
    """Return whether two videos' thumbnails show the same footage. Videos in which nothing changes never match."""
    correlation = _compute_changes(first.values) @ _compute_changes(second.values)
    difference = np.std(first.values.astype(np.float32) - second.values)
    has_same_duration = abs(first.seconds - second.seconds) <= MAX_DURATION_DIFFERENCE
    return has_same_duration and any(
        correlation >= min_correlation and difference <= max_difference
        for min_correlation, max_difference in MATCH_LIMITS
    )


def make_thumbnails(images: np.ndarray) -> np.ndarray:
    """Convert RGB images of shape (frames, H, W, 3) to greyscale thumbnails of THUMBNAIL_SHAPE."""
    grey_images = (Image.fromarray(image).convert("L") for image in images)
    return np.stack([image.resize(THUMBNAIL_SHAPE[1:], Image.Resampling.BOX) for image in grey_images])


def _read_thumbnails(experiment: Experiment, items: Sequence[KeyedVideo]) -> dict[str, Descriptor]:
    """Return the thumbnails of each item's whole file, by key, omitting unreadable files. The index caches them."""
    index = experiment.index
    paths = {
        item.file_prefix: item.clip.path
        for item in items
        if item.clip and not index.get_value(THUMBNAILS_TOPIC, item.file_prefix)
    }
    submit_job = partial(DecoderPool.sample, count=THUMBNAIL_SHAPE[0], max_side=2 * THUMBNAIL_SHAPE[1])
    for results in run_file_jobs(paths, submit_job, experiment.config.compute.decode_timeout, PROGRESS_TITLE):
        entries = {
            prefix: f"{frames.duration} {b64encode(make_thumbnails(frames.images).data).decode()}"
            for prefix, frames in results.items()
            if not isinstance(frames, VideoError)  # extraction reports it
        }
        index.put_entries({THUMBNAILS_TOPIC: entries})
    thumbnails = {}
    for item in items:
        if entry := index.get_value(THUMBNAILS_TOPIC, item.file_prefix):
            seconds, pixels = entry.split()
            values = np.frombuffer(b64decode(pixels), np.uint8).reshape(THUMBNAIL_SHAPE)
            thumbnails[item.key] = Descriptor(values, float(seconds))
    return thumbnails


def _read_features(experiment: Experiment, keys: Iterable[str], positions: Sequence[int]) -> dict[str, Descriptor]:
    """Return the concatenated `global` features at `positions`, for each key whose record has them."""
    descriptors = {}
    for key in tqdm(keys, PROGRESS_TITLE, unit="video", delay=2):
        record = experiment.index.store.read_record(experiment.layout.namespaces["global"], key)
        if record and set(positions) <= set(record.positions):
            vector = l2_normalize(l2_normalize(record.select_rows(positions)["features"]).ravel())
            descriptors[key] = Descriptor(vector, record.metadata["seconds"])
    return descriptors


def _propose_pairs(
    descriptors: Mapping[str, Descriptor], query_keys: Iterable[str], reference_keys: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yield (query, reference) keys for each query's CANDIDATE_COUNT most similar references of equal duration."""
    references = [key for key in reference_keys if key in descriptors]
    if not references:
        return
    reference_vectors = np.stack([descriptors[key].values for key in references])
    durations = np.array([descriptors[key].seconds for key in references])
    for batch in batched(filter(descriptors.__contains__, query_keys), QUERY_BATCH_SIZE, strict=False):
        query_vectors = np.stack([descriptors[key].values for key in batch])
        for key, cosines in zip(batch, query_vectors @ reference_vectors.T, strict=True):
            has_same_duration = abs(durations - descriptors[key].seconds) <= MAX_DURATION_DIFFERENCE
            rows = np.flatnonzero(has_same_duration & (cosines >= MIN_CANDIDATE_COSINE))
            nearest = [references[row] for row in rows[np.argsort(-cosines[rows])[: CANDIDATE_COUNT + 1]]]
            yield from [(key, other) for other in nearest if other != key][:CANDIDATE_COUNT]


def find_near_duplicates(
    experiment: Experiment, queries: Sequence[KeyedVideo], references: Sequence[KeyedVideo]
) -> None:
    """Record in the index which files of `queries` were encoded from a file of `references`, or the reverse.

    Clips are compared once their features are cached. Videos that a detector reads on the grid have no such
    features, and their spans may have other times in a copy, so their files are compared by thumbnails alone.
    """
    if not (experiment.layout.has_pixels and queries and references):
        return
    recipe = experiment.recipe
    namespace = experiment.layout.namespaces["global"]
    positions = select_spaced_positions(recipe.frames.count, min(FEATURE_FRAME_COUNT, recipe.schedule[0].seen))
    if recipe.events:
        queries = list({item.file_prefix: item for item in queries}.values())
        references = list({item.file_prefix: item for item in references}.values())
    else:
        masks = experiment.index.get_position_masks(namespace)
        required_mask = to_bitmask(positions)
        queries = [item for item in queries if masks.get(item.key, 0) & required_mask == required_mask]
        references = [item for item in references if masks.get(item.key, 0) & required_mask == required_mask]
    query_keys = sorted({item.key for item in queries})
    reference_keys = sorted({item.key for item in references})
    search_key = compute_fingerprint([namespace, query_keys, reference_keys])
    if not (queries and references) or experiment.index.get_value(SEARCHES_TOPIC, search_key):
        return

    items = {item.key: item for item in (*queries, *references)}
    if recipe.events:
        descriptors = {
            key: Descriptor(_compute_changes(values), seconds)
            for key, (values, seconds) in _read_thumbnails(experiment, list(items.values())).items()
        }
    else:
        descriptors = _read_features(experiment, items, positions)
    pairs = list(_propose_pairs(descriptors, query_keys, reference_keys))
    candidates = [items[key] for key in dict.fromkeys(key for pair in pairs for key in pair)]
    thumbnails = _read_thumbnails(experiment, candidates)
    file_hashes = compute_file_hashes(experiment, candidates)
    matches = [
        f"{file_hashes[first]} {file_hashes[second]}"
        for first, second in pairs
        if {first, second} <= thumbnails.keys()
        and file_hashes[first] != file_hashes[second]
        and is_match(thumbnails[first], thumbnails[second])
    ]
    experiment.index.put_entries(
        {NEAR_DUPLICATES_TOPIC: dict.fromkeys(matches, "match"), SEARCHES_TOPIC: {search_key: "done"}}
    )
