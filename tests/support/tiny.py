"""Tiny models with the real architectures and random weights, and synthetic videos that they can classify."""

import json
from itertools import groupby
from pathlib import Path

import av
import numpy as np

CLASS_COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
# Objects are scheduled at every step and never pruned, so that most tests exercise the detector.
OBJECT_RECIPE_OVERRIDES = {
    "frames": {"count": 16},
    "schedule": [[2, 1], [4, 2], [8, 3], [16, 4]],
    "head": {"scene_distance": 0},
    "gates": {"max_drop": 6},  # with 12 held-out videos, a lower one lets no video exit early
}
# The colour of each two-second segment of each recording. Green is background.
RECORDING_COLOURS = {
    name: [{"r": "red", "g": "green", "b": "blue"}[initial] for initial in initials]
    for name, initials in {
        "one": "grrggbbgrggbg",
        "two": "bbggrrrgbggrg",
        "three": "ggrgbbbggrrbg",
        "empty": "gggggg",
        "val": "ggbbgrrgggbgr",
    }.items()
}


def write_tiny_weights(directory):
    """Write a tiny ViT, DETR and ResNet to `directory`, and return the settings that load them."""
    import timm
    import torch
    from safetensors.torch import save_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), directory / "vit.safetensors")
    resnet = ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 1}
    detr_config = DetrConfig(backbone_config=resnet, num_queries=10, num_labels=5, init_std=0.3, **sizes)
    detr = DetrForObjectDetection(detr_config)
    for parameter in detr.bbox_predictor.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    detr.save_pretrained(directory / "detr")
    normalization = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (directory / "detr" / "preprocessor_config.json").write_text(json.dumps(normalization))
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), directory / "resnet.safetensors")
    return {
        "backbone": {"name": "test_vit", "weights": str(directory / "vit.safetensors")},
        "layout": {"name": "test_resnet", "weights": str(directory / "resnet.safetensors"), "revision": None},
        "detector": {"name": "detr", "weights": str(directory / "detr"), "size": [64, 96], "max_objects": 4},
        "head": {"epochs": 3, "folds": 3},
        "gates": {"epochs": 3},
        "recipes": {
            "fast": OBJECT_RECIPE_OVERRIDES,
            "glance": OBJECT_RECIPE_OVERRIDES | {"schedule": [[1, 0], [2, 0], [4, 0], [16, 0]]},
        },
    }


def write_settings(path, settings):
    path.write_text(json.dumps(settings))
    return path


def write_clip(path, colours, seed, seconds_per_colour=2):
    """Write a 96×64 video at 10 fps of a square that moves over noise, tinted with each of `colours` in turn."""
    rng = np.random.default_rng(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=10, width=96, height=64)
        for colour in colours:
            background = CLASS_COLOURS[colour] + rng.normal(0, 25, (64, 96, 3)) + rng.normal(0, 15, 3)
            for frame_index in range(10 * seconds_per_colour):
                image = background.clip(0, 255).astype(np.uint8)
                left = 4 * frame_index % 76
                image[20:40, left : left + 20] = rng.integers(0, 256, 3)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path


def write_dataset(root, train_count=4, val_count=2):
    """Write <split>/<colour>/<colour>_<index>.mp4 under `root`. The counts are per class."""
    for class_index, colour in enumerate(CLASS_COLOURS):
        for clip_index in range(train_count + val_count):
            split = "train" if clip_index < train_count else "val"
            write_clip(root / split / colour / f"{colour}_{clip_index}.mp4", [colour], [class_index, clip_index])
    return root


def make_annotation_rows(name):
    """Return the CSV rows (path,label,start,end,split) that annotate a recording of RECORDING_COLOURS."""
    split = "val" if name == "val" else "train"
    rows = []
    start = 0
    for colour, segments in groupby(RECORDING_COLOURS[name]):
        end = start + 2 * len(list(segments))
        if colour != "green":
            rows.append(f"{name}.mp4,{colour},{start},{end},{split}")
        start = end
    return rows or [f"{name}.mp4,,,,{split}"]


def read_predictions(result):
    """Read the predictions file that a command's result names."""
    return [json.loads(line) for line in Path(result["predictions"]).read_text().splitlines()]
