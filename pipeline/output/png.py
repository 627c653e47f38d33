"""Rendering of matplotlib figures to PNG bytes."""

import io
import warnings
from typing import TYPE_CHECKING

from pipeline.output.fonts import register_matplotlib_fonts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_png(figure: Figure) -> bytes:
    """Return `figure` as PNG bytes, with the bundled fonts applied to all of its text."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_fontfamily(register_matplotlib_fonts())
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # missing glyphs of scripts that neither font covers
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
