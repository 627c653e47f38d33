"""Downloads from the model hub and from torch.hub: error messages, and removal of the partial files of a killed one."""

import errno
import logging
import re
import socket
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError

from filelock import FileLock

from vigat.errors import VigatError

TORCH_HUB_TIMEOUT = 60  # seconds without data. torch.hub sets none
MAX_HUB_TIMEOUT = 2_000_000  # seconds. httpcore2 raises OverflowError for a timeout past 2**31 ms
NETWORK_REMEDY = "Check the network and any proxy (HTTPS_PROXY), and run the command again"
STORAGE_REMEDY = "Point HF_HOME and TORCH_HOME at a writable directory with enough free space"
STORAGE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES}

log = logging.getLogger(__name__)

_local_copies: dict[str, Callable[[], Path | None]] = {}  # by repository: see `register_local_copy`


class DownloadError(VigatError):
    """A file is not in the download cache, and could not be downloaded."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"A download failed ({self.cause}). {self.remedy}."


class HubFiles(NamedTuple):
    repository: str
    names: tuple[str, ...]  # the last is the weights file
    revision: str | None = None


def _describe_cause(error: BaseException) -> str:
    """Return the cause of a failed download in a few words, without any URL: one can hold credentials."""
    from httpx2 import TransportError
    from huggingface_hub.constants import HF_HUB_OFFLINE
    from huggingface_hub.errors import LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError):
        if HF_HUB_OFFLINE:
            return "HF_HUB_OFFLINE is set"
        error = error.__cause__ or error
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP {response.status_code} {response.reason_phrase}"
    if isinstance(error, HTTPError):
        return f"HTTP {error.code} {error.reason}"
    if not isinstance(error, OSError | TransportError | RuntimeError):
        return type(error).__name__  # the error of a malformed proxy URL quotes parts of it
    return textwrap.shorten(f"{type(error).__name__}: {re.sub(r'\S*(://|@)\S*', '<URL>', str(error))}", 140)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # httpx2, hf_xet, http.client and torch.hub share no base class
        remedy = STORAGE_REMEDY if getattr(error, "errno", None) in STORAGE_ERRNOS else NETWORK_REMEDY
        raise DownloadError(_describe_cause(error), remedy) from None


@contextmanager
def _access_hub() -> Iterator[None]:
    """Translate the hub's errors, and silence its warnings, which are two lines with URLs for each retry."""
    from huggingface_hub import constants
    from huggingface_hub import logging as hub_logging

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_HUB_TIMEOUT)
    verbosity = hub_logging.get_verbosity()
    if verbosity == logging.WARNING:  # its default
        hub_logging.set_verbosity_error()
    try:
        with _translate_errors():
            yield
    finally:
        hub_logging.set_verbosity(verbosity)


def find_cached_file(files: HubFiles, name: str) -> Path | None:
    """Return the path of file `name` in the hub's cache, or None. The network is not used."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(files.repository, name, revision=files.revision)
    return Path(path) if isinstance(path, str) else None


def register_local_copy(repository: str, locate_copy: Callable[[], Path | None]) -> None:
    """Make `download_from_hub` use a local copy of `repository` in this process, unless it is given a revision.

    This is for a model that has no `weights` setting. `locate_copy` returns the weights file, or None if it is gone.
    """
    _local_copies[repository] = locate_copy


def download_from_hub(files: HubFiles) -> Path:
    """Return the path of the weights file, in a directory named for its commit. Cached files are used as they are."""
    from huggingface_hub import hf_hub_download

    locate_copy = None if files.revision else _local_copies.get(files.repository)
    if path := locate_copy and locate_copy():
        return path
    for name in files.names:
        path = find_cached_file(files, name)
        if path is None:
            log.info(f"Downloading {files.repository}/{name}")
            with _access_hub():
                path = Path(hf_hub_download(files.repository, name, revision=files.revision))
    assert path is not None
    return path


def fetch_hub_digest(files: HubFiles) -> str | None:
    """Return the SHA-256 of the weights file from the hub's metadata, without downloading the file."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    with _access_hub():
        url = hf_hub_url(files.repository, files.names[-1], revision=files.revision)
        return get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).etag


def remove_partial_hub_files(repositories: Iterable[str]) -> None:
    """Delete the partial files of killed downloads, which the hub neither resumes nor removes.

    A download in progress, by any program, holds the hub's lock for its blob, and is skipped.
    """
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.file_download import repo_folder_name

    for repository in repositories:
        directory = repo_folder_name(repo_id=repository, repo_type="model")
        for path in Path(HF_HUB_CACHE, directory, "blobs").glob("*.*.incomplete"):
            etag = path.name.partition(".")[0]
            lock = FileLock(Path(HF_HUB_CACHE, ".locks", directory, f"{etag}.lock"), timeout=0, mode=0o664)
            with suppress(OSError), lock:  # the lock is held, or the cache is read-only
                path.unlink()


def download_from_torch_hub(url: str) -> Path:
    """Return the path of `url`'s file in torch.hub's cache. A download is checked against the hash in its name."""
    from torch import hub

    path = Path(hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if path.is_file():
        return path
    # torch.hub takes no lock. With this suffix, every partial file was written under the lock below.
    staging_path = path.with_name(f"{path.name}.gated-vigat")
    with _translate_errors(), FileLock(f"{staging_path}.lock"):
        for partial_path in path.parent.glob(f"{escape(staging_path.name)}.*.partial"):
            partial_path.unlink()
        if not path.is_file():
            log.info(f"Downloading {url}")
            default_timeout = socket.getdefaulttimeout()
            socket.setdefaulttimeout(TORCH_HUB_TIMEOUT)
            try:
                hub.download_url_to_file(url, str(staging_path), hash_prefix=path.stem.rpartition("-")[2])
            finally:
                socket.setdefaulttimeout(default_timeout)
            staging_path.replace(path)
    return path
