"""The view state that the widgets draw."""

from dataclasses import dataclass, field

import numpy as np

from sagittal.live import Message

from .frames import FRAMES_PER_MINUTE, FrameCache
from .history import LiveHistory
from .preferences import Preferences
from .targets import Target

DEFAULT_TRACES = ("lip_opening", "tt_y", "td_y", "v_y", "pitch", "tb_x", "lip_protrusion", "jaw_opening", "tb_y")
DEFAULT_FRAMES_PER_CELL = 4
MAX_WINDOW_FRAMES = 2 * FRAMES_PER_MINUTE


@dataclass
class LiveState:
    """The last known state of a live engine."""

    hello: Message = field(default_factory=dict)
    status: Message = field(default_factory=dict)
    history: LiveHistory | None = None
    connected: bool = False
    ended: bool = False
    """Whether the source has ended, as a pipe does."""


@dataclass
class ViewState:
    preferences: Preferences
    frames: FrameCache | None = None
    """A file's frames, the live history, or its snapshot while paused."""
    stream: LiveState | None = None
    """None while a file is open."""
    dropped: int = 0
    cursor: int | None = None
    """The frame that the head shows; None to follow the live stream."""
    selection: tuple[int, int] | None = None
    """The selected frames [start, stop)."""
    window_start: int = 0
    """The first visible frame; unused while following a live stream."""
    frames_per_cell: int = DEFAULT_FRAMES_PER_CELL
    columns: int = 50
    """The width of the time axis in cells."""
    playing: bool = False
    speed: float = 1.0
    looping: bool = False
    no_audio_reason: str = ""
    """Why playback is silent although it is not muted."""
    activity: str = ""
    """The description of the running background task."""
    recording_attempt: bool = False
    target: Target | None = None

    @property
    def ready(self) -> bool:
        return self.frames is not None and self.frames.newest >= 0 and self.frames.has_column("values")

    @property
    def seq(self) -> int:
        assert self.frames is not None
        return self.frames.newest if self.cursor is None else self.cursor

    @property
    def paused(self) -> bool:
        return self.cursor is not None and not self.playing

    @property
    def window(self) -> tuple[int, int]:
        """The visible frames [start, stop). `start` is a multiple of `frames_per_cell`, which avoids flicker."""
        length = self.columns * self.frames_per_cell
        start = self.seq + 1 - length if self.cursor is None else self.window_start
        start -= start % self.frames_per_cell
        return start, start + length

    def scroll_to(self, start: int) -> None:
        """Scroll the window to `start`, clamped to the start of a file or to the newest live frame."""
        assert self.frames is not None
        last_start = self.frames.newest + self.frames_per_cell - self.columns * self.frames_per_cell
        if self.stream:
            self.window_start = min(max(start, self.frames.oldest), last_start)
        else:
            self.window_start = max(min(start, last_start), self.frames.oldest)

    def zoom_to(self, frames_per_cell: float, anchor: int) -> None:
        """Set the scale to `frames_per_cell`, keeping frame `anchor` in the same cell."""
        assert self.frames is not None
        max_frames = FRAMES_PER_MINUTE if self.stream else min(self.frames.newest + 1, MAX_WINDOW_FRAMES)
        cell = (anchor - self.window[0]) // self.frames_per_cell
        self.frames_per_cell = int(np.clip(np.ceil(frames_per_cell), 1, np.ceil(max_frames / self.columns)))
        self.scroll_to(anchor - cell * self.frames_per_cell)

    def get_traces(self, max_count: int) -> list[str]:
        """Return the selected traces, or else at most `max_count` default ones."""
        assert self.frames is not None
        names = self.frames.trace_names
        selected = [name for name in self.preferences.traces if name in names]
        return selected or ([name for name in DEFAULT_TRACES if name in names] or names)[:max_count]
