"""The result of `compare` for datasets of recordings."""

from collections.abc import Sequence

from pipeline.comparison.figures import plot_accuracy, write_accuracy_plot
from pipeline.comparison.recording_trials import RecordingTrials, run_fold_trials, run_validation_trials
from pipeline.comparison.timeline_tables import build_timeline_table
from pipeline.experiment.session import Experiment
from pipeline.output.directory import OutputDirectory
from pipeline.output.scoring import describe_encoders
from pipeline.run_stats import Result
from vigat.temporal.metrics import STRICT_IOU

METRIC_TITLE = f"F1 at {STRICT_IOU}"


def _build_tables(experiments: Sequence[Experiment], trials: RecordingTrials) -> dict[str, list[Result]]:
    """Return one table, with differences from the ungated model or from the first experiment's gated model."""
    groups = [recording.group for recording in trials.recordings]
    classes = experiments[0].dataset.classes
    if len(experiments) == 1:
        return {"gates": build_timeline_table(trials.results[0], "ungated", groups, classes)}
    results_by_method = {
        f"{experiment.options.workdir}: {method}": results
        for experiment, method_results in zip(experiments, trials.results, strict=True)
        for method, results in method_results.items()
    }
    return {"experiments": build_timeline_table(results_by_method, next(iter(results_by_method)), groups, classes)}


def _list_fold_members(trials: RecordingTrials) -> list[list[str]] | None:
    """Return the ids of each fold's held-out recordings."""
    if trials.folds is None:
        return None
    members = sorted(zip((recording.id for recording in trials.recordings), trials.folds, strict=True))
    return [[id for id, member_fold in members if member_fold == fold] for fold in sorted(set(trials.folds))]


def compare_recordings(
    experiments: Sequence[Experiment], fold_count: int | None, output_directory: OutputDirectory
) -> Result:
    """Return the pooled timeline metrics of each experiment, with and without gates, and write their plot."""
    trials = run_fold_trials(experiments, fold_count) if fold_count else run_validation_trials(experiments)
    tables = _build_tables(experiments, trials)
    [rows] = tables.values()
    fold_members = _list_fold_members(trials)
    plotted_rows = [row for row in rows if row["accuracy"] is not None]
    plot = plot_accuracy(plotted_rows, METRIC_TITLE, "gmacs_per_minute", "fraction_read")
    return {
        "by_class": rows[0]["timelines"]["by_class"],
        "warnings": experiments[0].stats.warnings,
        "evaluated": len(trials.recordings),
        "folds": len(fold_members) if fold_members else None,
        "fold_members": fold_members,
        "metric": METRIC_TITLE,
        "timelines": rows[0]["timelines"],
        "tables": tables,
        "exits": [],
        "models": {str(experiment.workdir.path): describe_encoders(experiment.recipe) for experiment in experiments},
        **write_accuracy_plot(output_directory, plot),
    }
