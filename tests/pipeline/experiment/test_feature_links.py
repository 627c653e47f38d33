"""WORKDIR/features: the links to records by video id."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import zarr

from cache import CacheIndex, CacheNamespace, RecordStore, links
from cache.links import StageLinks
from pipeline.api import Study
from pipeline.datasets import Dataset, Video
from pipeline.experiment.feature_links import FeatureLinks
from pipeline.experiment.workdir import Workdir
from stages.layout import KeyedVideo
from tests.support.records import make_record
from tests.support.tiny import RECORDING_COLOURS


def make_key(number):
    return f"{number:02x}" * 16


class LinkedWorkdir:
    """A workdir with one stage, whose videos are given as the number of each id's key."""

    def __init__(self, path, cache_root=None):
        self.path = path
        self.path.mkdir(exist_ok=True)
        self.store = RecordStore(cache_root or path / "cache", "zarr")
        self.namespace = CacheNamespace("global", "0" * 16)
        self.directory = path / "features/global"

    def add_records(self, *numbers):
        for number in numbers:
            self.store.add_record(self.namespace, make_key(number), make_record([number]))

    def update_links(self, numbers):
        feature_links = FeatureLinks(Workdir(self.path), self.store.root)
        items = {id: KeyedVideo(id, id, make_key(number), None, None) for id, number in numbers.items()}
        feature_links.add_keys(items, (), is_on_grid=False)
        dataset = Dataset([Video(id, None, "train", (), id) for id in numbers], [], False, [])
        layout = SimpleNamespace(recipe=SimpleNamespace(events=None), namespaces={"global": self.namespace})
        feature_links.update("dataset", dataset, layout, CacheIndex(self.store, writable=False))

    def read_links(self):
        """Return the number of each link's record, by its name. Fail if a link is dangling or in another namespace."""
        numbers = {}
        for path in filter(Path.is_symlink, self.directory.rglob("*")):
            target = path.resolve(strict=True)
            assert target.is_relative_to(self.store.root / str(self.namespace))
            numbers[str(path.relative_to(self.directory)).removesuffix(".zarr.zip")] = int(target.name[:2], 16)
        return numbers


@pytest.fixture
def workdir(tmp_path):
    workdir = LinkedWorkdir(tmp_path / "work")
    workdir.add_records(1, 2, 3)
    return workdir


def test_unsafe_ids_stay_inside_directory_and_are_listed(workdir):
    numbers = {"../../x": 1, "/etc/x": 2, "a\udcff": 3, "y" * 999: 1, "..": 2, "nul": 3, "a": 1, "A": 2, "a/b": 3}
    workdir.update_links(numbers)
    escaped_names = json.loads((workdir.path / "features/escaped-ids.json").read_text())
    assert workdir.read_links() == {escaped_names.get(id, id): number for id, number in numbers.items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_links_follow_random_changes_and_interruptions(seed, workdir, monkeypatch):
    random = Random(seed)
    update_link = StageLinks.update_link

    def interrupt_randomly(*arguments):
        update_link(*arguments)
        if random.random() < 0.4:
            raise KeyboardInterrupt

    def draw_videos():
        return {id: random.randrange(5) for id in random.sample(["a", "b", "c/d", "c/e/f", "g"], 3)}

    for _ in range(8):
        workdir.namespace = CacheNamespace("global", random.choice("001") * 16)
        workdir.add_records(random.randrange(5))
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(StageLinks, "update_link", interrupt_randomly)
            workdir.update_links(draw_videos())
        for path in workdir.store.root.rglob(f"{make_key(random.randrange(9))}.*"):
            path.unlink()
        numbers = draw_videos()
        workdir.update_links(numbers)
        keys = workdir.store.list_keys(workdir.namespace)
        assert workdir.read_links() == {id: number for id, number in numbers.items() if make_key(number) in keys}


def test_update_reads_only_affected_links(workdir, monkeypatch):
    monkeypatch.setattr(links, "TIMESTAMP_RESOLUTION_NS", -(10**12))
    numbers = {"a": 1, "b": 2, "c": 4}
    workdir.update_links(numbers)
    updated_names = []
    monkeypatch.setattr(StageLinks, "update_link", lambda self, name, key: updated_names.append(name))
    workdir.update_links(numbers)
    assert updated_names == []
    workdir.add_records(4)
    workdir.update_links(numbers | {"d": 3})
    assert sorted(updated_names) == ["c", "d"]


def test_user_files_are_neither_replaced_nor_deleted(workdir, caplog):
    workdir.update_links({"a": 1, "b": 2})
    (workdir.directory / "favourite.zarr.zip").symlink_to(os.readlink(workdir.directory / "a.zarr.zip"))
    (workdir.directory / "a.zarr.zip").unlink()
    user_files = [workdir.directory / "a.zarr.zip", workdir.directory / "c"]
    for path in user_files:
        path.write_text("notes")
    workdir.update_links({"a": 3, "c/d": 2})
    assert "2, such as" in caplog.text
    workdir.update_links({"b": 2})
    assert [path.read_text() for path in user_files] == ["notes", "notes"]
    assert workdir.read_links() == {"favourite": 1, "b": 2}


def test_links_survive_moved_workdir_and_follow_moved_cache(workdir, tmp_path):
    numbers = {"a/b": 1, "c": 2}
    workdir.update_links(numbers)
    moved_workdir = LinkedWorkdir(workdir.path.rename(tmp_path / "moved"))
    assert moved_workdir.read_links() == numbers
    moved_workdir = LinkedWorkdir(moved_workdir.path, moved_workdir.store.root.rename(tmp_path / "cache"))
    FeatureLinks(Workdir(moved_workdir.path), moved_workdir.store.root).refresh()
    assert moved_workdir.read_links() == numbers


def test_copies_of_records_become_links_again(workdir, tmp_path):
    workdir.update_links({"a/b": 1})
    copy = LinkedWorkdir(shutil.copytree(workdir.path, tmp_path / "copy"))
    copy.update_links({"a/b": 1})
    assert copy.read_links() == {"a/b": 1}


def test_link_follows_record_to_other_backend(workdir):
    pytest.importorskip("h5py")
    workdir.update_links({"a": 1})
    RecordStore(workdir.store.root, "hdf5").add_record(workdir.namespace, make_key(1), make_record([5]))
    workdir.update_links({"a": 1})
    assert workdir.read_links() == {"a.h5": 1}


def test_file_system_without_links_gives_only_a_warning(workdir, monkeypatch, caplog):
    def refuse_link(target, path):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "symlink", refuse_link)
    workdir.update_links({"a": 1})
    assert "is not up to date" in caplog.text


def read_linked_features(path):
    with zarr.storage.ZipStore(path) as store:
        return zarr.open_group(store, mode="r")["features"][:].tolist()


def test_run_links_every_clip(small_run):
    videos = list(Study(small_run[0]).videos())
    assert len(videos) == 18
    for video in videos:
        features = read_linked_features(small_run[0] / f"features/global/{video.id}.zarr.zip")
        assert features == video.streams["global"]["features"].tolist()


def test_run_links_pages_of_recordings(recordings_run):
    directory = recordings_run[0] / "features/global"
    assert {path.name for path in directory.iterdir()} == {f"{name}.mp4" for name in RECORDING_COLOURS}
    rows = [row for path in sorted((directory / "one.mp4").iterdir()) for row in read_linked_features(path)]
    assert rows == Study(recordings_run[0]).video("one.mp4").streams["global"]["features"].tolist()
