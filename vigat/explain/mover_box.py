"""The mover's box in an explanation, and its rank among the detector's boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vigat.explain.boxes import compute_box_areas, compute_intersection_areas

MOVER_NAME = "subject"
# A named box is the mover's own if the larger of the two holds this fraction of the smaller, which in turn is this
# fraction of it. The mover's box is smaller if only a limb moves, and larger if it includes a shadow or a bat.
MIN_INSIDE_FRACTION = 0.5
MIN_AREA_RATIO = 0.05

type Candidate = tuple[dict[str, Any], np.ndarray]  # an object's JSON entry, and its box inside any black borders


def build_mover_entry(box: list[float], score: float | None) -> dict[str, Any]:
    """Return the JSON entry of a mover. `score` is its attribution, or None if the prediction did not read it."""
    rounded_score = None if score is None else round(score, 4)
    return {"slot": None, "score": rounded_score, "box": box, "name": MOVER_NAME, "named_by": "motion", "moves": True}


def insert_mover(candidates: Sequence[Candidate], mover: Candidate, are_attributed: bool) -> list[Candidate]:
    """Return the ranked `candidates` with `mover` among them, or with the named box of that object in its place.

    The mover ranks by its attribution. Unless they `are_attributed`, the candidates did not affect the prediction, and
    theirs is 0. A mover that does not support the label follows the best box, if that has a name.
    """
    mover_entry, mover_box = mover
    mover_score = mover_entry["score"] or 0
    others = list(candidates)
    mover_area = float(compute_box_areas(mover_box))
    for index, (entry, box) in enumerate(others):
        smaller_area, larger_area = sorted([mover_area, float(compute_box_areas(box))])
        is_inside = compute_intersection_areas(mover_box[None], box[None]) >= MIN_INSIDE_FRACTION * smaller_area
        if entry["name"] and is_inside and smaller_area >= MIN_AREA_RATIO * larger_area:
            if mover_score > 0:
                mover_score += (entry["score"] or 0) if are_attributed else 0
                entry = entry | {"score": round(mover_score, 4)}
            mover = entry | {"moves": True}, box
            del others[index]
            break
    else:
        index = int(bool(others and others[0][0]["name"]))
    if mover_score > 0:
        index = 0
        while are_attributed and index < len(others) and (others[index][0]["score"] or 0) > mover_score:
            index += 1
    return [*others[:index], mover, *others[index:]]
