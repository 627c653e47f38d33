"""Print the figures of docs/clips.md: python -m benchmarks.open_set SCRATCH"""

import csv
import sys
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.common import KINETICS, make_workdir_options, read_predictions, run_cli
from pipeline import config
from pipeline.datasets import Dataset, Video, read_dataset

TRIAL_COUNT = 4
WITHHELD_CLASSES_PER_TRIAL = 5


def report_predict_agreement(val_videos: list[Video], infer_rows: list[dict], model_path: str) -> None:
    """Print how closely `predict` reproduces the rows that `infer` gave for the same videos."""
    predict_rows = run_cli("predict", *(video.path for video in val_videos), "--model", model_path)["predictions"]
    match_count = 0
    max_difference = 0.0
    for predict_row, infer_row in zip(predict_rows, infer_rows, strict=True):
        match_count += all(predict_row[key] == infer_row[key] for key in ("label", "exit_step"))
        for name, score in predict_row["scores"].items():
            max_difference = max(max_difference, abs(score - infer_row["scores"][name]))
    print(
        f"predict and infer: the same label and exit on {match_count} of {len(infer_rows)}; "
        f"probabilities within {max_difference:.1g}"
    )


def report_rejection_rates(dataset: Dataset, scratch: Path) -> None:
    """Withhold each class from training in one trial, and print how many clips `--unknown 5` rejects."""
    rejections: dict[str, list[bool]] = {"withheld": [], "known": []}
    class_order = np.random.default_rng(0).permutation(dataset.classes)
    for trial, withheld_classes in enumerate(class_order.reshape(TRIAL_COUNT, WITHHELD_CLASSES_PER_TRIAL)):
        withheld_paths = {video.path for video in dataset.videos if video.labels[0] in withheld_classes}
        rows = [
            (video.path, *video.labels, "val" if video.path in withheld_paths else video.split)
            for video in dataset.videos
        ]
        csv_path = scratch / f"withheld-{trial}.csv"
        with csv_path.open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "split"), *rows])
        workdir_options = make_workdir_options(scratch, f"withheld-{trial}")
        run_cli("run", "--dataset", csv_path, *workdir_options)
        for row in read_predictions(run_cli("infer", "--unknown", 5, *workdir_options)):
            rejections["withheld" if row["id"] in withheld_paths else "known"].append(row["unknown"])
    for kind, flags in rejections.items():
        print(f"--unknown 5 rejects {sum(flags)} of {len(flags)} clips of {kind} classes ({fmean(flags):.1%})")


def main(scratch: Path) -> None:
    dataset = read_dataset(str(KINETICS), val_fraction=config.load({}).dataset.val_share)
    val_videos = [video for video in dataset.videos if video.split == "val"]
    result = run_cli("run", "--dataset", KINETICS, *make_workdir_options(scratch, "kinetics20-fast"))
    report_rejection_rates(dataset, scratch)
    report_predict_agreement(val_videos, read_predictions(result), result["model"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
