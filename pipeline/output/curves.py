"""Training curves (loss and held-out accuracy by epoch) as a CSV and a plot."""

import csv
import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from pipeline.output.directory import OutputDirectory
from pipeline.output.png import render_png


def write_curves(outputs: OutputDirectory, stem: str, curves: Mapping[str, np.ndarray]) -> None:
    """Write `stem`.csv and `stem`.png.

    `curves` maps a network's name to an epochs×2 array: the loss, and the held-out accuracy or NaN.
    """
    outputs.write(f"{stem}.csv", _encode_curves_csv(curves))
    outputs.write(f"{stem}.png", _plot_curves(curves))


def _encode_curves_csv(curves: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["network", "epoch", "loss", "held_out_accuracy"])
    for name, curve in curves.items():
        for epoch, values in enumerate(curve, 1):
            writer.writerow([name, epoch, *("" if np.isnan(value) else f"{value:.5g}" for value in values)])
    return buffer.getvalue().encode()


def _plot_curves(curves: Mapping[str, np.ndarray]) -> bytes:
    """Return a PNG with one subplot for each metric. A subplot without finite values is hidden."""
    figure = Figure((9, 3.5))
    figure.subplots_adjust(0.08, 0.14, 0.98, 0.96, 0.25)
    subplots = figure.subplots(1, 2)
    for axes, label in zip(subplots, ("training loss", "held-out accuracy, %"), strict=True):
        axes.set(xlabel="epoch", ylabel=label, visible=False)
    for colour_index, (name, curve) in enumerate(curves.items()):
        for axes, values in zip(subplots, curve.T, strict=True):
            if np.isfinite(values).any():
                axes.plot(range(1, len(values) + 1), values, f"C{colour_index}.-", label=name)
                axes.set_visible(True)
                axes.legend(frameon=False)
    return render_png(figure)
