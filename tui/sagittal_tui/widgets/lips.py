"""The frontal view of the lips. Midline sensors do not measure width, so it is derived from protrusion."""

import numpy as np
from textual.strip import Strip

from sagittal import Array

from ..state.frames import FrameCache
from .canvas import Canvas
from .drawing import CanvasWidget
from .overlays import list_overlays
from .palette import ColourId, Palette

BOUNDS = (-31.0, -22.0, 31.0, 16.0)
FULLY_ROUNDED = 2.0  # standard deviations of protrusion
MAX_OPENING_MM = 17
ROUNDED_THRESHOLD = 0.6
SPREAD_THRESHOLD = -0.2
ANGLES = np.linspace(0, 2 * np.pi, 61)


class LipsView(CanvasWidget):
    def draw(self, frames: FrameCache, palette: Palette) -> list[Strip]:
        canvas = Canvas(*self.size)
        if "lip_opening" not in frames.ranges:
            canvas.draw_text(1, 0, "This model has no lips.", ColourId.MUTED)
            return canvas.render_strips(palette)
        opening, rounding = compute_lip_shape(frames, frames.get_row("values", self.view.seq))
        if np.isfinite(opening):
            outer, inner = (canvas.fit_points(outline, BOUNDS) for outline in compute_lip_outlines(opening, rounding))
            canvas.fill(canvas.compute_mask(outer) & ~canvas.compute_mask(inner), ColourId.LIPS)
            canvas.draw_line(outer, ColourId.LIPS)
            canvas.draw_line(inner, ColourId.LIPS)
            label = (
                "rounded" if rounding > ROUNDED_THRESHOLD else "spread" if rounding < SPREAD_THRESHOLD else "neutral"
            )
            canvas.draw_text(1, canvas.rows - 1, label, ColourId.MUTED)
            canvas.draw_text(canvas.columns - 8, canvas.rows - 1, f"{opening:4.1f} mm", ColourId.TEXT)
        for overlay in list_overlays(self.view):
            if (posture := overlay.get_posture(self.view)) is not None:
                canvas.draw_line(
                    canvas.fit_points(compute_lip_outlines(*compute_lip_shape(frames, posture))[1], BOUNDS),
                    overlay.colour,
                    spacing=2,
                )
        return canvas.render_strips(palette)


def compute_lip_shape(frames: FrameCache, posture: Array) -> tuple[float, float]:
    """Return the opening of `posture` in mm, and its rounding: 0 at rest, 1 fully rounded, negative when spread.

    Rounding comes from the upper lip, since the lower lip also moves forward when the jaw closes.
    """
    anatomy = frames.anatomy
    upper_lip_x = anatomy.columns("ul")[0]
    rounding = (posture[upper_lip_x] - anatomy.rest[upper_lip_x]) / max(
        FULLY_ROUNDED * anatomy.travel[upper_lip_x], 1e-3
    )
    return float(frames.compute_variables(posture[None])["lip_opening"][0]), float(np.clip(rounding, -0.7, 1))


def compute_lip_outlines(opening: float, rounding: float) -> tuple[Array, Array]:
    """Return the outer and inner outlines in mm from the mouth's centre. The lower lip takes 2/3 of `opening`."""
    x, y = np.cos(ANGLES), np.sin(ANGLES)
    pursing = max(rounding, 0)
    height = np.sign(y) * abs(y) ** (1.7 - 0.7 * pursing)  # the corners are pointed until the lips round
    gap = min(opening, MAX_OPENING_MM) * np.where(y > 0, 1 / 3, 2 / 3)
    half_width = 25 - 7 * rounding
    cupids_bow = 1.8 * np.exp(-((x / 0.15) ** 2)) * (y > 0)
    thickness = np.where(y > 0, 7.5, 8.5) + 2 * rounding
    outer = np.column_stack([half_width * x, (gap + thickness) * height - cupids_bow])
    return outer, np.column_stack([(half_width - 3 - 8 * pursing) * x, gap * height])
