"""Names for detected boxes. A box stays unnamed unless its name is likely to be correct."""

from collections.abc import Collection
from functools import lru_cache
from importlib.resources import files
from itertools import pairwise

from vigat.encoders.text import normalize_label, read_word_list

MIN_NAME_CONFIDENCE = 0.7
# The COCO class of each noun that has one under another name.
CATEGORY_BY_NOUN = dict.fromkeys(("ball", "football", "soccer ball", "basketball", "volleyball"), "sports ball")


def get_reliable_name(name: str, score: float, label: str) -> str | None:
    """Return the detector's class `name` if `score` is high and it is "person" or a noun in `label`, else None.

    A high score alone is not enough: an object outside the detector's classes gets the nearest class name, even with
    a score above 0.99.
    """
    return name if score >= MIN_NAME_CONFIDENCE and (name == "person" or name in find_label_nouns(label)) else None


def select_possible_nouns(label: str, categories: Collection[str], detected_categories: Collection[str]) -> list[str]:
    """Return the nouns in `label` that may be in a frame, given the detector's `categories` and those it found there.

    A noun is omitted if the detector has a class for it, and gave that class to no box, however low its score.
    """
    absent_categories = set(categories).difference(detected_categories)
    return [noun for noun in find_label_nouns(label) if CATEGORY_BY_NOUN.get(noun, noun) not in absent_categories]


@lru_cache
def find_label_nouns(label: str) -> list[str]:
    """Return the nouns of vocabulary.txt that `label` mentions: "eating_hotdogs" gives ["hot dog"].

    Word pairs are matched first, and a noun that is a substring of an earlier match is dropped.
    """
    vocabulary = read_word_list(files("vigat.explain") / "vocabulary.txt")
    noun_by_token = {noun.replace(" ", ""): noun for noun in vocabulary}
    words = normalize_label(label).split()
    nouns: list[str] = []
    for token in (*map("".join, pairwise(words)), *words):
        forms = token, token.removesuffix("s"), token.removesuffix("es")
        noun = next((noun_by_token[form] for form in forms if form in noun_by_token), None)
        if noun and not any(noun in earlier_noun for earlier_noun in nouns):
            nouns.append(noun)
    return nouns
