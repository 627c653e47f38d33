"""Find the recordings among some files, and write each as a joined video."""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cache import CacheIndex, compute_fingerprint, write_atomically
from cache.hashing import store_combined_digests
from pipeline.annotations.names import summarize_names
from pipeline.archives.joining import find_recordings
from pipeline.experiment.durations import measure_files
from vigat.video import DecoderPool
from vigat.video.joined import JOINED_SUFFIX, JoinedFile, encode_joined_files
from vigat.video.timeline import FileSummary

TOPIC = "summaries"
MAX_STEM_LENGTH = 56  # characters, of up to 4 bytes each

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileJoiner:
    directory: Path  # of the joined videos
    get_index: Callable[[], CacheIndex] | None  # None: nothing is cached
    timeout: float  # of the decoder, in seconds
    player_clock: bool
    retry_failed: bool = False

    def read_summaries(self, paths: Collection[str]) -> dict[str, FileSummary]:
        """Return the summary of each readable file. A file that is gone keeps its cached one."""
        index = self.get_index() if self.get_index and paths else None
        topic = TOPIC if self.player_clock else f"{TOPIC} from the first frame"
        submit_job = partial(DecoderPool.submit_summary, player_clock=self.player_clock)
        results = measure_files(index, topic, paths, submit_job, self.timeout, self.retry_failed)
        return {path: FileSummary(*result) for path, result in results.items() if not isinstance(result, str)}

    def find_recordings(
        self, paths_by_name: Mapping[str, str], partitions: Mapping[str, Hashable] | None = None
    ) -> list[list[JoinedFile]]:
        return find_recordings(paths_by_name, self.read_summaries, partitions)

    def write_recordings(self, recordings: Sequence[Sequence[JoinedFile]]) -> list[str]:
        """Return the path of each recording's joined video, which stays the same as the recording grows."""
        paths = [write_joined_video(self.directory, files[0].path, files) for files in recordings]
        if self.get_index and recordings:
            parts = {path: [file.path for file in files] for path, files in zip(paths, recordings, strict=True)}
            store_combined_digests(self.get_index(), parts)
        description = (
            f"{sum(map(len, recordings)):,} files follow each other by the clock, and were joined as recordings"
        )
        for note in summarize_names(description, [f"{files[0].name} ({len(files):,} files)" for files in recordings]):
            log.info(f"{note}. To read each file alone, --set dataset.join_files=none.")
        return paths


def write_joined_video(directory: Path, identity: str, files: Sequence[JoinedFile]) -> str:
    """Write the list of `files` in the subdirectory for `identity`, unless it is there already. Return its path."""
    name = Path(files[0].name)
    stem = "_".join(name.with_suffix("").relative_to(name.anchor).parts)[-MAX_STEM_LENGTH:]
    path = directory / compute_fingerprint(identity) / f"{stem}{JOINED_SUFFIX}"
    content = encode_joined_files(files)
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)
    return str(path)


def remove_other_videos(directory: Path, paths: Collection[str]) -> None:
    """Delete the joined videos in `directory` that are not among `paths`."""
    names = {os.path.basename(os.path.dirname(path)) for path in paths}
    for path in directory.glob(f"*/*{JOINED_SUFFIX}"):
        if path.parent.name not in names:
            shutil.rmtree(path.parent, ignore_errors=True)
