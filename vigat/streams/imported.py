"""A stream whose rows `import --features NAME=DIRECTORY` copied into the cache. It cannot compute any."""

from collections.abc import Sequence
from typing import Any

from vigat.encoders.pretrained import Pretrained
from vigat.errors import VigatError
from vigat.imported import NEEDS_IMPORT_MESSAGE
from vigat.settings import Recipe
from vigat.streams.batch import Frame, FrameBatch
from vigat.streams.pooling import mean
from vigat.streams.stream import Arrays, Block, Stream
from vigat.video.requests import FrameRequest


class ImportedStream(Stream):
    """`name` is from `qualify_stream_name`. Everything else about the stream is in a recipe's `imported_streams`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.blocks = (Block(name, mean),)

    def settings(self, recipe: Recipe) -> Any:
        return [stream.width for stream in recipe.imported_streams if stream.qualified_name == self.name]

    def plan_frames(self, pretrained: Pretrained, position: int, upstream: Arrays) -> FrameRequest:
        raise VigatError(NEEDS_IMPORT_MESSAGE)

    def compute(self, batch: FrameBatch, frames: Sequence[Frame], upstream: Sequence[Arrays]) -> Arrays:
        raise VigatError(NEEDS_IMPORT_MESSAGE)
