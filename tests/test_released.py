"""What a release wrote must open in every later one, with nothing recomputed and with the same predictions."""

import json
import lzma
import tarfile
from functools import cache, partial
from io import BytesIO
from pathlib import Path

import pytest

from cache import compute_fingerprint
from pipeline import config
from pipeline.experiment import workdir as workdir_module
from pipeline.migrations import FIRST_RELEASE_FILE
from tests.support.commands import (
    assert_predictions_close,
    has_warning,
    read_cached_positions,
    run_command,
    run_failing_command,
)
from tests.support.stamps import compute_recipe_fingerprints
from tests.support.tiny import read_predictions
from vigat.models.info import read_model_info

ARCHIVE_DIRECTORY = Path(__file__).parent / "released"
TRAINED_WORKDIRS = [  # the release, the workdir's name, and the number of records in its cache
    ("0.1.0", "fast", 48),  # on Zarr, with held-out videos and one label
    ("0.1.0", "paper", 48),  # on HDF5, with spans and several labels
    ("0.2.0", "fast", 149),  # every stream, a report, and the predictions for another directory
    ("0.2.0", "paper", 48),
    ("0.2.0", "events", 40),  # recordings
]
RELEASED_STREAMS = (
    *("frames", "global", "detect", "objects", "motion"),
    *("second", "actor", "actor_motion", "flow", "places"),
)
CHANGED_DEFAULTS = {"schedule": True, "events": {"schedule"}}  # since 0.2.0
# By recipe and length: the namespaces of `frames`, `global`, `detect` and `objects`, then the stamp's `features`,
# `head` and `gates`.
FIRST_RELEASE_FINGERPRINTS = {
    ("fast", "short"): "378e9c0e194f8d1f db7236628a7de24c fd669cf859d038f6 cf1aa7f860bb27ed "
    "237c529d9bcb1a58 182747738130ee88 e4446dba26d06a53",
    ("fast", "long"): "82c5e63e1910342d 17a78fa90f3579c9 082a603554e61421 27de1c310bf869d2 "
    "d43c1f09eddef728 2c6215d160ef9f63 86d35e8731a0008e",
    ("glance", "short"): "378e9c0e194f8d1f db7236628a7de24c fd669cf859d038f6 cf1aa7f860bb27ed "
    "a9f5e7f43c3e2e66 b8613c0cad914ab7 9911bb24f387b42a",
    ("glance", "long"): "82c5e63e1910342d 17a78fa90f3579c9 082a603554e61421 27de1c310bf869d2 "
    "aacb5186fcdab858 c4a41db38c37f149 be40182a0b807c48",
    ("paper", "short"): "3656793baa1d7674 c1db330d32e70cc3 e63ade86757d6d96 f079a783ef4c90c1 "
    "ffb392af45cce4af 13e280b7a68b080e 06240c8200d39b5d",
    ("paper", "long"): "7b818566e9be70b5 8b3da8d035dcf1ea b9cc1bef4aae32fc 53ce7e0d87f486aa "
    "a5d1636efd05621e 501c54ed0f98bd41 ced3754febbca270",
}

for_every_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


@cache
def decompress_archive(release):
    return lzma.decompress((ARCHIVE_DIRECTORY / f"{release}.tar.xz").read_bytes())


def extract_archive(release, directory):
    with tarfile.open(fileobj=BytesIO(decompress_archive(release))) as archive:
        archive.extractall(directory, filter="data")


@pytest.fixture
def release_directory(release, tmp_path):
    """The release's archive, with the absolute paths in its JSON files changed to this directory."""
    extract_archive(release, tmp_path)
    original_directory = (tmp_path / "home.txt").read_text()
    for path in tmp_path.rglob("*.json"):
        if path.name != "report.json":
            path.write_text(path.read_text().replace(original_directory, str(tmp_path)))
    return tmp_path


def pop_released_predictions(workdir, name="val"):
    """Return the release's predictions, and delete their file so that they must be made again."""
    path = workdir / f"predictions/{name}.jsonl"
    predictions = read_predictions({"predictions": path})
    path.unlink()
    return predictions


def assert_nothing_computed(result):
    assert not any(result["computed"].values())


def assert_events_close(actual, expected):
    assert len(expected["events"]) == 3
    assert actual["events"] == [pytest.approx(event, abs=0.011) for event in expected["events"]]


@pytest.mark.parametrize(("release", "name", "record_count"), TRAINED_WORKDIRS)
def test_workdir_verifies_and_predicts_without_recomputing(release_directory, name, record_count):
    workdir = release_directory / name
    options = "--workdir", workdir
    records = read_cached_positions(workdir / "cache")
    model_bytes = (workdir / "model.safetensors").read_bytes()
    expected = pop_released_predictions(workdir)
    assert run_command("clean", *options, "--yes")["freed"] == 0
    assert run_command("verify", *options)["checked"] == len(records) == record_count

    result = run_command("run", *options)
    assert_nothing_computed(result)
    assert not result["failed"]
    predictions = read_predictions(result)
    assert [prediction["id"] for prediction in predictions] == [prediction["id"] for prediction in expected]
    assert_predictions_close(predictions, expected)

    assert run_command("status", *options)["model_state"] == "up to date"
    assert run_command("clean", *options, "--yes")["freed"] == 0
    assert read_cached_positions(workdir / "cache") == records
    assert (workdir / "model.safetensors").read_bytes() == model_bytes


@for_every_release
def test_new_gates_reuse_released_head_and_held_out_predictions(release_directory):
    workdir = release_directory / "fast"
    held_out_status = (workdir / "held-out.safetensors").stat()
    released_info = read_model_info(workdir / "model.safetensors")
    run_command("train-gates", "--workdir", workdir, "--max-drop", 30)
    info = read_model_info(workdir / "model.safetensors")
    assert info.recipe.gates.max_drop == 30
    assert (info.blocks, info.blend_weights) == (released_info.blocks, [])  # a retrained head would record weights
    assert (workdir / "held-out.safetensors").stat().st_mtime_ns == held_out_status.st_mtime_ns
    assert "is stale" in run_failing_command("infer", "--workdir", workdir, "--set", "head.epochs=4")


@pytest.mark.parametrize("release", ["0.2.0"])
def test_released_defaults_are_valid_config_file(release_directory):
    overrides = config.read_overrides(release_directory / "fast/defaults.yaml")
    for name in overrides["recipes"]:
        released = config.load(overrides | {"recipe": name})
        current = config.load({"recipe": name, "dataset": {"long_seconds": 60}})
        assert not released.supports_untrimmed
        assert released.model_dump(exclude=CHANGED_DEFAULTS) == current.model_dump(exclude=CHANGED_DEFAULTS)
        assert not any(stream.startswith("layout") for stream in released.streams)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_released_detector_gives_same_events_from_cache_and_pixels(release_directory):
    workdir = release_directory / "events"
    [expected] = pop_released_predictions(workdir, "val-recordings")
    edited_file = workdir / "predictions/val-events/events.csv"
    edited_file.write_text("corrected")
    result = run_command("infer", "--workdir", workdir)
    assert_nothing_computed(result)
    assert result["timelines"]["f1_50"] == 100
    assert_events_close(read_predictions({"predictions": workdir / "predictions/val-recordings.jsonl"})[0], expected)
    # A released result is replaced only if it is unmodified.
    assert (Path(result["events_csv"]).name, Path(result["predictions_csv"]).name) == ("events-2.csv", "val.csv")
    assert edited_file.read_text() == "corrected"

    result = run_command(
        "predict",
        release_directory / "recordings/val.mp4",
        f"--model={workdir}/model.safetensors",
        f"--set=backbone.weights={release_directory}/vit.safetensors",
        "--set=compute.precision=float32",
    )
    assert_events_close(result["predictions"][0], expected)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_released_detector_rejects_operating_point(release_directory):
    message = run_failing_command("infer", "--workdir", release_directory / "events", "--target-recall", 90)
    assert "need the held-out curves" in message


@pytest.mark.parametrize("release", ["0.2.0"])
def test_released_records_of_other_dataset_are_reused(release_directory):
    workdir = release_directory / "fast"
    [path] = workdir.glob("predictions/recordings-*.jsonl")
    expected = pop_released_predictions(workdir, path.stem)
    result = run_command("infer", "--workdir", workdir, "--dataset", release_directory / "recordings")
    assert_nothing_computed(result)
    assert_predictions_close(read_predictions(result), expected)


@pytest.mark.parametrize(("release", "name"), [("0.1.0", "fast"), ("0.2.0", "fast"), ("0.2.0", "events")])
def test_workdir_runs_without_videos_or_weights(release, name, tmp_path):
    extract_archive(release, tmp_path)  # its paths still point to where the release ran
    expected = pop_released_predictions(tmp_path / name)
    result = run_command("run", "--workdir", tmp_path / name)
    assert_nothing_computed(result)
    assert not list(tmp_path.glob("*/previous/model-*"))
    assert_predictions_close(read_predictions(result), expected)


@for_every_release
def test_untrained_workdir_keeps_settings_and_split(release_directory):
    workdir = release_directory / "untrained"
    videos, *_ = json.loads((workdir / "videos.json").read_text())
    assert_nothing_computed(run_command("extract", "--workdir", workdir))
    predictions = read_predictions(run_command("run", "--workdir", workdir))
    assert [prediction["id"] for prediction in predictions] == [id for id, _, split, *_ in videos if split == "val"]


@for_every_release
def test_model_file_gives_same_predictions_from_pixels(release_directory):
    expected = pop_released_predictions(release_directory / "fast")
    result = run_command(
        "predict",
        *(release_directory / "clips" / prediction["id"] for prediction in expected),
        f"--model={release_directory}/fast/model.safetensors",
        f"--set=backbone.weights={release_directory}/vit.safetensors",
        f"--set=detector.weights={release_directory}/detr",
        "--set=compute.precision=float32",
    )
    assert_predictions_close(result["predictions"], expected)


@pytest.mark.parametrize(
    ("release", "command", "name"), [("0.1.0", "infer", "val.jsonl"), ("0.2.0", "explain", "index.html")]
)
def test_result_without_recorded_digest_is_backed_up(release_directory, command, name):
    workdir = release_directory / "fast"
    [path] = workdir.glob(f"*/{name}")
    path.write_text("perhaps edited")
    assert str(path) in run_command(command, "--workdir", workdir).values()
    assert [backup.read_text() for backup in workdir.glob(f"previous/*{path.suffix}")] == ["perhaps edited"]


@pytest.mark.parametrize("release", ["0.1.0"])
def test_csv_without_recorded_digest_is_never_replaced(release_directory):
    workdir = release_directory / "fast"
    content = (workdir / "predictions/val.csv").read_bytes()
    assert Path(run_command("infer", "--workdir", workdir)["predictions_csv"]).name == "val-2.csv"
    assert (workdir / "predictions/val.csv").read_bytes() == content


@pytest.mark.parametrize("release", ["0.2.0"])
def test_released_model_warns_that_overlaps_are_undetectable(release_directory):
    result = run_command(
        "infer",
        f"--model={release_directory}/events/model.safetensors",
        f"--cache={release_directory}/events/cache",
        f"--dataset={release_directory}/recordings/events.csv",
        "--split=val",
        f"--workdir={release_directory}/other",
    )
    assert has_warning(result, "does not record its training times")


@pytest.mark.parametrize(
    ("recipe_name", "length", "expected"),
    [
        ("fast", "short", "4711602695f25113"),
        ("fast", "long", "6c71b21edf9f2357"),
        ("glance", "short", "4711602695f25113"),
        ("glance", "long", "6c71b21edf9f2357"),
        ("accurate", "short", "df41bf67276b9e34"),
        ("accurate", "long", "2446d5a70834e2be"),
        ("paper", "short", "4608f2ba86353988"),
        ("paper", "long", "416c40aea407c617"),
    ],
)
def test_current_recipes_keep_namespaces_of_last_release(recipe_name, length, expected):
    """The streams of optical flow keep theirs only with `refine_flow`, since their default features differ."""
    overrides = {"recipe": recipe_name, "length": length}
    if length == "long" and recipe_name != "paper":  # the frame count of a workdir whose long videos are clips
        overrides["frames"] = {"count": 64}
    namespaces, *_ = compute_recipe_fingerprints(config.load(overrides | {"refine_flow": True}).method)
    assert compute_fingerprint({name: namespaces[name].fingerprint for name in RELEASED_STREAMS}) == expected
    default_namespaces, *_ = compute_recipe_fingerprints(config.load(overrides).method)
    changed_streams = {name for name in RELEASED_STREAMS if default_namespaces[name] != namespaces[name]}
    assert changed_streams == {"motion", "actor_motion", "flow"}


@pytest.mark.parametrize(("recipe_name", "length"), FIRST_RELEASE_FINGERPRINTS)
def test_first_release_recipes_keep_fingerprints(recipe_name, length):
    overrides = {"recipe": recipe_name, "length": length, "backbone": {"revision": "b"}, "detector": {"revision": "d"}}
    recipe = config.load(overrides, defaults_file=FIRST_RELEASE_FILE).method
    namespaces, head_stamp, gates_stamp = compute_recipe_fingerprints(recipe)
    fingerprints = [namespaces[stage].fingerprint for stage in ("frames", "global", "detect", "objects")]
    fingerprints += [head_stamp["features"], head_stamp["head"], gates_stamp["gates"]]
    assert fingerprints == FIRST_RELEASE_FINGERPRINTS[recipe_name, length].split()


def change_default_max_side(file):
    file.write_text(config.DEFAULTS_FILE.read_text().replace("max_side: 360", "max_side: 48"))
    config.DEFAULTS_FILE = file
    workdir_module.DEFAULTS_FILE = file
    config.load_defaults.cache_clear()


@for_every_release
def test_changed_default_does_not_affect_released_workdir(release_directory):
    workdir = release_directory / "fast"
    prepare = partial(change_default_max_side, release_directory / "later.yaml")
    for _ in range(2):  # before and after its state is saved in the current format
        assert_nothing_computed(run_command("extract", "--workdir", workdir, prepare=prepare))


def test_changed_default_applies_only_without_stored_defaults(trained_workdir, tmp_path):
    prepare = partial(change_default_max_side, tmp_path / "later.yaml")
    assert_nothing_computed(run_command("run", "--workdir", trained_workdir, prepare=prepare))
    (trained_workdir / "defaults.yaml").unlink()
    result = run_command("extract", "--workdir", trained_workdir, "--stage", "frames", prepare=prepare)
    assert result["computed"]["frames"]
