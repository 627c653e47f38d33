"""Parsing and validation of --grid."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.config import read_overrides
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.sweep.grid import apply_combination, list_combinations, parse_grid
from pipeline.sweep.validation import validate_combinations
from pipeline.sweep.workdirs import locate_run_workdir
from vigat.errors import VigatError

TEXTS = st.text("a1 ,:#[]{}'\"\\/.摔", max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.lists(SCALARS | st.lists(SCALARS, max_size=2), min_size=1, max_size=3)


def test_values_may_be_nested_and_the_last_key_varies_fastest():
    grid = parse_grid(["schedule=[[2,0],[8,0]],[{global: 4}]", "gates.beta=1e-6, null"], Options())
    assert [list(combination.values()) for combination in list_combinations(grid)] == [
        [[[2, 0], [8, 0]], 1e-6],
        [[[2, 0], [8, 0]], None],
        [[{"global": 4}], 1e-6],
        [[{"global": 4}], None],
    ]


@pytest.mark.slow
@given(VALUES)
def test_each_value_reaches_the_settings_and_has_a_safe_directory(tmp_path_factory, values):
    parent = Workdir(tmp_path_factory.getbasetemp() / "absent")
    grid = parse_grid([f"policy={json.dumps(values)[1:-1]}"], Options())
    for combination, value in zip(list_combinations(grid), values, strict=True):
        options = apply_combination(Options(), combination)
        assert read_overrides(None, options.assignments) == {"policy": value}
        assert locate_run_workdir(parent, options, combination).path.parent == parent.sweep_runs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed"], "KEY=VALUE,VALUE"),
        (["=1,2"], "KEY=VALUE,VALUE"),
        (["seed=1]: [2"], "not valid YAML"),
        (["seed=!!binary YQ=="], "no setting takes"),
        (["seed=0", "seed=1"], "sets seed twice"),
        (["head={epochs: 1}", "head.epochs=2"], "sets head.epochs twice"),
        (["recipe=fast,glance"], "both by --grid and by another option"),
        (["compute.precision=float32,bfloat16"], "changes neither"),
        ([f"key{index}=0,1,2,3,4,5,6,7,8,9" for index in range(12)], "1,000,000,000,000 combinations"),
    ],
)
def test_malformed_grid_is_rejected(arguments, message):
    with pytest.raises(VigatError, match=message):
        parse_grid(arguments, Options(recipe="fast"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gates.budgt=10"], "Did you mean gates.budget"),
        (["seed=0,-1"], "With --grid seed=-1"),
        (["gates.budget=10,10.0"], "give the same settings"),
        (["backbone.weights=absent.safetensors"], "does not exist"),
        (["gates.beta=1e-6,1e-5"], "gates.beta would have no effect"),
        (["gates.budget=10,20", "gates.max_drop=1,2"], "gates.max_drop would have no effect"),
        (["events.step=1,2"], "read as clips"),
    ],
)
def test_invalid_or_unused_settings_are_rejected(small_run, arguments, message):
    options = Options(workdir=small_run[0])
    with pytest.raises(VigatError, match=message):
        validate_combinations(options, list_combinations(parse_grid(arguments, options)))
