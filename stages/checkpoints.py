"""On-disk training checkpoints, which are written after each epoch and deleted once the model is saved."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from cache import compute_fingerprint, write_atomically


@dataclass(frozen=True)
class CheckpointDirectory:
    """The checkpoints of one training run, in a subdirectory of `root` named by the fingerprint of `stamp`."""

    root: Path
    stamp: dict[str, str]  # identifies the data and settings, so that a run never resumes from another's checkpoints

    def load(self, name: str) -> bytes | None:
        path = self._get_path(name)
        return path.read_bytes() if path.exists() else None

    def save(self, name: str, content: bytes) -> None:
        write_atomically(self._get_path(name), content)

    def exists(self) -> bool:
        return self._directory.exists()

    def list_names(self) -> list[str]:
        return sorted(path.stem for path in self._directory.glob("*.safetensors"))

    def clear(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    @property
    def _directory(self) -> Path:
        return self.root / compute_fingerprint(self.stamp)

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}.safetensors"
