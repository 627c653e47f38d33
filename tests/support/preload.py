"""Start-up work that the fork server does once, so that no forked command repeats it.

Nothing here may start a thread or run a torch operation: thread pools do not survive a fork.
"""

import copy
import gc
import io
import os
import pkgutil
import sqlite3
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from matplotlib.figure import Figure
from pytest import MonkeyPatch
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

from pipeline import config
from pipeline.migrations import FIRST_RELEASE_FILE
from tests.support.cores import limit_worker_to_one_core
from tests.support.decoder_server import enable_decoder_server
from tests.support.plots import disable_plot_rendering
from tests.support.short_training import shorten_detector_training

LIBRARIES = (
    "av",
    "cli",
    "distributed",
    "h5py",
    "hypothesis.strategies",  # imported by the test modules that define `prepare` hooks
    "matplotlib.backends.backend_pdf",
    "timm",
    "torch._dynamo",
    "transformers.models.detr.modeling_detr",
    "transformers.models.resnet.modeling_resnet",
    "zarr",
)
PROJECT_ROOT = Path(__file__).parents[2]
PROJECT_PACKAGES = ("cache", "vigat", "stages", "pipeline")


def memoize_default_settings():
    """Parse the files of defaults once. A command otherwise parses pipeline.yaml and its copy, at about 0.1 s each."""
    parse_yaml = config.parse_yaml
    texts = map(config.read_text, (config.DEFAULTS_FILE, FIRST_RELEASE_FILE))  # this also loads the encoding detector
    trees_by_text = {text: parse_yaml(text, "the defaults") for text in texts}

    def parse_memoized(text, origin):
        return copy.deepcopy(trees_by_text[text]) if text in trees_by_text else parse_yaml(text, origin)

    config.parse_yaml = parse_memoized


def disable_disk_syncs():
    """Skip the syncs of files and SQLite commits. They matter after a power failure, but not after a killed process."""
    connect = sqlite3.connect

    def connect_without_sync(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA synchronous = OFF")
        return database

    os.fsync = lambda _descriptor: None
    sqlite3.connect = connect_without_sync


def import_project_modules():
    for package in PROJECT_PACKAGES:
        for module in pkgutil.walk_packages([str(PROJECT_ROOT / package)], f"{package}."):
            with suppress(ImportError):  # a command that needs the module reports the error itself
                import_module(module.name)


def warm_up_matplotlib():
    """Render one plot, which imports the PNG backend and fills the font caches."""
    figure = Figure()
    axes = figure.subplots()
    axes.plot([0, 1], label="loss")
    axes.legend()
    figure.savefig(io.BytesIO(), format="png")


gc.disable()
for library in LIBRARIES:
    with suppress(ModuleNotFoundError):  # h5py has no build for every supported Python version
        import_module(library)
memoize_default_settings()
import_project_modules()
shorten_detector_training(MonkeyPatch())
limit_worker_to_one_core(MonkeyPatch())
disable_disk_syncs()
disable_plot_rendering()
enable_decoder_server()
get_checkpoint_conversion_mapping("detr")  # its first call compiles the regular expressions of every architecture
warm_up_matplotlib()
gc.freeze()  # a collection in a child would write to, and so copy, the pages of every preloaded object
gc.enable()
