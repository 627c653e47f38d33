"""Training and evaluation of each combination."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter

from pipeline.execution.cluster import Workers
from pipeline.execution.training_pool import TrainingPool
from pipeline.experiment.session import Experiment, apply_options, open_experiment
from pipeline.experiment.staleness import DETECTOR_GATE_SETTINGS
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats
from pipeline.runs.records import describe_dataset
from pipeline.runs.steps import evaluate_validation_split, extract_before_training, train_and_record
from pipeline.sweep.grid import Combination, apply_combination, format_combination, make_group_key
from pipeline.sweep.summary import read_metrics
from pipeline.sweep.workdirs import ModelPool, inherit_experiment, locate_run_workdir
from vigat.errors import VigatError

GATE_SECTIONS = ("gates", *(f"events.{name}" for name in DETECTOR_GATE_SETTINGS))  # they train no classifier

log = logging.getLogger(__name__)


@dataclass
class SweepRun:
    """One combination, and what has been done for it."""

    combination: Combination
    workdir: Workdir
    options: Options
    stats: RunStats = field(default_factory=RunStats)
    metrics: dict[str, float] = field(default_factory=dict)
    dataset_hash: str | None = None  # of the validation split
    error: str | None = None

    def describe(self) -> Result:
        """Return an entry of the result's `runs`."""
        return {
            "settings": self.combination,
            "workdir": str(self.workdir.path),
            "trained": self.stats.trained_parts,
            "metrics": self.metrics,
            "dataset_hash": self.dataset_hash,
            "error": self.error,
        }


class SweepRunner:
    """Runs combinations for the workdir `options.workdir`, whose lock the caller holds."""

    def __init__(self, options: Options, workers: Workers) -> None:
        self._options = options
        self._workers = workers
        self._parent = Workdir(options.workdir)
        self._models = ModelPool(self._parent)

    def run_combinations(self, combinations: Sequence[Combination]) -> list[SweepRun]:
        """Return each combination's run. One that fails has an `error`, and does not stop the others."""
        runs = [self._plan_run(combination) for combination in combinations]
        first_runs = {make_group_key(run.combination, GATE_SECTIONS): run for run in reversed(runs)}
        if len(first_runs) > 1 and self._workers.process_count > 1:
            self._train_concurrently(list(first_runs.values()))
        for number, run in enumerate(runs, 1):
            log.info(f"\nCombination {number} of {len(runs)}: {format_combination(run.combination)}")
            self._run_step(partial(self._train_and_evaluate, run), run)
        return runs

    def _plan_run(self, combination: Combination) -> SweepRun:
        options = apply_combination(self._options, combination)
        state = apply_options(options, self._parent.load_state())
        options = replace(options, cache=state.get_cache_root(self._parent), limit=options.limit or state.limit)
        workdir = locate_run_workdir(self._parent, options, combination)
        return SweepRun(combination, workdir, replace(options, workdir=workdir.path))

    def _train_concurrently(self, runs: Sequence[SweepRun]) -> None:
        """Train `runs` on the workers, after all extraction: loading an encoder there would draw random numbers."""
        for run in runs:
            self._run_step(extract_before_training, run)
        pool = TrainingPool(self._workers)

        def train_on_worker(experiment: Experiment) -> None:
            self._train_model(replace(experiment, training_pool=pool))

        pool.call_for_each(partial(self._run_step, train_on_worker), runs)

    def _run_step(self, step: Callable[[Experiment], None], run: SweepRun) -> None:
        """Call `step` with the experiment of `run`, unless that has failed."""
        if run.error:
            return
        run.stats.start_time = perf_counter()
        try:
            inherit_experiment(self._parent, run.workdir)
            with open_experiment(run.options, run.stats, defines_dataset=True, workers=self._workers) as experiment:
                step(replace(experiment, sweep_workdir=self._parent))
        except VigatError as error:
            run.error = str(error)
            log.warning(f"Warning: {format_combination(run.combination)} failed: {error}")

    def _train_model(self, experiment: Experiment) -> None:
        self._models.supply_model(experiment)
        try:
            train_and_record(experiment, with_gates=True)
        finally:  # the head can be reused even if the gates failed
            self._models.read_model(experiment.workdir)

    def _train_and_evaluate(self, run: SweepRun, experiment: Experiment) -> None:
        extract_before_training(experiment)
        self._train_model(experiment)
        run.metrics = read_metrics(evaluate_validation_split(experiment), experiment.dataset.is_untrimmed)
        run.dataset_hash = describe_dataset(experiment, "val")["hash"]
