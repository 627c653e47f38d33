"""The plots of `compare` and `sweep`: accuracy against cost, and the frames that each policy selects."""

import io
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from PIL import Image

from pipeline.output.directory import OutputDirectory
from pipeline.output.png import render_png
from pipeline.output.tables import escape_unprintable

MAX_PLOTTED_FRAMES = 10
MARKERS = "osD^v"
MAX_LEGEND_ENTRIES = 24  # more would not fit beside the plot
LEGEND_WIDTH = 40  # characters
MIN_LOG_SCALE_RATIO = 5  # of the highest cost to the lowest; a narrower range has too few logarithmic ticks
PLOT_FILENAMES = ("accuracy-against-cost.png", "accuracy-against-cost.pdf")
COST_TITLES = {
    "gmacs_per_video": "GMACs per video",
    "mean_global_frames": "frames seen",
    "mean_object_frames": "frames examined",
    "gmacs_per_minute": "GMACs per minute",
    "rows_per_minute": "feature rows per minute",
    "fraction_read": "fraction of the grid points read",
}


class Point(NamedTuple):
    cost: float
    accuracy: float
    accuracy_errors: Sequence[float] | None = None  # the lengths of the bar below and above the point
    cost_error: float | None = None
    label: str = ""


def _get_curve_name(method: str) -> str:
    """Return the legend entry of `method`. Methods that differ only in their budget or step share one curve."""
    if match := re.fullmatch(r"(.*(?:always step|gated, budget)) [\d.e+]+", method, re.DOTALL):
        return match[1]
    if match := re.fullmatch(r"(.*) @ \d+", method):
        return f"policy: {match[1]}"
    return method


def _draw_curve(axes: Axes, index: int, name: str, points: Sequence[Point]) -> Line2D:
    points = sorted(points, key=lambda point: point.cost)
    has_bars = any(point.accuracy_errors or point.cost_error for point in points)
    style: dict[str, Any] = {"linestyle": ":", "alpha": 0.7} if name.startswith("policy: ") else {"linestyle": "-"}
    line, _, _ = axes.errorbar(
        [point.cost for point in points],
        [point.accuracy for point in points],
        np.transpose([point.accuracy_errors or (np.nan, np.nan) for point in points]) if has_bars else None,
        [point.cost_error or np.nan for point in points] if has_bars else None,
        marker=MARKERS[index % len(MARKERS)],
        elinewidth=0.6,
        capsize=2,
        **style,
    )
    return line


def _label_points(axes: Axes, points: Sequence[Point], colour: Any) -> None:
    """Write each point's label beside it. Points that coincide share one text."""
    labels_by_position = defaultdict(list)
    for point in points:
        if point.label:
            labels_by_position[point.cost, point.accuracy].append(escape_unprintable(point.label))
    for position, labels in labels_by_position.items():
        options: dict[str, Any] = {"fontsize": 8, "color": colour, "parse_math": False}
        axes.annotate(", ".join(labels), position, (6, -12), textcoords="offset points", **options)


def draw_accuracy_plot(
    curves: Mapping[str, Sequence[Point]], cost_key: str, accuracy_title: str, note: str = ""
) -> Figure:
    """Return a plot of `curves`, by legend entry. `cost_key` is in COST_TITLES, and `note` goes above."""
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, (name, points) in enumerate(curves.items()):
        lines.append(_draw_curve(axes, index, name, points))
        _label_points(axes, points, lines[-1].get_color())
    costs = [point.cost for points in curves.values() for point in points]
    if costs and 0 < MIN_LOG_SCALE_RATIO * min(costs) <= max(costs):
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel=COST_TITLES[cost_key], ylabel=accuracy_title)
    axes.set_title(note, loc="right", fontsize=8)
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    if any(curves) and len(curves) <= MAX_LEGEND_ENTRIES:
        names = [textwrap.fill(escape_unprintable(name), LEGEND_WIDTH) for name in curves]
        for text in figure.legend(lines, names, loc="outside right upper", frameon=False).get_texts():
            text.set_parse_math(False)
    return figure


def plot_accuracy(rows: Sequence[Mapping[str, Any]], metric: str, gmacs_key: str, fallback_key: str) -> Figure:
    """Return a plot of the accuracy of `compare`'s rows against `gmacs_key` or, if any has none, `fallback_key`."""
    cost_key = gmacs_key if all(row[gmacs_key] for row in rows) else fallback_key
    rows_by_curve = defaultdict(list)
    for row in rows:
        rows_by_curve[_get_curve_name(row["method"])].append(row)
    curves = defaultdict(list)
    for name, curve_rows in rows_by_curve.items():
        for row in curve_rows:
            # Only single points get error bars, which would obscure the curves.
            bounds = row["interval"] if len(curve_rows) == 1 else None
            errors = bounds and [abs(bound - row["accuracy"]) for bound in bounds]
            curves[name].append(Point(row[cost_key], row["accuracy"], errors))
    return draw_accuracy_plot(curves, cost_key, f"{metric}, % (bars: 95% intervals)")


def write_accuracy_plot(outputs: OutputDirectory, figure: Figure) -> dict[str, Any]:
    """Write `figure` under PLOT_FILENAMES, and return the paths under their result keys."""
    png_name, pdf_name = PLOT_FILENAMES
    png = render_png(figure)  # it also sets the fonts
    buffer = io.BytesIO()
    # Publishers reject matplotlib's default Type 3 fonts.
    with warnings.catch_warnings(), rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph")  # as in `render_png`
        figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return {
        "figures": [str(outputs.write(png_name, png))],
        "figure_pdf": str(outputs.write(pdf_name, buffer.getvalue())),
    }


def plot_selected_frames(title: str, previews: np.ndarray, positions_by_policy: Mapping[str, Sequence[int]]) -> bytes:
    """Return a PNG with a row of selected frames for each policy. `previews` has a JPEG for each position."""
    row_count = len(positions_by_policy)
    column_count = min(MAX_PLOTTED_FRAMES, max(map(len, positions_by_policy.values())))
    figure = Figure((1.6 + 1.8 * column_count, 0.4 + 1.4 * row_count), layout="constrained")
    figure.suptitle(title, parse_math=False, fontsize=9)
    axes_grid = figure.subplots(row_count, column_count, squeeze=False)
    for axes_row, (policy, positions) in zip(axes_grid, positions_by_policy.items(), strict=True):
        for axes in axes_row:
            axes.set(xticks=[], yticks=[], frame_on=False)
        axes_row[0].set_ylabel(policy, rotation=0, ha="right", va="center")
        for axes, position in zip(axes_row, positions, strict=False):
            axes.imshow(Image.open(io.BytesIO(previews[position].tobytes())))
            axes.set_xlabel(f"frame {position}", fontsize=8, labelpad=1)
    return render_png(figure)
