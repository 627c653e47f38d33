"""Reading a bundle: a directory with a model, the pretrained weights that it needs, and a manifest of their digests.

    model.safetensors
    gated-vigat-bundle.json
    weights/<role>/<files>

A role is a recipe's section, such as `backbone`, or OPEN_VOCABULARY_ROLE.
"""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated

from pydantic import Field

from vigat.encoders.catalogue import OWLVIT, get_model_spec
from vigat.encoders.download import register_local_copy
from vigat.encoders.weights import compute_digest
from vigat.errors import VigatError
from vigat.settings import PRETRAINED_SECTIONS, Recipe, Section

BUNDLE_FORMAT_VERSION = 1
MODEL_NAME = "model.safetensors"
MANIFEST_NAME = "gated-vigat-bundle.json"
WEIGHTS_DIRECTORY = "weights"
OPEN_VOCABULARY_ROLE = "open_vocabulary_detector"
DAMAGE_REMEDY = "Copy the whole bundle again, or make a new one with `bundle`."

type FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # one path component, so it stays within the bundle


class BundledFile(Section):
    name: FileName
    size: int  # in bytes
    sha256: str


class BundledWeights(Section):
    """One pretrained model."""

    name: str
    revision: str
    weights_file: BundledFile
    other_files: list[BundledFile]  # its configuration and tokenizer


class BundleManifest(Section):
    format_version: int
    model: BundledFile
    weights: dict[FileName, BundledWeights]  # by role


@dataclass(frozen=True)
class Bundle:
    directory: Path
    manifest: BundleManifest

    def get_weights_directory(self, role: str) -> Path:
        return self.directory / WEIGHTS_DIRECTORY / role

    def verify_files(self) -> None:
        """Raise VigatError if a file is missing or differs from the manifest.

        Of a weights file, this checks only the size. Its digest takes seconds, and is checked when it is loaded.
        """
        _verify_file(self.directory, self.manifest.model)
        for role, weights in self.manifest.weights.items():
            directory = self.get_weights_directory(role)
            _verify_file(directory, weights.weights_file, with_digest=False)
            for file in weights.other_files:
                _verify_file(directory, file)

    def attach_weights(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with the path and the digest of each bundled model. Revisions that it has stay the same."""
        sections = {}
        for role in PRETRAINED_SECTIONS:
            weights = self.manifest.weights.get(role)
            settings = getattr(recipe, role)
            if not (weights and settings):
                continue
            file = weights.weights_file
            directory = self.get_weights_directory(role)
            revision = settings.revision or weights.revision
            changes = {
                "weights": str(directory if get_model_spec(settings).weights_filename else directory / file.name),
                "revision": revision,
                "sha256": None if revision == file.sha256 else settings.sha256 or file.sha256,
            }
            sections[role] = settings.model_copy(update=changes)
        return recipe.model_copy(update=sections)

    def locate_open_vocabulary_weights(self) -> Path | None:
        """Return the verified weights file of OWL-ViT, or None if the bundle has been deleted or moved."""
        directory = self.get_weights_directory(OPEN_VOCABULARY_ROLE)
        file = self.manifest.weights[OPEN_VOCABULARY_ROLE].weights_file
        if not directory.is_dir():
            return None
        _verify_file(directory, file)
        return directory / file.name


def locate_model_file(path: str | PathLike[str]) -> Path:
    """Return `path` or, if it is a directory such as a bundle or a workdir, the model file in it."""
    return Path(path, MODEL_NAME) if Path(path).is_dir() else Path(path)


def open_bundle(model_file: Path) -> Bundle | None:
    """Return the verified bundle that `model_file` is the model of, or None if it is not in a bundle.

    Any OWL-ViT in the bundle replaces the hub's, for the rest of this process.
    """
    manifest_file = model_file.parent / MANIFEST_NAME
    if model_file.name != MODEL_NAME or not manifest_file.exists():
        return None
    bundle = Bundle(model_file.parent.resolve(), _read_manifest(manifest_file))
    bundle.verify_files()
    if OPEN_VOCABULARY_ROLE in bundle.manifest.weights:
        register_local_copy(OWLVIT, bundle.locate_open_vocabulary_weights)
    return bundle


def _read_manifest(path: Path) -> BundleManifest:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > BUNDLE_FORMAT_VERSION:
            raise VigatError(f"{path.parent} was bundled by a newer gated-vigat. Upgrade to read it.")
        return BundleManifest.model_validate(content)
    except (KeyError, TypeError, ValueError) as error:
        raise VigatError(f"{path} is damaged: it is not a valid bundle manifest. {DAMAGE_REMEDY}") from error


def _verify_file(directory: Path, file: BundledFile, with_digest: bool = True) -> None:
    path = directory / file.name
    if not path.is_file():
        raise VigatError(f"{path} is missing from its bundle. {DAMAGE_REMEDY}")
    if (size := path.stat().st_size) != file.size:
        raise VigatError(f"{path} has {size:,} bytes, but had {file.size:,} when it was bundled. {DAMAGE_REMEDY}")
    if with_digest and compute_digest(path) != file.sha256:
        raise VigatError(f"{path} has changed since it was bundled: its SHA-256 differs. {DAMAGE_REMEDY}")
