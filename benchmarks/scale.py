"""Time `status` and a no-op `extract` on 10,000 and 100,000 cached videos: python -m benchmarks.scale

A small run with tiny models gives real records and a model. Each further video is a file of a few distinct bytes,
and its records are hard links to a real video's. The project is imported only in the process that builds the dataset,
because a command's peak memory starts from that of its parent.

It also measures the peak memory of `export`, on two datasets of imported features.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tabulate import tabulate

CLI_PATH = Path(__file__).parents[1] / "cli.py"
VIDEO_COUNTS = (10_000, 100_000)
EXPORT_VIDEO_COUNTS = (250, 2_500)
EXPORT_FEATURE_SHAPE = (128, 1024)  # of each video, in float16
TARGET_SECONDS = {"--help": 0.3, "status": 5, "extract": 15}


def _train_tiny_model(directory: Path) -> None:
    from tests.support.subprocesses import run_cli
    from tests.support.tiny import write_dataset, write_settings, write_tiny_weights

    config_path = write_settings(directory / "tiny.yaml", write_tiny_weights(directory))
    dataset = write_dataset(directory / "videos")
    run_cli("run", "--dataset", dataset, "--config", config_path, "--workdir", directory / "work")


def _link_records(source_path: str, namespace_directory: Path, keys: Iterable[str], suffix: str) -> None:
    """Give each key a record that is a hard link. Each bucket gets its own copy, since a file's links are limited."""
    copy_by_bucket: dict[str, Path] = {}
    for key in keys:
        bucket = key[:2]
        target = namespace_directory / bucket / f"{key}{suffix}"
        if bucket in copy_by_bucket:
            os.link(copy_by_bucket[bucket], target)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            copy_by_bucket[bucket] = shutil.copyfile(source_path, target)


def _grow_dataset(directory: Path, video_count: int) -> None:
    """Add fake videos up to `video_count`, with the records and index entries that an extraction would leave."""
    from cache.hashing import hash_files
    from cache.index import to_bitmask
    from pipeline.experiment import duplicates, playback_keys
    from pipeline.experiment.extraction import build_feature_request
    from pipeline.experiment.plan import get_selections_topic, resolve_videos
    from pipeline.experiment.session import open_experiment
    from pipeline.experiment.training_list import build_training_list
    from pipeline.options import Options
    from pipeline.run_stats import RunStats
    from stages.layout import FILE_PREFIX_LENGTH

    class_directories = sorted((directory / "videos" / "train").iterdir())
    for number in range(len(list(directory.glob("videos/*/*/*"))), video_count):
        (class_directories[number % len(class_directories)] / f"synthetic_{number:06}.mp4").write_text(str(number))
    with open_experiment(Options(workdir=directory / "work"), RunStats()) as experiment:
        index = experiment.index
        store = index.store
        selections_topic = get_selections_topic(experiment, build_feature_request(experiment, "training"))
        identities = hash_files(index, (video.path for video in experiment.dataset.videos)).values()
        digest_prefixes = (identity.digest[:FILE_PREFIX_LENGTH] for identity in identities)
        index.put_entries({playback_keys.TOPIC: dict.fromkeys(digest_prefixes, playback_keys.DEFAULT_PLAYBACK)})
        keys = {item.key for item in resolve_videos(experiment, experiment.dataset.videos).items.values()}
        source_key, source_selection = next(iter(index.get_entries(selections_topic).items()))
        new_keys = keys - store.list_keys(experiment.layout.namespaces["frames"])
        for namespace in experiment.layout.namespaces.values():
            record = store.read_record(namespace, source_key)
            if not record:  # the schedule does not use this stream
                continue
            source_path = dict(store.iter_record_files(namespace))[source_key]
            _link_records(source_path, store.root / str(namespace), new_keys, store.backends[0].suffix)
            index.put_entries({str(namespace): dict.fromkeys(new_keys, f"{to_bitmask(record.positions):x}")})
        index.put_entries({duplicates.CONTENT_HASHES_TOPIC: {key: key for key in new_keys}})
        index.put_entries({selections_topic: dict.fromkeys(new_keys, source_selection)})
        build_training_list(experiment)  # runs the near-duplicate search, which otherwise follows the next extraction


def _import_features(directory: Path, video_count: int) -> None:
    import numpy as np

    from tests.support.subprocesses import run_cli

    generator = np.random.default_rng(0)
    (directory / "rgb").mkdir(parents=True)
    for number in range(video_count):
        np.save(
            directory / "rgb" / f"{number}.npy", generator.random(EXPORT_FEATURE_SHAPE, np.float32).astype(np.float16)
        )
    rows = [f"{number},class {number % 2}" for number in range(video_count)]
    (directory / "videos.csv").write_text("\n".join(["id,label", *rows]))
    inputs = "--dataset", directory / "videos.csv", f"--features=rgb={directory / 'rgb'}", "--feature-step", 1
    run_cli("import", *inputs, "--workdir", directory / "work")
    shutil.rmtree(directory / "rgb")


def _measure_command(command: str, directory: Path, video_count: int, *arguments: str) -> dict:
    options = ["--workdir", str(directory / "work"), "--json"] if video_count else []
    command_line = [sys.executable, str(CLI_PATH), command, *arguments, *options]
    start_time = time.perf_counter()
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        stdout = process.stdout.read() if process.stdout else ""
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    assert wait_status == 0, f"{command} exited with status {os.waitstatus_to_exitcode(wait_status)}"
    if video_count:
        result = json.loads(stdout)
        assert result["videos"] == video_count
        assert not result["failed"]
        assert not any(result["computed"].values())
    return {
        "command": command,
        "videos": video_count,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "target_seconds": TARGET_SECONDS.get(command),
        "peak_mb": usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10),
    }


def measure_scaling(video_counts: Iterable[int] = VIDEO_COUNTS) -> list[dict]:
    with tempfile.TemporaryDirectory() as directory_name, ProcessPoolExecutor(1, get_context("spawn")) as builder:
        directory = Path(directory_name)
        builder.submit(_train_tiny_model, directory).result()
        rows = [_measure_command("--help", directory, 0)]
        for video_count in video_counts:
            builder.submit(_grow_dataset, directory, video_count).result()
            rows += [_measure_command(command, directory, video_count) for command in ("status", "extract")]
    return rows


def measure_exports(video_counts: Iterable[int] = EXPORT_VIDEO_COUNTS) -> list[dict]:
    rows = []
    for video_count in video_counts:
        with tempfile.TemporaryDirectory() as directory_name, ProcessPoolExecutor(1, get_context("spawn")) as builder:
            directory = Path(directory_name)
            builder.submit(_import_features, directory, video_count).result()
            for store_format in ("zarr", "hdf5"):
                arguments = "--format", store_format, "--out", str(directory / store_format)
                row = _measure_command("export", directory, video_count, *arguments)
                rows.append(row | {"command": f"export --format {store_format}"})
    return rows


if __name__ == "__main__":
    print(tabulate(measure_scaling() + measure_exports(), "keys"))
