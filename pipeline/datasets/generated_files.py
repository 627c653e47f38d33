"""Recognise the files that gated-vigat writes, so that they are never read as data, in whichever directory they are."""

import os
import re
from functools import cache
from pathlib import Path, PurePosixPath

from cache.store import CACHE_MARKER_FILE
from pipeline.annotations.names import parse_split_name
from pipeline.manifest import CLIP_NAME_PATTERN, Manifest

WORKDIR_MARKER = "writer.txt"
WORKDIR_NAMES = {
    *("experiment.json", "videos.json", "defaults.yaml", "left-out.txt", "writer.lock", WORKDIR_MARKER),
    *("model.safetensors", "held-out.safetensors", "checkpoints", "predictions", "previous", "generated-clips"),
    *("search", "loss-curves", "features", "workdir-id.txt", "runs.jsonl", "tensorboard", "joined"),
}
# A report, a comparison and a sweep.
OUTPUT_NAME_SETS = ({"index.html", "report.json"}, {"tables.md", "compare.json"}, {"tables.md", "sweep.json"})
TABLE_FILENAME = re.compile(r"table-[a-z]+(-\d+)?\.csv")  # beside tables.md
GENERATED_MEDIA_PATH = re.compile(
    r"[/\\](frames[/\\][0-9a-f]{24}\.(jpg|mp4)|pictures[/\\][\w-]+-[0-9a-f]{8}(-\d+)?\.png"
    r"|(accuracy-against-cost|picks-\d|ethogram)(-\d+)?\.png)$"
)


def find_generated_names(names: set[str]) -> set[str]:
    """Return the names to skip in a directory with the entries `names`: those of a cache, workdir or output."""
    if CACHE_MARKER_FILE in names:
        return names
    workdir_names = WORKDIR_NAMES if WORKDIR_MARKER in names else set()
    table_names = filter(TABLE_FILENAME.fullmatch, names) if "tables.md" in names else ()
    return workdir_names.union(
        table_names, *(output_names for output_names in OUTPUT_NAME_SETS if output_names <= names)
    )


def is_generated_media(path: str) -> bool:
    """Return whether `path` is named like an image or a video of a report, a comparison or a summary."""
    return bool(GENERATED_MEDIA_PATH.search(path))


def exclude_cut_clips(root: str, names: list[str]) -> list[str]:
    """Return `names`, which are video paths relative to `root`, without the clips that --cut wrote.

    A directory of clips that is itself the root, or one of its splits, is a dataset. Its clips are kept, unless the
    recordings that they were cut from are under `root` too.
    """
    read_manifest = cache(lambda directory: Manifest(Path(root, directory)))
    real_root = os.path.realpath(root)

    def is_cut_clip(name: str) -> bool:
        if not CLIP_NAME_PATTERN.fullmatch(name):
            return False
        directory = PurePosixPath(name).parent.parent
        manifest = read_manifest(directory)
        if directory.name and not parse_split_name(directory.name):
            return manifest.path.exists()
        source = manifest.sources.get(str(PurePosixPath(name).relative_to(directory)))
        return source is not None and Path(source).parent.resolve().is_relative_to(real_root)

    return [name for name in names if not is_cut_clip(name)]
