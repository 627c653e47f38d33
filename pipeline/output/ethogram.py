"""The ethogram: each recording's events as bars on a time axis, with a row for each class."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import east_asian_width

from pipeline.output.agreement import Annotation
from pipeline.output.events import RecordingEvents
from pipeline.output.tables import escape_unprintable
from vigat.temporal.events import Event, Interval, clip_events

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_ROWS = 120  # with more, all classes of a recording share one row, and further recordings are omitted
MAX_LABEL_LENGTH = 26
MAX_RECORDING_NAME_LENGTH = 40
FONT_SIZE = 8
TIME_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600}
MIN_UNIT_COUNT = 5  # the axis uses the largest unit of which it spans this many
# Matplotlib's tab20 without its greys, the saturated half first.
CLASS_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf"),
    *("#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94", "#f7b6d2", "#dbdb8d", "#9edae5"),
)
OTHER_COLOUR = "#606060"
TRUE_COLOUR = "black"
OBSERVED_COLOUR = "#f1f1f1"
UNKNOWN_COLOUR = "#c4c4c4"
# Sizes in inches.
FIGURE_WIDTH = 12
ROW_HEIGHT = 0.2
CHARACTER_WIDTH = 0.075
LEGEND_ROW_HEIGHT = 0.18
AXIS_HEIGHT = 0.5
MARGIN = 0.2
LEGEND_COLUMN_COUNT = 5
# Vertical extents within a row, from its top, as fractions of ROW_HEIGHT.
BAND_EXTENT = (0, 1)
DETECTED_EXTENT = (0.1, 0.68)
TRUE_EXTENT = (0.76, 0.9)
RECORDING_GAP = 0.4


class Row(NamedTuple):
    recording: RecordingEvents
    label: str | None  # None: all classes
    top: float  # in rows


class Bar(NamedTuple):
    interval: Interval
    top: float
    bottom: float
    colour: str


def _shorten_name(name: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `name` on one line, without its middle if it exceeds `max_length` characters."""
    name = escape_unprintable(name).replace("\n", " ")
    half_length = max_length // 2
    return name if len(name) <= max_length else f"{name[: half_length - 1]}…{name[-half_length:]}"


def _list_true_events(annotation: Annotation | None) -> list[Event]:
    parts = clip_events(annotation.events, annotation.intervals) if annotation else []
    return [event for events in parts for event in events]


def _layout_rows(recordings: Sequence[RecordingEvents], true_events: Mapping[str, Sequence[Event]]) -> list[Row]:
    """Return a row for each class that occurs in each recording or, if that exceeds MAX_ROWS, for each recording."""
    label_lists: list[Sequence[str | None]] = [
        sorted({event.label for event in (*recording.events, *true_events[recording.path])}) for recording in recordings
    ]
    if sum(len(labels) or 1 for labels in label_lists) > MAX_ROWS:
        label_lists = [[]] * len(recordings)
    rows: list[Row] = []
    for index, (recording, labels) in enumerate(zip(recordings, label_lists, strict=True)):
        for label in labels or [None]:
            rows.append(Row(recording, label, len(rows) + index * RECORDING_GAP))
    return rows


def _list_bars(row: Row, true_events: Sequence[Event], colours: Mapping[str, str]) -> list[Bar]:
    """Return the bars of `row`, in drawing order."""

    def make_bar(interval: Interval, extent: Interval, colour: str) -> Bar:
        return Bar(interval, row.top + extent[0], row.top + extent[1], colour)

    bars = [make_bar(interval, BAND_EXTENT, OBSERVED_COLOUR) for interval in row.recording.intervals]
    bars += [make_bar(interval, BAND_EXTENT, UNKNOWN_COLOUR) for interval in row.recording.unknown_intervals]
    for events, extent in ((row.recording.events, DETECTED_EXTENT), (true_events, TRUE_EXTENT)):
        for label, start, end, _ in events:
            if row.label in (None, label):
                colour = TRUE_COLOUR if row.label and extent == TRUE_EXTENT else colours.get(label, OTHER_COLOUR)
                bars.append(make_bar((start, end), extent, colour))
    return bars


def _draw_bars(axes: Axes, bars: Sequence[Bar]) -> None:
    from matplotlib.collections import PolyCollection

    duration = max(bar.interval[1] for bar in bars) or 1
    unit = next((name for name in reversed(TIME_UNITS) if duration >= MIN_UNIT_COUNT * TIME_UNITS[name]), "seconds")
    pixel_seconds = duration / 1000  # approximately
    rectangles = []
    for (start, end), top, bottom, _ in bars:
        left = start / TIME_UNITS[unit]
        # A pixel separates adjacent events, and a brief event is at least a pixel wide.
        right = max(end - pixel_seconds, start + pixel_seconds) / TIME_UNITS[unit]
        rectangles.append([(left, top), (right, top), (right, bottom), (left, bottom)])
    axes.add_collection(PolyCollection(rectangles, facecolors=[bar.colour for bar in bars], antialiased=False))
    axes.set(xlim=(0, duration / TIME_UNITS[unit]), yticks=[])
    axes.set_xlabel(unit, fontsize=FONT_SIZE)
    axes.tick_params(labelsize=FONT_SIZE, top=True, labeltop=True)
    axes.grid(axis="x", color="black", alpha=0.1)
    axes.spines[["left", "right"]].set_visible(False)


def _measure_column(names: Iterable[str]) -> float:
    """Return an estimate of the inches that a column of `names` needs. A CJK character has twice the width."""
    lengths = (sum(1 + (east_asian_width(character) in ("W", "F")) for character in name) for name in names)
    return CHARACTER_WIDTH * max(lengths, default=0) + MARGIN


def _draw_legend(figure: Figure, entries: Sequence[tuple[str, str]]) -> None:
    from matplotlib.patches import Patch

    handles = [Patch(color=colour) for _, colour in entries]
    names = [name for name, _ in entries]
    legend = figure.legend(
        handles, names, loc="upper center", ncols=LEGEND_COLUMN_COUNT, fontsize=FONT_SIZE, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw_ethogram(recordings: Sequence[RecordingEvents], annotations: Mapping[str, Annotation]) -> Figure:
    """Return the figure of the first MAX_ROWS `recordings`. `annotations` has the true events, by path."""
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox, blended_transform_factory

    shown_recordings = recordings[:MAX_ROWS]
    true_events = {recording.path: _list_true_events(annotations.get(recording.path)) for recording in shown_recordings}
    rows = _layout_rows(shown_recordings, true_events)
    counts = Counter(
        event.label for recording in shown_recordings for event in (*recording.events, *true_events[recording.path])
    )
    common_labels = sorted(label for label, _ in counts.most_common(len(CLASS_COLOURS)))
    colours = dict(zip(common_labels, CLASS_COLOURS, strict=False))
    bars = [bar for row in rows for bar in _list_bars(row, true_events[row.recording.path], colours)]

    has_class_rows = any(row.label for row in rows)
    legend_entries = [] if has_class_rows else [(_shorten_name(label), colour) for label, colour in colours.items()]
    if not has_class_rows and len(counts) > len(colours):
        legend_entries.append(("other classes", OTHER_COLOUR))
    if any(true_events.values()):
        legend_entries.append(("thin bars: true events", TRUE_COLOUR))
    if any(recording.unknown_intervals for recording in shown_recordings):
        legend_entries.append(("unknown footage", UNKNOWN_COLOUR))

    names = {recording.path: _shorten_name(recording.name, MAX_RECORDING_NAME_LENGTH) for recording in shown_recordings}
    left = MARGIN + _measure_column(names.values()) + _measure_column(_shorten_name(row.label or "") for row in rows)
    plot_height = (rows[-1].top + 1 + 2 * RECORDING_GAP) * ROW_HEIGHT
    legend_height = ceil(len(legend_entries) / LEGEND_COLUMN_COUNT) * LEGEND_ROW_HEIGHT
    figure = Figure((FIGURE_WIDTH, plot_height + 2 * AXIS_HEIGHT + legend_height))
    plot_box = Bbox.from_bounds(left, AXIS_HEIGHT, FIGURE_WIDTH - left - MARGIN, plot_height)
    axes = figure.add_axes(plot_box.transformed(figure.dpi_scale_trans - figure.transFigure).bounds)
    _draw_bars(axes, bars)
    axes.set_ylim(rows[-1].top + 1 + RECORDING_GAP, -RECORDING_GAP)
    if len(recordings) > MAX_ROWS:
        axes.xaxis.label.set_text(f"{axes.get_xlabel()} (the first {MAX_ROWS} of {len(recordings):,} recordings)")

    # x is in inches, and y in rows.
    transform = blended_transform_factory(figure.dpi_scale_trans, axes.transData)
    draw_text = partial(figure.text, transform=transform, va="center", fontsize=FONT_SIZE, parse_math=False)
    for row in rows:
        if name := names.pop(row.recording.path, None):  # on the recording's first row
            draw_text(MARGIN, row.top + 0.5, name)
        if row.label:
            draw_text(left - CHARACTER_WIDTH, row.top + 0.5, _shorten_name(row.label), ha="right")
    if legend_entries:
        _draw_legend(figure, legend_entries)
    return figure
