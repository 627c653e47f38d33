"""Location and verification of pretrained weights, on the model hub or on disk, at an exact revision.

A revision is a hub commit, a release of torchvision, or the SHA-256 of a local file.
"""

import hashlib
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from vigat.encoders.catalogue import RELEASED_DIGESTS, download_weights, get_model_spec, get_section_name
from vigat.encoders.device_errors import translate_device_errors
from vigat.encoders.download import DownloadError, fetch_hub_digest, find_cached_file
from vigat.errors import VigatError
from vigat.imported import REVISION_PREFIX
from vigat.plugins import is_import_path
from vigat.settings import PRETRAINED_SECTIONS, Recipe, WeightsSettings

SHA256_PATTERN = re.compile("[0-9a-f]{64}")


def get_local_file(settings: WeightsSettings) -> Path | None:
    """Return the weights file that `settings.weights` specifies, or None if the published weights are used."""
    return None if settings.weights is None else Path(settings.weights, get_model_spec(settings).weights_filename)


@contextmanager
def translate_load_errors(settings: WeightsSettings) -> Iterator[None]:
    """Raise any error from loading a model as a VigatError that names the weights file, or the device's fault.

    Other errors from a plug-in's code pass unchanged, so that they keep their traceback.
    """
    try:
        with translate_device_errors():
            yield
    except Exception as error:  # a file of the wrong format can raise any exception type
        if is_import_path(settings.name) or isinstance(error, VigatError | MemoryError):
            raise
        raise VigatError(
            f"{locate_weights(settings)[0]} does not load as {settings.name} ({textwrap.shorten(str(error), 200)}). "
            f"Check {get_section_name(settings)}.name, and copy or download the weights again."
        ) from error


def locate_weights(settings: WeightsSettings) -> tuple[Path, str]:
    """Return the weights file, which is downloaded if it is not cached, and its revision."""
    section = get_section_name(settings)
    if (settings.revision or "").startswith(REVISION_PREFIX):
        raise VigatError(
            f"This command needs the {section}, but the features or the head were imported, and may come from other "
            f"weights than {settings.name}. If the weights are the same, import them with --same-models. Otherwise, "
            "use only imported features."
        )
    if path := get_local_file(settings):
        return path, _verify_local_file(settings, path)
    if not (settings.revision and SHA256_PATTERN.fullmatch(settings.revision)):
        return _fetch_weights(settings)
    # The model was made with a local file, which may have been a copy of the hub's.
    revisions = (revision for revision, digest in RELEASED_DIGESTS.items() if settings.revision.startswith(digest))
    path, _ = _fetch_weights(settings.model_copy(update={"revision": next(revisions, None)}))
    if _get_download_digest(path) != settings.revision:
        raise VigatError(
            f"The model was made with a local file of weights that differ from the published {settings.name}. "
            f"Give that file with --set {section}.weights=PATH."
        )
    return path, settings.revision


def record_digests(recipe: Recipe) -> Recipe:
    """Return `recipe` with the SHA-256 of its downloaded weights, so that a copy can be verified offline."""
    sections = {name: getattr(recipe, name) for name in PRETRAINED_SECTIONS}
    updates = {
        name: settings.model_copy(update={"sha256": find_expected_digest(settings)})
        for name, settings in sections.items()
        if settings and settings.revision and not settings.weights and not settings.revision.startswith(REVISION_PREFIX)
    }
    return recipe.model_copy(update=updates)


def has_digest(settings: WeightsSettings, digest: str) -> bool:
    """Return whether the weights at `settings.revision` are known to have this SHA-256. The network is not used."""
    expected = find_expected_digest(settings)
    return bool(expected and digest.startswith(expected))


def _fetch_weights(settings: WeightsSettings) -> tuple[Path, str]:
    """Return the result of `download_weights`. If it fails, raise a VigatError that lists the offline alternatives."""
    section = get_section_name(settings)
    try:
        return download_weights(settings)
    except DownloadError as error:
        raise VigatError(
            f"The weights of the {section} {settings.name} are not on this machine and cannot be downloaded "
            f"({error.cause}). {error.remedy}, or copy the download cache (HF_HOME, or TORCH_HOME for fasterrcnn) "
            f"from a machine that has them, or give a copy with --set {section}.weights=PATH. For a trained model, run "
            "`bundle` on such a machine (with --explain for `explain`). "
            "See docs/machines.md, 'Weights'."
        ) from error


def _verify_local_file(settings: WeightsSettings, path: Path) -> str:
    """Return the file's revision. Raises VigatError if the file is missing, or is not of `settings.revision`."""
    if not path.is_file():
        raise VigatError(
            f"{path}: no such weights file. Restore it, or correct {get_section_name(settings)}.weights: "
            "null selects the published weights."
        )
    digest = compute_digest(path)
    if settings.revision is None or settings.revision == digest:
        return digest
    expected = find_expected_digest(settings)
    list_files = get_model_spec(settings).list_hub_files
    if expected is None and list_files:
        try:
            expected = fetch_hub_digest(list_files(settings))
        except DownloadError as error:
            raise VigatError(
                f"{path} cannot be compared with revision {settings.revision} of {settings.name}, since the hub is "
                f"unreachable ({error.cause}). {error.remedy}, or copy HF_HOME from a machine that has that revision."
            ) from None
    if not (expected and digest.startswith(expected)):
        raise VigatError(
            f"{path}: these are not the weights that the model was made with (revision {settings.revision}). "
            "Restore them."
        )
    return settings.revision


def find_expected_digest(settings: WeightsSettings) -> str | None:
    """Return the SHA-256 of the weights file at `settings.revision`, or a prefix of it, without using the network."""
    revision = settings.revision or ""
    if SHA256_PATTERN.fullmatch(revision):
        return revision
    if digest := settings.sha256 or RELEASED_DIGESTS.get(revision):
        return digest
    list_files = get_model_spec(settings).list_hub_files
    if list_files is None:
        return None
    files = list_files(settings)
    path = find_cached_file(files, files.names[-1])
    return _get_download_digest(path) if path else None


def _get_download_digest(path: Path) -> str:
    """Return a downloaded file's SHA-256. The hub's cache links each large file to a blob of that name."""
    if path.is_symlink():
        blob_name = path.readlink().name
        if SHA256_PATTERN.fullmatch(blob_name):
            return blob_name
    return compute_digest(path)


def compute_digest(path: Path) -> str:
    """Return a file's SHA-256. It is read again only after it has changed."""
    status = path.stat()
    return _hash_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=16)
def _hash_file(path: Path, file_version: object) -> str:
    """Return a file's SHA-256. `file_version` is only part of the memoisation key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
