"""Cleaning and validation of class names, and their use for zero-shot prediction."""

import errno
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image

import vigat
from pipeline import config
from tests.support.encoders import make_raiser, require_weights
from vigat.encoders.text import check_label_scripts, compute_mean_activity_vector, normalize_label
from vigat.errors import VigatError


@pytest.fixture(scope="module")
def recipe():
    return config.load({}).method


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("PullUps", "pull ups"),
        ("pull_ups", "pull ups"),
        (" Pull-ups", "pull ups"),
        ("a person\u2019s hat", "a person's hat"),
        ("a person\u02bcs hat", "a person's hat"),
        ("\uff30ull\uff35ps", "pull ups"),
        ("R&amp;B \ufb01ght", "r&b fight"),
        ("cafÃ©", "café"),
    ],
)
def test_label_is_cleaned_and_split_into_words(recipe, label, expected):
    check_label_scripts([label], recipe.backbone)
    assert normalize_label(label) == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["cat", "Cat", ""], "two different labels"), ([f"class {index}" for index in range(2001)], "limit of 2,000")],
)
def test_label_count_out_of_range_is_rejected(recipe, labels, message):
    with pytest.raises(VigatError, match=message):
        vigat.Recognizer.from_labels(labels, recipe)


def test_activity_vectors_need_no_writable_hf_home(monkeypatch, tmp_path):
    batch_sizes = []

    def embed_texts(texts):
        batch_sizes.append(len(texts))
        return np.array([[len(text), 1] for text in texts])

    backbone = SimpleNamespace(text_tower="custom", revision="c" * 40, code=None)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    expected = compute_mean_activity_vector(embed_texts, backbone)
    raise_read_only_error = make_raiser(OSError(errno.EROFS, "Read-only file system"))
    monkeypatch.setattr("os.mkdir", raise_read_only_error)
    monkeypatch.setattr("filelock.FileLock.acquire", raise_read_only_error)
    assert np.array_equal(compute_mean_activity_vector(embed_texts, backbone), expected)
    assert len(batch_sizes) == 1
    shutil.rmtree(tmp_path / "assets")
    assert np.array_equal(compute_mean_activity_vector(embed_texts, backbone), expected)
    assert len(batch_sizes) == 2


@pytest.mark.slow
def test_zero_shot_recognizer_labels_and_explains_video(recipe, photos, tmp_path):
    require_weights(recipe.backbone)
    require_weights(recipe.detector)
    for index in range(3):
        Image.fromarray(photos[0][:, 20 * index : 20 * index + 400]).save(tmp_path / f"{index}.png")
    with vigat.Recognizer.from_labels([" a dog", "an officer", "An Officer", "cooking"], recipe) as recognizer:
        row = recognizer.predict(tmp_path, thorough=True)
    assert row["label"].lower() == "an officer"
    assert len(row["scores"]) == 3
    assert row["exit_step"] == 0
    boxes = [detection["box"] for frame in row["explanation"]["frames"] for detection in frame["objects"]]
    assert any((right - left) * (bottom - top) > 0.5 for left, top, right, bottom in boxes)  # the officer's box
