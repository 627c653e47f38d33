import random
from collections import Counter

import pytest

from pipeline.api import Study
from pipeline.experiment import detector_screening
from pipeline.experiment.detector_screening import select_sample
from pipeline.experiment.training_list import TrainingVideo
from stages.layout import KeyedVideo
from tests.support.commands import run_command

SAMPLE_SIZE = 6  # of the 12 training clips


def test_sample_is_balanced_and_independent_of_order():
    rng = random.Random(0)
    for _ in range(20):
        labels = [*"ab" * 5, *rng.choices("abc", [1, 1, 20], k=50)]
        videos = [
            TrainingVideo(KeyedVideo(str(index), "", rng.randbytes(8).hex(), None, None), (label,), "", "")
            for index, label in enumerate(labels)
        ]
        sample = select_sample(videos, 12)
        assert Counter(video.labels[0] for video in sample) == dict.fromkeys("abc", 4)
        assert select_sample(rng.sample(videos, len(videos)), 12) == sample


@pytest.fixture
def study(colour_dataset, tiny_config, tmp_path, monkeypatch):
    """A study whose detector is optional. The colour of a clip decides its class, so objects add nothing."""
    monkeypatch.setattr(detector_screening, "MIN_VIDEOS_PER_CLASS", 1)
    settings = {"frames.count": 2, "schedule": [[1, 0], [2, 1]], "head.folds": 2, "detector_sample": SAMPLE_SIZE}
    return Study(tmp_path, dataset=colour_dataset, config=tiny_config, settings=settings)


def test_pruned_detector_runs_only_on_the_sample(study, tmp_path):
    result = study.run()
    assert result["computed"]["detect"] == SAMPLE_SIZE
    assert result["top1"] == 100

    rerun_result = run_command("run", "--workdir", tmp_path)
    assert not rerun_result["trained"]
    assert not any(rerun_result["computed"].values())
    assert study.extract("train", stage="detect")["computed"]["detect"] == 12 - SAMPLE_SIZE


@pytest.mark.slow
def test_useful_detector_runs_on_every_training_clip(study, monkeypatch):
    monkeypatch.setattr("vigat.training.fitting._list_pruned_streams", lambda model: [])
    assert study.extract("train")["computed"]["detect"] == 12
