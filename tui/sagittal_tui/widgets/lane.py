"""The timeline rows of one trace: a header with its name and value, then the plot."""

import numpy as np

from sagittal import Array

from .canvas import Canvas
from .palette import ColourId

AXIS_COLUMNS = 6


class Lane:
    """Traces have the shape (dots, frames per dot), and each dot column spans the range of its frames."""

    def __init__(self, canvas: Canvas, top: int, bottom: int, low: float, high: float) -> None:
        self.canvas, self.top, self.bottom, self.low, self.high = canvas, top, bottom, low, high
        self._area = np.s_[4 * (top + 1) : 4 * bottom, 2 * AXIS_COLUMNS :]
        self._dots = canvas.dots[self._area]
        self._rows = np.arange(len(self._dots))[:, None]

    def _to_dot_rows(self, values: Array) -> Array:
        return np.rint(((self.high - values) / (self.high - self.low)).clip(0, 1) * (len(self._dots) - 1))

    def draw_trace(self, values: Array, colour: ColourId, dotted: bool = False) -> None:
        heights, rows = self._to_dot_rows(values), self._rows
        if dotted:
            drawn = rows == heights[:, 0]
            drawn[:, 1::2] = False
        else:
            highest, lowest = np.fmin.reduce(heights, axis=1), np.fmax.reduce(heights, axis=1)
            previous = np.concatenate([heights[:1, 0], heights[:-1, -1]])
            drawn = (rows >= np.fmin(highest, previous + 1)) & (rows <= np.fmax(lowest, previous - 1))
            drawn &= np.isfinite(highest)
        self._dots[drawn] = colour

    def draw_band(self, lower: Array, upper: Array, colour: ColourId) -> None:
        mask = np.zeros(self.canvas.dots.shape, bool)
        top_rows, bottom_rows = self._to_dot_rows(upper[:, 0]), self._to_dot_rows(lower[:, 0])
        mask[self._area] = (self._rows >= top_rows) & (self._rows <= bottom_rows)
        self.canvas.fill(mask, colour, strength=0.5)

    def draw_header(self, name: str, colour: ColourId, readings: list[tuple[str, ColourId]]) -> None:
        """Draw the header and axis limits. `readings` are right-aligned; the first are dropped if space runs out."""
        canvas = self.canvas
        canvas.draw_text(0, self.top, "┈" * canvas.columns, ColourId.FAINT)
        canvas.draw_text(1, self.top, f"{name} ", colour)
        canvas.draw_text(0, self.top, " ", colour)
        right = canvas.columns
        for text, reading_colour in reversed(readings):
            if right == canvas.columns or right - len(text) > len(name) + 2:
                right -= len(text) + 1
                canvas.draw_text(right, self.top, f" {text}", reading_colour)
        canvas.draw_text(0, self.bottom - 1, f"{self.low:5.0f}", ColourId.MUTED)
        canvas.draw_text(0, self.top + 1, f"{self.high:5.0f}", ColourId.MUTED)
