"""The inputs of a workdir's last `infer` with an external model, so that `Study` can find those videos' records."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from cache import write_atomically
from pipeline.datasets import Video
from pipeline.experiment.workdir import Workdir
from vigat.errors import VigatError
from vigat.models.info import ModelInfo
from vigat.models.migrations import migrate_recipe

FILE_NAME = "last-inference.json"


class LastInference(BaseModel):
    dataset: str
    cache: Path | None  # None: within the workdir
    videos: list[Video]
    info: ModelInfo
    window: float | None
    # A file of an earlier release lacks these:
    model: Path | None = None
    recordings: list[Video] = []  # the whole files, if `videos` are spans

    def save(self, workdir: Workdir) -> None:
        content = self.model_dump(exclude={"info": {"trained_videos", "trained_spans", "gate_report"}})
        # Pydantic's JSON serializer rejects a path that is not UTF-8.
        write_atomically(workdir.predictions / FILE_NAME, json.dumps(content, default=str).encode())

    @classmethod
    def load(cls, workdir: Workdir) -> Self | None:
        path = workdir.predictions / FILE_NAME
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
            content["info"]["recipe"] = migrate_recipe(content["info"]["recipe"])
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise VigatError(f"{path} is damaged. Run `infer` on those videos again: nothing is recomputed.") from error
