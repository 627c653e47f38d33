"""Separate record keys for the videos that `frames.player_clock` or `frames.convert_primaries` changes.

Those settings are in no fingerprint, so every other video has the same records with and without them.
"""

import json
from collections.abc import Mapping

from cache import compute_fingerprint
from pipeline.experiment.file_jobs import run_file_jobs
from pipeline.experiment.session import Experiment
from stages.layout import FILE_PREFIX_LENGTH, KeyedVideo
from vigat.errors import VideoError
from vigat.video import DecoderPool
from vigat.video.timeline import Playback

TOPIC = "playback"
DEFAULT_PLAYBACK = json.dumps(Playback())
# If an unreadable file becomes readable later, its records must not get the keys of default playback.
UNREADABLE_PLAYBACK = json.dumps(Playback(delay=-1, primaries=-1))


def apply_playback_keys(
    experiment: Experiment, items: Mapping[str, KeyedVideo], read_new: bool
) -> dict[str, KeyedVideo]:
    """Return `items`, by id, with derived keys for the affected videos. With `read_new`, new files are probed."""
    settings = experiment.recipe.frames
    if not (experiment.layout.has_pixels and (settings.player_clock or settings.convert_primaries)):
        return dict(items)
    playbacks = experiment.index.get_entries(TOPIC)
    if read_new:
        paths = {item.file_prefix: item.clip.path for item in items.values() if item.clip}
        playbacks |= _probe_files(experiment, {prefix: paths[prefix] for prefix in paths if prefix not in playbacks})
    rekeyed_items = dict(items)
    for id, item in items.items():
        playback_json = playbacks.get(item.file_prefix, DEFAULT_PLAYBACK)
        if playback_json == DEFAULT_PLAYBACK:
            continue
        playback = Playback(*json.loads(playback_json)).apply_settings(
            settings.player_clock, settings.convert_primaries
        )
        if playback != Playback():
            file_key = item.file_key and _derive_key(item.file_key, playback)
            rekeyed_items[id] = item._replace(key=_derive_key(item.key, playback), file_key=file_key)
    return rekeyed_items


def _derive_key(key: str, playback: Playback) -> str:
    return key[:FILE_PREFIX_LENGTH] + compute_fingerprint([key, playback.delay != 0, playback.primaries is not None])


def _probe_files(experiment: Experiment, paths: Mapping[str, str]) -> dict[str, str]:
    """Return the playback of each file as JSON, by the prefix of its keys, and store it in the index."""
    playbacks: dict[str, str] = {}
    for results in run_file_jobs(paths, DecoderPool.submit_playback, experiment.config.compute.decode_timeout, "probe"):
        entries = {
            prefix: UNREADABLE_PLAYBACK if isinstance(playback, VideoError) else json.dumps(playback)
            for prefix, playback in results.items()
        }
        experiment.index.put_entries({TOPIC: entries})
        playbacks |= entries
    return playbacks
