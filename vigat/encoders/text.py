"""Cleaning, validation and embedding of class names. This module does not import torch."""

import hashlib
import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
from filelock import FileLock

from vigat.encoders import weights
from vigat.encoders.catalogue import SIGLIP2
from vigat.errors import VigatError
from vigat.settings import BackboneSettings

type TextEncoder = Callable[[Sequence[str]], np.ndarray]  # maps N texts to N×D embeddings

EVENT_PROMPTS = (
    "a photo of {}.",
    "a video of {}.",
    "a photo of a person {}.",
    "a video of a person {}.",
    "a photo of a person doing {}.",
    "a video of a person doing {}.",
    "a video of a person performing {}.",
    "a demonstration of {}.",
)
MAX_LABEL_COUNT = 2000


def clean_text(text: str) -> str:
    """Apply CLIP's text cleaning: curly quotes, ligatures, full-width letters, mojibake and HTML entities."""
    if text.isascii() and text.isprintable() and "&" not in text:
        return text  # ftfy would change nothing, and its import takes a tenth of a search's time
    from ftfy import fix_text

    return html.unescape(html.unescape(fix_text(text)))


def normalize_label(name: str) -> str:
    """Return `name` as lower-case words: 'PullUps', 'pull_ups' and 'pull-ups' all become 'pull ups'."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", clean_text(name)).lower().split())


def parse_class_names(names: Sequence[str]) -> list[str]:
    """Return `names` without blanks and duplicates. Raises VigatError unless 2 to `MAX_LABEL_COUNT` remain."""
    classes = list({normalize_label(name): name.strip() for name in names if normalize_label(name)}.values())
    if len(classes) < 2:
        raise VigatError(f'Give two different labels or more, such as "cooking,dancing"; got {list(names)}.')
    if len(classes) > MAX_LABEL_COUNT:
        raise VigatError(f"{len(classes):,} labels exceed the limit of {MAX_LABEL_COUNT:,}. Give fewer.")
    return classes


def check_label_scripts(names: Sequence[str], backbone: BackboneSettings) -> None:
    """Raise VigatError if a name has no letters, or has non-Latin ones and `backbone` is not multilingual.

    CLIP's text tower was trained on English. It accepts other scripts, but their embeddings are meaningless.
    """
    for name in names:
        normalised = unicodedata.normalize("NFKC", clean_text(name))
        letters = [character for character in normalised if character.isalpha()]
        if not letters:
            raise VigatError(
                f"{name!r} contains no words. Describe in words what the video shows, such as 'chopping wood'."
            )
        if backbone.name != SIGLIP2 and not all("LATIN" in unicodedata.name(letter, "") for letter in letters):
            raise VigatError(
                f"{backbone.name} reads only English, so it cannot embed {name!r}. Write it in English, or "
                f"use a multilingual backbone: --set backbone.name={SIGLIP2}"
            )


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Return …×D `vectors` in float32, scaled to unit length. A zero vector stays zero."""
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def compute_name_vectors(
    embed: TextEncoder, names: Sequence[str], prompts: Sequence[str] = EVENT_PROMPTS
) -> np.ndarray:
    """Return N×D unit vectors for N `names`: the mean of each name's embeddings in the templates `prompts`."""
    vectors = l2_normalize(embed([prompt.format(normalize_label(name)) for name in names for prompt in prompts]))
    return l2_normalize(vectors.reshape(len(names), len(prompts), -1).mean(1))


def read_word_list(file: Traversable) -> list[str]:
    """Return the entries of a UTF-8 `file`, which are separated by ", " or a newline."""
    return re.split(r", |\n", file.read_text("utf-8").strip())


def compute_mean_activity_vector(embed: TextEncoder, backbone: BackboneSettings) -> np.ndarray:
    """Return the mean embedding, of shape D, of the everyday activities in activities.txt.

    Some videos are similar to every name, so callers subtract the similarity to this vector as a baseline. The
    embeddings take seconds to compute, so they are cached in the hub's assets directory, if that is writable.
    """
    from huggingface_hub import constants

    names = read_word_list(files("vigat.encoders") / "activities.txt")
    revision = backbone.revision or weights.locate_weights(backbone)[1]
    cache_key = [backbone.text_tower, revision, EVENT_PROMPTS, names]
    if backbone.code:
        cache_key.append(backbone.code)
    digest = hashlib.sha256(repr(cache_key).encode()).hexdigest()
    path = Path(constants.HF_ASSETS_CACHE, "gated-vigat/default/default", f"{digest[:16]}.npy")
    with suppress(OSError, EOFError, ValueError):  # the file is missing or truncated
        return np.load(path).mean(0)
    vectors = compute_name_vectors(embed, names)
    with suppress(OSError), FileLock(path.with_suffix(".lock")):
        np.save(path, vectors)
    return vectors.mean(0)
