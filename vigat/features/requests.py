"""How features are requested."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from vigat.streams.stream import Arrays

type PositionsByVideo[Video] = Mapping[Video, Sequence[int]]
type FeatureRequests[Video] = Mapping[str, PositionsByVideo[Video]]
"""For each stream by name, and each video, the positions whose rows are needed."""
type Features[Video] = dict[str, dict[Video, Arrays]]
"""For each stream by name, and each video, the rows in the order requested."""


class FeatureProvider[Video](Protocol):
    """FeatureExtractor, where `Video` is a VideoSource; or training's examples in memory, where it is an index."""

    def extract(
        self, requests: FeatureRequests[Video], upcoming: FeatureRequests[Video] | None = None
    ) -> Features[Video]:
        """Return the requested rows. A video that cannot be read is omitted from every stream.

        `upcoming` is a hint of what may be requested later.
        """
        ...


def merge_positions[Video](
    requests: dict[str, dict[Video, list[int]]], stream: str, video: Video, positions: Sequence[int]
) -> None:
    """Add `positions` to `requests` in place, without duplicates."""
    if positions:
        by_video = requests.setdefault(stream, {})
        by_video[video] = list(dict.fromkeys([*by_video.get(video, ()), *positions]))
