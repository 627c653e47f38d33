"""Inputs, reference runtimes and comparisons for the tests of backbones and detectors."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vigat.encoders import pixels, weights
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError

# The whole frame, a medium box, a box smaller than a patch, and padding.
BOXES = np.array([[0, 0, 1, 1], [0.1, 0.2, 0.45, 0.7], [0.9, 0.9, 0.91, 0.91], [0, 0, 0, 0]], np.float32)


def make_float32_runtime():
    return Runtime.choose("cpu", "float32")


def require_weights(settings):
    """Return the path of the pretrained weights of `settings`, or skip the test if they cannot be downloaded."""
    try:
        return weights.locate_weights(settings)[0]
    except VigatError as error:
        pytest.skip(str(error))


def preprocess_images(backbone, images):
    """Return the normalised B×3×H×W input of `backbone`'s model, for use with a reference implementation."""
    tower = backbone.tower
    return tower.normalise(pixels.resize_frames(images, tower.size, tower.interpolation, torch.device("cpu")))


def compute_min_cosine(actual, expected):
    """Return the lowest cosine similarity between corresponding vectors of two sequences."""
    actual, expected = (torch.tensor(np.stack(list(vectors))).float() for vectors in (actual, expected))
    return float(torch.cosine_similarity(actual, expected, dim=-1).min())


def make_raiser(error):
    """Return a function that accepts any arguments and raises `error`."""

    def raise_error(*_, **__):
        raise error

    return raise_error


def mock_gpu(monkeypatch, capability, memory_gib):
    """Make torch report one GPU with this (major, minor) compute `capability` and total memory."""
    properties = SimpleNamespace(total_memory=memory_gib * 2**30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
