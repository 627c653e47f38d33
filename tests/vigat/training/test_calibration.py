"""The sections of long recordings on which a segment detector is calibrated."""

import pytest

from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.training import calibration
from vigat.training.point_dataset import PointDataset
from vigat.training.point_labels import AnnotatedRecording

DURATION = 2000  # seconds, and grid points
SECTION_SIZE = 50


@pytest.fixture(scope="module")
def dataset():
    """Two recordings with a frequent class, one with a single rare event, and two with no event."""
    frequent_events = [Event("frequent", start, start + 5) for start in range(10, DURATION, 100)]
    recordings = [
        AnnotatedRecording(Grid(DURATION, 1), events, [(0, DURATION)], str(index), read_rows=None)
        for index, events in enumerate([[], frequent_events, [Event("rare", 1910, 1915)], frequent_events, []])
    ]
    return PointDataset.build(recordings, ["frequent", "rare"], fold_count=2, seed=0)


@pytest.fixture
def sample_sections(dataset, monkeypatch):
    def sample(max_point_count, seed):
        monkeypatch.setattr(calibration, "SECTION_SIZE", SECTION_SIZE)
        monkeypatch.setattr(calibration, "MAX_SAMPLED_POINTS", max_point_count)
        return calibration.sample_sections(dataset, seed)

    return sample


@pytest.mark.parametrize("max_point_count", [1, 500])
@pytest.mark.parametrize("seed", range(3))
def test_sections_hold_every_class_under_any_limit(dataset, sample_sections, max_point_count, seed):
    sections = sample_sections(max_point_count, seed)
    targets = [dataset.targets[dataset.recording_slices[index]][list(points), 0] for index, points in sections]
    assert {column for columns in targets for column in columns.tolist()} == {0, 1, 2}
    assert len(sections) * SECTION_SIZE <= max(max_point_count, 3 * SECTION_SIZE)


def test_sections_come_from_all_over_every_recording(sample_sections):
    sections = sample_sections(DURATION, seed=0)
    assert {section.recording_index for section in sections} == set(range(5))
    assert {4 * section.points.start // DURATION for section in sections} == set(range(4))


def test_sections_cover_small_dataset_once(sample_sections):
    points = [(index, point) for index, points in sample_sections(5 * DURATION, seed=0) for point in points]
    assert len(points) == len(set(points)) == 5 * DURATION


def test_gate_opens_earlier_with_fewer_events(dataset):
    rare_dataset = dataset.replace_events(recording.events[:1] for recording in dataset.recordings)
    rare_factor, factor = (
        calibration.Calibrator(None, None, events, {}, [], []).threshold_factor for events in (rare_dataset, dataset)
    )
    assert 0 < rare_factor < factor < 1
