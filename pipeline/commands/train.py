"""`train-head` and `train-gates`."""

from functools import partial

from pipeline.experiment.session import open_experiment
from pipeline.experiment.trainability import check_trainable
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats
from pipeline.runs.steps import train_and_record


def run_train_gates(options: Options, stats: RunStats, with_gates: bool = True) -> Result:
    with open_experiment(options.assign_operating_point(), stats, saves_settings=True) as experiment:
        check_trainable(experiment)
        return train_and_record(experiment, with_gates)


run_train_head = partial(run_train_gates, with_gates=False)
