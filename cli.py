"""The command line: parse arguments, call the pipeline, print the result.

Heavy imports are deferred until a command runs, so that --help is fast.
"""

import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import update_wrapper
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from pipeline.option_values import parse_counts, parse_feature_step, parse_frame_rate, parse_names, parse_region
from vigat import __version__

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)
SPLIT = click.Choice(["train", "val", "test"], case_sensitive=False)
TABLES = ("gates", "branches", "policies")
POSITIVE_FLOAT = click.FloatRange(min=0, min_open=True)

MUTUALLY_EXCLUSIVE = [
    ("max_drop", "budget"),
    ("model", "labels"),
    ("split", "videos"),
    ("workdirs", "workdir"),
    ("text", "like"),
    ("frame_count", "fps"),
]
# Each key is valid only with its value.
REQUIRED_COMPANIONS = {
    "per_class": "folds",
    "cut_classes": "cut",
    "gates": "schedule",
    "feature_step": "features",
    "streams": "store_format",
    "frame_count": "store_format",
    "fps": "store_format",
}


def _take_only_value(_: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    if any(value != values[0] for value in values[1:]):
        raise click.UsageError(f"{parameter.opts[0]} takes one value, and was given {len(values)}. Give it once.")
    return values[0] if values else None


def declare_single_option(*names: str, **attributes: Any) -> Decorator:
    """Declare an option that rejects repetition with different values. click would silently keep only the last."""
    return click.option(*names, multiple=True, callback=_take_only_value, **attributes)


common_options = (
    click.option("--workdir", type=DIRECTORY, help="Directory of the experiment.  [default: work]"),
    click.option("--cache", type=DIRECTORY, help="Directory of the feature cache.  [default: WORKDIR/cache]"),
    declare_single_option("--devices", metavar="0,1|cpu", help="GPU indices, or cpu.  [default: all GPUs, or the CPU]"),
    click.option("--scheduler", metavar="ADDRESS", help="Scheduler address of an existing Dask cluster."),
    declare_single_option("--config", type=FILE, help="YAML file that overrides the default settings."),
    click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override one setting; repeatable."),
    click.option(
        "--max-failed", type=click.FloatRange(0, 1), help="Maximum fraction of failed videos.  [default: 0.25]"
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object."),
)
recipe_option = click.option(
    "--recipe", metavar="fast|accurate|glance|paper", help="Preset of settings.  [default: fast]"
)
region_option = declare_single_option(
    "--region",
    type=parse_region,
    metavar="LEFT,TOP,RIGHT,BOTTOM",
    help="Use only this part of the frame, in fractions.  [default: the model's, or the whole frame]",
)
dataset_options = (
    declare_single_option(
        "--dataset",
        metavar="NAME|PATH",
        help="minikinetics, activitynet, ..., a directory, a CSV or an annotation file.",
    ),
    click.option("--root", type=DIRECTORY, help="Root directory of a named dataset.  [default: data/NAME]"),
    declare_single_option("--train-list", type=FILE, help="Training list to use instead of the one in --root."),
    declare_single_option("--val-list", type=FILE, help="Validation list to use instead of the one in --root."),
    click.option("--limit", type=click.IntRange(min=1), help="Maximum number of videos per split."),
)
retry_option = click.option("--retry-failed", is_flag=True, help="Retry the videos that failed in earlier runs.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the plan with disk and time estimates, and write nothing."
)
gate_options = (
    click.option(
        "--max-drop", type=click.FloatRange(0, 100), help="Maximum accuracy loss from gating, in percentage points."
    ),
    click.option("--budget", type=POSITIVE_FLOAT, help="Maximum mean cost per video, in GMACs."),
)
threshold_options = (
    click.option(
        "--target-recall",
        type=click.FloatRange(0, 100, min_open=True),
        metavar="PERCENT",
        help="For recordings: set each class's threshold to find this percentage of its events.",
    ),
    click.option(
        "--max-false-alarms-per-hour",
        type=click.FloatRange(min=0),
        metavar="N",
        help="For recordings: set each class's threshold to give at most this many false alarms.",
    ),
)
model_option = declare_single_option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    help="Model file, or a bundle's directory.  [default: WORKDIR/model.safetensors]",
)
class_scores_option = click.option(
    "--class-scores", is_flag=True, help="Add a column for each class's score to the CSV of predictions."
)
labels_option = declare_single_option(
    "--labels", metavar='"a,b,c"', help="Class names for zero-shot classification, with no training."
)
cut_options = (
    click.option("--cut", type=DIRECTORY, metavar="DIR", help="Write each detected event as a clip to this directory."),
    declare_single_option("--cut-classes", metavar='"a,b"', help="With --cut: only the events of these classes."),
)
inference_options = (
    click.option(
        "--window",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="Split long videos into windows of this duration; 0 gives one label, from a search for the best segment.",
    ),
    click.option(
        "--unknown",
        "false_reject_percent",
        type=click.FloatRange(0, 100),
        metavar="PERCENT",
        help="Mark videos of no known class as unknown, at this false rejection rate on known classes. "
        "With --labels, and for recordings, 0 disables it.",
    ),
    region_option,
    *gate_options,
    *threshold_options,
)


@click.group(context_settings={"max_content_width": 110})
@click.version_option(__version__, prog_name="gated-vigat")
def main() -> None:
    """Recognise the event in a video, and show the frames and objects that explain the prediction."""


def _check_option_combination(passed_names: set[str]) -> None:
    """Raise UsageError if the parameters in `passed_names` exclude each other, or one lacks its companion."""
    flags = {parameter.name: parameter.opts[0] for parameter in click.get_current_context().command.params}
    for first, second in MUTUALLY_EXCLUSIVE:
        if {first, second} <= passed_names:
            raise click.UsageError(f"Give {flags[first]} or {flags[second]}, not both.")
    for name, companion in REQUIRED_COMPANIONS.items():
        if name in passed_names and companion not in passed_names:
            raise click.UsageError(f"{flags[name]} needs {flags[companion]}.")


def _resolve_formatter(table_name: str) -> Any:
    module, _, name = table_name.rpartition(":")
    return resolve_name(f"pipeline.output.{module or 'tables'}:format_{name}")


def declare_command(
    handler_path: str, table_names: Sequence[str], *parameters: Decorator
) -> Callable[[Callable[[], None]], None]:
    """Return a decorator that registers a command under the decorated function's name and docstring.

    Args:
        handler_path: "module:function" within pipeline.commands. The function receives an Options, a RunStats, and
            the remaining command-line arguments as keywords.
        table_names: The `format_<name>` functions of pipeline.output.tables that print the result. "module:name"
            selects another module of pipeline.output.
        parameters: The click options of the command, besides `common_options`.
    """

    def invoke_handler(as_json: bool, **arguments: Any) -> None:
        # click would turn Ctrl-C during the imports below into exit status 1.
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
        from pipeline.options import Options
        from pipeline.output import console
        from pipeline.run_stats import RunStats

        _check_option_combination({name for name, value in arguments.items() if value not in (None, ())})
        option_values = {field.name: arguments.pop(field.name, None) for field in fields(Options)}
        options = Options(**{name: value for name, value in option_values.items() if value is not None})
        stats = RunStats()
        formatters = [_resolve_formatter(name) for name in (["plan"] if options.dry_run else table_names)]

        def run_handler() -> Any:
            return resolve_name(f"pipeline.commands.{handler_path}")(options, stats, **arguments)

        console.execute_command(run_handler, formatters, as_json, stats)

    def register_command(declaration: Callable[[], None]) -> None:
        for parameter in reversed([*parameters, *common_options]):
            declaration = parameter(declaration)
        name = declaration.__name__.strip("_").replace("_", "-")
        main.command(name)(update_wrapper(invoke_handler, declaration))

    return register_command


@declare_command(
    "extract:run_extract", ["work"], *dataset_options, recipe_option, region_option, retry_option, dry_run_option
)
@declare_single_option("--split", type=SPLIT, help="Extract only this split.")
@declare_single_option(
    "--stage", metavar="frames|global|motion|detect|objects|actor", help="Extract only this stage and its dependencies."
)
@click.option("--all", "all_features", is_flag=True, help="Extract every feature of every frame.")
def extract() -> None:
    """Cache the features for training, and those of the first step for the other splits."""


@declare_command("train:run_train_head", ["training:training"], recipe_option, region_option, retry_option)
def train_head() -> None:
    """Train the head."""


@declare_command(
    "train:run_train_gates",
    ["training:training"],
    *gate_options,
    *threshold_options,
    recipe_option,
    region_option,
    retry_option,
)
def train_gates() -> None:
    """Train the gates, and first the head if there is none."""


@declare_command(
    "infer:run_infer",
    ["inference", "event_tables:events", "agreement:agreement", "work"],
    model_option,
    labels_option,
    *dataset_options,
    *inference_options,
    class_scores_option,
    *cut_options,
    retry_option,
)
@declare_single_option("--split", type=SPLIT, help="Split to classify.  [default: val; with --dataset, every video]")
@click.option("--gates/--no-gates", "gated", default=True, help="With --no-gates, no video exits early.")
def infer() -> None:
    """Classify a split or new videos, and report the cost and, given labels, the metrics."""


@declare_command(
    "run:run_all",
    ["training:training", "inference", "event_tables:events", "agreement:agreement", "work"],
    *dataset_options,
    recipe_option,
    region_option,
    *gate_options,
    *threshold_options,
    class_scores_option,
    *cut_options,
    retry_option,
    dry_run_option,
)
def run() -> None:
    """Extract, train and infer, skipping completed work."""


@declare_command("run:run_demo", ["training:training", "inference", "work", "notice"], recipe_option, *gate_options)
def demo() -> None:
    """Run the whole pipeline on a few generated clips, by default in work/demo."""


@declare_command("status:run_status", ["status", "runs:runs"])
def status() -> None:
    """Show what is cached, missing, failed or stale, and the latest runs."""


@declare_command("verify:run_verify", ["notice"])
def verify() -> None:
    """Check every record, and delete the damaged ones so that they are recomputed."""


@declare_command("clean:run_clean", ["notice"])
@click.option("--forget", type=DIRECTORY, metavar="WORKDIR", help="Treat this workdir's records as unused.")
@click.option("--yes", is_flag=True, help="Do not prompt for confirmation.")
def clean() -> None:
    """Delete the records that no experiment uses."""


@declare_command(
    "predict:run_predict",
    ["event_tables:predictions", "event_tables:events"],
    model_option,
    labels_option,
    recipe_option,
    *inference_options,
    class_scores_option,
    *cut_options,
)
@click.argument("videos", nargs=-1, required=True)
@click.option("--csv", type=click.Path(dir_okay=False, path_type=Path), help="Also write the predictions to this file.")
@click.option(
    "--events", type=DIRECTORY, metavar="DIR", help="Write the detected events to this directory, with their summary."
)
def predict() -> None:
    """Classify a few videos, with no cache and no cluster."""


@declare_command("inspect_:run_inspect", ["model_summary:model"], model_option, *gate_options)
def inspect() -> None:
    """Show a model's classes, held-out metrics, blend weights, cost and required weights."""


@declare_command("bundle:run_bundle", ["model_summary:bundle"], model_option)
@click.option("--out", type=DIRECTORY, required=True, help="Directory of the bundle; it must be new or empty.")
@click.option("--explain", "for_explain", is_flag=True, help="Also include the weights that only `explain` needs.")
def bundle() -> None:
    """Copy a model with its pretrained weights, for a machine with no network."""


@declare_command("search:run_search", ["hits"])
@click.argument("text", required=False)
@declare_single_option(
    "--like",
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="Query by this clip instead of by text.",
)
@declare_single_option(
    "--dataset", type=DIRECTORY, help="Directory to search.  [default: the workdir's dataset, or the last one used]"
)
@click.option("--top", type=click.IntRange(1, 1000), default=10, show_default=True, help="Number of results.")
@region_option
@click.option("--cut", type=DIRECTORY, metavar="DIR", help="Write each result as a clip to this directory.")
@retry_option
def search() -> None:
    """Rank the segments of a directory's videos by similarity to a text query or a clip."""


@declare_command("explain:run_explain", ["notice"], model_option, labels_option, recipe_option, *inference_options)
@click.argument("videos", nargs=-1)
@declare_single_option("--split", type=SPLIT, help="Split to explain.  [default: val, unless videos are given]")
@click.option("--out", type=DIRECTORY, help="Output directory.  [default: in WORKDIR/report]")
@click.option(
    "--faithfulness", is_flag=True, help="Also measure the faithfulness of the rankings against a random baseline."
)
def explain() -> None:
    """Write a report of the frames and objects that explain each prediction, for a split, files or video ids."""


@declare_command("compare:run_compare", ["comparison:comparison"], *threshold_options)
@click.argument("workdirs", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--folds",
    type=click.IntRange(min=2),
    help="Cross-validate over all labelled videos or recordings with this many folds.",
)
@click.option("--per-class", type=click.IntRange(min=1), help="With --folds: maximum training videos per class.")
@click.option(
    "--table",
    "tables",
    type=click.Choice(TABLES),
    multiple=True,
    default=TABLES,
    help="Table to compute; repeatable.  [default: all]",
)
@declare_single_option(
    "--budgets",
    type=parse_counts,
    metavar="60,100,160",
    help="GMACs per video, for the gates table or for several workdirs.",
)
@declare_single_option(
    "--frames", type=parse_counts, metavar="10,20,30", help="Frames per video, for the policies table."
)
@click.option("--out", type=DIRECTORY, help="Output directory.  [default: WORKDIR/compare]")
def compare() -> None:
    """Compare policies, budgets and baselines, or several experiments on their common videos."""


@declare_command(
    "sweep:run_sweep", ["sweep:sweep", "work"], *dataset_options, recipe_option, region_option, retry_option
)
@click.option(
    "--grid", multiple=True, required=True, metavar="KEY=VALUE,VALUE", help="The values of one setting; repeatable."
)
@click.option("--out", type=DIRECTORY, help="Output directory.  [default: WORKDIR/sweep]")
def sweep() -> None:
    """Train and score every combination of some settings, and report the mean and deviation over seeds."""


@declare_command("import_:run_import", ["notice"], *dataset_options, recipe_option, retry_option)
@click.option(
    "--features",
    multiple=True,
    metavar="[NAME=]DIRECTORY",
    help="With NAME: <id>.npy files of T×D features; repeatable. Without: a store that `export` wrote, or the "
    "authors' vit_global/ and vit_local/.",
)
@declare_single_option(
    "--feature-step", type=parse_feature_step, metavar="SECONDS", help="Time between rows, such as 0.64 or 16/25."
)
@click.option("--head", type=FILE, help="The authors' head checkpoint.")
@click.option("--gates", type=FILE, help="The authors' gate checkpoint; needs --schedule.")
@click.option(
    "--schedule", type=parse_counts, metavar="2,4,6", help="Frame count at each gate; the authors use 3,5,7,9,13."
)
@click.option("--same-models", is_flag=True, help="The files were made with this recipe's backbone and detector.")
def import_() -> None:
    """Import precomputed features, or the authors' features and checkpoints."""


@declare_command("export:run_export", ["notice"])
@click.option("--out", type=click.Path(path_type=Path), required=True, help="Output directory, or the HDF5 file.")
@declare_single_option("--split", type=SPLIT, help="Export only this split.")
@declare_single_option(
    "--format",
    "store_format",
    type=click.Choice(["zarr", "hdf5"], case_sensitive=False),
    help="Write one store, keyed by video id.  [default: .npy files in the authors' layout]",
)
@declare_single_option(
    "--streams", type=parse_names, metavar="global,motion", help="Streams of the store.  [default: the recipe's]"
)
@declare_single_option(
    "--frames",
    "frame_count",
    type=click.IntRange(1, 1024),
    help="Frames per video.  [default: frames.count, for clips]",
)
@declare_single_option("--fps", type=parse_frame_rate, metavar="RATE", help="Frames per second, such as 2 or 25/16.")
def export() -> None:
    """Write every frame's features as one Zarr or HDF5 store, or in the authors' layout with the model."""


@declare_command("convert:run_convert", ["notice"])
@click.argument("source", metavar="IN", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@declare_single_option(
    "--to",
    "output_format",
    type=click.Choice(["csv", "boris", "elan", "label-studio"], case_sensitive=False),
    help="Format of OUT.  [default: that of the suffix .boris, .eaf or .json, or else csv]",
)
@click.option("--root", type=DIRECTORY, help="Directory of the videos.  [default: that of IN]")
def convert() -> None:
    """Convert annotations or detected events to CSV, or for correction to BORIS, ELAN or Label Studio."""


if __name__ == "__main__":
    main()
