"""Messages for settings that fail validation, in the terms of pipeline.yaml and not of pydantic."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from pydantic import ValidationError

# The names that other training code gives to our settings, or to words in them.
SYNONYMS = {
    "lr": "learning_rate",
    "bs": "batch",
    "dtype": "precision",
    "amp": "precision",
    "cv": "folds",
    "model": "name",
    "checkpoint": "weights",
    "path": "weights",
    "num": "count",
    "n": "count",
    "k": "max_objects",
}
LIST_ERRORS = {"tuple_type", "list_type"}
MAPPING_ERRORS = {"model_type", "dict_type"}


def find_nearest(word: object, choices: Iterable[str]) -> str:
    """Return the choice that is spelled most like `word`."""
    return max(choices, key=lambda choice: _compare_spelling(str(word).lower(), str(choice)))


def _compare_spelling(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()


def find_nearest_setting(key: str, known_keys: Iterable[str]) -> str:
    """Return the dotted key that `key` most likely stands for, by its last part, and then by its section."""
    section, _, name = key.lower().replace("-", "_").rpartition(".")
    name = SYNONYMS.get(name, name)
    words = {part for word in name.split("_") for part in SYNONYMS.get(word, word).split("_")}

    def score_key(known_key: str) -> float:
        known_section, _, known_name = known_key.rpartition(".")
        known_words = set(known_name.split("_"))
        shared_fraction = len(words & known_words) / len(known_words)
        # A section may be part of the name, as in `head_epochs`.
        section_score = _compare_spelling(section, known_section) if section else float(known_section in words)
        return _compare_spelling(name, known_name) + shared_fraction + section_score

    return max(known_keys, key=score_key)


def _format_location(location: Sequence[int | str]) -> str:
    """Return a dotted key. An index into a list is counted from 1."""
    key = ""
    for part in location:
        if isinstance(part, int):
            key += f", {'step' if key.endswith('schedule') else 'item'} {part + 1}"
        elif part != "[key]":
            key += f".{part}" if key else part
    return key


def _get_first_key(key: str, value: Any) -> str:
    while isinstance(value, dict) and value:
        name, value = next(iter(value.items()))
        key += f".{name}"
    return key


def describe_problems(error: ValidationError, known_keys: Sequence[str]) -> list[str]:
    """Return a line for each invalid setting. `known_keys` are the dotted keys of all settings."""
    # pydantic also calls a list too short if it has dropped the invalid items.
    problems = [problem for problem in error.errors() if not (problem["type"] == "too_short" and problem["input"])]
    return [_describe_problem(problem, known_keys) for problem in problems]


def _describe_problem(problem: Mapping[str, Any], known_keys: Sequence[str]) -> str:
    key = _format_location(problem["loc"])
    value = problem["input"]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "invalid_key":
        key = ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        key = _get_first_key(key, value)
        return f"{key} is not a setting. Did you mean {find_nearest_setting(key, known_keys)}?"
    if not key:
        return cause
    if problem["type"] == "missing":
        return f"{key} is not given."
    if problem["type"] in MAPPING_ERRORS:
        members = [known_key for known_key in known_keys if known_key.startswith(f"{key}.")]
        cause = f"this is a section. Set its keys, such as {members[0]}" if members else "give 'key: value' pairs"
    elif problem["type"] in LIST_ERRORS:
        cause = "give a list in square brackets, as pipeline.yaml does"
    elif problem["type"] in ("too_short", "too_long"):
        cause = cause.replace("Tuple", "The list").replace(" after validation", "")
    message = f"{key} = {reprlib.Repr(maxstring=80).repr(value)}: {cause}."
    if problem["type"] == "literal_error":
        choices = re.findall("'([^']+)'", problem["ctx"]["expected"])
        message += f" Did you mean '{find_nearest(value, choices)}'?"
    return message
