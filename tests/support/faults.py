"""Fault injection for forked commands, and corruption of cache records."""

import errno
import os
import sys
import time
from functools import partial
from pathlib import Path

from tests.support.commands import ForkedCommand
from tests.support.decoder_server import disable_decoder_server

PROJECT_PACKAGES = ("cache", "vigat", "stages", "pipeline")


def forbid_imports(*packages):
    """Make any import of `packages` fail. The project is unloaded, so that its top-level imports are checked too."""
    for name in list(sys.modules):
        package = name.partition(".")[0]
        if package in PROJECT_PACKAGES:
            del sys.modules[name]
        elif package in packages:
            sys.modules[name] = None


def forbid_compute_imports():
    """Make a command fail if it loads a model or starts a cluster."""
    forbid_imports("torch", "timm", "transformers", "distributed")


def inject_write_fault(pattern, first_write, fault):
    """Call `fault` before the rename that completes each write matching `pattern`, from write number `first_write`."""
    original_replace = Path.replace
    matched_targets = []

    def replace_with_fault(temporary_path, target):
        if target.match(pattern):
            matched_targets.append(target)
            if len(matched_targets) >= first_write:
                fault()
        return original_replace(temporary_path, target)

    Path.replace = replace_with_fault


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def block_forever(marker_path):
    """Create `marker_path` and never return. The sleeps are short so that the signal handlers still run."""
    marker_path.touch()
    while True:
        time.sleep(0.05)


def _prepare_blocked_command(pattern, first_write, marker_path):
    disable_decoder_server()  # so that `stop_with_signal` checks the decoders too
    inject_write_fault(pattern, first_write, partial(block_forever, marker_path))


def start_blocked_command(arguments, workdir, pattern, first_write):
    """Start a command, and return it once it is blocked in write number `first_write` of those matching `pattern`."""
    marker_path = workdir.with_name("blocked")
    marker_path.unlink(missing_ok=True)
    prepare = partial(_prepare_blocked_command, pattern, first_write, marker_path)
    command = ForkedCommand(*arguments, "--workdir", workdir, prepare=prepare)
    command.wait_until(marker_path.exists)
    return command


def corrupt_records(cache_directory, stage):
    """Truncate, empty or partly zero every record of `stage`, in rotation, and return their paths."""
    paths = sorted(cache_directory.glob(f"{stage}/*/*/*"))
    for index, path in enumerate(paths):
        content = path.read_bytes()
        first_half = content[: len(content) // 2]
        corruptions = [first_half, b"", first_half.ljust(len(content), b"\0")]
        path.write_bytes(corruptions[index % len(corruptions)])
    return paths
