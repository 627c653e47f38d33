"""Pin the revisions of a recipe's pretrained weights, on which its cached features depend."""

from collections.abc import Collection
from contextlib import suppress

from cache import CacheIndex
from cache.hashing import get_last_known_digest
from pipeline.experiment.workdir import Workdir
from vigat.encoders import weights
from vigat.errors import VigatError
from vigat.models.info import read_model_info
from vigat.settings import PRETRAINED_SECTIONS, Recipe, WeightsSettings

# The stages that load each of PRETRAINED_SECTIONS.
STAGES_BY_SECTION = {
    "backbone": {"global", "objects"},
    "second": {"second"},
    "layout": {"layout"},
    "detector": {"detect"},
}


def _pin_revision(model: WeightsSettings, index: CacheIndex, fetch: bool) -> WeightsSettings:
    """Return `model` with the revision of its weights.

    The index stores revisions, so the weights are needed only the first time. Without `fetch`, an unknown revision
    stays None.
    """
    if model.revision:
        return model
    local_path = weights.get_local_file(model)
    revision_key = f"revision of {model.name}"
    revision = get_last_known_digest(index, str(local_path)) if local_path else index.get_json_value(revision_key)
    if fetch and not revision:
        _, revision = weights.locate_weights(model)
        if not local_path:
            index.put_json_value(revision_key, revision)
    return model.model_copy(update={"revision": revision})


def pin_revisions(recipe: Recipe, index: CacheIndex, stages: Collection[str]) -> Recipe:
    """Return `recipe` with the revision of each pretrained model. Weights are downloaded only for `stages`."""
    updates = {
        name: _pin_revision(section, index, fetch=not STAGES_BY_SECTION[name].isdisjoint(stages))
        for name in PRETRAINED_SECTIONS
        if (section := getattr(recipe, name))
    }
    return recipe.model_copy(update=updates)


def keep_trained_revisions(recipe: Recipe, workdir: Workdir) -> Recipe:
    """Return `recipe` with the trained model's revisions wherever a local weights file is a copy of its weights."""
    updates = {}
    with suppress(VigatError):  # there is no model, or it is unreadable and a later step fails on it
        for name in PRETRAINED_SECTIONS:
            section = getattr(recipe, name)
            if not (section and section.weights):
                continue
            trained = getattr(read_model_info(workdir.model).recipe, name)
            is_same_model = trained and trained.revision and trained.name == section.name
            if is_same_model and weights.has_digest(trained, section.revision or ""):
                updates[name] = section.model_copy(update={"revision": trained.revision, "sha256": trained.sha256})
    return recipe.model_copy(update=updates)
