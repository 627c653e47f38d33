"""The record that the parser of every annotation format returns."""

from typing import Literal, NamedTuple

from vigat.temporal.events import Event


class AnnotationRow(NamedTuple):
    """One video, or one span of a video, as an annotation file lists it."""

    line: int  # from 1; 0 in JSON
    name: str  # a path, a file name or a YouTube id
    labels: tuple[str, ...] = ()
    split: str | None = None
    id: str = ""  # set only if the list gives an id in addition to the name
    group: str = ""
    start: float | None = None  # seconds
    end: float | None = None
    is_youtube: bool = False  # `name` is a YouTube id from a Kinetics table
    segments: tuple[Event, ...] = ()  # ActivityNet's events, in a video that `labels` describes as a whole
    subject: str = ""  # the person or animal filmed; set only if the sheet has no `group`
    ambiguous_time: str = ""  # a cell such as 4,300 that was parsed as a decimal, if no other cell confirms that
    is_prediction: bool = False  # from a predictions CSV of gated-vigat, in which gaps are timed rows with no label
    # A point event has `start` equal to `end`. A checked segment is a part of a video in which every event is marked.
    kind: Literal["state", "point", "checked"] = "state"
    track: str = ""  # the subject in BORIS, the tier in ELAN, or the control in Label Studio
    modifiers: str = ""  # BORIS's modifiers, or a Label Studio region's choices
    origin: str = ""  # the observation, task or file of an annotation tool that the row comes from
    probability: float | None = None  # of a detected event

    @property
    def is_timed(self) -> bool:
        """Whether the row is a span of a longer file. A Kinetics row's times may only identify a trimmed clip."""
        return not self.is_youtube and (self.start is not None or self.end is not None)
