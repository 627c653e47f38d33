"""Select the recordings that experiments have in common, and assign them to cross-validation folds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.datasets import Recording
from pipeline.datasets.groups import map_to_lowest_keys
from pipeline.experiment.duplicates import compute_file_hashes, read_canonical_hashes
from pipeline.experiment.near_duplicates import find_near_duplicates
from pipeline.experiment.session import Experiment
from stages.layout import KeyedVideo
from vigat.training.folds import assign_folds


class CommonRecording(NamedTuple):
    recording: Recording  # as the first experiment annotates it, with its group named by content
    items: tuple[KeyedVideo, ...]  # its item in each experiment


def find_common_recordings(
    experiments: Sequence[Experiment], item_maps: Sequence[Mapping[str, KeyedVideo]]
) -> list[CommonRecording]:
    """Return the recordings that are in all `item_maps`, which have each experiment's items by recording id.

    Recordings are matched by content, or by id if an experiment has imported features. Groups that contain copies of
    one file are merged. The order and the group names follow from the cache keys, so file names do not affect them.
    """
    experiment = experiments[0]
    identity_field = "id" if any(other.recipe.imported_streams for other in experiments) else "key"
    lookups = [{getattr(item, identity_field): item for item in items.values()} for items in item_maps]
    common_recordings = []
    for recording in experiment.dataset.recordings:
        item = item_maps[0].get(recording.id)
        if item and all(getattr(item, identity_field) in lookup for lookup in lookups):
            other_items = (lookup[getattr(item, identity_field)] for lookup in lookups[1:])
            common_recordings.append(CommonRecording(recording, (item, *other_items)))
    common_recordings.sort(key=lambda common: (common.items[0].key, common.recording.events))

    items = [common.items[0] for common in common_recordings]
    find_near_duplicates(experiment, items, items)
    file_hashes = compute_file_hashes(experiment, items)
    canonical_hashes = read_canonical_hashes(experiment.index)
    links = []
    for (recording, _), item in zip(common_recordings, items, strict=True):
        file_hash = file_hashes[item.key]
        links += [(item.key, f"group {recording.group}"), (item.key, canonical_hashes.get(file_hash, file_hash))]
    groups = map_to_lowest_keys(links)
    return [
        common._replace(recording=common.recording._replace(group=groups[common.items[0].key]))
        for common in common_recordings
    ]


def assign_recording_folds(recordings: Sequence[Recording], fold_count: int, seed: int) -> list[int]:
    """Return each recording's fold. A group stays in one fold, and is stratified by its rarest class.

    Recordings with no events are spread as one more class. There are fewer folds only if there are fewer groups.
    """
    rows = [(event.label, recording.group) for recording in recordings for event in recording.events]
    label_counts = Counter(label for label, _ in rows)
    rows.sort(key=lambda row: (label_counts[row[0]], row[0]))  # `assign_folds` stratifies a group by its first row
    rows += [("", recording.group) for recording in recordings if not recording.events]
    labels, groups = zip(*rows, strict=True)
    targets = np.array(labels)[:, None] == np.unique(labels)
    fold_by_group = dict(zip(groups, assign_folds(targets, groups, fold_count, seed).tolist(), strict=True))
    return [fold_by_group[recording.group] for recording in recordings]
