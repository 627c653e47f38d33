"""The `compare` command."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.comparison.figures import PLOT_FILENAMES, plot_accuracy, plot_selected_frames, write_accuracy_plot
from pipeline.comparison.methods import MethodPrediction, MethodResult, Trial
from pipeline.comparison.recording_trials import join_workdir_paths
from pipeline.comparison.recordings import compare_recordings
from pipeline.comparison.statistics import Scorer
from pipeline.comparison.trials import (
    build_video_examples,
    expand_to_all_frames,
    iter_fold_trials,
    load_validation_trial,
)
from pipeline.comparison.untrimmed_trials import cross_validate_videos, predict_validation_videos
from pipeline.comparison.videos import (
    ComparisonRequest,
    extract_evaluation_videos,
    find_common_videos,
    select_evaluation_videos,
)
from pipeline.datasets import Video
from pipeline.experiment import diagnostics
from pipeline.experiment.session import Experiment, has_clip_classifier, open_experiment
from pipeline.experiment.training import retry_on_damaged_record
from pipeline.options import Options
from pipeline.output import tables as text
from pipeline.output.comparison import TABLE_NAMES, build_comparison_tables, format_comparison
from pipeline.output.directory import OutputDirectory
from pipeline.output.result_tables import list_table_filenames, write_tables
from pipeline.output.scoring import describe_encoders
from pipeline.run_stats import Result, RunStats
from pipeline.runs.log import append_record
from pipeline.runs.records import build_run_record
from stages.infer import ModelFile
from stages.layout import KeyedVideo
from vigat.errors import VigatError
from vigat.settings import Step
from vigat.training.folds import assign_folds
from vigat.training.metrics import encode_targets

type PredictionTables = dict[str, dict[str, list[MethodPrediction]]]
"""The prediction for each video, by table name and then by method name."""

ALL_TABLES = ("gates", "branches", "policies")  # the default of --table
JSON_FILENAME = "compare.json"
SELECTION_FILENAMES = ("picks-1.png", "picks-2.png", "picks-3.png")
BUDGET_FRACTIONS = (0.1, 0.3, 0.6)  # default budgets, interpolated between the costs of the first and the last step


def _collect_predictions(
    trials: Iterable[Trial], evaluate_trial: Callable[[Trial], Mapping[str, Iterable[MethodResult]]]
) -> PredictionTables:
    """Merge each method's predictions from all `trials`, in the order of the video indices."""
    tables: dict[str, dict[str, dict[int, MethodPrediction]]] = defaultdict(lambda: defaultdict(dict))
    for trial in trials:
        for table, results in evaluate_trial(trial).items():
            for method, predictions in results:
                tables[table][method].update(zip(trial.test.ids.tolist(), predictions, strict=True))
    return {
        table: {method: [by_index[index] for index in sorted(by_index)] for method, by_index in methods.items()}
        for table, methods in tables.items()
    }


def _compute_default_budgets(trial: Trial, schedule: Sequence[Step]) -> list[float]:
    """Return the GMACs at each of BUDGET_FRACTIONS, to two significant digits."""
    cost_range = [trial.build_prediction(np.empty(0), step).gmacs or 0 for step in (schedule[0], schedule[-1])]
    return [float(f"{np.interp(fraction, (0, 1), cost_range):.2g}") for fraction in BUDGET_FRACTIONS]


def _evaluate_experiment(
    experiment: Experiment,
    videos: Sequence[Video],
    keyed_videos: Sequence[KeyedVideo],
    folds: np.ndarray | None,
    request: ComparisonRequest,
) -> PredictionTables:
    """Return the predictions for `request.tables`. The gates table is always included, with at least its main rows."""
    if experiment.dataset.is_untrimmed:
        if folds is None:
            return {"gates": predict_validation_videos(experiment, keyed_videos)}
        return {"gates": cross_validate_videos(experiment, videos, keyed_videos, folds)}
    examples = build_video_examples(experiment, videos, keyed_videos)
    recipe = experiment.recipe
    last_step_frames = recipe.schedule[-1].examined or recipe.schedule[-1].seen
    frame_budgets = request.frames or sorted({max(1, round(last_step_frames * thirds / 3)) for thirds in (1, 2, 3)})
    if not 1 <= min(frame_budgets) <= max(frame_budgets) <= recipe.frames.count:
        raise VigatError(
            f"--frames is {','.join(map(str, frame_budgets))}, but each value must be between 1 and frames.count, "
            f"which is {recipe.frames.count}."
        )

    def evaluate_trial(trial: Trial) -> dict[str, Iterable[MethodResult]]:
        if request.budgets and not (trial.held_out and trial.metadata.costs):
            reason = "Its gates have no held-out predictions: run `train-gates --max-drop 0.5` there."
            if not trial.metadata.costs:
                reason = "The cost of imported features is not known."
            experiment.stats.add_warnings([f"{experiment.workdir.path} has no rows for --budgets. {reason}"])
        if "gates" in request.tables:
            gate_results = trial.evaluate_gates(request.budgets or _compute_default_budgets(trial, recipe.schedule))
        else:
            gate_results = trial.evaluate_budgets(request.budgets or ())
        results = {
            "gates": gate_results,
            "branches": trial.evaluate_branches() if recipe.uses_objects else (),
            "policies": trial.evaluate_policies(
                expand_to_all_frames(experiment, trial.test, keyed_videos), frame_budgets
            ),
        }
        return {table: results[table] for table in results if table in ("gates", *request.tables)}

    if folds is None:
        return _collect_predictions([load_validation_trial(experiment, examples)], evaluate_trial)
    return _collect_predictions(iter_fold_trials(experiment, examples, folds, request.per_class), evaluate_trial)


def _write_selection_plots(
    experiment: Experiment,
    keyed_videos: Sequence[KeyedVideo],
    policy_table: Mapping[str, list[MethodPrediction]],
    output_directory: OutputDirectory,
) -> list[str]:
    """Plot the frames that each policy selects from the first videos at the middle budget, and return the paths."""
    budgets = list(dict.fromkeys(method.rpartition(" @ ")[2] for method in policy_table))
    middle_budget = budgets[len(budgets) // 2]
    methods = [method for method in policy_table if method.endswith(f" @ {middle_budget}")]
    paths = []
    for index, (video, filename) in enumerate(zip(keyed_videos, SELECTION_FILENAMES, strict=False)):
        record = experiment.layout.read_record("frames", video.key, range(experiment.recipe.frames.count))
        positions_by_method = {method: policy_table[method][index].selected_positions for method in methods}
        png = plot_selected_frames(text.escape_unprintable(video.id), record.arrays["previews"], positions_by_method)
        paths.append(str(output_directory.write(filename, png)))
    return paths


def _score_tables(
    scorer: Scorer, experiments: Sequence[Experiment], predictions: Sequence[PredictionTables]
) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of each table. `predictions` has an entry for each of `experiments`.

    Differences are from the ungated model or, with several experiments, from the first one's gated model.
    """
    main_methods = predictions[0]["gates"]
    if len(experiments) == 1:
        return {
            table: scorer.build_table(methods, main_methods["ungated"]) for table, methods in predictions[0].items()
        }
    all_methods = {
        f"{experiment.options.workdir}: {method}": method_predictions
        for experiment, tables in zip(experiments, predictions, strict=True)
        for method, method_predictions in tables["gates"].items()
    }
    return {"experiments": scorer.build_table(all_methods, main_methods["gated"])}


def _compare_video_labels(
    experiments: Sequence[Experiment], request: ComparisonRequest, output_directory: OutputDirectory
) -> Result:
    video_lists = [select_evaluation_videos(experiment, request) for experiment in experiments]
    extracted_videos = [
        extract_evaluation_videos(experiment, videos, request)
        for experiment, videos in zip(experiments, video_lists, strict=True)
    ]
    first_experiment = experiments[0]
    dataset = first_experiment.dataset
    videos = find_common_videos(experiments, extracted_videos)
    keys = [extracted_videos[0][video.id].key for video in videos]
    groups = [video.group for video in videos]
    targets = encode_targets([video.labels for video in videos], dataset.classes)
    folds = assign_folds(targets, groups, request.folds, first_experiment.recipe.seed) if request.folds else None

    predictions = []
    selection_plots = []
    for experiment, video_by_id in zip(experiments, extracted_videos, strict=True):
        video_by_key = {video.key: video for video in video_by_id.values()}
        keyed_videos = [video_by_key[key] for key in keys]
        predictions.append(_evaluate_experiment(experiment, videos, keyed_videos, folds, request))
        if "policies" in request.tables and experiment.layout.has_pixels:
            policy_table = predictions[-1]["policies"]
            selection_plots = _write_selection_plots(experiment, keyed_videos, policy_table, output_directory)

    scorer = Scorer(targets, groups, dataset.classes, dataset.multilabel)
    tables = _score_tables(scorer, experiments, predictions)
    metric = "mAP" if dataset.multilabel else "top-1"
    plotted_rows = [row for table, rows in tables.items() if table != "branches" for row in rows]
    frame_count_key = "mean_global_frames" if dataset.is_untrimmed else "mean_object_frames"
    plot = plot_accuracy(plotted_rows, metric, "gmacs_per_video", frame_count_key)
    plot_paths = write_accuracy_plot(output_directory, plot)
    gated_predictions = predictions[0]["gates"]["gated"]
    class_rows = scorer.score_classes(gated_predictions)["by_class"]
    first_experiment.stats.add_warnings(diagnostics.describe_class_coverage(class_rows, dataset.classes))
    return {
        "by_class": class_rows,
        "warnings": first_experiment.stats.warnings,
        "evaluated": len(videos),
        "folds": request.folds,
        "metric": metric,
        "tables": tables,
        "exits": scorer.build_exit_table(gated_predictions)
        if len(experiments) == 1 and not dataset.is_untrimmed
        else [],
        "models": {str(experiment.workdir.path): describe_encoders(experiment.recipe) for experiment in experiments},
        **plot_paths,
        "figures": [*plot_paths["figures"], *selection_plots],
    }


def _compares_timelines(experiments: Sequence[Experiment], request: ComparisonRequest) -> bool:
    """Return whether events are scored. Models of earlier releases classify a recording's spans as clips."""
    if not any(experiment.dataset.recordings for experiment in experiments):
        return False
    if not request.folds and all(has_clip_classifier(experiment.workdir) for experiment in experiments):
        return False
    if clip_experiments := [experiment for experiment in experiments if not experiment.dataset.recordings]:
        raise VigatError(
            f"The dataset of {join_workdir_paths(clip_experiments)} is read as clips, but another workdir detects "
            "events in recordings, so their metrics are not comparable. Compare workdirs of one kind."
        )
    return True


def _reject_clip_options(request: ComparisonRequest, has_recordings: bool) -> None:
    """Raise VigatError if `request` has an option that does not apply to recordings, or else to untrimmed videos."""
    values = {"--per-class": request.per_class, "--budgets": request.budgets, "--frames": request.frames}
    names = [name for name, value in values.items() if value]
    if set(request.tables) != set(ALL_TABLES):
        names += [f"--table {table}" for table in request.tables if table != "gates"]
    if names and has_recordings:
        raise VigatError(
            f"{' and '.join(names)}: only for clips, and this dataset has recordings. Omit that to compare their "
            "timelines, or compare their spans as clips with --set dataset.gaps_are_nothing=false."
        )
    if names:
        raise VigatError(
            f"{' and '.join(names)}: only for clips, and this dataset has untrimmed videos. Omit that, or read the "
            "videos as clips with --set length=short."
        )


def _record_comparison(experiment: Experiment, request: ComparisonRequest, result: Result) -> None:
    record = build_run_record(
        experiment,
        "compare",
        result,
        split=None if request.folds else "val",
        model_file=None if request.folds else ModelFile.from_path(experiment.workdir.model),
        recipe=experiment.recipe,
        options=asdict(request) | experiment.options.operating_point._asdict(),
    )
    append_record(experiment.run_log, record)


def run_compare(
    options: Options, stats: RunStats, workdirs: Sequence[Path | None], out: Path | None, **request_fields: Any
) -> Result:
    """Compare the methods of one workdir, or the models of several, and write the tables and plots to `out`."""
    request = ComparisonRequest(**request_fields)
    if len(workdirs) > 1:
        request = replace(request, tables=())
    elif request.budgets and "gates" not in request.tables:
        raise VigatError("--budgets is for the gates table, or for several workdirs. Omit it, or add --table gates.")
    if request.frames and "policies" not in request.tables:
        raise VigatError(
            "--frames is for the policies table of one workdir. Omit it, or pass one workdir and --table policies."
        )
    with ExitStack() as stack:
        experiments = [
            stack.enter_context(open_experiment(replace(options, workdir=workdir), stats))
            for workdir in workdirs or [options.workdir]
        ]
        if any(experiment.dataset.classes != experiments[0].dataset.classes for experiment in experiments):
            raise VigatError(
                f"{join_workdir_paths(experiments)} have different classes, so their accuracies are not comparable. "
                "Compare workdirs whose datasets have the same classes."
            )
        output_directory = OutputDirectory(out) if out else experiments[0].workdir.open_outputs("compare")
        output_directory.check_names(
            [JSON_FILENAME, *list_table_filenames(TABLE_NAMES), *PLOT_FILENAMES, *SELECTION_FILENAMES]
        )
        if _compares_timelines(experiments, request):
            _reject_clip_options(request, has_recordings=True)
            compare = partial(compare_recordings, experiments, request.folds, output_directory)
        elif options.operating_point.is_default:
            if any(experiment.dataset.is_untrimmed for experiment in experiments):
                _reject_clip_options(request, has_recordings=False)
                request = replace(request, tables=())
            compare = partial(_compare_video_labels, experiments, request, output_directory)
        else:
            raise VigatError(
                "--target-recall and --max-false-alarms-per-hour are for a model that this release trains on "
                "recordings. Omit them."
            )
        result = retry_on_damaged_record(experiments, compare)
        result["out"] = str(output_directory.directory)
        tables = build_comparison_tables(result)
        result["table_files"] = write_tables(output_directory, tables, format_comparison(result), result["warnings"])
        output_directory.write(JSON_FILENAME, json.dumps(result, indent=1).encode())
        result |= stats.build_summary()
        for experiment in experiments:
            _record_comparison(experiment, request, result)
        return result
