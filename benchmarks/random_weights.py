"""Full-size models with random weights, for timing on a machine with no network."""

import json
from pathlib import Path

import timm
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from pipeline import config

VIT_NAME = "vit_base_patch16_224"
NORMALIZATION = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def write_timm_model(name: str, path: Path) -> Path:
    save_file(timm.create_model(name).state_dict(), path)
    return path


def write_detr(directory: Path) -> Path:
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    detr_config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    DetrForObjectDetection(detr_config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps(NORMALIZATION))
    return directory


def write_xclip(directory: Path) -> Path:
    """Write X-CLIP B/32, with a tokenizer that has a token for each character."""
    from transformers import CLIPTokenizer, XCLIPConfig, XCLIPModel

    characters = sorted(ByteLevel.alphabet())
    tokens = [*characters, *(f"{character}</w>" for character in characters), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer({token: index for index, token in enumerate(tokens)}, merges=[]).save_pretrained(directory)
    XCLIPModel(XCLIPConfig()).save_pretrained(directory)
    preprocessing = {"image_processor_type": "VideoMAEImageProcessor", "size": 224, **NORMALIZATION}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return directory


def write_random_weights(directory: Path) -> dict[str, dict]:
    """Write the models of the recipes `fast` and `paper`, and return the overrides that load them, by recipe."""
    detector = {"weights": write_detr(directory / "detr")}
    layout_name = config.load_defaults()["recipes"]["fast"]["layout"]["name"]
    return {
        "fast": {
            "backbone": {"weights": write_xclip(directory / "xclip")},
            "layout": {"weights": write_timm_model(layout_name, directory / "layout.safetensors")},
            "detector": detector,
        },
        "paper": {
            "backbone": {"name": VIT_NAME, "weights": write_timm_model(VIT_NAME, directory / "vit.safetensors")},
            "detector": detector,
        },
    }
