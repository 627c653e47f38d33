"""The catalog of a workdir's imported streams: each video's cache key and length, in place of its file."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from cache import write_atomically
from pipeline.datasets import Video
from pipeline.experiment.workdir import Workdir
from vigat.errors import VigatError
from vigat.imported import NEEDS_IMPORT_MESSAGE
from vigat.settings import ImportedStreamSettings, Recipe

FILE_NAME = "imported-features.json"


class CatalogEntry(BaseModel):
    key: str  # of the whole video: a hash of its files of all streams
    row_count: int


class FeatureCatalog(BaseModel):
    """What the last `import` found. Videos are identified by `Video.listed_name`."""

    step: float  # seconds per row
    streams: tuple[ImportedStreamSettings, ...]
    entries: dict[str, CatalogEntry] = {}
    failures: dict[str, str] = {}  # why each other listed video was not imported

    @classmethod
    def load(cls, workdir: Workdir, recipe: Recipe) -> Self:
        """Return the workdir's catalog. Raise VigatError unless it has the streams and the step of `recipe`."""
        path = _locate_catalog(workdir)
        if not path.exists():
            raise VigatError(f"{workdir.path} has no imported features. {NEEDS_IMPORT_MESSAGE}")
        try:
            catalog = cls.model_validate(json.loads(path.read_bytes()))
        except ValueError as error:
            raise VigatError(f"{path} is damaged. Run `import` again.") from error
        step = recipe.events.step if recipe.events else catalog.step
        read_names = recipe.events.streams if recipe.events else recipe.streams
        required_streams = [stream for stream in recipe.imported_streams if stream.qualified_name in read_names]
        if step != catalog.step or not set(required_streams) <= set(catalog.streams):
            raise VigatError(
                f"{workdir.path} has the imported streams {_describe_streams(catalog.streams, catalog.step)}, but the "
                f"model or the settings need {_describe_streams(required_streams, step)}. "
                "Run `import` with those --features and that --feature-step."
            )
        return catalog

    def save(self, workdir: Workdir) -> None:
        # Pydantic's own JSON refuses a name that is not UTF-8.
        write_atomically(_locate_catalog(workdir), json.dumps(self.model_dump()).encode())

    def get_durations(self, videos: Iterable[Video]) -> dict[str, float]:
        """Return the seconds that the rows cover, by the path of each of `videos` that was imported."""
        return {
            video.path: entry.row_count * self.step
            for video in videos
            if video.path and (entry := self.entries.get(video.listed_name))
        }

    def get_placeholder_paths(self) -> dict[str, str]:
        """Return the path of each listed name that has no video file: the name itself.

        Spans, recordings and detections are matched by path, so each video needs one of its own.
        """
        return {name: name for name in (*self.entries, *self.failures)}

    def get_failure_reason(self, name: str) -> str:
        return self.failures.get(name, f"The features of {name} were not imported. Run `import` with this list.")


def _locate_catalog(workdir: Workdir) -> Path:
    return workdir.path / FILE_NAME


def _describe_streams(streams: Sequence[ImportedStreamSettings], step: float) -> str:
    names = " and ".join(f"{stream.name} (width {stream.width})" for stream in streams)
    return f"{names} at a step of {step:g} s"
