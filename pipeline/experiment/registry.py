"""The registry of a cache: which namespaces each workdir uses, so that `clean` keeps them."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from cache import compute_fingerprint, write_atomically
from pipeline.experiment.workdir import Workdir
from stages.layout import compute_namespace
from vigat.errors import VigatError
from vigat.settings import Recipe
from vigat.streams import STREAMS

REGISTRY_DIRECTORY = "experiments"
UNSCHEDULED_STREAMS = ("objects", "flow", "places", "frame_change")  # `explain` or the gate computes these


def list_namespaces(recipe: Recipe) -> set[str]:
    """Return the namespaces that `recipe` reads, except those of unloaded plug-in streams, which `clean` skips."""
    streams = [STREAMS[name] for name in (*recipe.streams, *UNSCHEDULED_STREAMS) if name in STREAMS]
    return {str(compute_namespace(dependency, recipe)) for stream in streams for dependency in stream.list_lineage()}


def locate_entry(cache_root: Path, workdir: Workdir, purpose: list[str] | None) -> Path:
    """Return the path of a registry entry. `purpose` is None for the workdir's own experiment."""
    identity = [str(workdir.path), purpose]
    if workdir_id := workdir.read_id():
        identity.append(workdir_id)
    return cache_root / REGISTRY_DIRECTORY / f"{compute_fingerprint(identity)}.json"


class RegistryEntry(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The namespaces that one workdir uses for one purpose."""

    workdir: str
    workdir_id: str | None = None
    namespaces: list[str] = Field(validation_alias="spaces", serialization_alias="spaces")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except ValueError as error:
            raise VigatError(
                f"{path} is damaged, so the records in use are unknown. Delete it, and run `extract` in each "
                "workdir that uses this cache."
            ) from error

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.model_dump()).encode())

    @property
    def display_path(self) -> str:
        """The argument for `clean --forget`: the path, followed by the id if another workdir now has that path."""
        current_workdir = Workdir(Path(self.workdir))
        if current_workdir.path.is_dir() and current_workdir.read_id() not in (None, self.workdir_id):
            return f"{self.workdir}@{self.workdir_id or 'old'}"
        return self.workdir
