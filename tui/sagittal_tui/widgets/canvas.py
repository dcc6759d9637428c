"""A canvas of Braille dots, 2 by 4 per cell, over tinted cell backgrounds."""

import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from sagittal import Array

from ..text import sanitize_text
from .palette import SHADE_COUNT, ColourId, Palette, encode_tint

BRAILLE = 0x2800
DOT_BITS = ((0, 0, 1), (1, 0, 2), (2, 0, 4), (0, 1, 8), (1, 1, 16), (2, 1, 32), (3, 0, 64), (3, 1, 128))


class Canvas:
    """Dots are addressed as (x, y) from the top left; text and backgrounds by cell."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self.dots = np.zeros((4 * rows, 2 * columns), np.uint8)
        self.backgrounds = np.zeros((rows, columns), np.int64)
        self._texts: list[tuple[int, int, Array, int]] = []

    def draw_points(self, points: Array, colour: ColourId | Array) -> None:
        x, y = points.T
        inside = (x >= 0) & (x < self.dots.shape[1]) & (y >= 0) & (y < self.dots.shape[0])
        self.dots[y[inside].astype(int), x[inside].astype(int)] = (
            colour[inside] if isinstance(colour, np.ndarray) else colour
        )

    def draw_line(self, vertices: Array, colour: ColourId, spacing: float = 0.8) -> None:
        """Draw a polyline through `vertices`, with a dot every `spacing` dots."""
        distances = np.concatenate([[0], np.cumsum(np.abs(np.diff(vertices, axis=0)).max(axis=1))])
        if np.isfinite(distances[-1]):
            samples = np.arange(0, min(distances[-1], 1e4) + 0.01, spacing)
            self.draw_points(np.column_stack([np.interp(samples, distances, axis) for axis in vertices.T]), colour)

    def compute_mask(self, outline: Array) -> Array:
        """Return the mask of dots inside the closed `outline`, by the even-odd rule."""
        height, width = self.dots.shape
        rows = np.ceil(outline[:, 1] - 0.5).clip(0, height).astype(int)
        counts = np.abs(np.diff(rows))
        edges = np.repeat(np.arange(len(counts)), counts)
        y = np.minimum(rows[:-1], rows[1:])[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
        (x0, y0), (x1, y1) = outline[edges].T, outline[edges + 1].T
        x = np.ceil(x0 + (y + 0.5 - y0) / (y1 - y0) * (x1 - x0) - 0.5).clip(0, width).astype(int)
        crossings = np.zeros((height, width + 1), np.uint8)
        np.add.at(crossings, (y, x), 1)
        return np.bitwise_and(np.cumsum(crossings[:, :-1], axis=1, dtype=np.uint8), 1).view(bool)

    def fill(self, mask: Array, colour: ColourId, strength: float = 1) -> None:
        """Tint the cells under `mask`, in proportion to their coverage for anti-aliasing."""
        pairs = mask[:, ::2].view(np.uint8) + mask[:, 1::2].view(np.uint8)
        shade = (pairs[::4] + pairs[1::4] + pairs[2::4] + pairs[3::4]) * int(SHADE_COUNT * strength) // 8
        np.copyto(
            self.backgrounds,
            encode_tint(colour, 0) + shade,
            where=(shade > 0) & (shade >= self.backgrounds % (SHADE_COUNT + 1) // 2),
        )

    def draw_text(self, column: int, row: int, text: str, colour: ColourId) -> None:
        if 0 <= row < self.rows and 0 <= column < self.columns:
            cells, width = _encode_cells(text), self.columns - column
            if width < len(cells) and not cells[width]:  # half of a wide character cannot be shown
                width -= 1
            self._texts.append((column, row, cells[:width], colour))

    def draw_marker(self, dot: Array, text: str, colour: ColourId) -> None:
        """Draw `text` from the cell that contains `dot`, unless `dot` is NaN."""
        if np.isfinite(dot).all():
            self.draw_text(int(dot[0] // 2), int(dot[1] // 4), text, colour)

    def draw_shape(self, outline: Array, colour: ColourId) -> Array:
        """Draw and tint the closed `outline`, erasing the dots inside. Return its mask."""
        mask = self.compute_mask(outline)
        self.dots[mask] = colour if colour == ColourId.BONE else ColourId.NONE
        self.fill(mask, colour)
        self.draw_line(outline, colour)
        return mask

    def fit_points(self, points: Array, bounds: tuple[float, float, float, float]) -> Array:
        """Transform `points` (y up) to dots, so that `bounds` (left, bottom, right, top) is centred and fills the
        canvas.
        """
        left, bottom, right, top = bounds
        height, width = self.dots.shape
        scale = min(width / (right - left), height / (top - bottom))  # a dot is about as wide as it is high
        centre = np.array([(left + right) / 2, (top + bottom) / 2])
        return np.asarray((points - centre) * [scale, -scale] + [width / 2, height / 2])

    def render_strips(self, palette: Palette) -> list[Strip]:
        codes, colours = np.zeros((2, self.rows, self.columns), np.uint32)
        for row, column, bit in DOT_BITS:
            dots = self.dots[row::4, column::2]
            codes += (dots > 0) * np.uint32(bit)
            np.maximum(colours, dots, out=colours)
        codes = np.where(codes, codes + BRAILLE, ord(" ")).astype("<u4")
        for column, row, cells, colour in self._texts:
            codes[row, column : column + len(cells)] = cells
            colours[row, column : column + len(cells)] = colour
        # An empty cell inherits its neighbour's colour, which reduces the number of segments.
        last_coloured = np.maximum.accumulate((colours > 0) * np.arange(self.columns), axis=1)
        return encode_strips(
            codes, self.backgrounds << 4 | np.take_along_axis(colours, last_coloured, axis=1), palette.get_style
        )


@lru_cache(maxsize=1024)
def _encode_cells(text: str) -> Array:
    """Return one code point per cell of `text`, with 0 in the second cell of a wide character."""
    composed = unicodedata.normalize("NFC", sanitize_text(text))
    return np.array([code for c in composed for code in (ord(c), 0)[: cell_len(c)]], np.uint32)


def encode_strips(codes: Array, keys: Array, get_style: Callable[[int], Style]) -> list[Strip]:
    """Run-length encode (rows, columns) arrays of code points `codes` and style `keys` as one strip per row."""
    width = codes.shape[1]
    text, flat = codes.astype("<u4").tobytes().decode("utf-32-le"), keys.ravel()
    is_run_start = np.diff(keys, axis=1, prepend=-1) != 0
    starts = np.flatnonzero(is_run_start)
    spans = pairwise([*starts.tolist(), len(flat)])
    segments = [
        Segment(text[a:b].replace("\0", ""), get_style(key)) for (a, b), key in zip(spans, flat[starts].tolist())
    ]
    return [Strip(segments[a:b], width) for a, b in pairwise([0, *np.cumsum(is_run_start.sum(axis=1)).tolist()])]
