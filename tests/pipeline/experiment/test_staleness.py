"""Which cached features and which parts of a model each setting invalidates."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import config
from tests.support.stamps import compute_detector_fingerprints, compute_recipe_fingerprints
from vigat.streams import STREAMS

# Each stage with everything downstream of it.
FROM_FRAMES = {*STREAMS, "head"}
FROM_GLOBAL = {"global", "objects", "actor", "mover", "places", "head"}
FROM_DETECT = {"detect", "objects", "actor", "actor_motion", "head"}
FROM_HEAD = {"head"}
GATE_KINDS = ["heldout", "beta"]
# For each setting: another value, and the stages and kinds of gates that it invalidates.
SETTING_CHANGES = {
    "frames.count": (32, FROM_FRAMES),
    "frames.max_side": (
        200,
        FROM_FRAMES - {"motion", "flow", "layout_motion", "mover", "mover_motion", "frame_change"},
    ),
    "frames.nearby": (False, FROM_FRAMES),
    "frames.nearby_side": (1080, FROM_FRAMES),
    "frames.tone_map": (False, FROM_FRAMES),
    "frames.trim": (False, FROM_FRAMES),
    "frames.region": ([0, 0, 0.5, 1], FROM_FRAMES),
    "frames.player_clock": (False, set()),  # the videos that these two change get other keys
    "frames.convert_primaries": (False, set()),
    "second": ("{name: other, weights: null, revision: null, text_tower: null}", {"second"}),
    "layout.name": ("other", {"layout"}),
    "layout.revision": ("other", {"layout"}),
    "layout.weights": ("moved", set()),
    "layout.sha256": ("other", set()),
    "backbone.name": ("other", FROM_GLOBAL),
    "backbone.revision": ("other", FROM_GLOBAL),
    "backbone.text_tower": ("other", FROM_GLOBAL),
    "backbone.weights": ("moved", set()),  # their content is the revision
    "backbone.sha256": ("other", set()),  # it follows from the revision
    "detector.sha256": ("other", set()),
    "detector.name": ("fasterrcnn", FROM_DETECT),
    "detector.revision": ("other", FROM_DETECT),
    "detector.weights": ("moved", set()),
    "detector.size": ([64, 64], FROM_DETECT),
    "detector.max_objects": (3, FROM_DETECT),
    "detector.max_overlap": (0.9, FROM_DETECT),
    "objects.features": ("crops", {"objects", "head"}),
    "objects.weigh_by_confidence": (False, FROM_HEAD),
    "schedule": ([[2, 1], [4, 2]], FROM_HEAD),
    "objects.registers": (False, set()),  # this backbone has none
    "events.step": (0.2, {"layout_motion", "frame_change"}),
    "events.schedule": ("[{global: 64}]", set()),  # `events` is only in the stamp of a detector
    "events.max_drop": (3, set()),
    "events.target_recall": (90, set()),
    "events.max_false_alarms_per_hour": (1, set()),
    "policy": ("torch:mul", FROM_HEAD),
    "refine_flow": (True, {"motion", "flow", "mover_motion", "actor_motion"}),
    "frames_for_names": (2, set()),
    "detector_sample": (2, set()),  # its result changes the schedule
    "saliency": ("head", FROM_HEAD),
    "seed": (1, FROM_HEAD),
    "head.blend": (True, FROM_HEAD),
    "head.balance": (False, FROM_HEAD),
    "head.scene_distance": (0.5, FROM_HEAD),
    "head.folds": (2, FROM_HEAD),
    "head.epochs": (1, FROM_HEAD),
    "head.batch": (1, FROM_HEAD),
    "head.learning_rate": (0.5, FROM_HEAD),
    "head.milestones": ([1], FROM_HEAD),
    "gates.targets": ("beta", {"heldout"}),
    "gates.max_drop": (7, {"heldout"}),
    "gates.budget": (7, {"heldout"}),
    "gates.beta": (0.5, {"beta"}),
    "gates.epochs": (1, {"beta"}),
    "gates.batch": (1, {"beta"}),
    "gates.learning_rate": (0.5, {"beta"}),
    "gates.milestones": ([1], {"beta"}),
    "cache.backend": ("hdf5", set()),
    "compute.precision": ("float32", set()),
    "compute.batch": (1, set()),
    "compute.compile": (True, set()),
    "compute.decode_timeout": (1, set()),
    "dataset.max_failed": (1, set()),
}
# These select other settings or other videos, and are not fingerprinted themselves.
INDIRECT_SETTINGS = {
    "recipe",
    "length",
    "plugins",
    "imported_streams",
    "backbone.code",
    "detector.code",
    "dataset.long_seconds",
    "dataset.val_share",
    "dataset.class_level",
    "dataset.any_spelling",
    "dataset.checked_labels",
    "dataset.gaps_are_nothing",
    "dataset.background_is_nothing",
    "dataset.clip_segments",
    "dataset.join_files",
    "annotations.observations",
    "annotations.annotators",
    "annotations.tracks",
    "annotations.label_format",
    "annotations.fps",
    "annotations.point_seconds",
}


def load_recipe(*assignments):
    return config.load(config.read_overrides(None, assignments)).method


@cache
def compute_fingerprints(changed_keys, gate_kind):
    base = ["head.blend=false", "schedule=[[2,1],[8,2]]", f"gates.targets={gate_kind}"]
    recipe = load_recipe(*base, *(f"{key}={SETTING_CHANGES[key][0]}" for key in changed_keys))
    namespaces, head_stamp, gates_stamp = compute_recipe_fingerprints(recipe)
    return namespaces | {"head": head_stamp, gate_kind: gates_stamp}


def assert_invalidates_expected_parts(changed_keys, gate_kind):
    before = compute_fingerprints((), gate_kind)
    after = compute_fingerprints(changed_keys, gate_kind)
    invalidated = {part for part in before if before[part] != after[part]}
    expected = {part for key in changed_keys for part in SETTING_CHANGES[key][1]} & before.keys()
    if "head" in expected:  # a new head always gets new gates
        invalidated.add(gate_kind)
        expected.add(gate_kind)
    assert invalidated == expected, changed_keys


def test_every_setting_is_classified():
    keys = {key for key, _ in config.flatten_settings(config.load({}).model_dump())}
    assert keys == SETTING_CHANGES.keys() | INDIRECT_SETTINGS


@pytest.mark.slow
@pytest.mark.parametrize("gate_kind", GATE_KINDS)
def test_setting_invalidates_its_stage_and_downstream_stages(gate_kind):
    for key in SETTING_CHANGES:
        assert_invalidates_expected_parts((key,), gate_kind)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.sets(st.sampled_from(sorted(SETTING_CHANGES.keys() - {"head.blend"}))), st.sampled_from(GATE_KINDS))
def test_several_settings_invalidate_union_of_their_stages(keys, gate_kind):
    assert_invalidates_expected_parts(tuple(sorted(keys)), gate_kind)


@pytest.mark.parametrize(
    ("assignment", "expected_parts"),
    [
        *((assignment, {"events"}) for assignment in ("events.step=1", "layout.name=other", "frames.max_side=200")),
        ("events.schedule=[{global: 64}]", {"events"}),
        *((assignment, {"head"}) for assignment in ("seed=1", "head.folds=2")),
        *((f"events.{name}=9", {"gates"}) for name in ("max_drop", "target_recall", "max_false_alarms_per_hour")),
        ("gates.max_drop=7", {"gates"}),
        *((assignment, set()) for assignment in ("head.epochs=1", "detector.max_objects=3", "gates.epochs=1")),
    ],
)
def test_setting_invalidates_its_part_of_detector(assignment, expected_parts):
    before = compute_detector_fingerprints(load_recipe())
    after = compute_detector_fingerprints(load_recipe(assignment))
    assert {part for part in before if before[part] != after[part]} == expected_parts


def test_searched_beta_depends_on_max_drop_or_budget():
    def compute_stamp(*assignments):
        *_, gates_stamp = compute_recipe_fingerprints(load_recipe("recipe=paper", *assignments))
        return gates_stamp["gates"]

    search = "gates.beta=null"
    max_drop = "gates.max_drop=2"
    budget = "gates.budget=900"
    stamps = {compute_stamp(), compute_stamp(search), compute_stamp(search, max_drop), compute_stamp(search, budget)}
    assert len(stamps) == 4
    assert compute_stamp(max_drop, budget) == compute_stamp()
    assert compute_stamp(search, max_drop, budget) == compute_stamp(search, budget)
