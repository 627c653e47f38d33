import numpy as np
import pytest
import torch

from vigat.encoders.pixels import crop_frames


def test_crop_contains_only_pixels_inside_box():
    image = np.zeros((40, 80, 3), np.uint8)
    image[:20, 40:] = 200
    boxes = np.array([[0.55, 0, 1, 0.45], [0, 0.55, 1, 1]])
    bright_crop, black_crop = crop_frames([(image, box) for box in boxes], (8, 8), torch.device("cpu"))
    assert bright_crop.min() == pytest.approx(200)
    assert black_crop.max() == 0
