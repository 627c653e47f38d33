"""Rendering of one video's explanation as a PNG image."""

import re
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from cache import compute_fingerprint
from pipeline.output.directory import OutputDirectory
from pipeline.output.png import render_png
from pipeline.output.predictions import format_prediction
from pipeline.output.tables import escape_unprintable
from vigat.inference.rows import PredictionRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BOX_COLOURS = ("#ffd23f", "#3fe0ff", "#ff8ad8")  # by object index; the same as in style.css
BOX_NAME_ANCHORS = ((0.01, "left"), (0.5, "center"), (0.99, "right"))  # by object index: x and horizontal alignment
HEATMAP_RGB = (1.0, 0.16, 0.08)
MAX_ARROW_LENGTH = 0.09  # fraction of the frame's height
FIGURE_WIDTH_INCHES = 12
MAX_LISTED_EVENTS = 12
MAX_EVENT_PANELS = 4
OVERLAY_LEGENDS = {"arrows": "Arrows show movement.", "heat": "Red marks what supports the label most."}


class Panel(NamedTuple):
    title_prefix: str
    frame: dict[str, Any]  # an entry of an explanation's "frames"
    sprite_sheet: dict[str, Any]  # holds the frame's image


def write_explanation_images(outputs: OutputDirectory, rows: Sequence[PredictionRow]) -> list[Path]:
    """Write a PNG for each row that has a sprite sheet, and return the paths.

    Each such row gets the image's relative path as "picture".
    """
    from matplotlib import rc_context

    for row in rows:
        if row["sheet"]:
            stem = re.sub(r"\W+", "-", Path(row["id"]).stem, flags=re.ASCII).strip("-")[:60]
            name = f"pictures/{stem or 'video'}-{compute_fingerprint(row['id'])[:8]}.png"
            with rc_context({"text.parse_math": False}):  # "$" in a name must not start mathtext
                path = outputs.write(name, _render_explanation(row, outputs.directory))
            row["picture"] = f"pictures/{path.name}"
    return [outputs.directory / row["picture"] for row in rows if "picture" in row]


def read_sprite_tiles(report_directory: Path, sprite_sheet: dict[str, Any]) -> dict[int, np.ndarray]:
    """Return the height×width×3 frames of a sprite sheet by position. `sprite_sheet` is a row's "sheet" field."""
    tile_width, tile_height = sprite_sheet["width"], sprite_sheet["height"]
    with Image.open(report_directory / sprite_sheet["file"]) as image:
        grid = np.asarray(image).reshape(-1, tile_height, sprite_sheet["columns"], tile_width, 3)
    tiles = grid.swapaxes(1, 2).reshape(-1, tile_height, tile_width, 3)
    return dict(zip(sprite_sheet["positions"], tiles, strict=False))


def _format_caption(row: PredictionRow, frames: Sequence[dict[str, Any]]) -> str:
    lines = [
        f"{Path(row['id']).name}:  {format_prediction(row)}",
        " ".join(text for key, text in OVERLAY_LEGENDS.items() if any(frame.get(key) for frame in frames)),
        row["explanation"]["note"],
    ]
    if events := row.get("events"):
        entries = [f"{event['start']:.0f}–{event['end']:.0f} s {event['label']}" for event in events]
        if len(entries) > MAX_LISTED_EVENTS:
            entries[MAX_LISTED_EVENTS:] = ["…"]
        lines.append(";  ".join(entries))
    return "\n".join(fill(escape_unprintable(line), 160) for line in lines if line)


def _select_panels(row: PredictionRow) -> list[Panel]:
    """Return the explanation's frames or, if several events are explained, the top frames of the most probable ones.

    After a wrong prediction, the true class's top frame is second of three.
    """
    explanation = row["explanation"]
    if len(explanation.get("events", ())) > 1 and not row.get("has_video_label"):
        pairs = zip(row["events"], explanation["events"], strict=True)
        entries = [entry for _, entry in sorted(pairs, key=lambda pair: -pair[0]["probability"]) if entry.get("sheet")]
        top_entries = {entry["label"]: entry for entry in reversed(entries)}
        entries.sort(key=lambda entry: entry is not top_entries[entry["label"]])  # one of each class comes first
        return [
            Panel(f"{entry['label']}, ", entry["frames"][0], entry["sheet"]) for entry in entries[:MAX_EVENT_PANELS]
        ]
    sprite_sheet = row["sheet"]
    assert sprite_sheet
    panels = [Panel("", frame, sprite_sheet) for frame in explanation["frames"]]
    if true_class_view := explanation.get("truth"):
        title_prefix = f"For the true class, {true_class_view['label']}: "
        return [*panels[:1], Panel(title_prefix, true_class_view["frames"][0], sprite_sheet), *panels[1:2]]
    return panels


def _render_explanation(row: PredictionRow, report_directory: Path) -> bytes:
    from matplotlib.figure import Figure

    assert row["sheet"]
    panels = [panel for panel in _select_panels(row) if panel.frame["position"] in panel.sprite_sheet["positions"]]
    heading = fill(escape_unprintable(row["explanation"]["sentence"]), 95)
    caption = _format_caption(row, [panel.frame for panel in panels])
    tile_height = row["sheet"]["height"]
    tile_width = row["sheet"]["width"]
    panel_inches = min(FIGURE_WIDTH_INCHES / max(len(panels), 2) * tile_height / tile_width, 5)
    heights = [0.3 * len(heading.splitlines()) + 0.1, panel_inches + 0.35, 0.18 * len(caption.splitlines()) + 0.1]
    figure = Figure((FIGURE_WIDTH_INCHES, sum(heights)), layout="constrained")
    header, body, footer = figure.subfigures(3, height_ratios=heights, squeeze=False).flat
    header.text(0.005, 0.85, heading, size=14, weight="bold", va="top")
    footer.text(0.005, 0.95, caption, size=9.5, va="top", color="#444")
    for panel_number, (prefix, frame, sprite_sheet) in enumerate(panels, 1):
        axes = body.add_subplot(1, len(panels), panel_number)
        axes.set_title(escape_unprintable(f"{prefix}{frame['time']:.1f} s"), size=10)
        draw_frame(axes, read_sprite_tiles(report_directory, sprite_sheet)[frame["position"]], frame)
    return render_png(figure)


def draw_frame(axes: Axes, tile: np.ndarray, frame: dict[str, Any]) -> None:
    """Draw the image `tile` with the heatmap, arrows and boxes of `frame`, an entry of an explanation's "frames"."""
    from matplotlib.patches import Rectangle

    height_to_width = tile.shape[0] / tile.shape[1]
    axes.imshow(tile, extent=(0, 1, 1, 0))
    if heatmap := frame.get("heat"):
        left, top, right, bottom = heatmap["box"]
        cells = np.array(heatmap["cells"])
        rgba = np.dstack([np.broadcast_to(HEATMAP_RGB, (*cells.shape, 3)), 0.55 * cells])
        axes.imshow(rgba, extent=(left, right, bottom, top), interpolation="bicubic")
    if frame.get("arrows"):
        x, y, velocity_x, velocity_y = np.transpose(frame["arrows"])
        scale = np.hypot(velocity_x / height_to_width, velocity_y).max() / MAX_ARROW_LENGTH
        style: Any = {"color": "white", "edgecolor": "black", "linewidth": 0.5, "width": 0.006}
        axes.quiver(x, y, velocity_x, velocity_y, angles="xy", scale_units="xy", scale=scale, **style)
    for index, detection in enumerate(frame["objects"]):
        left, top, right, bottom = detection["box"]
        colour = BOX_COLOURS[index]
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, linewidth=2))
        if name := detection["name"]:  # drawn along the bottom edge, so names cover neither each other nor a small box
            background = {"facecolor": colour, "linewidth": 0, "pad": 2}
            anchor_x, alignment = BOX_NAME_ANCHORS[index]
            axes.text(anchor_x, 0.98, name, size=10, ha=alignment, va="bottom", bbox=background, in_layout=False)
    axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0), aspect=height_to_width)
