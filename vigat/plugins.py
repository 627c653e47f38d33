"""Loading plug-ins: a user's code, named by its import path. Only settings can allow an import; a model file cannot."""

import hashlib
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from vigat.errors import VigatError

_allowed_paths: set[str] = set()
_imported_plugins: dict[
    str, tuple[object, str]
] = {}  # by import path: the object that it named, and its source digest at that time


def is_import_path(name: str) -> bool:
    """Return whether `name` has the form module:attribute."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name))


def allow_imports(paths: Iterable[str]) -> None:
    _allowed_paths.update(paths)


def find_source_file(path: str) -> Path:
    """Import the plug-in `path` and return its module's file. Raise VigatError if it is not allowed or not found."""
    if path not in _allowed_paths:
        raise VigatError(
            f"The model needs the plug-in {path}, which is not allowed. If you trust it, install it and allow it: "
            f'--set "plugins=[{path}]", or in Python, plugins=["{path}"].'
        )
    try:
        resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise VigatError(
            f"{path} cannot be imported ({error}). Write it as module:name, and install the module or put its "
            "directory on PYTHONPATH, for any Dask workers too."
        ) from error
    return Path(import_module(path.partition(":")[0]).__file__ or "")


def compute_source_digest(path: str) -> str:
    """Return the digest of the plug-in's module source, which is part of the fingerprint of what it computes."""
    source = find_source_file(path)
    plugin = resolve_name(path)
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    previous_plugin, previous_digest = _imported_plugins.get(path, (None, digest))
    if plugin is previous_plugin and digest != previous_digest:  # the old code would run under the new fingerprint
        raise VigatError(f"{source} was edited after it was imported. Restart Python, and any Dask workers.")
    _imported_plugins[path] = plugin, digest
    return digest


def load_plugin(path: str, expected_digest: str | None) -> Any:
    """Return the object that `path` names. Raise VigatError unless its source has `expected_digest`."""
    if compute_source_digest(path) != expected_digest:
        raise VigatError(
            f"{find_source_file(path)} is not as it was when this model or run began. Restore it, or train again."
        )
    return resolve_name(path)
