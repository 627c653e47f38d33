"""A zero-shot model, built from class names alone."""

from collections.abc import Sequence
from math import log

import numpy as np
import torch
from torch.nn import functional

from vigat.encoders.pretrained import Pretrained
from vigat.encoders.text import check_label_scripts, compute_mean_activity_vector, parse_class_names
from vigat.models.confidence_gates import ConfidenceGates
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.models.open_set import QUANTILE_COUNT
from vigat.streams.costs import Costs

OBJECT_WEIGHT = 0.1  # frames get the remaining weight, because the text tower was trained against whole images
# There are no held-out videos to fit thresholds on. The threshold is the first gate's score when the top class is
# this many times as probable as the second.
EXIT_PROBABILITY_RATIO = 17
# Percentile -> open-set score, in logits, of videos that match one of the names. Each value is the minimum over four
# datasets, for X-CLIP on their training clips with all of their class names: see docs/no-labels.md.
KNOWN_SCORE_PERCENTILES = {0: 3.0, 1: 3.6, 2: 4.1, 5: 4.5, 10: 4.7, 50: 6.3, 100: 14.1}
DEFAULT_FALSE_REJECTION_PERCENT = 2
UNREACHABLE_LOGIT = 1000
TYPICAL_CLIP_SECONDS = 10
MAX_CLIP_SECONDS = 20


def build_zero_shot_model(names: Sequence[str], pretrained: Pretrained) -> Model:
    """Return a linear model whose weights are the text embeddings of `names`.

    The recipe of `pretrained` must come from `make_zero_shot_recipe`.
    """
    recipe = pretrained.recipe
    classes = parse_class_names(names)
    check_label_scripts(classes, recipe.backbone)
    embeddings = torch.from_numpy(pretrained.backbone.embed_names(classes))  # classes×width
    width = embeddings.shape[1]
    model = Model(
        ModelInfo(
            recipe=recipe,
            classes=classes,
            multilabel=False,
            width=width,
            paths=("linear",),
            blocks=dict.fromkeys(("frames", "objects"), width),
            gates="confidence",
            costs=Costs.measure(pretrained),
            detector_names=pretrained.detector.names if recipe.uses_objects else [],
            typical_seconds=TYPICAL_CLIP_SECONDS,
            longest_seconds=MAX_CLIP_SECONDS,
            default_false_reject_percent=DEFAULT_FALSE_REJECTION_PERCENT,
            pools_open_set_classes=True,
        )
    )
    assert model.classifier.linear and model.gates
    _initialize_open_set_score(model, pretrained, embeddings)

    object_weight = OBJECT_WEIGHT if recipe.uses_objects else 0
    for block, weight in (("frames", 1 - object_weight), ("objects", object_weight)):
        model.classifier.linear.weights_by_block[block][:] = pretrained.backbone.logit_scale * (weight * embeddings.T)

    boundary_logits = torch.tensor([[[log(EXIT_PROBABILITY_RATIO), 0.0]]])
    boundary_score = ConfidenceGates(recipe.schedule, multilabel=False).compute_scores(boundary_logits)
    model.gates.thresholds.fill_(float(boundary_score))
    return model


def _initialize_open_set_score(model: Model, pretrained: Pretrained, embeddings: torch.Tensor) -> None:
    """Set the class prototypes from the classes×width text `embeddings`, and the quantiles of known videos' scores."""
    open_set_score = model.open_set_score
    assert open_set_score
    backbone = pretrained.backbone
    mean_activity = torch.from_numpy(compute_mean_activity_vector(backbone.embed, pretrained.recipe.backbone))
    # A vague name's embedding is close to the mean activity, so every video would get a low score for it. Therefore
    # only the direction from that mean is kept, scaled to the typical distance.
    typical_distance = (1 - mean_activity.square().sum()).sqrt()
    directions = functional.normalize(embeddings - mean_activity)
    open_set_score.prototypes[:] = backbone.logit_scale * typical_distance * directions
    percentiles = np.linspace(0, 100, QUANTILE_COUNT)
    quantiles = np.interp(percentiles, list(KNOWN_SCORE_PERCENTILES), list(KNOWN_SCORE_PERCENTILES.values()))
    open_set_score.quantiles[:] = torch.from_numpy(quantiles)
    open_set_score.quantiles[0] = -UNREACHABLE_LOGIT  # so that --unknown 0 rejects nothing
