"""Print the figures of docs/no-labels.md: python -m benchmarks.zero_shot SCRATCH [DIRECTORY]

With DIRECTORY, it prints those of long videos. That has videos/val/CLASS/, with workout10's classes, and spans.csv.
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.common import DATA_DIRECTORY, KINETICS, WORKOUT, make_workdir_options, read_predictions, run_cli
from benchmarks.untrimmed import is_span_on_event, read_true_spans
from cache.hashing import read_stat_signature
from pipeline.datasets import Dataset, read_dataset
from pipeline.search.index import SearchIndex
from vigat.inference.options import MAX_WINDOW
from vigat.inference.zero_shot import DEFAULT_FALSE_REJECTION_PERCENT

TRIAL_COUNT = 12
LABELS_PER_TRIAL = 3
LARGE_INDEX_FILE_COUNT = 100_000
LINKS_PER_FILE = 1000  # file systems limit the hard links to one file


def report_zero_shot_accuracy(name: str, source: Path, scratch: Path) -> None:
    """Label a dataset's validation clips with all its class names, then with random subsets that most do not match."""
    dataset = read_dataset(str(source), val_fraction=0)
    true_labels = {video.id: video.labels[0] for video in dataset.videos}
    infer = "infer", "--dataset", source, "--split", "val", *make_workdir_options(scratch, f"{name}-names")
    all_labels = "--labels", ",".join(dataset.classes)
    forced_result = run_cli(*infer, *all_labels)
    # Unlabelled videos get this rejection threshold by default.
    result = run_cli(*infer, *all_labels, "--unknown", DEFAULT_FALSE_REJECTION_PERCENT)
    print(
        f"{name}: top-1 {forced_result['top1']:.1f} with a forced choice; "
        f"{result['unknown']} of {result['evaluated']} are rejected"
    )

    rng = np.random.default_rng(0)
    accuracies = []
    rejection_rates = []
    computed_count = 0
    for _ in range(TRIAL_COUNT):
        labels = rng.choice(dataset.classes, LABELS_PER_TRIAL, replace=False)
        result = run_cli(*infer, "--labels", ",".join(labels))
        computed_count += sum(result["computed"].values())
        pairs = [(row["label"], true_labels[row["id"]]) for row in read_predictions(result)]
        accuracies.append(fmean(label == true_label for label, true_label in pairs if true_label in labels))
        rejection_rates.append(fmean(label is None for label, true_label in pairs if true_label not in labels))
    for outcome, rates in (("matching clips are correct", accuracies), ("other clips are rejected", rejection_rates)):
        print(
            f"  with {LABELS_PER_TRIAL} names, {fmean(rates):.1%} of {outcome} ({min(rates):.0%} to {max(rates):.0%})"
        )
    print(f"  frames computed for those {TRIAL_COUNT} trials: {computed_count}", flush=True)


def report_search_precision(dataset: Dataset, scratch: Path) -> None:
    true_labels = {Path(video.path).name: video.labels[0] for video in dataset.videos}
    workdir_options = make_workdir_options(scratch, "search")

    def list_hit_labels(result: dict) -> list[str]:
        return [true_labels[Path(hit["id"]).name] for hit in result["results"]]

    text_results = {
        name: run_cli("search", name, "--dataset", KINETICS, "--top", 5, *workdir_options) for name in dataset.classes
    }
    precision = fmean(label == name for name, result in text_results.items() for label in list_hit_labels(result))
    query_seconds = [result["wall_seconds"] for result in text_results.values()][1:]  # the first builds the index
    print(f"search: {precision:.0%} of the top five are correct")
    print(f"a later query takes {fmean(query_seconds):.2f} s, at most {max(query_seconds):.2f}")

    queries = dataset.videos[::11]
    clip_results = [run_cli("search", "--like", video.path, "--top", 6, *workdir_options) for video in queries]
    # The first hit is the query clip itself.
    precision = fmean(label == first for first, *others in map(list_hit_labels, clip_results) for label in others)
    mean_seconds = fmean(result["wall_seconds"] for result in clip_results)
    print(f"search --like: {precision:.0%} of the next five are of its class, in {mean_seconds:.2f} s")


def report_large_index_latency(clip: str, scratch: Path) -> None:
    """Time the worst case, one file for each moment. The files are hard links, indexed with one real clip's vector."""
    directory = scratch / "large-index-videos"
    workdir = scratch / "large-index"
    workdir_options = make_workdir_options(scratch, workdir.name)
    directory.mkdir()
    for group in range(LARGE_INDEX_FILE_COUNT // LINKS_PER_FILE):
        shutil.copy(clip, directory / f"{group}-0.mp4")
    run_cli("search", "a person falls", "--dataset", directory, *workdir_options)

    [index_path] = (workdir / "search").glob("*.safetensors")
    small_index = SearchIndex.load(index_path)
    for file_index in range(LARGE_INDEX_FILE_COUNT):
        group, link_index = divmod(file_index, LINKS_PER_FILE)
        if link_index:
            os.link(directory / f"{group}-0.mp4", directory / f"{group}-{link_index}.mp4")
    signatures = {path.name: read_stat_signature(str(path)) for path in sorted(directory.iterdir())}
    videos = dict.fromkeys(signatures, small_index.split_by_video()["0-0.mp4"])
    SearchIndex.from_videos(small_index.recipe, signatures, videos, {}).save(index_path)

    result = run_cli("search", "a person falls", *workdir_options)
    print(f"search over {result['moments']:,} moments in {result['videos']:,} files: {result['wall_seconds']:.2f} s")
    shutil.rmtree(directory)
    shutil.rmtree(workdir)


def report_long_videos(directory: Path, scratch: Path) -> None:
    """Compare the search with sampling the whole video, for class names and for a model of the trimmed clips."""
    true_spans = read_true_spans(directory)
    classes = read_dataset(str(WORKOUT), val_fraction=0).classes
    training = run_cli("run", "--dataset", WORKOUT, "--recipe", "glance", *make_workdir_options(scratch, "glance"))
    infer = "infer", "--split", "val", *make_workdir_options(scratch, "long-videos")
    arguments_by_method = {
        "trimmed": ("--dataset", WORKOUT),
        "search": ("--dataset", directory / "videos"),
        "whole": ("--dataset", directory / "videos", "--window", MAX_WINDOW),
    }
    for option, value in (("--labels", ",".join(classes)), ("--model", training["model"])):
        for method, arguments in arguments_by_method.items():
            result = run_cli(*infer, option, value, *arguments)
            rows = read_predictions(result)
            line = f"{option}, {method}: top-1 {result['top1']:.1f} at {fmean(row['gmacs'] for row in rows):.0f} GMACs"
            if all("span" in row for row in rows):
                hit_fraction = fmean(is_span_on_event(row, true_spans[row["id"]]) for row in rows)
                line += f"; the span's middle is in the event in {hit_fraction:.1%}"
            print(line, flush=True)


def main(scratch: Path) -> None:
    report_zero_shot_accuracy("kinetics20", KINETICS, scratch)
    report_zero_shot_accuracy("jhmdb", DATA_DIRECTORY / "jhmdb/split1.csv", scratch)
    report_zero_shot_accuracy("night", DATA_DIRECTORY / "night/clips.csv", scratch)
    kinetics = read_dataset(str(KINETICS), val_fraction=0)
    report_search_precision(kinetics, scratch)
    report_large_index_latency(kinetics.videos[0].path, scratch)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        report_long_videos(Path(sys.argv[2]).resolve(), Path(sys.argv[1]).resolve())
    else:
        main(Path(sys.argv[1]).resolve())
