"""The search index: all moments of a directory in one file, so that a query opens no record. It can be rebuilt."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from cache import write_atomically
from stages.moments import Moments
from vigat.models.migrations import migrate_recipe
from vigat.settings import Recipe


@dataclass
class SearchIndex:
    recipe: Recipe  # includes the revisions of its weights
    signatures: dict[str, str | None]  # by id, each listed file's signature when it was indexed
    keys: dict[str, str]  # by id, each readable video's record key, in the order of `moments`
    failed: dict[str, str]  # by id, why a video could not be read
    offsets: np.ndarray  # video i has the moments offsets[i]:offsets[i + 1]
    moments: Moments  # of all videos, concatenated

    @classmethod
    def from_videos(
        cls,
        recipe: Recipe,
        signatures: dict[str, str | None],
        videos: Mapping[str, tuple[str, Moments]],
        failed: dict[str, str],
    ) -> Self:
        """Build an index from `videos`, which maps each id to the video's record key and moments."""
        keys = {id: key for id, (key, _) in videos.items()}
        video_moments = [moments for _, moments in videos.values()]
        offsets = np.cumsum([0, *(len(moments.points) for moments in video_moments)])
        all_moments = Moments(*map(np.concatenate, zip(*video_moments, strict=True)))
        return cls(recipe, signatures, keys, failed, offsets, all_moments)

    def split_by_video(self) -> dict[str, tuple[str, Moments]]:
        """Return the `videos` argument of `from_videos`."""
        video_arrays = zip(*(np.split(array, self.offsets[1:-1]) for array in self.moments), strict=True)
        return {id: (key, Moments(*arrays)) for (id, key), arrays in zip(self.keys.items(), video_arrays, strict=True)}

    def save(self, path: Path) -> None:
        """Write a safetensors file. The offsets are stored as "firsts", and the JSON metadata as "lists"."""
        metadata = json.dumps([self.recipe.model_dump(mode="json"), self.signatures, self.keys, self.failed]).encode()
        arrays = {**self.moments._asdict(), "firsts": self.offsets, "lists": np.frombuffer(metadata, np.uint8)}
        write_atomically(path, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Return the index stored at `path`, or None if the file is missing or corrupt."""
        with suppress(FileNotFoundError, SafetensorError, ValueError), safe_open(path, "numpy") as file:
            stored_recipe, signatures, keys, failed = json.loads(file.get_tensor("lists").tobytes())
            recipe = Recipe.model_validate(migrate_recipe(stored_recipe))
            moments = Moments(*map(file.get_tensor, Moments._fields))
            return cls(recipe, signatures, keys, failed, file.get_tensor("firsts"), moments)
        return None
