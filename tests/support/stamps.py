"""The fingerprints that a recipe gives, without a workdir or a dataset."""

from pathlib import Path
from types import SimpleNamespace

from pipeline.experiment import staleness
from pipeline.experiment.training_list import DetectorTrainingSet
from stages.layout import CacheLayout


def make_experiment(recipe):
    return SimpleNamespace(
        recipe=recipe,
        layout=CacheLayout(None, recipe),
        dataset=SimpleNamespace(classes=["a", "b"], multilabel=False, is_untrimmed=False),
        workdir=SimpleNamespace(model=Path(__file__).with_name("missing.safetensors")),
    )


def compute_recipe_fingerprints(recipe):
    """Return each stream's cache namespace, the head's stamp and the gates' stamp, for an empty training list."""
    experiment = make_experiment(recipe)
    head_stamp = staleness.compute_head_stamp(experiment, [])
    return experiment.layout.namespaces, head_stamp, staleness.compute_gates_stamp(experiment)


def compute_detector_fingerprints(recipe):
    """Return the stamp of a segment detector, for no recordings."""
    return staleness.compute_detector_stamp(make_experiment(recipe), DetectorTrainingSet([], [], []))
