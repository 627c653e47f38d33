"""`run`, and `demo` on generated clips: every stage in turn."""

from dataclasses import replace
from pathlib import Path

from pipeline.experiment.extraction import extract_splits
from pipeline.experiment.session import open_experiment
from pipeline.experiment.trainability import check_trainable
from pipeline.options import DEFAULT_WORKDIR, Options
from pipeline.output.clips import open_clip_directory
from pipeline.run_stats import Result, RunStats
from pipeline.runs.steps import (
    evaluate_validation_split,
    extract_before_training,
    has_validation_split,
    train_and_record,
)


def run_all(options: Options, stats: RunStats, cut: Path | None = None) -> Result:
    with open_experiment(options.assign_operating_point(), stats, defines_dataset=True) as experiment:
        clip_directory = open_clip_directory(cut, options.cut_classes)
        if clip_directory:
            clip_directory.check_labels(experiment.dataset.classes)
        check_trainable(experiment)
        has_val = has_validation_split(experiment)
        if not has_val:
            stats.add_warnings(
                ["There are no val videos to score the model on. See dataset.val_share."], immediately=True
            )
        if options.dry_run:
            return extract_splits(experiment)
        extract_before_training(experiment)
        training = train_and_record(experiment, with_gates=True)
        return training | evaluate_validation_split(experiment, clip_directory) if has_val else training


def run_demo(options: Options, stats: RunStats) -> Result:
    from pipeline.demo_clips import NOTICE, generate_clips

    # In a directory of its own, so that it never replaces an experiment in the default workdir.
    workdir = options.workdir or DEFAULT_WORKDIR / "demo"
    clips = generate_clips(workdir / "generated-clips")
    return run_all(replace(options, workdir=workdir, dataset=str(clips)), stats) | {"notice": NOTICE}
