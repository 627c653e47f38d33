"""Smaller sizes for training a segment detector, which suffice for the tests' easy recordings."""

from vigat.training import calibration, pyramid, temporal_detector

UPDATE_COUNT = 40


def shorten_detector_training(monkeypatch, update_count=UPDATE_COUNT):
    """Make every later training run `update_count` small updates, with few kernel centres and calibration trials."""
    monkeypatch.setattr(pyramid, "MIN_UPDATE_COUNT", update_count)
    monkeypatch.setattr(pyramid, "MAX_UPDATE_COUNT", update_count)
    monkeypatch.setattr(pyramid, "BATCH_POINTS", 256)
    monkeypatch.setattr(temporal_detector, "CENTRE_COUNT", 128)
    monkeypatch.setattr(temporal_detector, "SMALL_CENTRE_COUNT", 128)
    monkeypatch.setattr(calibration, "POINT_WEIGHTS", (0.0, 0.5, 1.0))
    monkeypatch.setattr(calibration, "CLASS_CONTEXT_WEIGHTS", (0.0,))
    monkeypatch.setattr(calibration, "UNCERTAINTY_THRESHOLDS", (0.0, 0.05))
    monkeypatch.setattr(calibration, "GATE_EVENT_COUNT", 0)  # so that the gate skips rows despite the few events
