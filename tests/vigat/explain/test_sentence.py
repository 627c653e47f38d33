from hypothesis import given
from hypothesis import strategies as st

from vigat.explain.sentence import build_sentence, describe_evidence, find_max_sum_run, find_salient_interval


def test_sentence_names_dominant_modality_and_its_time():
    interval = find_salient_interval([0.2, 0.6, 1.0, 1.4, 1.8, 2.2], [-0.3, -0.1, 0.4, -0.05, 0.5, -0.2])
    frame = {"time": 1.0, "objects": [{"name": "person", "look": 0.2, "motion": 0.9}]}
    assert build_sentence("squat", describe_evidence(frame, {"look": 0.5, "motion": 3}, interval)) == (
        "Squat, because of how the person moves between 0.8 and 2.0 s."
    )
    evidence_text = describe_evidence(frame, {"look": 3, "motion": 0.1}, interval)
    assert build_sentence("PullUps", evidence_text, "None of the classes fits.") == (
        "None of the classes fits. The nearest is pull ups, because of how the scene looks at 1.0 s."
    )


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=12))
def test_max_sum_run_equals_first_of_exhaustive_search(scores):
    runs = [(first, last) for first in range(len(scores)) for last in range(first, len(scores))]
    assert find_max_sum_run(scores) == max(runs, key=lambda run: sum(scores[run[0] : run[1] + 1]))
