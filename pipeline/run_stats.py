"""Counters, failures and warnings that a command accumulates while it runs."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from pipeline.datasets import Video
from vigat.streams import STREAMS

type Result = dict[str, Any]  # a command's result, as --json prints it

log = logging.getLogger(__name__)


@dataclass
class RunStats:
    videos: dict[str, Video] = field(default_factory=dict)  # by id
    recordings: dict[str, Video] = field(default_factory=dict)  # can fail, but only their spans count as videos
    computed: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STREAMS, 0))  # frame count by stream
    failed: dict[str, str] = field(default_factory=dict)  # failure reason by id
    max_failed: float | None = None  # allowed fraction of failed videos; None for a read-only command
    warnings: list[str] = field(default_factory=list)
    joined: dict[str, int] = field(default_factory=dict)  # the file count of each recording of new footage, by id
    unfinished: list[str] = field(default_factory=list)  # the ids of files that are still being written
    has_saved_model: bool = False
    trained_parts: list[str] = field(default_factory=list)  # of the saved model: "head", "detector" or "gates"
    interrupt_message: str = "The same command resumes."
    start_time: float = field(default_factory=perf_counter)

    def add_videos(self, videos: Iterable[Video], failed: Mapping[str, str]) -> None:
        self.videos.update({video.id: video for video in videos})
        self.failed.update(failed)

    def add_recordings(self, recordings: Iterable[Video], failed: Mapping[str, str]) -> None:
        self.recordings.update({recording.id: recording for recording in recordings})
        self.failed.update(failed)

    @property
    def has_output(self) -> bool:
        """Whether the command has saved a model or computed any features."""
        return self.has_saved_model or any(self.computed.values())

    def add_warnings(self, warnings: Iterable[str], immediately: bool = False) -> None:
        """Add `warnings` to the result, without repeats. `immediately` also logs them now, before long work starts."""
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                if immediately:
                    log.warning(f"Warning: {warning}")

    def _count_recordings(self) -> int:
        """Return the number of whole files, with unlabelled ones, or 0 if the command read no annotated recording."""
        if not self.recordings:
            return 0
        return len({video.path or video.listed_name for video in (*self.recordings.values(), *self.videos.values())})

    def build_summary(self) -> Result:
        """Return the keys that the results of all commands share."""
        failed_videos = [self.videos.get(id) or self.recordings[id] for id in self.failed]
        failed_counts = _count_by_split_and_label(failed_videos)
        total_counts = _count_by_split_and_label(self.videos.values() if failed_counts else ())
        return {
            "videos": len(self.videos),
            "recordings": self._count_recordings(),
            "failed_recordings": len(self.failed.keys() & self.recordings.keys()),
            "computed": self.computed,
            "failed": [{"id": id, "reason": reason} for id, reason in sorted(self.failed.items())],
            "failed_by_split": Counter(video.split for video in failed_videos),
            "failed_by_class": Counter(label for video in failed_videos for label in video.labels),
            "emptied_classes": [
                f"{label} ({split})"
                for (split, label), failed_count in failed_counts.items()
                if failed_count == total_counts[split, label]
            ],
            **({"joined": self.joined} if self.joined else {}),
            **({"unfinished": self.unfinished} if self.unfinished else {}),
            "warnings": self.warnings,
            "seconds": round(perf_counter() - self.start_time, 2),
        }


def _count_by_split_and_label(videos: Iterable[Video]) -> Counter[tuple[str, str]]:
    return Counter((video.split, label) for video in videos for label in video.labels)
