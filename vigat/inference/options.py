"""The options of one inference call."""

from dataclasses import dataclass, field

from vigat.errors import VigatError
from vigat.temporal.thresholds import OperatingPoint

MIN_WINDOW = 0.1  # seconds
MAX_WINDOW = 86_400


@dataclass(frozen=True)
class InferenceOptions:
    gated: bool = True  # False: every video runs the recipe's whole `training_schedule`
    window: float | None = 0  # in seconds; 0: one label and no timeline; None: a timeline for each long video
    false_reject_percent: float | None = None  # --unknown: the percentage of known videos that may get no label
    force_choice: bool = False  # every video gets its best label, even if all its windows are unknown
    as_recordings: bool = False  # the temporal detector runs on every video, however short
    operating_point: OperatingPoint = field(
        default_factory=OperatingPoint
    )  # if it asks for nothing, the model's own applies

    def __post_init__(self) -> None:
        if self.window and not MIN_WINDOW <= self.window <= MAX_WINDOW:
            raise VigatError(f"--window {self.window:g}: give {MIN_WINDOW} to {MAX_WINDOW:,} seconds, or 0.")
        if not 0 <= (self.false_reject_percent or 0) <= 100:
            raise VigatError(f"--unknown {self.false_reject_percent:g}: give a percentage from 0 to 100.")
        target_recall, max_false_alarms_per_hour = self.operating_point
        if target_recall is not None and not 0 < target_recall <= 100:
            raise VigatError(f"--target-recall {target_recall:g}: give a percentage above 0, and up to 100.")
        if not (max_false_alarms_per_hour or 0) >= 0:
            raise VigatError(f"--max-false-alarms-per-hour {max_false_alarms_per_hour:g}: give 0 or more.")

    @property
    def may_give_timelines(self) -> bool:
        return self.window != 0
