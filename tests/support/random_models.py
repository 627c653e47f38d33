"""Untrained models with random weights, for tests of explanations."""

import torch

from pipeline import config
from tests.support.tiny import OBJECT_RECIPE_OVERRIDES
from vigat.models.info import ModelInfo
from vigat.models.model import Model


def make_random_model(overrides, width=8, paths=("graph", "linear"), gates="confidence", multilabel=False):
    """Return a model of the classes a, b and c. With the `fast` recipe, it reads global frames and objects."""
    torch.manual_seed(0)
    recipe = config.load(config.merge_settings({"recipes": {"fast": OBJECT_RECIPE_OVERRIDES}}, overrides)).method
    info = ModelInfo(
        recipe=recipe,
        classes=list("abc"),
        multilabel=multilabel,
        width=width,
        paths=paths,
        blocks=dict.fromkeys(("frames", "objects", "spread"), width),
        gates=gates,
    )
    model = Model(info)
    if linear := model.classifier.linear:
        linear.weights.normal_()
        linear.graph_weight.fill_(0.5)
    return model.requires_grad_(False)
