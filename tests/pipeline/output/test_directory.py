"""Results never overwrite a user-modified file or a training input."""

import shutil
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.files import remove_partial_files, write_atomically
from pipeline.manifest import protect_training_inputs
from pipeline.output.directory import OutputDirectory
from tests.support.commands import run_command


@pytest.mark.slow
@given(st.lists(st.sampled_from(["write", "append", "edit", "train", "delete"]), max_size=12))
def test_no_action_sequence_overwrites_protected_file(tmp_path_factory, actions):
    directory = tmp_path_factory.mktemp("outputs")
    path = OutputDirectory(directory, directory / "previous").write("a.csv", b"first")
    protected_contents = {}
    for index, action in enumerate(actions):
        content = f"{action} {index}".encode()
        if action == "delete":
            path.unlink(missing_ok=True)
            protected_contents.pop(path, None)
        elif action == "edit":
            path.write_bytes(content)
            protected_contents[path] = content
        elif action == "train" and path.exists():
            protect_training_inputs([path], ())
            protected_contents[path] = path.read_bytes()
        else:
            outputs = OutputDirectory(directory, directory / "previous")
            path = outputs.write("a.csv", content)
            suffix = b" and more" if action == "append" else b""
            outputs.append("a.csv", suffix)
            assert path.read_bytes() == content + suffix
        assert {path: path.read_bytes() for path in protected_contents} == protected_contents
        assert len(list(directory.glob("*.csv"))) <= 1 + len(actions)
    assert not (directory / "previous").exists()


def test_infer_keeps_events_csv_used_for_training_or_edited(recordings_run, recordings_directory, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    infer_arguments = "infer", "--dataset", recordings_directory, "--workdir", workdir
    training_csv = Path(run_command(*infer_arguments)["events_csv"])
    original_content = training_csv.read_bytes()
    options = "--config", recordings_directory / "tiny.yaml", "--stage", "frames", "--limit", 1
    run_command("extract", "--dataset", training_csv, *options, "--workdir", tmp_path / "second")
    edited_csv = training_csv.with_name("events-2.csv")  # the name that the next result would get
    edited_content = original_content.replace(b",red,", b",orange,")
    OutputDirectory(edited_csv.parent).write(edited_csv.name, original_content).write_bytes(edited_content)

    new_csv = Path(run_command(*infer_arguments)["events_csv"])
    assert new_csv == training_csv.with_name("events-3.csv") and b",red," in new_csv.read_bytes()
    assert training_csv.read_bytes() == original_content
    assert edited_csv.read_bytes() == edited_content


def test_atomic_write_survives_removal_of_its_partial_file(tmp_path, monkeypatch):
    pending_cleanups = [partial(remove_partial_files, tmp_path)]
    monkeypatch.setattr("os.fsync", lambda _: pending_cleanups and pending_cleanups.pop()())
    write_atomically(tmp_path / "result", b"content")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"content"]
