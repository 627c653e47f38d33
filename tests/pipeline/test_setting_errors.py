"""The messages for invalid settings."""

import json
import random

import pytest

from pipeline import config
from pipeline.yaml_reader import parse_yaml
from vigat.errors import VigatError


def load_assignments(*assignments):
    return config.load(config.read_overrides(None, assignments))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("head.epoch=3", "head.epoch is not a setting. Did you mean head.epochs?"),
        ("Cache.Backend=hdf5", "Did you mean cache.backend?"),
        ("cache.backend=h5", "Did you mean 'hdf5'?"),
        ("recipe=", "recipe has no value"),
        ("recipe=papr", "Did you mean 'paper'?"),
        ("recipes.paper.head.epoch=3", "recipe 'paper' in the settings:\n  head.epoch is not a setting"),
        ("recipes.fats.seed=3", "recipe 'fats'"),
        ("long_videos.fats.seed=3", "Did you mean 'fast'?"),
        ("head.learning_rate=0,001", "head.learning_rate = '0,001'"),
        ("frames.count=4", "frames.count (4)"),
        ("detector.name=yolo", "Choose detr or fasterrcnn"),
        ("schedule=[{global: 2, motoin: 2}]", "no stream or stage 'motoin'"),
        ("head.epochs", "KEY=VALUE"),
        ("=3", "KEY=VALUE"),
    ],
)
def test_invalid_setting_is_named_with_suggestion(assignment, message):
    with pytest.raises(VigatError) as error:
        load_assignments(assignment)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("head.lr", "head.learning_rate"),
        ("gates.LR", "gates.learning_rate"),
        ("lr", "head.learning_rate"),
        ("head.batch_size", "head.batch"),
        ("compute.batchsize", "compute.batch"),
        ("head.num_epochs", "head.epochs"),
        ("gates.max_epochs", "gates.epochs"),
        ("head.lr_milestones", "head.milestones"),
        ("head.learning-rate", "head.learning_rate"),
        ("head_epochs", "head.epochs"),
        ("train.epochs", "head.epochs"),
        ("haed.folds", "head.folds"),
        ("head.seed", "seed"),
        ("random_seed", "seed"),
        ("frames.num_frames", "frames.count"),
        ("compute.dtype", "compute.precision"),
        ("compute.timeout", "compute.decode_timeout"),
        ("dataset.val_fraction", "dataset.val_share"),
        ("backbone.model", "backbone.name"),
        ("detector.k", "detector.max_objects"),
    ],
)
def test_unknown_key_suggests_the_intended_setting(key, expected):
    with pytest.raises(VigatError) as raised:
        load_assignments(f"{key}=3")
    assert f"{key} is not a setting. Did you mean {expected}?" in str(raised.value)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("schedule=[{motion: 8}]", "schedule, step 1 = {'motion': 8}: every step needs `global`"),
        ("events.schedule=[{global: 2}, {}]", "events.schedule, step 2 = {}: every step needs at least 1 point"),
        ("schedule=[[0, 0]]", "schedule, step 1 = [0, 0]: every step needs `global`"),
        ("schedule=[2]", "schedule, step 1 = 2: write a step as"),
        ("schedule=[[2]]", "schedule, step 1 = [2]: write a step as"),
        ("schedule=[{global: 2, motion: -1}]", "write a step as"),
        ("schedule=[{global: 2, motion: 1, 3: 1}]", "write a step as"),
        ("schedule={global: 2}", "schedule = {'global': 2}: give a list"),
        ("schedule=[]", "schedule = []: The list should have at least 1 item"),
        ("head=3", "head = 3: this is a section. Set its keys, such as head.blend"),
        ("second=siglip", "such as second.name"),
        ("head.milestones=9", "head.milestones = 9: give a list"),
        ("detector.size=[64]", "detector.size, item 2 is not given"),
        ("policy=3", "policy = 3: give an import path"),
        ("head={1: 2}", "head.1 is not a setting"),
    ],
)
def test_malformed_setting_gets_one_line_message(assignment, expected):
    with pytest.raises(VigatError) as raised:
        load_assignments(assignment)
    _, line = str(raised.value).splitlines()
    assert expected in line


def generate_value(generator, depth):
    choice = generator.randrange(3) if depth else 0
    if choice == 0:
        return generator.choice([None, True, 0, 2, -1, 1e-5, "", "global", "2024-01-02"])
    values = [generate_value(generator, depth - 1) for _ in range(generator.randrange(3))]
    return values if choice == 1 else dict(zip(("global", "schedule"), values, strict=False))


@pytest.mark.slow
def test_random_values_round_trip_and_raise_only_vigat_errors():
    generator = random.Random(0)
    keys = [*config.Config.model_fields, *config.TABLES, "events.schedule", "detector.size", "recipes.fast"]
    for _ in range(300):
        value = generate_value(generator, 3)
        assert parse_yaml(json.dumps(value), "test") == value
        try:
            load_assignments(f"{generator.choice(keys)}={json.dumps(value)}")
        except VigatError as error:
            assert not any(term in str(error) for term in ("Tuple", "instance of", "function-", "Value error"))
