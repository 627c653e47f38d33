"""The supported pretrained models: the class that implements each, and the source of its weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from vigat import plugins
from vigat.encoders.download import HubFiles, download_from_hub, download_from_torch_hub, remove_partial_hub_files
from vigat.errors import VigatError
from vigat.settings import BackboneSettings, DetectorSettings, LayoutSettings, WeightsSettings

WEIGHTS_FILE = "model.safetensors"
OPEN_CLIP_FILE = "open_clip_model.safetensors"
FASTER_RCNN_RELEASE = "COCO_V1"
XCLIP = "microsoft/xclip-base-patch32"
SIGLIP2 = "timm/ViT-B-16-SigLIP2"
DETR = "facebook/detr-resnet-50"
OWLVIT = "google/owlvit-base-patch32"
RESNET18 = "timm/resnet18.a1_in1k"

# The SHA-256 of the weights file at each revision in model files of 0.1.0 and 0.2.0. Later model files store it.
RELEASED_DIGESTS = {
    "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963": "abf286e8cdd0612761c3e42d3a55eca998382dfa67a04a0f3fdcdfa4f150cdbb",
    "eee10eff6dd8cabae2d7f379d4e8cfcd352030aa": "d0a51069d2fa6c95b371b3bffd2a2c765c1815004798ee99f075290dbca73041",
    "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b": "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    "063c6c38a5d8510b2e57df480445e94b231dad2c": "32aa17d6e17b43500f531d5f6dc9bc93e56ed8841b8a75682e1bb295d722405b",
    FASTER_RCNN_RELEASE: "258fb6c6",  # torchvision publishes only a prefix
}


class ModelSpec(NamedTuple):
    """How to load one type of model. Code is named as "module:name", so that it is imported only when it is used."""

    title: str  # the display name
    class_path: str  # `LayoutEncoder`, or a subclass of `Backbone` or `Detector`
    list_hub_files: Callable[[Any], HubFiles] | None  # takes the settings. None if the model is not on the hub
    weights_filename: str = ""  # if the `weights` setting is a directory, the file in it that identifies the weights
    numpy_text_encoder: str = ""  # a function (weights path, N texts) -> N×D embeddings that does not import torch


def get_section_name(settings: WeightsSettings) -> str:
    """Return the name of the recipe section of `settings`, for messages."""
    if isinstance(settings, LayoutSettings):
        return "layout"
    return "backbone" if isinstance(settings, BackboneSettings) else "detector"


def _list_timm_files(settings: WeightsSettings) -> HubFiles:
    if f"timm/{settings.name}" == RESNET18:  # importing timm takes seconds, and the default recipes name this network
        return HubFiles(RESNET18, (WEIGHTS_FILE,), settings.revision)
    import timm

    try:
        config = timm.models.get_pretrained_cfg(settings.name)
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None or not config.hf_hub_id:
        from difflib import get_close_matches

        closest_name = get_close_matches(settings.name, timm.list_pretrained(), n=1, cutoff=0)[0]
        section = get_section_name(settings)
        raise VigatError(f"{section}.name: timm has no pretrained '{settings.name}'. Did you mean '{closest_name}'?")
    repository, _, revision = config.hf_hub_id.partition("@")
    filename = OPEN_CLIP_FILE if isinstance(settings, BackboneSettings) and settings.text_tower else WEIGHTS_FILE
    return HubFiles(repository, (filename,), settings.revision or revision or None)


def _list_detr_files(settings: DetectorSettings) -> HubFiles:
    return HubFiles(DETR, ("config.json", "preprocessor_config.json", WEIGHTS_FILE), settings.revision)


def _list_xclip_files(settings: BackboneSettings) -> HubFiles:
    names = ("config.json", "preprocessor_config.json", "tokenizer.json", WEIGHTS_FILE)
    return HubFiles(settings.name, names, settings.revision)


def _list_siglip_files(settings: BackboneSettings) -> HubFiles:
    return HubFiles(settings.name, ("open_clip_config.json", "tokenizer.json", OPEN_CLIP_FILE), settings.revision)


BACKBONES = {  # by hub repository. Any other name is a timm model
    XCLIP: ModelSpec(
        "X-CLIP B/32",
        "vigat.encoders.xclip:Xclip",
        _list_xclip_files,
        WEIGHTS_FILE,
        "vigat.encoders.xclip_text:embed_texts",
    ),
    SIGLIP2: ModelSpec("SigLIP 2 B/16", "vigat.encoders.siglip:Siglip", _list_siglip_files, OPEN_CLIP_FILE),
}
TIMM = ModelSpec("a ViT of timm", "vigat.encoders.timm_backbone:TimmBackbone", _list_timm_files)
TIMM_LAYOUT = ModelSpec("a convolutional network of timm", "vigat.encoders.layout:LayoutEncoder", _list_timm_files)
DETECTORS = {
    "detr": ModelSpec("DETR ResNet-50", "vigat.encoders.detector:Detr", _list_detr_files, WEIGHTS_FILE),
    "fasterrcnn": ModelSpec("torchvision Faster R-CNN", "vigat.encoders.detector:FasterRcnn", None),
}


def get_model_spec(settings: WeightsSettings) -> ModelSpec:
    """Return the specification of the model `settings.name`. Raises VigatError for an unknown detector."""
    if plugins.is_import_path(settings.name):
        return ModelSpec(settings.name, settings.name, None)
    if isinstance(settings, BackboneSettings):
        return BACKBONES.get(settings.name, TIMM)
    if isinstance(settings, LayoutSettings):
        return TIMM_LAYOUT
    if settings.name not in DETECTORS:
        raise VigatError(
            f"detector.name: there is no '{settings.name}'. "
            f"Choose {' or '.join(DETECTORS)}, or a custom class as module:Class."
        )
    return DETECTORS[settings.name]


def download_weights(settings: WeightsSettings) -> tuple[Path, str]:
    """Return the published weights file and its revision. Raises DownloadError."""
    if plugins.is_import_path(settings.name):
        return plugins.find_source_file(settings.name), "own"
    if list_files := get_model_spec(settings).list_hub_files:
        path = _download_hub_files(list_files(settings))
        return path, path.parent.name
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    return download_from_torch_hub(FasterRCNN_ResNet50_FPN_Weights[FASTER_RCNN_RELEASE].url), FASTER_RCNN_RELEASE


def download_owlvit() -> Path:
    """Return the directory of OWL-ViT's files. Raises DownloadError."""
    names = ("config.json", "preprocessor_config.json", "tokenizer_config.json", "vocab.json", "merges.txt")
    return _download_hub_files(HubFiles(OWLVIT, (*names, WEIGHTS_FILE))).parent


def _download_hub_files(files: HubFiles) -> Path:
    # An interrupted download may belong to a model that this command does not use, so clean every known repository.
    remove_partial_hub_files({files.repository, *BACKBONES, DETR, OWLVIT, RESNET18})
    return download_from_hub(files)
