"""The costs, detector class names and text embeddings that training needs from the pretrained models."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from vigat.encoders.pretrained import Pretrained
from vigat.encoders.text import compute_mean_activity_vector
from vigat.streams.costs import Costs


class PretrainedMetadata(NamedTuple):
    costs: Costs | None  # None for imported features
    detector_names: list[str]
    class_vectors: dict[str, np.ndarray]  # class name embeddings (G×D), for each block whose backbone has a text tower
    # The embedding (D) of generic activity for the same blocks. Empty unless the recipe detects events.
    activity_vectors: dict[str, np.ndarray] = {}


def measure_pretrained_models(pretrained: Pretrained) -> tuple[tuple[float, ...], list[str]]:
    """Return the field values of `Costs`, and the object detector's class names."""
    costs = Costs.measure(pretrained)
    detector_names = pretrained.detector.names if pretrained.recipe.uses_objects else []
    return astuple(costs), detector_names


def embed_class_names(pretrained: Pretrained, backbone: str, classes: Sequence[str]) -> list[list[float]]:
    """Return the text embeddings (G×D) of `classes`. `backbone` is a recipe section: "backbone" or "second"."""
    return getattr(pretrained, backbone).embed_names(classes).tolist()


def embed_any_activity(pretrained: Pretrained, backbone: str) -> list[float]:
    """Return the mean text embedding (D) of generic activities, for the recipe section `backbone`."""
    encoder = getattr(pretrained, backbone)
    settings = getattr(pretrained.recipe, backbone)
    return compute_mean_activity_vector(encoder.embed, settings).tolist()
