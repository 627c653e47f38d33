"""How records are addressed in the cache: by a namespace for the stream's settings, and a key for the video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from cache import CacheNamespace, Record, RecordStore, compute_fingerprint
from vigat.settings import Recipe
from vigat.streams import STREAMS
from vigat.streams.stream import Stream
from vigat.temporal.grid import Grid
from vigat.video import Clip
from vigat.video.source import VideoSource

FILE_PREFIX_LENGTH = 16  # hexadecimal digits of a key


class KeyedVideo(NamedTuple):
    """A video with its cache key. It is what a worker is sent, and variables call it an item."""

    id: str
    name: str  # the id qualified by its dataset, by which the index finds the key once the file is missing
    key: str  # of its records: a hash of the content and the span
    clip: Clip | None  # None if the file is missing
    signature: str | None  # the file's stat signature when the key was computed
    file_key: str = ""  # the key of the whole file, from which its grid's keys derive
    seconds: float | None = None  # a recording's duration, if it is known
    point_count: int | None = None  # of a page of a recording's grid
    # Imported streams have no file to open, so their items have no `clip`, and carry what it would give.
    imported_clip: Clip | None = None  # the span, with the video's name as its path
    file_seconds: float | None = None  # the duration of the whole video
    files: tuple[KeyedVideo, ...] = ()  # of a joined video, as in `VideoSource.list_files`; each has its `seconds`

    @property
    def file_prefix(self) -> str:
        """The part of the key that identifies the file's content, whatever the span."""
        return self.key[:FILE_PREFIX_LENGTH]

    def select_part(self, clip: Clip) -> KeyedVideo:
        """Return a window of this video, or a page of its grid, with its own key."""
        file_key = self.file_key or self.key
        key = compute_video_key(file_key if clip.step or clip.snap else self.key, clip)
        return KeyedVideo(self.id, f"{self.name}#{clip.start}", key, self.clip and clip, self.signature, file_key)

    def list_pages(self, grid: Grid) -> list[KeyedVideo]:
        path = self.clip.path if self.clip else ""
        return [
            self.select_part(grid.make_page_clip(path, page))._replace(point_count=grid.count_page_points(page))
            for page in grid.pages
        ]


@dataclass(frozen=True, kw_only=True)
class CachedSource(VideoSource):
    """A VideoSource whose features are in the cache."""

    key: str
    item: KeyedVideo = field(compare=False)

    @classmethod
    def from_item(cls, item: KeyedVideo) -> Self:
        """If the file is missing, the source's path is the video's id, and only cached rows can be read."""
        return cls(item.clip or item.imported_clip or Clip(item.id), item.id, item.seconds, key=item.key, item=item)

    def select_part(self, clip: Clip) -> CachedSource:
        item = self.item.select_part(clip)
        is_whole_file = clip.start is None and clip.end is None
        return CachedSource(clip, self.id, self.item.file_seconds if is_whole_file else None, key=item.key, item=item)

    def list_files(self) -> list[CachedSource]:
        return [CachedSource.from_item(file) for file in self.item.files]


def compute_video_key(digest: str, clip: Clip) -> str:
    """Return the key of `clip` in a file whose content hash is `digest`."""
    if clip.step or clip.snap:
        return digest[:FILE_PREFIX_LENGTH] + compute_fingerprint(
            [digest[:32], clip.start, clip.end, clip.step, clip.snap]
        )
    if clip.start is None and clip.end is None:
        return digest[:32]
    return digest[:FILE_PREFIX_LENGTH] + compute_fingerprint([digest, clip.start, clip.end, clip.maybe_cut])


def compute_namespace(stream: Stream, recipe: Recipe) -> CacheNamespace:
    upstream = compute_namespace(stream.upstream, recipe).fingerprint if stream.upstream else None
    plugin = [recipe.own_streams[stream.name].dump_fingerprint_fields()] if stream.name in recipe.own_streams else []
    return CacheNamespace(stream.name, compute_fingerprint([stream.name, stream.settings(recipe), upstream, *plugin]))


class RecordLostError(Exception):
    """A record that the index lists is damaged or incomplete, and must be extracted again."""

    def __init__(self, root: Path, namespace: CacheNamespace, key: str) -> None:
        super().__init__(root, namespace, key)
        self.root = root
        self.namespace = namespace
        self.key = key


@dataclass(frozen=True)
class CacheLayout:
    """A record store together with the namespaces of one recipe."""

    store: RecordStore
    recipe: Recipe
    has_pixels: bool = True  # False for imported features, which have no images, times or boxes

    @cached_property
    def namespaces(self) -> dict[str, CacheNamespace]:
        names = [*STREAMS, *(stream.qualified_name for stream in self.recipe.imported_streams)]
        return {name: compute_namespace(STREAMS[name], self.recipe) for name in names}

    def read_record(self, stream: str, key: str, positions: Sequence[int]) -> Record:
        """Return rows that are expected to be cached, without computing any. Raises RecordLostError otherwise."""
        record = self.store.read_record(self.namespaces[stream], key)
        if record is None or not set(positions) <= set(record.positions):
            raise RecordLostError(self.store.root, self.namespaces[stream], key)
        return Record(list(positions), record.select_rows(positions), record.metadata)
