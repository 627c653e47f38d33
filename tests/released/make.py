"""Archive the files that a release writes, so that later releases can be tested on them.

    python -m tests.released.make CHECKOUT_OF_THE_RELEASE tests/released/VERSION.tar.xz

The archive holds generated videos, tiny random models, and the workdirs that the release's own commands made.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from itertools import groupby
from pathlib import Path

from safetensors.torch import load_file, save_file

from tests.support.tiny import CLASS_COLOURS, write_clip, write_settings, write_tiny_weights

RELEASE_DIRECTORY = Path(tempfile.gettempdir(), "gated-vigat-release")
PAPER_OPTIONS = "--recipe", "paper", "--set", "frames.count=4", "--set", "schedule=[[4,1],[4,2]]"
COMMANDS = [  # the workdir, then the command's arguments
    ("fast", "run", "--dataset", "clips", "--set", "dataset.val_share=0.3"),
    ("fast", "infer", "--dataset", "recordings"),
    ("fast", "explain"),
    ("paper", "run", "--dataset", "clips.csv", *PAPER_OPTIONS, "--budget", "0.2", "--set", "cache.backend=hdf5"),
    ("untrained", "extract", "--dataset", "clips", "--recipe", "glance", "--cache", "fast/cache"),
    ("events", "run", "--dataset", "recordings/events.csv", "--set", "head.folds=2"),
]
RECORDINGS = {  # one second of each colour; green is the background
    "one": "green red red green blue blue green red green blue",
    "two": "blue blue green red red green green blue green red",
    "empty": "green green green green",
    "val": "green blue blue green red red green green blue green",
}


def write_models():
    settings = write_tiny_weights(RELEASE_DIRECTORY)
    del settings["recipes"]  # the release's own schedules, with every stream
    write_settings(RELEASE_DIRECTORY / "tiny.yaml", settings)
    for path in RELEASE_DIRECTORY.rglob("*.safetensors"):  # a few distinct values compress well
        rounded = {name: (32 * values).round() / 32 for name, values in load_file(path).items()}
        save_file(rounded, path, {"format": "pt"})


def write_clips():
    rows = ["path,label,split,start,end"]
    for class_index, colour in enumerate(CLASS_COLOURS):
        for index in range(4):
            name = f"clips/{colour}/{colour}_{index}.mp4"
            write_clip(RELEASE_DIRECTORY / name, [colour], [class_index, index], seconds_per_colour=1)
            rows.append(f"{name},{colour}{';odd' * (index % 2)},{'val' if index == class_index else 'train'},0,0.9")
    (RELEASE_DIRECTORY / "clips.csv").write_text("\n".join(rows))


def write_recordings():
    rows = ["path,label,start,end,split", "empty.mp4,,,,train"]
    for seed, (name, colours) in enumerate(RECORDINGS.items()):
        write_clip(RELEASE_DIRECTORY / f"recordings/{name}.mp4", colours.split(), seed, seconds_per_colour=1)
        start = 0
        for colour, repeats in groupby(colours.split()):
            end = start + len(list(repeats))
            if colour != "green":
                rows.append(f"{name}.mp4,{colour},{start},{end},{'val' if name == 'val' else 'train'}")
            start = end
    (RELEASE_DIRECTORY / "recordings/events.csv").write_text("\n".join(rows))


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(checkout, archive):
    RELEASE_DIRECTORY.mkdir()
    try:
        write_models()
        write_clips()
        write_recordings()
        for workdir, *arguments in COMMANDS:
            options = ["--workdir", workdir, "--set", "compute.precision=float32"]
            if arguments[0] in ("run", "extract"):
                options += ["--config", "tiny.yaml"]
            subprocess.run(
                [sys.executable, checkout.resolve() / "cli.py", *arguments, *options], cwd=RELEASE_DIRECTORY, check=True
            )
        (RELEASE_DIRECTORY / "home.txt").write_text(str(RELEASE_DIRECTORY))
        with tarfile.open(archive, "w:xz", preset=9) as file:
            file.add(RELEASE_DIRECTORY, ".", filter=remove_owner)
    finally:
        shutil.rmtree(RELEASE_DIRECTORY)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
