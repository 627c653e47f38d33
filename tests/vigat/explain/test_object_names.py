import pytest

from vigat.explain.object_names import find_label_nouns, get_reliable_name, select_possible_nouns


@pytest.mark.parametrize(
    ("label", "expected"),
    [("eating_hotdogs", ["hot dog"]), ("JugglingSoccerBall", ["soccer ball"]), ("tap dancing", []), ("squat", [])],
)
def test_label_nouns_come_from_vocabulary(label, expected):
    assert find_label_nouns(label) == expected


@pytest.mark.parametrize(
    ("name", "score", "is_reliable"),
    [("person", 0.8, True), ("person", 0.6, False), ("dog", 0.8, True), ("dog", 0.6, False), ("teddy bear", 1, False)],
)
def test_only_confident_people_and_label_nouns_are_named(name, score, is_reliable):
    assert get_reliable_name(name, score, "walking_the_dog") == (name if is_reliable else None)


@pytest.mark.parametrize(
    ("detected_categories", "expected"),
    [(["person"], ["hoop"]), (["sports ball"], ["ball", "hoop"]), (["dog", "sports ball"], ["dog", "ball", "hoop"])],
)
def test_noun_is_skipped_only_if_its_detector_class_is_absent(detected_categories, expected):
    categories = ["person", "dog", "sports ball"]
    assert select_possible_nouns("dog puts ball in hoop", categories, detected_categories) == expected
