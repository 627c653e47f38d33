"""Attribution and WiD rankings, against direct ablation and the authors' reference vectors."""

import numpy as np
import pytest

from pipeline import config
from tests.support.random_models import make_random_model
from vigat.explain.evidence import Evidence, ExitState
from vigat.models.loop import stack_as_tensors
from vigat.models.paper_checkpoints import load_head


def make_arrays(frames, objects, confidences):
    return {"global": {"features": frames}, "objects": {"features": objects, "scores": confidences}}


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("paths", [("graph",), ("linear",), ("graph", "linear")])
def test_attribution_equals_log_odds_drop_after_deletion(paths, multilabel):
    model = make_random_model({}, paths=paths, multilabel=multilabel)
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(4, 8))
    objects = rng.normal(size=(2, 3, 8))
    confidences = rng.random((2, 3))
    exit_state = ExitState({"global": [1, 5, 9, 13], "objects": [9, 1]}, step=1)
    evidence = Evidence(model, exit_state, make_arrays(frames, objects, confidences))
    class_index = 2

    def compute_log_odds(*arrays):
        batch = {stream: stack_as_tensors([rows], model.device) for stream, rows in make_arrays(*arrays).items()}
        logits = model.classifier(batch, exit_state.step)
        return float(model.compute_probabilities(logits)[0, class_index].logit())

    full_log_odds = compute_log_odds(frames, objects, confidences)
    remaining_object_rows = [[0], [0, 1], [1], [0, 1]]  # after deleting each global frame
    expected = [
        full_log_odds - compute_log_odds(np.delete(frames, frame_index, 0), objects[rows], confidences[rows])
        for frame_index, rows in enumerate(remaining_object_rows)
    ]
    assert evidence.score_frames("attribution", class_index).tolist() == pytest.approx(expected, abs=1e-4)

    slot_masks = [[[1, 1, 1], np.arange(3) != slot] for slot in range(3)]
    expected = [full_log_odds - compute_log_odds(frames, objects, confidences * mask) for mask in slot_masks]
    assert evidence.score_objects("attribution", class_index, 1).tolist() == pytest.approx(expected, abs=1e-4)


def test_wid_ranking_matches_authors_reference_vectors(shared_directory):
    golden = np.load(shared_directory / "golden/vectors.npz")
    model = make_random_model({"recipe": "paper"}, width=32, paths=("graph",), gates=None)
    model.classifier.head = load_head(shared_directory / "golden/head.pt").eval().requires_grad_(False)
    arrays = make_arrays(golden["global_features"][0], golden["object_features"][0], np.ones((12, 5)))
    evidence = Evidence(model, ExitState({stream: [*range(12)] for stream in arrays}, step=0), arrays)
    expected_frame_wids = (golden["global_frame_wids"][0] + golden["local_frame_wids"][0]) / 2
    assert evidence.score_frames("wid", 0).numpy() == pytest.approx(expected_frame_wids, abs=1e-4)
    assert evidence.score_objects("wid", 0, 7).numpy() == pytest.approx(golden["object_wids"][0, 7], abs=1e-4)


@pytest.mark.parametrize("recipe", ["fast", "accurate", "paper"])
@pytest.mark.parametrize("is_long", [False, True])
def test_recipes_give_wid_ranking_enough_candidate_frames(recipe, is_long):
    """Two frames always have equal WiDs, so the policy needs at least three, and more than it selects."""
    schedule = config.load({"recipe": recipe}, is_long).schedule
    assert all(step.seen > max(2, step.examined) for step in schedule if step.examined)
