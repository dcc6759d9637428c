"""The base class of canvas widgets."""

from typing import ClassVar

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from ..state.frames import FrameCache
from ..state.view import ViewState
from .palette import Palette, get_palette


class CanvasWidget(Widget):
    """A widget that is redrawn entirely from `view`, and repaints only the changed lines."""

    ALLOW_SELECT = False
    MIN_ROWS: ClassVar = 4

    def __init__(self, view: ViewState) -> None:
        super().__init__()
        self.view = view
        self._strips: list[Strip] = []
        self._cache_key: object = None
        self.draw_count = 0

    def get_cache_key(self) -> object:
        """Return a value that changes whenever the drawing must; by default, the cursor's frame index."""
        return self.view.seq

    def draw(self, frames: FrameCache, palette: Palette) -> list[Strip]:
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size
        view, frames = self.view, self.view.frames
        if not (frames and view.ready) or width < 12 or height < self.MIN_ROWS:
            if self._strips:
                self._strips, self._cache_key = [], None
                self.refresh()
            return
        palette = get_palette(self.app)
        cache_key = (self.get_cache_key(), frames, frames.revision, view.target, palette, width, height)
        if cache_key != self._cache_key:
            previous, self._strips, self._cache_key = self._strips, self.draw(frames, palette), cache_key
            self.draw_count += 1
            changed = [y for y, strip in enumerate(self._strips) if y >= len(previous) or strip != previous[y]]
            if changed:
                self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypass Textual's line cache, which is redundant without a border or a colour filter."""
        if self.app.no_color:
            return super().render_lines(crop)
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        if y < len(self._strips) and self._strips[y].cell_length == self.size.width:
            return self._strips[y]
        return Strip.blank(self.size.width, self.rich_style)
