"""Text in images has real glyphs in every script that the bundled fonts cover."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from pipeline.comparison.figures import plot_accuracy
from pipeline.output.fonts import draw_text
from pipeline.output.png import render_png

# All missing glyphs of a script are drawn as the same placeholder, so each pair would render identically.
LETTER_PAIRS = ["éè", "łő", "жї", "摔车", "あい", "한글"]


def render_with_pillow(text):
    image = Image.new("RGB", (60, 30), "white")
    draw_text(ImageDraw.Draw(image), (2, 20), text, 14)
    return np.asarray(image)


def render_with_matplotlib(text):
    figure = Figure((1, 0.5))
    figure.text(0.1, 0.3, text, weight="bold")
    return np.asarray(Image.open(io.BytesIO(render_png(figure))))


@pytest.mark.parametrize("render", [render_with_pillow, render_with_matplotlib])
@pytest.mark.parametrize("letters", LETTER_PAIRS)
def test_letters_have_distinct_glyphs(render, letters, caplog):
    first_image, second_image = (render(f"a{letter}") for letter in letters)
    assert not np.array_equal(first_image, second_image)
    assert not [record for record in caplog.records if record.name.startswith("matplotlib")]  # e.g. a missing font


def test_decomposed_text_renders_like_composed_text():
    assert np.array_equal(render_with_pillow("cafe\u0301"), render_with_pillow("café"))


@pytest.mark.slow
def test_comparison_legend_has_chinese_glyphs():
    row = {"gmacs_per_video": 10, "accuracy": 50, "interval": [40, 60]}
    first_png, second_png = (
        render_png(plot_accuracy([row | {"method": name}], "top-1", "gmacs_per_video", "mean_object_frames"))
        for name in "摔车"
    )
    assert first_png != second_png
