"""The workdir of each combination, and the reuse of one's trained model by another."""

import re
from contextlib import suppress
from pathlib import Path

from cache import compute_fingerprint, write_atomically
from pipeline.experiment import staleness
from pipeline.experiment.feature_catalog import FILE_NAME as CATALOG_FILENAME
from pipeline.experiment.session import DATASET_FIELDS, Experiment, apply_options
from pipeline.experiment.training import prepare_training_set, retry_on_damaged_record
from pipeline.experiment.training_list import select_detector_training_set
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.sweep.grid import Combination, format_combination
from vigat.errors import VigatError
from vigat.models.info import ModelInfo, read_model_info

MAX_NAME_LENGTH = 60  # characters of a combination in its directory's name


def _mirror_file(source: Path, target: Path) -> None:
    if source.exists():
        write_atomically(target, source.read_bytes())
    else:
        target.unlink(missing_ok=True)


def _copy_model(source: Workdir, target: Workdir) -> None:
    """Copy the model last. Held-out predictions have a stamp, so those of another model are never used."""
    _mirror_file(source.held_out, target.held_out)
    _mirror_file(source.model, target.model)


def locate_run_workdir(parent: Workdir, options: Options, combination: Combination) -> Workdir:
    """Return the workdir of `combination`, which `options` include. The order of the keys does not affect it."""
    state = apply_options(options, parent.load_state())
    inputs = [str(getattr(state, name)) for name in sorted(DATASET_FIELDS)]
    digest = compute_fingerprint([inputs, options.limit, state.overrides])[:8]
    label = format_combination(dict(sorted(combination.items()))).replace(", ", "_")
    stem = re.sub(r"[^A-Za-z0-9_.=]+", "-", label)[:MAX_NAME_LENGTH]
    return Workdir(parent.sweep_runs / f"{stem}-{digest}")


def inherit_experiment(parent: Workdir, workdir: Workdir) -> None:
    """Give `workdir` the state of `parent`, and its model unless it has one, so that `run` would act alike in both."""
    parent_state = parent.load_state()
    if not parent_state.dataset:
        return
    with workdir.acquire_lock():
        for source in (*parent.state_files, parent.path / CATALOG_FILENAME):
            _mirror_file(source, workdir.path / source.name)
        workdir.save_state(parent_state.model_copy(update={"cache": parent_state.get_cache_root(parent)}))
        if not workdir.model.exists():
            _copy_model(parent, workdir)


def _compute_stamp(experiment: Experiment) -> staleness.Stamp:
    if experiment.dataset.trains_detector:
        return staleness.compute_detector_stamp(experiment, select_detector_training_set(experiment))
    _, head_stamp = retry_on_damaged_record([experiment], lambda: prepare_training_set(experiment))
    return head_stamp | staleness.compute_gates_stamp(experiment)


class ModelPool:
    """The models of a workdir and of all its sweeps."""

    def __init__(self, parent: Workdir) -> None:
        self._infos: dict[Path, ModelInfo] = {}  # by workdir
        for path in (parent.path, *sorted(parent.sweep_runs.glob("*/"))):
            self.read_model(Workdir(path))

    def read_model(self, workdir: Workdir) -> None:
        """Add the current model of `workdir` to the pool, in place of its earlier one."""
        self._infos.pop(workdir.path, None)
        with suppress(VigatError):  # there is no model, or it is damaged
            info = read_model_info(workdir.model)
            self._infos[workdir.path] = info.model_copy(update={"trained_videos": [], "trained_spans": []})

    def supply_model(self, experiment: Experiment) -> None:
        """Give the experiment's workdir the model that leaves the least to train. Its features must be extracted."""
        workdir = experiment.workdir
        self.read_model(workdir)
        if workdir.path not in self._infos:
            workdir.model.unlink(missing_ok=True)  # a damaged model would stop training
        stamp = _compute_stamp(experiment)
        ranks = {}
        for path, info in self._infos.items():
            stale_parts = staleness.list_stale_parts(info, stamp)
            if stale_parts in ([], ["gates"]):
                needs_held_out = bool(stale_parts) and not Workdir(path).held_out.exists()
                ranks[path] = len(stale_parts), needs_held_out, path != workdir.path
        if ranks and (best_path := min(ranks, key=ranks.__getitem__)) != workdir.path:
            _copy_model(Workdir(best_path), workdir)
            self.read_model(workdir)
