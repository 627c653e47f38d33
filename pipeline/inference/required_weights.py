"""Which pretrained models a trained model loads, to predict and to explain. This needs no torch and no network."""

from typing import NamedTuple

from vigat.encoders.catalogue import OWLVIT
from vigat.explain.object_names import find_label_nouns
from vigat.models.bundle import OPEN_VOCABULARY_ROLE
from vigat.models.info import ModelInfo
from vigat.plugins import is_import_path
from vigat.settings import PRETRAINED_SECTIONS, WeightsSettings
from vigat.streams import STREAMS

# The recipe sections whose models each built-in stream runs, besides those of its upstream streams.
SECTION_BY_STREAM = {
    "global": "backbone",
    "objects": "backbone",
    "actor": "backbone",
    "mover": "backbone",
    "second": "second",
    "layout": "layout",
    "detect": "detector",
}
EXPLANATION_SECTIONS = ("backbone", "detector")


class RequiredWeights(NamedTuple):
    role: str  # a recipe's section, or OPEN_VOCABULARY_ROLE
    name: str
    settings: WeightsSettings | None  # None for OPEN_VOCABULARY_ROLE
    is_for_explain: bool  # only `explain` loads it


def _find_prediction_sections(info: ModelInfo) -> set[str | None]:
    recipe = info.recipe
    sections: set[str | None] = set()
    for name in info.streams:
        if name in recipe.own_streams:  # a plug-in may use any model, and those that training loaded have a revision
            sections |= {role for role in PRETRAINED_SECTIONS if getattr(getattr(recipe, role), "revision", None)}
        else:
            sections |= {SECTION_BY_STREAM.get(stream.name) for stream in STREAMS[name].list_lineage()}
    return sections


def list_required_weights(info: ModelInfo) -> list[RequiredWeights]:
    """Return the pretrained models that `info` needs. Those of pruned streams are omitted.

    A model of imported features has none. A plug-in is listed only if it has a weights file.
    """
    if info.recipe.imported_streams or info.recipe.has_imported_encoders:
        return []
    prediction_sections = _find_prediction_sections(info)
    required = []
    for role in PRETRAINED_SECTIONS:
        settings = getattr(info.recipe, role)
        is_loaded = settings and (role in prediction_sections or role in EXPLANATION_SECTIONS)
        if is_loaded and (settings.weights or not is_import_path(settings.name)):
            required.append(RequiredWeights(role, settings.name, settings, role not in prediction_sections))
    if not info.segment_detector and any(map(find_label_nouns, info.classes)):
        required.append(RequiredWeights(OPEN_VOCABULARY_ROLE, OWLVIT, None, is_for_explain=True))
    return required
