"""`extract`: cache the features for training, and those of the schedule's first step for the other splits."""

from pipeline.experiment.detector_screening import screen_detector
from pipeline.experiment.extraction import extract_splits
from pipeline.experiment.session import open_experiment
from pipeline.experiment.training_list import build_training_list
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats


def run_extract(options: Options, stats: RunStats, split: str | None, stage: str | None, all_features: bool) -> Result:
    keeps_detector = bool(stage or all_features)
    extracts_training_set = split in (None, "train") and not (stage or options.dry_run)
    with open_experiment(
        options, stats, defines_dataset=True, stage=stage, keeps_detector=keeps_detector
    ) as experiment:
        if extracts_training_set and not keeps_detector:
            screen_detector(experiment)
        result = extract_splits(experiment, split, stage, all_features)
        if extracts_training_set:
            stats.add_warnings(build_training_list(experiment).warnings)
        return result
