"""Print the tables of docs/accuracy.md: python -m benchmarks.accuracy SCRATCH [RECIPE…] [--far DIRECTORY]"""

from argparse import ArgumentParser
from pathlib import Path

from benchmarks.common import DATA_DIRECTORY, KINETICS, WORKOUT, make_workdir_options, run_cli
from pipeline.output.comparison import format_comparison
from pipeline.output.training import format_training

CROSS_VALIDATED_DATASETS = {
    "kinetics20": KINETICS,
    "workout10": WORKOUT,
    "weizmann": DATA_DIRECTORY / "weizmann/clips.csv",
}
FIXED_SPLIT_DATASETS = {
    "flying": DATA_DIRECTORY / "flying/clips.csv",
    "night": DATA_DIRECTORY / "night/clips.csv",
    **{f"jhmdb-{number}": DATA_DIRECTORY / f"jhmdb/split{number}.csv" for number in (1, 2, 3)},
}
DATASETS = CROSS_VALIDATED_DATASETS | FIXED_SPLIT_DATASETS
FEW_SHOT_DATASETS = (*CROSS_VALIDATED_DATASETS, "night", "jhmdb-1")


def print_section(title: str, lines: list[str]) -> None:
    print(f"\n## {title}\n", *lines, sep="\n", flush=True)


def report_accuracy(scratch: Path, recipe: str, dataset_name: str, dataset: Path) -> None:
    workdir_options = make_workdir_options(scratch, f"{dataset_name}-{recipe}")
    job_options = "--dataset", dataset, "--recipe", recipe, *workdir_options
    compare = "compare", "--table", "gates", *workdir_options
    if dataset_name not in CROSS_VALIDATED_DATASETS:
        result = run_cli("run", *job_options)
        lines = [*format_training(result), *format_comparison(run_cli(*compare))]
    else:
        run_cli("extract", *job_options)
        lines = [*format_comparison(run_cli(*compare, "--folds", 5))]
    print_section(f"{dataset_name}, {recipe}", lines)
    if dataset_name in FEW_SHOT_DATASETS and recipe == "fast":
        result = run_cli(*compare, "--folds", 5, "--per-class", 5)
        print_section(f"{dataset_name}, five training videos per class", [*format_comparison(result)])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("recipes", nargs="*", default=("fast", "glance", "accurate"))
    parser.add_argument("--far", type=Path, help="the directory of the `far` dataset, which is otherwise skipped")
    arguments = parser.parse_args()
    datasets = ({"far": arguments.far.resolve() / "clips.csv"} if arguments.far else {}) | DATASETS
    for recipe in arguments.recipes:
        for dataset_name, dataset in datasets.items():
            report_accuracy(arguments.scratch.resolve(), recipe, dataset_name, dataset)


if __name__ == "__main__":
    main()
