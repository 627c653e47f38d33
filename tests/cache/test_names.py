"""The paths under which videos are listed by id."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache import names
from cache.names import assign_names, iter_parents

FRAGMENTS = ["/", "..", ".", "\\", "a", "A", "é", "e\u0301", "\udcff", "\0", "zarr.json", "NUL", ".h5", "x" * 250, "~"]


@pytest.mark.parametrize("id", ["train/red/a.mp4", "__Ab-_000001", "a.mp4@1.0-2.5", "50% 落ちる: b", "console.mp4"])
def test_ordinary_id_is_its_own_name(id):
    assert assign_names([id]) == {id: id}


@given(st.sets(st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join), max_size=8))
def test_names_are_distinct_safe_and_not_nested(ids):
    ids |= set(assign_names(ids).values())  # an id may equal another's escaped name
    assigned_names = set(assign_names(ids).values())
    assert len(assigned_names) == len(ids)
    for name in assigned_names:
        assert assigned_names.isdisjoint(iter_parents(name))
        assert not {"", ".", "..", "zarr.json", "NUL"} & set(name.split("/"))
        assert not {"\\", "\0"} & set(name)
        assert max(len(f"{component}.zarr.zip".encode()) for component in name.split("/")) <= 255


@pytest.mark.parametrize("folds_names", [False, True])
def test_ids_that_differ_in_case_are_escaped_only_if_file_system_folds_them(folds_names, monkeypatch, tmp_path):
    monkeypatch.setattr(names, "folds_file_names", lambda directory: folds_names)
    assigned_names = assign_names(["clip", "Clip", "é", "e\u0301", "Other"], tmp_path)
    assert [id == name for id, name in assigned_names.items()] == [not folds_names] * 4 + [True]


def test_probe_agrees_with_file_system_and_leaves_no_file(tmp_path):
    folds_names = names.folds_file_names(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "é").touch()
    assert folds_names == ((tmp_path / "É").exists() or (tmp_path / "e\u0301").exists())
