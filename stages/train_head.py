"""The stage that trains the classifier on cached features."""

from statistics import median

from stages.examples import ExampleReader
from stages.pretrained_metadata import PretrainedMetadata
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.training.epochs import Checkpoints
from vigat.training.examples import Examples
from vigat.training.fitting import HeldOutPredictions, train_classifier


def train_head(
    examples: Examples,
    classes: list[str],
    multilabel: bool,
    metadata: PretrainedMetadata,
    checkpoints: Checkpoints | None = None,
) -> tuple[Model, HeldOutPredictions | None]:
    """Return a trained model without gates, and its held-out predictions if training computed any."""
    info = ModelInfo(
        recipe=examples.recipe,
        classes=classes,
        multilabel=multilabel,
        width=examples.read_example(int(examples.ids[0]))["global"].arrays["features"].shape[1],
        paths=("graph",),
        has_negatives=not examples.targets.any(1).all(),
        costs=metadata.costs,
        detector_names=metadata.detector_names,
    )
    model, held_out = train_classifier(info, examples, metadata.class_vectors, checkpoints)
    duration_by_id = examples.read_example.durations if isinstance(examples.read_example, ExampleReader) else {}
    durations = [duration_by_id[video_id] for video_id in examples.ids.tolist() if video_id in duration_by_id]
    if durations:
        model = model.copy_with_info(typical_seconds=median(durations), longest_seconds=max(durations))
    return model, held_out
