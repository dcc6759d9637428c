"""The side view of the vocal tract."""

import numpy as np
from textual.strip import Strip

from sagittal import HEAD_VIEW, TONGUE, Array, Head, plain_name

from ..state.frames import FrameCache
from .canvas import Canvas
from .drawing import CanvasWidget
from .overlays import Overlay, list_overlays
from .palette import ColourId, Palette

SHAPE_COLOURS = {
    "velum": ColourId.VELUM,
    "tongue": ColourId.TONGUE,
    "upper tooth": ColourId.BONE,
    "lower tooth": ColourId.BONE,
}
TRAIL_FRAMES = 12
LIP_RADIUS_MM = 8.5
TONGUE_SURFACE = slice(24, 92)
MIN_ROWS_FOR_LABELS = 20
LABELS = {
    "ul": ("lip", 9, 3),
    "ll": ("lip", 9, -3),
    "li": ("jaw", -2, -14),
    "tt": ("tip", -4, -7),
    "tb": ("body", -5, -9),
    "td": ("back", -7, -9),
    "v": ("soft palate", 0, 16),
}
"""Each sensor's label, and the label's (x, y) offset from the sensor in mm."""
CONTACT_THRESHOLD_MM = 0.5
CONTACT_MARKER = "✱"


class TractView(CanvasWidget):
    def draw(self, frames: FrameCache, palette: Palette) -> list[Strip]:
        canvas, head, seq = Canvas(*self.size), frames.head, self.view.seq
        trail = frames.get_recent_rows("values", seq, TRAIL_FRAMES)
        sensors = dict(zip(head.sensors, head.points(trail[-1])))
        lips = [sensors[name] for name in ("ul", "ll") if name in sensors]
        for name, outline in head.shapes(trail[-1]).items():
            _draw_shape(canvas, name, outline, lips, palette.coloured)
        for overlay in list_overlays(self.view):
            if (posture := overlay.get_posture(self.view)) is not None:
                _draw_overlay(canvas, head, posture, overlay)
        for path in head.points(trail).swapaxes(0, 1):
            canvas.draw_line(canvas.fit_points(path, HEAD_VIEW), ColourId.TRAIL)
        for name, point in sensors.items():
            canvas.draw_marker(canvas.fit_points(point, HEAD_VIEW), "●", ColourId.TEXT)
            if canvas.rows >= MIN_ROWS_FOR_LABELS:
                label, *offset = LABELS.get(name, (name, -2, -8))
                canvas.draw_marker(canvas.fit_points(point + offset, HEAD_VIEW), label, ColourId.MUTED)
        for row, (caption, point) in enumerate(find_contacts(frames.compute_variables(trail[-1:]), sensors).items(), 1):
            canvas.draw_marker(canvas.fit_points(point, HEAD_VIEW), CONTACT_MARKER, ColourId.TARGET)
            canvas.draw_text(1, row, f"{CONTACT_MARKER} {caption}", ColourId.TARGET)
        if phone := frames.get_phones(np.array([seq]))[0]:
            canvas.draw_text(1, 0, f"/{phone}/", ColourId.TEXT)
        return canvas.render_strips(palette)


def find_contacts(variables: dict[str, Array], sensors: dict[str, Array]) -> dict[str, Array]:
    """Return the caption and position of each lip or tongue contact in the single frame of `variables`."""
    points = {}
    if "lip_opening" in variables and variables["lip_opening"][0] == 0:
        points["Lips shut"] = (sensors["ul"] + sensors["ll"]) / 2
    for sensor in TONGUE:
        if f"{sensor}_degree" in variables and variables[f"{sensor}_degree"][0] < CONTACT_THRESHOLD_MM:
            points[f"{plain_name(sensor)} touches"] = sensors[sensor]
    return points


def _draw_shape(canvas: Canvas, name: str, outline: Array, lips: list[Array], coloured: bool) -> None:
    vertices, colour = canvas.fit_points(outline, HEAD_VIEW), SHAPE_COLOURS.get(name, ColourId.SKIN)
    mask = canvas.draw_shape(vertices, colour)
    if not coloured and colour == ColourId.TONGUE:
        canvas.dots[::4, ::4][mask[::4, ::4]] = colour
    if name in ("upper", "jaw"):
        for lip in lips:
            canvas.draw_points(vertices[np.hypot(*(outline - lip).T) < LIP_RADIUS_MM], ColourId.LIPS)


def _draw_overlay(canvas: Canvas, head: Head, posture: Array, overlay: Overlay) -> None:
    """Draw the tongue surface, lips and sensors of `posture`, where postures differ most."""
    shapes, points = head.shapes(posture), head.points(posture)
    canvas.draw_line(canvas.fit_points(shapes["tongue"][TONGUE_SURFACE], HEAD_VIEW), overlay.colour, spacing=2)
    for sensor, outline in (("ul", shapes["upper"]), ("ll", shapes["jaw"])):
        if sensor in head.sensors:
            near = np.hypot(*(outline - points[head.sensors.index(sensor)]).T) < LIP_RADIUS_MM
            canvas.draw_points(canvas.fit_points(outline[near][::4], HEAD_VIEW), overlay.colour)
    for point in points:
        canvas.draw_marker(canvas.fit_points(point, HEAD_VIEW), overlay.marker, overlay.colour)
