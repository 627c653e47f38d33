"""The values of --grid, and their combinations."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations, product
from math import prod
from typing import Any

from pipeline.config import MAX_QUOTED_LENGTH, flatten_settings, merge_settings, read_overrides
from pipeline.options import Options
from pipeline.output.sweep import format_value
from pipeline.yaml_reader import parse_yaml
from vigat.errors import VigatError

type Grid = dict[str, list[Any]]
"""Each setting's values, by its dotted key."""
type Combination = dict[str, Any]
"""One value for each key of a Grid."""

MAX_COMBINATIONS = 256
SEED_KEY = "seed"
# These settings are in no fingerprint, so all their values would get the same cached features and the same model.
RUNTIME_KEYS = ("cache", "compute", "plugins", "dataset.max_failed")


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Return whether the dotted `key` is one of `sections`, or a setting in one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _parse_argument(argument: str) -> tuple[str, list[Any]]:
    origin = f"--grid {argument[:MAX_QUOTED_LENGTH]}"
    key, _, values_text = argument.partition("=")
    key = key.strip()
    values = parse_yaml(f"[{values_text}]", origin)
    if not (key and values and isinstance(values, list)):
        raise VigatError(f"{origin}: write it as KEY=VALUE,VALUE, such as seed=0,1,2.")
    if is_within(key, RUNTIME_KEYS):
        raise VigatError(f"{origin}: {key} changes neither the cached features nor the model. Give it with --set.")
    try:
        json.dumps(values)
    except TypeError as error:  # YAML's tags give types such as bytes
        raise VigatError(f"{origin}: no setting takes a value of that type. Follow pipeline.yaml.") from error
    return key, values


def parse_grid(arguments: Sequence[str], options: Options) -> Grid:
    """Return the grid of the KEY=VALUES `arguments`. VALUES are the items of a YAML list, so they may be nested."""
    axes = [_parse_argument(argument) for argument in arguments]
    for (key, _), (other_key, _) in permutations(axes, 2):
        if is_within(key, [other_key]):
            raise VigatError(f"--grid sets {key} twice. Give all its values in one --grid, separated by commas.")
    grid = dict(axes)
    for key, _ in flatten_settings(merge_settings(read_overrides(None, options.assignments), options.to_overrides())):
        if key in grid:
            raise VigatError(f"{key} is given both by --grid and by another option. Omit one of them.")
    if (combination_count := prod(map(len, grid.values()))) > MAX_COMBINATIONS:
        raise VigatError(
            f"--grid has {combination_count:,} combinations, and a sweep takes at most {MAX_COMBINATIONS}. Give fewer "
            "values, or split the grid: a later sweep reuses the models of earlier ones."
        )
    return grid


def list_combinations(grid: Grid) -> list[Combination]:
    """Return every combination. The last key varies fastest."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def format_combination(combination: Combination) -> str:
    return ", ".join(f"{key}={format_value(value)}" for key, value in combination.items())


def make_group_key(combination: Combination, ignored_sections: Sequence[str]) -> str:
    """Return a value that is equal for combinations which differ only within `ignored_sections`."""
    return repr([value for key, value in combination.items() if not is_within(key, ignored_sections)])


def apply_combination(options: Options, combination: Combination) -> Options:
    """Return `options` with a --set for each value of `combination`."""
    assignments = []
    for key, value in combination.items():
        is_path = key.endswith(".weights")  # --set takes a path as it is, without quotes
        assignments.append(f"{key}={format_value(value) if is_path else json.dumps(value, ensure_ascii=False)}")
    return replace(options, assignments=(*options.assignments, *assignments))
