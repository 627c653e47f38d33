"""Rendering of search hits as one image, from the preview frames in the cache."""

import io
from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from pathlib import PurePosixPath

from PIL import Image, ImageDraw, ImageOps

from pipeline.output.fonts import draw_text
from pipeline.output.tables import escape_unprintable
from pipeline.search.index import SearchIndex
from pipeline.search.ranking import Hit
from stages.layout import CacheLayout, RecordLostError
from stages.moments import locate_preview

COLUMN_COUNT = 5
MAX_TILES = 100
# Sizes in pixels.
TILE_WIDTH, TILE_HEIGHT = 300, 200
CAPTION_HEIGHT = 40
TILE_GAP = 8
FONT_SIZE = 13
LINE_HEIGHT = 17


def _render_tile(layout: CacheLayout, index: SearchIndex, rank: int, hit: Hit) -> Image.Image:
    """Return the preview frame of `hit` above a caption. `rank` starts at 1."""
    tile = Image.new("RGB", (TILE_WIDTH, TILE_HEIGHT + CAPTION_HEIGHT), "white")
    last_moment_index = index.offsets[hit.video_index + 1] - 1
    duration = float(index.moments.times[last_moment_index, 1])
    grid_point = int(index.moments.points[hit.moment_index])
    key, position = locate_preview(index.keys[hit.id], duration, grid_point, layout.recipe)
    with suppress(RecordLostError):  # without the record, the tile has only its caption
        preview = layout.read_record("frames", key, [position]).arrays["previews"][0]
        tile.paste(ImageOps.pad(Image.open(io.BytesIO(preview.tobytes())), (TILE_WIDTH, TILE_HEIGHT)))
    caption = f"{rank}. {hit.start:.1f} to {hit.end:.1f} s, score {hit.score:.2f}"
    for line_number, line in enumerate((caption, escape_unprintable(PurePosixPath(hit.id).name)), 1):
        draw_text(ImageDraw.Draw(tile), (2, TILE_HEIGHT + line_number * LINE_HEIGHT), line, FONT_SIZE)
    return tile


def render_contact_sheet(layout: CacheLayout, index: SearchIndex, hits: Sequence[Hit]) -> bytes:
    """Return a JPEG with a grid of the first MAX_TILES hits."""
    hits = hits[:MAX_TILES]
    stride_x = TILE_WIDTH + TILE_GAP
    stride_y = TILE_HEIGHT + CAPTION_HEIGHT + TILE_GAP
    width = TILE_GAP + stride_x * min(len(hits), COLUMN_COUNT)
    height = TILE_GAP + stride_y * ceil(len(hits) / COLUMN_COUNT)
    image = Image.new("RGB", (width, height), "white")
    for hit_index, hit in enumerate(hits):
        row, column = divmod(hit_index, COLUMN_COUNT)
        tile = _render_tile(layout, index, hit_index + 1, hit)
        image.paste(tile, (TILE_GAP + stride_x * column, TILE_GAP + stride_y * row))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
