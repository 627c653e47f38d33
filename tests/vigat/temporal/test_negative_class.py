"""Class names that mean that nothing happens."""

import pytest

from vigat.temporal.negative_class import is_negative_class_name

CLASSES = ("fall", "Violence", "nose poke", "no entry")


@pytest.mark.parametrize(
    "name", ["normal", "Normal_Videos_event", "NormalVideos", "nothing happens", "no fall", "NonViolence", "no_event"]
)
def test_negative_names_are_recognised(name):
    assert is_negative_class_name(name, CLASSES)


@pytest.mark.parametrize("name", [*CLASSES, "abnormal", "normal walking", "empty the bin", "not", ""])
def test_event_names_are_not_negative(name):
    assert not is_negative_class_name(name, CLASSES)
