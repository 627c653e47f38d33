"""Kill `run` repeatedly at random times, and check that it resumes correctly: python -m tests.kill_loop"""

import random
import shutil
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import click

from tests.support.commands import (
    ForkedCommand,
    count_cached_frames,
    read_cached_positions,
    read_prediction_lines,
    run_command,
)
from tests.support.tiny import write_dataset, write_settings, write_tiny_weights

BACKENDS = ("zarr", "hdf5")
# A glob pattern, relative to the workdir, that first matches when each phase begins.
PHASE_MARKERS = {
    "extraction": "cache/frames/*/*/[0-9a-f]*",
    "training": "left-out.txt",
    "inference": "predictions/val.jsonl",
    "finished": "predictions/val.csv",
}


def has_reached_phase(workdir, phase):
    return any(workdir.glob(PHASE_MARKERS[phase]))


def measure_phase_durations(arguments, workdir):
    """Run the command without interruption, and return each phase's duration in seconds."""
    command = ForkedCommand(*arguments, "--workdir", workdir)
    start_times = {}
    for phase in PHASE_MARKERS:
        command.wait_until(lambda phase=phase: has_reached_phase(workdir, phase))
        start_times[phase] = time.monotonic()
    command.wait_for_exit()
    return {phase: start_times[next_phase] - start_times[phase] for phase, next_phase in pairwise(PHASE_MARKERS)}


def kill_in_phase(phase, delay, arguments, workdir):
    """Kill the command `delay` seconds after `phase` begins, and return the phase that it had reached by then."""
    initial_positions = read_cached_positions(workdir / "cache")
    command = ForkedCommand(*arguments, "--workdir", workdir)
    command.wait_until(lambda: has_reached_phase(workdir, phase))
    time.sleep(delay)
    command.stop_with_signal()
    final_positions = read_cached_positions(workdir / "cache")
    for record_id, positions in initial_positions.items():
        assert positions <= final_positions[record_id], f"record {record_id} lost positions"
    return [name for name in PHASE_MARKERS if has_reached_phase(workdir, name)][-1]


def assert_rerun_matches_reference(arguments, workdir, reference_workdir):
    """Check that a rerun computes only the missing positions, and ends with the files of an uninterrupted run."""
    cached_counts = count_cached_frames(workdir / "cache")
    reference_counts = count_cached_frames(reference_workdir / "cache")
    result = run_command(*arguments, "--workdir", workdir)
    assert result["computed"] == {stream: count - cached_counts[stream] for stream, count in reference_counts.items()}
    assert not result["failed"]
    assert read_cached_positions(workdir / "cache") == read_cached_positions(reference_workdir / "cache")
    assert (workdir / "model.safetensors").read_bytes() == (reference_workdir / "model.safetensors").read_bytes()
    assert read_prediction_lines(workdir) == read_prediction_lines(reference_workdir)


@click.command()
@click.option("--kills", "kill_count", default=50, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kill_count, seed):
    """Each round kills a run once in each phase, lets it finish, and compares it with an uninterrupted run."""
    rng = random.Random(seed)
    kills_by_phase = Counter()
    round_count = 0
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        workdir = directory / "work"
        reference_workdir = directory / "reference"
        config_path = write_settings(directory / "tiny.yaml", write_tiny_weights(directory))
        dataset = write_dataset(directory / "videos", val_count=6)
        # The budget sends some videos past the first gate, so that inference adds positions to existing records.
        run = "run", "--dataset", dataset, "--config", config_path, "--budget", 0.2
        durations = measure_phase_durations(run, reference_workdir)
        while kills_by_phase.total() < kill_count:
            backend = BACKENDS[round_count % len(BACKENDS)]
            arguments = *run, "--set", f"cache.backend={backend}"
            for phase, duration in list(durations.items())[: kill_count - kills_by_phase.total()]:
                killed_phase = kill_in_phase(phase, rng.uniform(0, duration), arguments, workdir)
                if killed_phase == "finished":
                    break
                kills_by_phase[backend, killed_phase] += 1
            assert_rerun_matches_reference(arguments, workdir, reference_workdir)
            shutil.rmtree(workdir)
            round_count += 1
            click.echo(f"round {round_count}: resumed correctly after {kills_by_phase.total()} kills")
    for (backend, phase), count in sorted(kills_by_phase.items()):
        click.echo(f"{backend}, {phase}: {count}")


if __name__ == "__main__":
    main()
