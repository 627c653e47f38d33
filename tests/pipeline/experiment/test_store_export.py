"""`export --format` and its `import`, on imported features, which need no models and no workers."""

import os
import signal
from functools import partial
from itertools import count
from operator import attrgetter

import numpy as np
import pytest
import zarr

from cache import CacheError
from cache.dense.reader import DenseReader
from pipeline.api import Study
from pipeline.commands.export import run_export
from pipeline.commands.import_ import run_import
from pipeline.experiment.dense_features import DenseFeatures
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.run_stats import RunStats
from tests.support.commands import ForkedCommand
from vigat.errors import VigatError

pytestmark = pytest.mark.slow

STEP = 0.5
ROW_COUNTS = {"a": 150, "A": 64, "__b/c": 20, "a/rgb": 30, "nul": 65}
VIDEO_LIST = "id,label,split\na,x,train\nA,=y,train\n__b/c,x,val\na/rgb,=y,val\nnul,,test\n"
EVENT_LIST = """id,label,start,end,split
a,x,1,4,train
a,y,60,75,val
A,checked,0,20,train
A,y,5,9,train
__b/c,,,,train
nul,,,,test
"""


def make_features(id):
    return np.random.default_rng(ROW_COUNTS[id]).normal(size=(ROW_COUNTS[id], 5)).astype(np.float32)


def import_features(workdir, features, dataset=None, step=None):
    options = Options(workdir=workdir, dataset=dataset and str(dataset))
    return run_import(options, RunStats(), [str(features)], step, None, None, (), False)


def create_workdir(directory, list_text):
    for id in ROW_COUNTS:
        (directory / "rgb" / id).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / "rgb" / f"{id}.npy", make_features(id))
    (directory / "list.csv").write_text(list_text)
    import_features(directory / "work", f"rgb={directory / 'rgb'}", directory / "list.csv", STEP)
    return directory / "work"


@pytest.fixture
def workdir(tmp_path):
    return create_workdir(tmp_path, VIDEO_LIST)


@pytest.fixture(params=["zarr", "hdf5"])
def store_format(request):
    if request.param == "hdf5":
        pytest.importorskip("h5py")
    return request.param


def export_store(workdir, store_format, split=None, **arguments):
    path = workdir.with_name("store")
    run_export(Options(workdir=workdir), RunStats(), path, split, store_format, **arguments)
    return path


def read_features(path):
    store = DenseReader(path)
    return {
        attributes["id"]: store.read_arrays(name, "rgb")["features"].tolist()
        for name, attributes in store.video_attributes.items()
    }


def record_reads(monkeypatch):
    """Return a list that receives the row count of each video that an export reads."""
    row_counts = []
    read_chunks = DenseFeatures.read_chunks

    def read_and_record(features, video, stream):
        row_counts.append(len(video.points))
        return read_chunks(features, video, stream)

    monkeypatch.setattr(DenseFeatures, "read_chunks", read_and_record)
    return row_counts


def test_store_has_every_row_and_imports_without_list(workdir, store_format, tmp_path):
    path = export_store(workdir, store_format)
    assert read_features(path) == {id: make_features(id).tolist() for id in ROW_COUNTS}
    import_features(tmp_path / "other", path)
    for original, imported in zip(Study(workdir).videos(), Study(tmp_path / "other").videos(), strict=True):
        assert (imported.id, imported.split, imported.labels) == (original.id, original.split, original.labels)
        np.testing.assert_equal(imported.streams, original.streams)


def test_recordings_keep_events_and_intervals_through_import(tmp_path, store_format):
    workdir = create_workdir(tmp_path, EVENT_LIST)
    path = export_store(workdir, store_format)
    attributes = DenseReader(path).video_attributes["a"]
    assert (attributes["split"], attributes["event_starts"], attributes["interval_ends"]) == (
        "mixed",
        [1, 60],
        [32, 75],
    )
    import_features(tmp_path / "other", path)
    original, imported = (Workdir(path).load_dataset().recordings for path in (workdir, tmp_path / "other"))
    get_annotations = attrgetter("id", "events", "split_intervals")
    assert list(map(get_annotations, imported)) == list(map(get_annotations, original))


def test_frame_count_takes_nearest_imported_rows_of_each_span(tmp_path):
    store = zarr.open_group(export_store(create_workdir(tmp_path, EVENT_LIST), "zarr", frame_count=3), mode="r")
    stream = store["a@60.0-75.0"]["rgb"]
    assert stream["times"][:].tolist() == [62.75, 67.75, 72.75]
    np.testing.assert_array_equal(stream["features"], make_features("a")[[125, 135, 145]])


def test_repeated_export_writes_only_changed_videos(workdir, store_format, tmp_path, monkeypatch):
    export_store(workdir, store_format)
    np.save(tmp_path / "rgb/A.npy", np.ones((7, 5), np.float32))
    (tmp_path / "list.csv").write_text(VIDEO_LIST.replace("a,x,train", "a,x,val").replace("nul,,test\n", ""))
    import_features(workdir, f"rgb={tmp_path / 'rgb'}", step=STEP)
    row_counts = record_reads(monkeypatch)
    path = export_store(workdir, store_format)
    assert row_counts == [7]
    assert DenseReader(path).attributes["splits"] == ["train", "val", "val", "val"]
    assert read_features(path)["A"] == [[1] * 5] * 7


def kill_in_third_video(store_format):
    """Make this process commit after every group, and kill itself between the chunks of the third video."""
    if store_format == "hdf5":
        from cache.dense import hdf5_writer

        hdf5_writer.MAX_UNCOMMITTED_GROUPS = 1
    read_chunks = DenseFeatures.read_chunks
    video_indices = count()

    def read_until_killed(*arguments):
        yield from read_chunks(*arguments)
        if next(video_indices) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    DenseFeatures.read_chunks = read_until_killed


def test_killed_export_resumes_with_remaining_videos(workdir, store_format, tmp_path, monkeypatch):
    arguments = "export", "--format", store_format, "--out", tmp_path / "store", "--workdir", workdir
    ForkedCommand(*arguments, prepare=partial(kill_in_third_video, store_format)).wait_for_exit(-signal.SIGKILL)
    with pytest.raises(CacheError, match=r"is incomplete|is not a Zarr or HDF5 store"):
        DenseReader(tmp_path / "store")
    row_counts = record_reads(monkeypatch)
    assert read_features(export_store(workdir, store_format)) == {id: make_features(id).tolist() for id in ROW_COUNTS}
    assert row_counts == [ROW_COUNTS[id] for id in sorted(ROW_COUNTS)[2:]]
    assert [path.name for path in tmp_path.glob("store*")] == ["store"]


def test_export_replaces_neither_user_file_nor_other_export(workdir, store_format, tmp_path):
    user_file = tmp_path / "store" / "notes" if store_format == "zarr" else tmp_path / "store"
    user_file.parent.mkdir(exist_ok=True)
    user_file.write_text("notes")
    with pytest.raises(CacheError, match="was not overwritten"):
        export_store(workdir, store_format)
    assert user_file.read_text() == "notes"
    user_file.unlink()
    path = export_store(workdir, store_format, split="val")
    with pytest.raises(VigatError, match="was not overwritten: it is an export of rgb"):
        export_store(workdir, store_format)
    assert read_features(path).keys() == {"__b/c", "a/rgb"}


def test_invalid_options_and_damaged_store_name_the_cause(workdir, tmp_path):
    with pytest.raises(VigatError, match=r"--streams global: .* Choose among rgb"):
        export_store(workdir, "zarr", streams=["global"])
    with pytest.raises(VigatError, match=r"a row every 0\.5 s.* Omit --fps"):
        export_store(workdir, "zarr", fps=5)
    path = export_store(workdir, "zarr", fps=2)
    with pytest.raises(VigatError, match=r"a row every 0\.5 s, not 1 s"):
        import_features(tmp_path / "other", path, step=1)
    (path / "a/rgb/features/c/1/0").unlink()
    with pytest.raises(CacheError, match=r"a/rgb \(a chunk is missing"):
        import_features(tmp_path / "other", path)
