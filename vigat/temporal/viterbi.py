"""Viterbi decoding with one cost for every change of state."""

import numpy as np


def decode_viterbi(log_probabilities: np.ndarray, offsets: np.ndarray, switch_costs: np.ndarray) -> np.ndarray:
    """Return the most likely states (n×T) of T×states `log_probabilities`, for n decodings.

    Each decoding adds its periodic `offsets` (period×n×states), and pays its entry of `switch_costs` (T×n) where its
    state differs from the previous point's.
    """
    point_count = len(log_probabilities)
    scores: np.ndarray = np.zeros(offsets.shape[1:])
    keeps_state = np.empty((point_count, *scores.shape), bool)
    best_previous_states = np.empty((point_count, len(scores)), int)
    decodings = np.arange(len(scores))
    for point in range(point_count):
        best_previous_states[point] = scores.argmax(1)
        switch_scores = (scores[decodings, best_previous_states[point]] - switch_costs[point])[:, None]
        keeps_state[point] = scores >= switch_scores
        scores = np.maximum(scores, switch_scores) + log_probabilities[point] + offsets[point % len(offsets)]
    paths = np.empty((point_count, len(scores)), int)
    states = np.asarray(scores.argmax(1))
    for point in reversed(range(point_count)):
        paths[point] = states
        states = np.where(keeps_state[point, decodings, states], states, best_previous_states[point])
    return paths.T
