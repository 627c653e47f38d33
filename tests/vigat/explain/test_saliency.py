import numpy as np

from vigat.explain.saliency import SpatialSaliency
from vigat.streams.objects import FIXED_WINDOWS


def test_moving_box_outranks_more_confident_static_box():
    velocity = np.zeros((14, 14, 2))
    velocity[4:10, 9:12] = (0, 0.5)
    saliency = SpatialSaliency(None, velocity)
    boxes = np.array([[0, 0, 0.3, 1], [0.6, 0.2, 0.9, 0.9], [0, 0, 1, 1]])
    scores = saliency.score_boxes(boxes, confidences=np.array([1, 0.8, 0.9]), is_person=np.array([True, True, False]))
    assert scores.argmax() == 1
    x, _, velocity_x, velocity_y = saliency.compute_arrows().T
    assert len(x) and (x > 0.6).all()
    assert not velocity_x.any() and (velocity_y > 0).all()


def test_heatmap_peaks_at_highest_scoring_window():
    is_top_right = (FIXED_WINDOWS[:, 0] > 0.7) & (FIXED_WINDOWS[:, 1] == 0)
    heatmap = SpatialSaliency(is_top_right.astype(float), None).heatmap
    assert heatmap[0, -1] == 1
    assert not heatmap[3:].any() and not heatmap[:, :4].any()
