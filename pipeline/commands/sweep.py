"""`sweep`: train and score every combination of some settings' values."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pipeline.annotations.names import summarize_names
from pipeline.comparison.figures import PLOT_FILENAMES, write_accuracy_plot
from pipeline.execution.cluster import Workers
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.output.directory import OutputDirectory
from pipeline.output.predictions import format_count
from pipeline.output.result_tables import list_table_filenames, write_tables
from pipeline.output.sweep import TABLE_NAMES, build_sweep_tables, format_sweep
from pipeline.run_stats import Result, RunStats
from pipeline.sweep.grid import format_combination, list_combinations, parse_grid
from pipeline.sweep.runner import SweepRun, SweepRunner
from pipeline.sweep.summary import plot_rows, summarize_runs
from pipeline.sweep.validation import validate_combinations
from vigat.errors import VigatError

JSON_FILENAME = "sweep.json"
TRAINED_PARTS = ("head", "detector", "gates")


def _merge_stats(stats: RunStats, runs: Sequence[SweepRun]) -> None:
    """Add the counters and warnings of `runs` to `stats`. A warning that only some runs have names the first."""
    for run in runs:
        stats.add_videos(run.stats.videos.values(), run.stats.failed)
        stats.add_recordings(run.stats.recordings.values(), {})
        for stream, count in run.stats.computed.items():
            stats.computed[stream] = stats.computed.get(stream, 0) + count
        if run.stats.max_failed is not None:
            stats.max_failed = run.stats.max_failed
    for warning in dict.fromkeys(warning for run in runs for warning in run.stats.warnings):
        names = [format_combination(run.combination) for run in runs if warning in run.stats.warnings]
        others = f" and {format_count(len(names) - 1, 'other combination')}" if len(names) > 1 else ""
        stats.add_warnings([warning if len(names) == len(runs) else f"With {names[0]}{others}: {warning}"])
    if len({run.dataset_hash for run in runs if not run.error}) > 1:
        stats.add_warnings(["The runs were scored on different validation videos, so their metrics may not compare."])
    failures = [f"({format_combination(run.combination)}) {run.error}" for run in runs if run.error]
    stats.add_warnings(summarize_names("Combinations that failed, and are not in the tables", failures))


def run_sweep(options: Options, stats: RunStats, grid: Sequence[str], out: Path | None) -> Result:
    """Run every combination of the KEY=VALUES arguments in `grid`, and write the tables and the plot to `out`."""
    values_by_key = parse_grid(grid, options)
    combinations = list_combinations(values_by_key)
    validate_combinations(options, combinations)
    workdir = Workdir(options.workdir)
    outputs = OutputDirectory(out) if out else workdir.open_outputs("sweep")
    outputs.check_names([JSON_FILENAME, *list_table_filenames(TABLE_NAMES), *PLOT_FILENAMES])
    with workdir.acquire_lock(), closing(Workers(options.devices, options.scheduler)) as workers:
        runs = SweepRunner(options, workers).run_combinations(combinations)
        failure_count = sum(bool(run.error) for run in runs)
        if failure_count == len(runs):
            raise VigatError(f"Every combination failed. With {format_combination(combinations[0])}: {runs[0].error}")
        _merge_stats(stats, runs)
        run_entries = [run.describe() for run in runs]
        result: Result = {
            "grid": values_by_key,
            "rows": summarize_runs(values_by_key, run_entries),
            "runs": run_entries,
            "trained": {part: sum(run.stats.trained_parts.count(part) for run in runs) for part in TRAINED_PARTS},
            "out": str(outputs.directory),
        }
        if plot := plot_rows(result["rows"]):
            result |= write_accuracy_plot(outputs, plot)
        else:
            stats.add_warnings(["There is no plot, because the rows have no accuracy and cost metrics in common."])
            result |= {"figures": [], "figure_pdf": None}
        result["table_files"] = write_tables(outputs, build_sweep_tables(result), format_sweep(result), stats.warnings)
        result |= stats.build_summary()
        if failure_count:
            result["error"] = f"{failure_count} of {len(runs)} combinations failed. The same command retries them."
        outputs.write(JSON_FILENAME, json.dumps(result, indent=1).encode())
        return result
