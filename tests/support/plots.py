"""Skipping of the rasterisation of the plots that every training and every `infer` on recordings writes."""

from pipeline.output import curves, png, summary


def _set_png_renderer(render_png):
    curves.render_png = render_png
    summary.render_png = render_png


def disable_plot_rendering():
    """Build the loss curves and the ethogram as usual, but write a placeholder in place of their pixels."""
    _set_png_renderer(lambda _figure: b"not rendered")


def enable_plot_rendering():
    _set_png_renderer(png.render_png)
