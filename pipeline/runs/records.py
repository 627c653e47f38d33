"""The content of a run record: what is needed to tell two runs apart, and to repeat one."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any, Literal

from cache import compute_fingerprint
from pipeline.experiment.plan import assign_video_keys
from pipeline.experiment.recordings import get_split_recordings
from pipeline.experiment.session import Experiment
from pipeline.run_stats import Result
from pipeline.runs.log import RunRecord
from stages.infer import ModelFile
from vigat import __version__
from vigat.settings import Recipe

type RunKind = Literal["train", "evaluate", "compare"]

# The distributions whose versions can change features, models or metrics.
LIBRARIES = (
    *("torch", "torchvision", "timm", "transformers", "open_clip_torch"),
    *("av", "opencv-python-headless", "numpy", "scipy", "scikit-learn"),
)
PER_FILE_KEYS = ("failed", "subtitles", "clips")  # of a result; they grow with the dataset, and are not recorded


@cache
def read_versions() -> dict[str, str]:
    versions = {"gated-vigat": __version__, "python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # another distribution provides the module
            versions[name] = metadata.version(name)
    return versions


def describe_dataset(experiment: Experiment, split: str | None) -> dict[str, Any]:
    """Return the source, size and hash of `split` (None: all splits).

    The hash covers the content and the annotations of the readable videos, and not their names or their order.
    """
    videos = [video for video in experiment.dataset.videos if split in (None, video.split)]
    recordings = get_split_recordings(experiment, split)
    all_videos = [*videos, *(recording.to_video() for recording in recordings)]
    items = assign_video_keys(experiment, all_videos, read_new=False).items
    file_keys = {id: item.file_prefix for id, item in items.items() if id not in experiment.stats.failed}
    entries = [
        repr((file_keys[video.id], video.split, video.start, video.end, sorted(video.labels)))
        for video in videos
        if video.id in file_keys
    ]
    entries += [
        repr((file_keys[recording.id], [tuple(interval) for interval in recording.split_intervals]))
        for recording in recordings
        if recording.id in file_keys
    ]
    return {
        "source": experiment.state.dataset,
        "split": split,
        "videos": len(videos),
        "failed": sum(video.id not in file_keys for video in videos),
        "hash": compute_fingerprint(sorted(entries)),
    }


def build_run_record(
    experiment: Experiment,
    kind: RunKind,
    result: Result,
    *,
    split: str | None,
    model_file: ModelFile | None,
    recipe: Recipe,
    options: dict[str, Any],
) -> RunRecord:
    """Return the record of a run. `recipe` is the model's, and `options` are those that are not settings."""
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "kind": kind,
        "workdir": str(experiment.workdir.path),
        "dataset": describe_dataset(experiment, split),
        "model": model_file and {"path": str(model_file.path), "sha256": model_file.digest},
        "overrides": experiment.state.overrides,
        "options": options,
        "settings": experiment.config.model_dump() | recipe.model_dump(),
        "versions": read_versions(),
        "metrics": {key: value for key, value in result.items() if key not in PER_FILE_KEYS},
    }
