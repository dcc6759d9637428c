"""Playback, seeking, selection and zoom, in a file or in the live history."""

import numpy as np

import sagittal
from sagittal import FRAME_RATE

from ..audio.output import AudioOutput, Playback, SilentPlayback
from ..audio.tiers import Interval
from .frames import FrameCache
from .view import DEFAULT_FRAMES_PER_CELL, ViewState

SPEEDS = (1.0, 0.5, 0.25)
REPLAY_FRAMES = 2 * FRAME_RATE
PHONE_SEARCH_FRAMES = 10 * FRAME_RATE
DISPLAY_LEAD_S = 0.03  # compensates for the drawing time and the 1/30 s for which a frame is displayed
SCROLL_THRESHOLD = 2 / 3  # the cursor's position in the window at which scrolling starts


class Player:
    """Methods require `view.ready`. A live stream is played only from a snapshot of its history."""

    def __init__(self, view: ViewState) -> None:
        self.view, self.output = view, AudioOutput()
        self._playback: Playback | SilentPlayback | None = None
        self._start = self._stop = 0
        self._resume_live = False

    @property
    def _frames(self) -> FrameCache:
        assert self.view.frames is not None
        return self.view.frames

    def tick(self) -> None:
        """Move the cursor to the playback position."""
        view = self.view
        if self.output.release_if_idle():
            self.restart_playback()
        if not self._playback:
            return
        position, frame_rate = self._playback.get_position(), view.speed * FRAME_RATE
        seq = self._start + int((position + DISPLAY_LEAD_S) * frame_rate)
        view.cursor, (left, right) = min(seq, self._stop - 1), view.window
        if view.cursor < left or self._stop > right:
            window_start = view.cursor - int(SCROLL_THRESHOLD * (right - left))
            view.scroll_to(window_start if view.cursor < left else max(window_start, left))
        if self._start + position * frame_rate < self._stop:
            return
        if view.looping:
            self._play_from(self._get_span()[0])
        elif self._resume_live:
            self.go_live()
        else:
            self.pause()

    def toggle(self) -> None:
        """Pause, or resume: play a file, or return to the live position."""
        if not self.view.paused:
            self.pause()
        elif self.view.stream:
            self.go_live()
        else:
            self.play()

    def play(self) -> None:
        """Play from the cursor. At the end, restart the selection or file, or replay the last live seconds."""
        view, was_live = self.view, self.view.cursor is None
        self.pause()
        (start, stop), self._resume_live = self._get_span(), was_live
        if start <= view.seq < stop - 1:
            start = view.seq
        elif view.stream and not view.selection:
            start = max(stop - REPLAY_FRAMES, start)
        self._play_from(start)

    def replay(self) -> None:
        """Play the selection from its start, or else from the cursor. A live replay starts at full speed."""
        if self.view.stream and not self.view.playing:
            self.view.speed = 1
        if self.view.selection:
            self.seek(self.view.selection[0])
        self.play()

    def cycle_speed(self) -> None:
        """Select the next speed. In a live stream, the first call replays at the slowest."""
        view = self.view
        if view.stream and not view.playing:
            view.speed = SPEEDS[-1]
            self.play()
        else:
            view.speed = SPEEDS[(SPEEDS.index(view.speed) + 1) % len(SPEEDS)]
            self.restart_playback()

    def toggle_loop(self) -> None:
        self.view.looping = not self.view.looping
        if self.view.looping and not self.view.playing:
            self.play()

    def toggle_mute(self) -> None:
        self.view.preferences.update_fields(muted=not self.view.preferences.muted)
        self.restart_playback()

    def restart_playback(self) -> None:
        """Restart any playback at the cursor, so that a changed setting takes effect."""
        if self.view.playing:
            self._play_from(self.view.seq)

    def pause(self) -> None:
        self.stop_playback()
        view = self.view
        if view.cursor is None and view.stream and view.stream.history:
            start = view.window[0]
            view.frames = view.stream.history.take_snapshot()
            view.cursor = view.frames.newest
            view.scroll_to(start + view.frames_per_cell)

    def go_live(self) -> None:
        self.stop_playback()
        view = self.view
        if view.stream:
            view.frames, view.cursor, view.selection, view.looping = view.stream.history, None, None, False

    def stop_playback(self) -> None:
        if self._playback:
            self._playback.stop()
        self._playback, self.view.playing = None, False

    def seek(self, seq: int) -> None:
        """Move the cursor to `seq` and scroll it into view. Playback continues from there."""
        view, playing = self.view, self.view.playing
        self.pause()
        history = view.stream.history if view.stream else None
        if history and seq > self._frames.newest and history.continues_from(self._frames):
            view.frames = history.take_snapshot()
        view.cursor = int(np.clip(seq, self._frames.oldest, self._frames.newest))
        left, right = view.window
        if not left <= view.cursor < right:
            view.scroll_to(view.cursor - (right - left) // 2)
        if playing:
            self._play_from(view.cursor)

    def jump(self, frame_count: int) -> None:
        self.seek(self.view.seq + frame_count)

    def step(self, frame_count: int) -> None:
        self.pause()
        self.jump(frame_count)

    def seek_phone(self, direction: int) -> None:
        """Seek to the middle of the adjacent label in `direction`, or of the estimated phone without labels."""
        self.pause()
        seq = self.view.seq
        middles = [(interval.start + interval.stop) // 2 for interval in self._find_nearby_intervals()]
        candidates = [middle for middle in middles if (middle - seq) * direction > 0]
        self.seek(
            min(candidates, key=lambda middle: abs(middle - seq), default=seq + direction * PHONE_SEARCH_FRAMES // 2)
        )

    def select(self, anchor: int, cursor: int) -> None:
        """Select from frame `anchor` to frame `cursor` inclusive, and seek to `cursor`."""
        self.pause()
        self.seek(cursor)
        first, last = sorted((int(np.clip(anchor, self._frames.oldest, self._frames.newest)), self.view.seq))
        self.view.selection = (first, last + 1) if last > first else None

    def select_edge(self, end: bool) -> None:
        """Set the selection's start, or its `end`, at the cursor. The other edge defaults to the window's."""
        self.pause()
        view = self.view
        start, stop = view.selection or view.window
        if end:
            self.select(start if start < view.seq else view.window[0], view.seq)
        else:
            self.select(stop - 1 if stop - 1 > view.seq else view.window[1] - 1, view.seq)

    def select_phone(self) -> None:
        self.pause()
        for interval in self._find_nearby_intervals():
            if interval.start <= self.view.seq < interval.stop:
                self.view.selection = interval.start, min(interval.stop, self._frames.newest + 1)

    def deselect(self) -> None:
        self.view.selection = None
        self.restart_playback()

    def zoom(self, factor: float) -> None:
        self.view.zoom_to(self.view.frames_per_cell / factor, self.view.seq)

    def zoom_to_fit(self) -> None:
        """Zoom to the selection or all frames; if already there, restore the default scale."""
        view, (start, stop) = self.view, self._get_span()
        previous_scale = view.frames_per_cell
        view.zoom_to((stop - start + 1) / (view.columns - 1), view.seq)
        if view.frames_per_cell == previous_scale:
            view.zoom_to(DEFAULT_FRAMES_PER_CELL, view.seq)
        elif view.selection:
            view.scroll_to((start + stop - (view.columns - 1) * view.frames_per_cell) // 2)

    def scroll(self, cells: int) -> None:
        """Scroll the time axis by `cells`; during playback, seek by that distance."""
        if self.view.playing:
            self.jump(cells * self.view.frames_per_cell)
        else:
            self.pause()
            self.view.scroll_to(self.view.window[0] + cells * self.view.frames_per_cell)

    def close(self) -> None:
        self.stop_playback()
        self.output.close()

    def _find_nearby_intervals(self) -> list[Interval]:
        """Return the labels within `PHONE_SEARCH_FRAMES` of the cursor, or the estimated phones without labels."""
        frames, start, stop = self._frames, self.view.seq - PHONE_SEARCH_FRAMES, self.view.seq + PHONE_SEARCH_FRAMES
        return (
            frames.tiers[0].find_overlapping(start, stop) if frames.tiers else frames.get_phone_intervals(start, stop)
        )

    def _get_span(self) -> tuple[int, int]:
        return self.view.selection or (self._frames.oldest, self._frames.newest + 1)

    def _play_from(self, start: int) -> None:
        self.stop_playback()
        view, frames, stop = self.view, self._frames, self._get_span()[1]
        self._start, self._stop = start, stop if start < stop else frames.newest + 1
        view.cursor, view.playing, view.no_audio_reason = start, True, ""
        if view.preferences.muted or view.recording_attempt:
            self._playback = SilentPlayback()
        elif not frames.sample_rate:
            self._playback, view.no_audio_reason = SilentPlayback(), "this server sends no sound"
        else:
            blocks = sagittal.slowed(frames.read_audio(start, self._stop), frames.sample_rate, view.speed)
            self._playback = self.output.play(blocks, frames.sample_rate)
            view.no_audio_reason = "no sound device" if self.output.unavailable else ""
