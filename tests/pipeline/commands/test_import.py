"""`import --features NAME=DIRECTORY`, checked by reading the pages back."""

import json
import shutil

import click
import numpy as np
import pytest

from pipeline import config
from pipeline.api import Study
from pipeline.commands.import_ import run_import
from pipeline.experiment import session
from pipeline.experiment.extraction import load_pretrained_metadata
from pipeline.experiment.recordings import make_item_grid, plan_grid_extraction, resolve_with_durations
from pipeline.options import Options
from pipeline.run_stats import RunStats
from stages.feature_store import CacheFeatureStore
from stages.layout import CachedSource
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError
from vigat.features.extractor import FeatureExtractor
from vigat.imported import unqualify_stream_name
from vigat.streams import FLOW, STREAMS
from vigat.temporal.grid import Grid
from vigat.video import Clip

pytestmark = pytest.mark.slow

STEP = 0.64
ROW_COUNTS = {"a": 130, "b": 64, "c": 9}
WIDTHS = {"global": 4, "flow": 6}
EVENTS = "id,label,start,end,split\na,jump,1,3,train\na,run,60,70,train\nb,jump,2,4,val\nc,run,1,2,train\n"


@pytest.fixture
def directory(tmp_path):
    """A directory with events.csv, and a subdirectory of features for each of WIDTHS."""
    generator = np.random.default_rng(0)
    for stream, width in WIDTHS.items():
        (tmp_path / stream).mkdir()
        for name, row_count in ROW_COUNTS.items():
            np.save(tmp_path / stream / f"{name}.npy", generator.normal(size=(row_count, width)).astype(np.float32))
    (tmp_path / "events.csv").write_text(EVENTS)
    return tmp_path


def import_directory(directory, *assignments, dataset="events.csv", features=None, step=STEP):
    options = Options(workdir=directory / "work", dataset=str(directory / dataset), assignments=assignments)
    features = features or [f"{stream}={directory / stream}" for stream in WIDTHS]
    return run_import(options, RunStats(), features, step, None, None, (), False)


def open_workdir(directory, *assignments):
    return session.open_experiment(Options(workdir=directory / "work", assignments=assignments), RunStats())


def read_recordings(experiment):
    """Return the rows of each readable recording by (stream, id), and the failure reasons by id."""
    videos = [recording.to_video() for recording in experiment.dataset.recordings]
    items, failed = resolve_with_durations(experiment, videos)
    arrays = {}
    for stream in experiment.recipe.events.streams:
        for id, item in items.items():
            pages = item.list_pages(make_item_grid(item, experiment.recipe.events.step))
            records = [experiment.layout.read_record(stream, page.key, range(page.point_count)) for page in pages]
            arrays[unqualify_stream_name(stream), id] = np.concatenate(
                [record.arrays["features"] for record in records]
            )
    return arrays, failed


def test_pages_equal_the_files_without_pretrained_models(directory):
    result = import_directory(directory)
    assert result["computed"]["global"] == result["computed"]["flow"] == sum(ROW_COUNTS.values())
    expected = {(stream, id): np.load(directory / stream / f"{id}.npy") for stream in WIDTHS for id in ROW_COUNTS}
    for stream in WIDTHS:
        shutil.rmtree(directory / stream)
    (directory / "work/cache/index.sqlite").unlink()
    with open_workdir(directory) as experiment:
        np.testing.assert_equal(read_recordings(experiment), (expected, {}))
        assert experiment.recipe.events.step == STEP
        assert load_pretrained_metadata(experiment).costs is None
        assert not any(pages for pages, _ in plan_grid_extraction(experiment, None))
    assert STREAMS["flow"] is FLOW
    assert not any(name.startswith("imported") for name in STREAMS)


def test_extractor_and_study_read_spans_without_video_files(directory):
    import_directory(directory)
    expected = np.load(directory / "flow/a.npy")
    with open_workdir(directory) as experiment:
        span = next(video for video in experiment.dataset.videos if video.start == 60)
        source = CachedSource.from_item(resolve_with_durations(experiment, [span]).items[span.id])
        whole_file = source.select_part(Clip(source.clip.path))
        runtime = Runtime.choose("cpu")
        with CacheFeatureStore(experiment.layout, runtime) as store:
            extractor = FeatureExtractor(Pretrained(experiment.recipe, runtime), None, store)
            assert extractor.measure_durations([source, whole_file]) == {source: 10, whole_file: 130 * STEP}
            page = source.select_part(Grid(130 * STEP, STEP).make_page_clip(source.clip.path, 1))
            rows = extractor.extract({"imported-flow": {page: [0, 5]}})["imported-flow"][page]
    assert np.array_equal(rows["features"], expected[[64, 69]])

    study = Study(directory / "work")
    assert np.array_equal(study.video("a").streams["flow"]["features"], expected)
    span_arrays = study.video(span.id).streams["flow"]
    assert 60 <= span_arrays["times"].min() < span_arrays["times"].max() <= 70
    assert np.array_equal(span_arrays["features"], expected[(span_arrays["times"] / STEP).astype(int)])


def test_second_import_copies_only_changed_videos_and_keeps_the_schedule(directory):
    import_directory(directory, "events.schedule=[{flow: 64}]")
    assert not any(import_directory(directory)["computed"].values())
    for stream, width in WIDTHS.items():
        np.save(directory / stream / "c.npy", np.ones((70, width)))
    assert import_directory(directory)["computed"]["flow"] == 70
    with open_workdir(directory) as experiment:
        arrays, _ = read_recordings(experiment)
    assert arrays.keys() == {("flow", id) for id in ROW_COUNTS}
    assert np.array_equal(arrays["flow", "c"], np.ones((70, 6)))


def test_unequal_lengths_are_cut_or_fail_their_video(directory):
    np.save(directory / "flow/a.npy", np.ones((128, 6)))
    np.save(directory / "flow/b.npy", np.ones((32, 6)))
    np.save(directory / "flow/c.npy", np.full((9, 6), np.nan))
    assert {"b", "c"} <= {failure["id"] for failure in import_directory(directory)["failed"]}
    with open_workdir(directory) as experiment:
        arrays, failed = read_recordings(experiment)
    assert np.array_equal(arrays["global", "a"], np.load(directory / "global/a.npy")[:128])
    assert "64 rows of global and 32 rows of flow" in failed["b"]
    assert "NaN" in failed["c"]


def test_segment_past_the_end_stops_or_is_clipped(directory):
    (directory / "events.csv").write_text(EVENTS + "c,jump,4,30,train\n")
    with pytest.raises(VigatError, match=r"line 6: .* lasts 5.76 s.* dataset.clip_segments"):
        import_directory(directory)
    assert not (directory / "work/cache").exists()
    assert any("c 4-30" in warning for warning in import_directory(directory, "dataset.clip_segments=true")["warnings"])
    with open_workdir(directory) as experiment:
        assert experiment.dataset.recordings[-1].events[-1].end == pytest.approx(9 * STEP)


def test_activitynet_json_with_unlabelled_test_split(directory):
    annotations = [{"label": "jump", "segment": [1, 2]}, {"label": "run", "segment": [3, 4]}]
    database = {
        "v_a": {"subset": "training", "annotations": annotations},
        "v_b": {"subset": "validation", "annotations": annotations},
        "v_c": {"subset": "testing", "annotations": []},
    }
    (directory / "list.json").write_text(json.dumps({"database": database}))
    assert not import_directory(directory, dataset="list.json")["failed"]
    with open_workdir(directory) as experiment:
        assert [recording.id for recording in experiment.dataset.recordings] == ["v_a", "v_b"]
        test_videos = [video for video in experiment.dataset.videos if video.split == "test"]
        assert resolve_with_durations(experiment, test_videos).items["v_c"].seconds == 9 * STEP


def test_video_level_labels_are_untrimmed_at_the_imported_step(directory):
    (directory / "videos.csv").write_text("id,label,split\na,jump,train\nb,run,train\nc,run,val\n")
    assert not import_directory(directory, dataset="videos.csv")["failed"]
    with open_workdir(directory, "length=short") as experiment:
        assert experiment.dataset.is_untrimmed
        assert experiment.recipe.events.step == STEP


def test_workdir_that_disagrees_with_the_import_asks_for_another(directory):
    import_directory(directory)
    with pytest.raises(VigatError, match=r"at a step of 0.64 s, but .* at a step of 1 s"):
        open_workdir(directory, "events.step=1").__enter__()
    (directory / "events.csv").write_text(EVENTS + "new,jump,1,2,train\n")
    next((directory / "work/cache/imported-flow").rglob("*.zip")).unlink()
    with open_workdir(directory) as experiment:
        _, failed = read_recordings(experiment)
    assert len(failed) == 2
    assert all("Run `import`" in reason for reason in failed.values())


@pytest.mark.parametrize(
    ("features", "step", "message"),
    [
        (["rgb=."], None, "needs --feature-step"),
        (["."], 1, "write NAME=DIRECTORY"),
        (["a/b=."], 1, "write NAME=DIRECTORY"),
        (["rgb=absent"], 1, "is not a directory"),
        (["rgb=.", "rgb=.."], 1, "two directories for rgb"),
    ],
)
def test_invalid_features_option(features, step, message, tmp_path):
    with pytest.raises(click.UsageError, match=message):
        import_directory(tmp_path, features=features, step=step)


def test_schedule_names_only_imported_streams():
    streams = [{"name": "i3d.rgb", "width": 4}, {"name": "objects", "width": 4}]
    settings = config.load({"imported_streams": streams, "events": {"schedule": [{"i3d.rgb": 8, "objects": 8}]}})
    assert list(map(unqualify_stream_name, settings.events.streams)) == ["i3d.rgb", "objects"]
    with pytest.raises(VigatError, match="names 'motion', which was not imported"):
        config.load({"imported_streams": streams, "events": {"schedule": [{"motion": 8}]}})
