"""The handle by which features and predictions refer to a video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vigat.video.timeline import Clip


@dataclass(frozen=True)
class VideoSource:
    """A file, or a part of one. It is hashable, and equal sources share their features."""

    clip: Clip
    id: str = field(default="", compare=False)  # as the user knows the video
    duration: float | None = field(default=None, compare=False)  # in seconds, if it is known without reading the file

    def select_part(self, clip: Clip) -> VideoSource:
        """Return the source of a window of this video, or of a page of its grid."""
        return VideoSource(clip, self.id)

    def list_files(self) -> Sequence[VideoSource]:
        """Return the files of a joined video, with their durations, if its grid's rows are stored as theirs."""
        return ()


class Failure(NamedTuple):
    """The result for a video that cannot be read. The other videos of its batch are unaffected."""

    reason: str
