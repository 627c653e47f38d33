"""Fonts for all rendered images. They ship with Python dependencies, so no system font is required.

DejaVu Sans covers Latin, Greek, Cyrillic, Arabic and Hebrew. Noto Sans CJK is the fallback for other characters.
"""

import unicodedata
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from noto_cjk_sans_jp_regular import FONT_PATH
from PIL import ImageDraw, ImageFont

PRIMARY_FAMILY = "DejaVu Sans"
FALLBACK_FAMILY = "gated-vigat fallback"


@cache
def register_matplotlib_fonts() -> list[str]:
    """Register the fallback font with matplotlib, and return the font families in order of preference."""
    from matplotlib.font_manager import FontEntry, fontManager

    for weight in (400, 700):  # the font has no bold face, so the regular face is registered for both weights
        fontManager.ttflist.append(FontEntry(str(FONT_PATH), name=FALLBACK_FAMILY, weight=weight, size="scalable"))
    return [PRIMARY_FAMILY, FALLBACK_FAMILY]


def draw_text(canvas: ImageDraw.ImageDraw, origin: tuple[float, float], text: str, size: int) -> None:
    """Draw one line in black, with `origin` at the left end of its baseline."""
    left, baseline = origin
    for path, characters in groupby(unicodedata.normalize("NFC", text), _choose_font_file):
        run = "".join(characters)
        font = _load_font(path, size)
        canvas.text((left, baseline), run, "black", font, anchor="ls")
        left += font.getlength(run)


@cache
def _get_primary_font_file() -> str:
    """Return matplotlib's copy of DejaVu Sans. Avoid importing matplotlib, which takes longer than a search."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf")


@cache
def _read_primary_code_points() -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(_get_primary_font_file()).get_charmap())


def _choose_font_file(character: str) -> str:
    is_covered = character.isascii() or ord(character) in _read_primary_code_points()
    return _get_primary_font_file() if is_covered else str(FONT_PATH)


@cache
def _load_font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
