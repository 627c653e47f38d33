"""What a model file stores about its temporal detector. Reading it needs no torch."""

from typing import Literal, Self

from vigat.settings import Section, make_alias_config

COMPONENT_COUNT = 128  # unless the events are few
# The fields of LegacyDetectorInfo that a model file stores under other keys.
LEGACY_STORED_KEYS = {
    "text_streams": "named",
    "ensemble_size": "members",
    "threshold_trials": "trials",
    "uncertainty_threshold": "doubt",
}


class StreamInfo(Section):
    width: int  # of its features
    takes_square_root: bool  # for imported features that are never negative, such as those after a ReLU
    has_text: bool  # its features are also compared with the class names' embeddings
    is_appearance: bool  # it takes part in the test for unfamiliar footage
    gate_weight: float = 1  # how much the detector's output depends on reading it densely, relative to its cost
    usual_distance: float = 0  # to the nearest prototype: few held-out points are further


class ClassCurve(Section):
    """One class's counts of held-out detections, at descending thresholds."""

    event_count: int
    thresholds: list[float]
    match_counts: list[int]
    false_alarm_counts: list[int]
    default_threshold: float  # it maximises the held-out F1
    recall_factor: float = 1  # the threshold for a target recall may be this fraction of the held-out one


class GateTrial(Section):
    """The cost and accuracy on held-out recordings at one uncertainty threshold."""

    threshold: float
    drop: float  # in points of mAP, below that of reading every row
    fraction_read: float  # of the rows of all streams
    gmacs_per_minute: float | None
    events: int
    f1_25: float
    f1_50: float
    map: float


class SegmentDetectorInfo(Section):
    tracks: list[list[int]]  # class indices: see TrackLayout
    streams: dict[str, StreamInfo]
    fold_count: int  # the ensemble has a pyramid for each fold
    width: int  # of the pyramids
    level_count: int
    centre_count: int  # of the kernel classifiers
    component_count: int = COMPONENT_COUNT  # the principal components of each stream
    typical_seconds: float  # the median duration of an event
    is_gapless: bool = False  # in training, nearly every event starts where the previous one ends
    min_contrast: float = 0  # below it, a frame has no signal; 0 if such frames are usual in training
    min_change: float = 0  # below it, a burst is frozen; 0 if such bursts are usual in training
    skips_still_footage: bool = False  # in training, the frame changes visibly where an event starts or ends
    novelty_percentiles: list[float] = []  # of the held-out points, from 0 to 100
    point_weight: float = 0.5  # of the candidates from the point probabilities; the anchors' have the remainder
    class_context_weight: float = 0  # of the classes of nearby candidates, in an anchor's class
    platt_scaling: tuple[float, float] | None = None  # slope and intercept, from a log score to log-odds
    curves: list[ClassCurve] = []  # by class
    held_out_hours: float = 0
    gate_trials: list[GateTrial] = []  # by ascending threshold, from 0
    uncertainty_threshold: float = 0  # from which the schedule's next step reads a grid point
    # If it was trained on video-level labels, `curves` and `gate_trials` compare it with events that training inferred.
    instance_scorer: Literal["linear", "attention"] | None = None
    is_multilabel: bool = False  # of the video-level labels
    negative_class: str | None = None  # the class of the videos in which nothing happens
    held_out_accuracy: float | None = None  # of the video-level labels: top-1, or mAP for a multi-label model

    @property
    def has_video_labels(self) -> bool:
        return self.instance_scorer is not None

    def select_gate(self, max_drop: float) -> Self:
        """Return a copy with the highest uncertainty threshold whose held-out drop is within `max_drop`."""
        threshold = max((trial.threshold for trial in self.gate_trials if trial.drop <= max_drop), default=0)
        return self.model_copy(update={"uncertainty_threshold": threshold})


class LegacyDetectorInfo(Section):
    model_config = make_alias_config(LEGACY_STORED_KEYS)

    tracks: list[list[int]]
    widths: dict[str, int]  # of each stream's features
    text_streams: list[str]  # the streams whose features are also compared with the class names' embeddings
    ensemble_size: int  # networks in the ensemble: one for each fold
    typical_seconds: float
    # On held-out recordings: each threshold (`doubt`), and its `drop`, cost and metrics.
    threshold_trials: list[dict[str, float]] = []
    uncertainty_threshold: float = 0
