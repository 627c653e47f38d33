"""Resolve `length: auto`: whether a dataset's videos are clips, or are long."""

from contextlib import suppress
from statistics import median

from pipeline.config import Config
from pipeline.datasets import Dataset
from pipeline.execution.shared_decoders import get_shared_decoders
from pipeline.experiment.dataset import make_video_clip
from pipeline.experiment.workdir import WorkdirState
from vigat.errors import VideoError

DURATION_SAMPLE_COUNT = 15  # the most videos that are measured
IS_LONG_BY_DATASET = {"minikinetics": False, "activitynet": True}  # the paper fixes the settings for its two datasets


def measure_median_seconds(dataset: Dataset, config: Config) -> float | None:
    """Return the median duration of a sample of the videos, or None if none of them is readable."""
    videos_with_files = [video for video in dataset.videos if video.path]
    sample = videos_with_files[:: len(videos_with_files) // DURATION_SAMPLE_COUNT + 1]
    durations = []
    decoders = get_shared_decoders(config.compute.decode_timeout)
    for clip in filter(None, map(make_video_clip, sample)):
        with suppress(VideoError):
            durations.append(decoders.submit_duration(clip, config.frames.player_clock).result())
    return median(durations) if durations else None


def resolve_video_length(state: WorkdirState, dataset: Dataset, config: Config) -> WorkdirState:
    """Return `state` with `long_videos` set. A dataset is measured once, so added videos do not change its kind."""
    median_seconds = state.median_seconds
    if state.long_videos is None and not (config.imported_streams or state.dataset in IS_LONG_BY_DATASET):
        median_seconds = measure_median_seconds(dataset, config)
    if dataset.recordings and config.supports_untrimmed:  # the overrides for long videos are not meant for recordings
        is_long = False
    elif median_seconds is not None:
        is_long = median_seconds > config.long_seconds
    else:  # an earlier release stored only its decision
        is_long = IS_LONG_BY_DATASET.get(str(state.dataset), bool(state.long_videos))
    return state.model_copy(update={"median_seconds": median_seconds, "long_videos": is_long})


def is_untrimmed(state: WorkdirState, dataset: Dataset, config: Config) -> bool:
    """Return whether a segment detector is learned from the video-level labels of `dataset`."""
    if dataset.recordings or state.imported_features:
        return False
    return bool(config.imported_streams) or (config.is_long and config.supports_untrimmed)
