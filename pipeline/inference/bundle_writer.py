"""Writing a bundle, whose layout vigat/models/bundle.py describes."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cache.files import PARTIAL_SUFFIX
from pipeline.inference.required_weights import RequiredWeights
from vigat.encoders.catalogue import WEIGHTS_FILE, download_owlvit, get_model_spec
from vigat.encoders.download import DownloadError
from vigat.encoders.weights import compute_digest, find_expected_digest, locate_weights
from vigat.errors import VigatError
from vigat.models.bundle import (
    BUNDLE_FORMAT_VERSION,
    MANIFEST_NAME,
    MODEL_NAME,
    WEIGHTS_DIRECTORY,
    BundledFile,
    BundledWeights,
    BundleManifest,
)
from vigat.settings import WeightsSettings

STAGING_NAME = f".bundle{PARTIAL_SUFFIX}"
TEXT_SUFFIXES = (".json", ".txt")  # of a hub repository's configuration and tokenizer files


def write_bundle(model_file: Path, required: Sequence[RequiredWeights], output_directory: Path) -> BundleManifest:
    """Copy `model_file` and the `required` weights, which are downloaded if necessary, to `output_directory`.

    The directory must be empty or absent. It gets the model last, so an interrupted call leaves no usable bundle.
    """
    staging_directory = output_directory / STAGING_NAME
    if output_directory.exists() and any(path != staging_directory for path in output_directory.iterdir()):
        raise VigatError(f"{output_directory} is not empty, so no bundle was written. Give --out a new directory.")
    shutil.rmtree(staging_directory, ignore_errors=True)  # what a killed command left
    try:
        weights_directory = staging_directory / WEIGHTS_DIRECTORY
        weights_directory.mkdir(parents=True)
        weights = {}
        for entry in required:
            directory = weights_directory / entry.role
            if entry.settings:
                weights[entry.role] = _copy_recipe_weights(entry.settings, directory)
            else:
                weights[entry.role] = _copy_open_vocabulary_weights(entry.name, directory)
        model = _copy_file(model_file, staging_directory / MODEL_NAME)
        manifest = BundleManifest(format_version=BUNDLE_FORMAT_VERSION, model=model, weights=weights)
        (staging_directory / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=2), "utf-8")
        for name in (WEIGHTS_DIRECTORY, MANIFEST_NAME, MODEL_NAME):
            (staging_directory / name).move_into(output_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return manifest


def _copy_file(source: Path, destination: Path) -> BundledFile:
    """Copy the content of `source`, which may be a link, and return the manifest's entry for the copy."""
    destination.parent.mkdir(exist_ok=True)
    shutil.copyfile(source, destination)
    return BundledFile(name=destination.name, size=destination.stat().st_size, sha256=compute_digest(destination))


def _copy_recipe_weights(settings: WeightsSettings, directory: Path) -> BundledWeights:
    source, revision = locate_weights(settings)
    spec = get_model_spec(settings)
    other_names = spec.list_hub_files(settings).names[:-1] if spec.weights_filename and spec.list_hub_files else ()
    weights_file = _copy_file(source, directory / (spec.weights_filename or f"model{source.suffix}"))
    expected_digest = find_expected_digest(settings.model_copy(update={"revision": revision}))
    if not weights_file.sha256.startswith(expected_digest or ""):
        raise VigatError(
            f"{source} is damaged: its SHA-256 is not that of {settings.name} at revision {revision}. "
            f"Delete {source.resolve()}, and run the command again to download it."
        )
    other_files = [_copy_file(source.with_name(name), directory / name) for name in other_names]
    return BundledWeights(name=settings.name, revision=revision, weights_file=weights_file, other_files=other_files)


def _copy_open_vocabulary_weights(name: str, directory: Path) -> BundledWeights:
    """Copy OWL-ViT. No model pins its revision, so its digest identifies it."""
    try:
        source_directory = download_owlvit()
    except DownloadError as error:
        raise VigatError(f"{name} cannot be downloaded ({error.cause}). {error.remedy}, or omit --explain.") from error
    weights_file = _copy_file(source_directory / WEIGHTS_FILE, directory / WEIGHTS_FILE)
    text_files = [path for path in sorted(source_directory.glob("[!.]*")) if path.suffix in TEXT_SUFFIXES]
    other_files = [_copy_file(path, directory / path.name) for path in text_files]
    return BundledWeights(name=name, revision=weights_file.sha256, weights_file=weights_file, other_files=other_files)
