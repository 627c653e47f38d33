"""The step that `events.step: auto` resolves to."""

from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.hashing import hash_files
from pipeline import config
from pipeline.datasets import Recording, SplitInterval
from pipeline.experiment.grid_step import GRID_STEPS, choose_grid_step
from pipeline.experiment.session import open_experiment
from pipeline.options import Options
from pipeline.run_stats import RunStats
from vigat.temporal.events import Event


def build_recording(split="train", **durations_by_class):
    events = [Event(label, 0.4, 0.4 + seconds) for label, values in durations_by_class.items() for seconds in values]
    return Recording("a.mp4", None, "a.mp4", tuple(events), (SplitInterval(split, 0, inf),))


@pytest.mark.parametrize(
    ("durations_by_class", "expected"),
    [
        ({"blink": [0.2] * 5}, 0.05),
        ({"blink": [0.01] * 5}, 0.05),
        ({"step": [1] * 5}, 0.25),
        ({"sleep": [600] * 5}, 2),
        ({"walk": [0.1, 0.2, *[3] * 10]}, 0.5),
        ({"walk": [30] * 500, "fall": [1.2, 1.5, 2]}, 0.25),
        ({"walk": [30] * 500, "typo": [0.1]}, 2),
        ({"walk": [30], "fall": [3]}, 0.5),
        ({"walk": [inf]}, None),
    ],
)
def test_step_follows_shortest_usual_event(durations_by_class, expected):
    assert choose_grid_step([build_recording(**durations_by_class), build_recording("val", x=[0.1] * 9)]) == expected


@given(st.lists(st.floats(0.2, 100), min_size=1, max_size=30))
def test_three_quarters_of_events_have_four_points(durations):
    step = choose_grid_step([build_recording(x=durations)])
    assert step in GRID_STEPS
    assert sum(seconds / step > 3.99 for seconds in durations) >= 0.75 * (len(durations) - 1)


@pytest.mark.parametrize("recipe", ["fast", "glance", "accurate"])
def test_given_step_overrides_chosen_step(recipe):
    assert config.load({"recipe": recipe}, long_videos=True, grid_step=0.1).method.events.step == 0.1
    loaded = config.load({"recipe": recipe, "events": {"step": 1}}, grid_step=0.1)
    assert (loaded.events.step, loaded.has_auto_step) == (1, False)


@pytest.mark.slow
def test_workdir_keeps_step_for_same_recordings(recordings_directory, tmp_path):
    def resolve_step(event_seconds, workdir_name, *assignments, sheet="events.csv", video="one.mp4"):
        csv_path = tmp_path / sheet
        video_path = recordings_directory / video
        csv_path.write_text(f"path,label,start,end\n{video_path},x,1,{1 + event_seconds}")
        settings_path = recordings_directory / "tiny.yaml"
        options = Options(
            workdir=tmp_path / workdir_name, dataset=str(csv_path), config=settings_path, assignments=assignments
        )
        with open_experiment(options, RunStats(), defines_dataset=True) as experiment:
            hash_files(experiment.index, [str(video_path)])  # as extraction does
            return experiment.recipe.events.step

    assert resolve_step(1, "first") == 0.25
    assert resolve_step(4, "first") == 0.25
    assert resolve_step(4, "first", sheet="corrected.csv") == 0.25
    assert resolve_step(2, "first", sheet="other.csv", video="empty.mp4") == 0.5
    assert resolve_step(4, "second") == 1
    assert resolve_step(4, "first", "events.step=2") == 2
