"""The overview strip: the file's loudness envelope, the visible range and the cursor."""

from typing import ClassVar

import numpy as np
from textual import events
from textual.strip import Strip

from ..state.file_frames import FileFrames
from ..state.frames import FrameCache
from ..state.player import Player
from .canvas import Canvas
from .drawing import CanvasWidget
from .palette import ColourId, Palette, encode_tint

MARGIN = 1


class Overview(CanvasWidget):
    """A click or drag seeks to that position."""

    MIN_ROWS: ClassVar = 1

    def __init__(self, player: Player) -> None:
        super().__init__(player.view)
        self.player = player

    def get_cache_key(self) -> object:
        view, frames = self.view, self.view.frames
        if not isinstance(frames, FileFrames):
            return None
        columns = [self._get_column(seq) for seq in (view.seq, *view.window, *(view.selection or ()))]
        return columns, frames.file.scanned_frame_count

    def _get_column(self, seq: int) -> int:
        assert self.view.frames is not None
        last = self.view.frames.newest
        return MARGIN + min(max(seq, 0), last) * (self.size.width - 2 * MARGIN) // (last + 1)

    def draw(self, frames: FrameCache, palette: Palette) -> list[Strip]:
        view, canvas = self.view, Canvas(*self.size)
        if not isinstance(frames, FileFrames):
            return canvas.render_strips(palette)
        dots = canvas.dots[:, 2 * MARGIN : -2 * MARGIN]
        loudness = frames.file.get_envelope(dots.shape[1])
        centre_distances = abs(np.arange(len(dots)) - (len(dots) - 1) / 2)[:, None]
        dots[centre_distances <= np.maximum(np.sqrt(loudness) * len(dots) / 2, 0.5)] = ColourId.MUTED
        for (start, stop), colour in ((view.window, ColourId.TONGUE), (view.selection or (0, 0), ColourId.REFERENCE)):
            if stop > start:
                first, last = self._get_column(start), self._get_column(stop - 1) + 1
                canvas.backgrounds[:, first:last] = encode_tint(colour, 2)
                highlighted = canvas.dots[:, 2 * first : 2 * last]
                highlighted[highlighted > 0] = colour
        for row in range(canvas.rows):
            canvas.draw_text(self._get_column(view.seq), row, "┃", ColourId.TEXT)
        return canvas.render_strips(palette)

    def on_mouse_down(self, event: events.MouseEvent) -> None:
        if self.view.frames and self.view.ready:
            fraction = (event.x - MARGIN + 0.5) / (self.size.width - 2 * MARGIN)
            self.player.seek(int(fraction * (self.view.frames.newest + 1)))
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self.on_mouse_down(event)

    def on_mouse_up(self) -> None:
        self.release_mouse()
