"""The vowel chart: the tongue's posture projected onto the IPA quadrilateral."""

import numpy as np
from textual.strip import Strip

import sagittal
from sagittal import Anatomy, Array

from ..state.frames import FrameCache
from .canvas import Canvas
from .drawing import CanvasWidget
from .overlays import list_overlays
from .palette import ColourId, Palette

QUADRILATERAL = np.array([(0, 1), (1, 1), (1, 0), (0.45, 0), (0, 1)])
CENTRE = np.array([0.6, 0.55])
VOWEL_POSITIONS = {
    "i": (0.05, 0.97), "ɪ": (0.25, 0.8), "e": (0.17, 0.67), "ɛ": (0.33, 0.37), "æ": (0.42, 0.13), "a": (0.55, 0.02),
    "ə": (0.6, 0.5), "ʌ": (0.75, 0.35), "ɑ": (0.93, 0.03), "ɔ": (0.97, 0.33), "o": (0.97, 0.67), "ʊ": (0.78, 0.78),
    "u": (0.92, 0.97),
}  # fmt: skip
"""Each vowel's IPA chart position: from front (0) to back (1), and from open (0) to close (1)."""
VOWEL_LETTERS = set("iyɨʉɯuɪʏʊeøɘɵɤoəɛœɜɞʌɔæɐaɶɑɒɝɚ")
CHART_CHANNELS = ("tb_x", "tb_y", "td_x", "td_y", "li_y")
MIN_VOWEL_COUNT = 5
RIDGE_PENALTY = 0.1
TRAIL_FRAMES = 15


class VowelChart:
    """A ridge regression from tongue and jaw positions to the chart, fitted on the model's vowel postures.

    With fewer than `MIN_VOWEL_COUNT` vowels, the axes are the frontness and height of the tongue body and dorsum.
    """

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy
        names = [name for name in CHART_CHANNELS if name in anatomy.channels]
        self.columns = [anatomy.channels.index(name) for name in names]
        self._travel = np.maximum(np.take(anatomy.travel, self.columns), 1e-3)
        ipa_by_phone = sagittal.phones_to_ipa(anatomy.postures)
        postures = {ipa_by_phone[phone]: np.array(entry.mean) for phone, entry in anatomy.postures.items()}
        self.vowels = {vowel: posture for vowel, posture in postures.items() if vowel in VOWEL_POSITIONS}
        if len(self.vowels) >= MIN_VOWEL_COUNT:
            inputs = np.array(list(self.vowels.values()))[:, self.columns]
            positions = np.array([VOWEL_POSITIONS[vowel] for vowel in self.vowels])
            self._origin, self._centre = inputs.mean(axis=0), positions.mean(axis=0)
            displacements = (inputs - self._origin) / self._travel
            self._weights = np.linalg.solve(
                displacements.T @ displacements + RIDGE_PENALTY * np.eye(len(names)), displacements.T @ positions
            )
        else:
            self._origin, self._centre = np.take(anatomy.rest, self.columns), CENTRE
            axes = np.array([(-1, 0) if name.endswith("_x") else (0, 1) for name in names]).reshape(-1, 2)
            self._weights = 0.25 * axes / np.maximum(abs(axes).sum(axis=0), 1)

    def project(self, values: Array) -> Array:
        """Map (..., channels) `values` to (..., 2) chart coordinates, as in `VOWEL_POSITIONS`."""
        displacements = (values[..., self.columns] - self._origin) / self._travel
        return np.asarray(self._centre + displacements @ self._weights)


class VowelView(CanvasWidget):
    _chart: VowelChart | None = None

    def draw(self, frames: FrameCache, palette: Palette) -> list[Strip]:
        if not self._chart or self._chart.anatomy is not frames.anatomy:
            self._chart = VowelChart(frames.anatomy)
        canvas, chart = Canvas(*self.size), self._chart
        if len(chart.columns) < 2:
            canvas.draw_text(1, 0, "This model has no tongue body.", ColourId.MUTED)
            return canvas.render_strips(palette)
        canvas.draw_line(self._to_dots(QUADRILATERAL), ColourId.FAINT)
        canvas.draw_text(1, 0, "front", ColourId.MUTED)
        canvas.draw_text(canvas.columns - 5, 0, "back", ColourId.MUTED)
        canvas.draw_text(1, canvas.rows - 1, "open", ColourId.MUTED)
        for vowel, posture in chart.vowels.items():
            canvas.draw_marker(self._to_dots(chart.project(posture)), vowel, ColourId.SKIN)
        for overlay in list_overlays(self.view):
            if (other := overlay.get_posture(self.view)) is not None:
                canvas.draw_marker(self._to_dots(chart.project(other)), overlay.marker, overlay.colour)
        seqs = np.arange(self.view.seq - TRAIL_FRAMES, self.view.seq + 1)
        path = self._to_dots(chart.project(frames.get_rows("values", seqs)))
        phones = frames.get_phones(seqs)
        in_vowel = np.array([phone[:1] in VOWEL_LETTERS for phone in phones])
        if not any(phones):  # the model has no phone output, or this is silence
            in_vowel = frames.get_rows("speech", seqs) > 0
        canvas.draw_points(path[in_vowel], ColourId.TRAIL)
        canvas.draw_marker(path[-1], *(("●", ColourId.TONGUE) if in_vowel[-1] else ("·", ColourId.MUTED)))
        return canvas.render_strips(palette)

    def _to_dots(self, positions: Array) -> Array:
        """Map chart `positions` to dots, with a margin for postures outside the quadrilateral."""
        width, height = 2 * self.size.width, 4 * self.size.height
        dots = [5, height - 3] + positions * [width - 11, 9 - height]
        return np.asarray(dots.clip(0, [width - 1, height - 1]))
