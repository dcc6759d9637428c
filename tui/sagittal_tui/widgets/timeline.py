"""The spectrogram, phones, labels and traces on one time axis, with the cursor and the selection."""

import numpy as np
from textual import events
from textual.strip import Strip

from sagittal import FRAME_RATE, SPREAD_90, Array, plain_name

from ..audio.tiers import Interval
from ..state.frames import FrameCache
from ..state.player import Player
from ..text import format_time
from .canvas import Canvas
from .drawing import CanvasWidget
from .lane import AXIS_COLUMNS, Lane
from .overlays import compute_differences, compute_traces, get_compared_overlay, get_spreads_or_nan, list_overlays
from .palette import ColourId, Palette, encode_tint, get_trace_colour
from .spectrogram import render_spectrogram

DEFAULT_LANE_ROWS = 5
MAX_SAMPLES_PER_DOT = 6
TICK_FRAMES = (10, 20, 50, 100, 200, 500, 1000, 3000, 6000)
MIN_CELLS_PER_TICK = 11
PITCH_STEP_HZ = 25
MAX_PHONE_FRAMES_PER_CELL = 12  # at a coarser scale most phone labels do not fit
ROWS_PER_TIER = 9
WHEEL_CELLS = 5


class Timeline(CanvasWidget):
    """A click moves the cursor, a drag selects, a double click selects a phone, and the wheel scrolls or zooms."""

    def __init__(self, player: Player) -> None:
        super().__init__(player.view)
        self.player = player
        self._drag_anchor: int | None = None

    def on_resize(self) -> None:
        self.view.columns = max(self.size.width - AXIS_COLUMNS, 6)

    def get_cache_key(self) -> object:
        view = self.view
        cursor = view.seq if view.paused else view.seq // view.frames_per_cell if view.playing else None
        return view.window, cursor, view.selection, view.preferences.traces

    def get_lane_names(self) -> list[str]:
        return self.view.get_traces(max((self.size.height - self._get_spectrum_height() - 2) // DEFAULT_LANE_ROWS, 3))

    def _get_spectrum_height(self) -> int:
        return min(self.size.height // 5, 12)

    def draw(self, frames: FrameCache, palette: Palette) -> list[Strip]:
        self.on_resize()
        view, (width, height) = self.view, self.size
        (start, stop), frames_per_dot = view.window, view.frames_per_cell / 2
        samples_per_dot = min(int(np.ceil(frames_per_dot)), MAX_SAMPLES_PER_DOT)
        seqs = start + (np.arange(2 * view.columns * samples_per_dot) * frames_per_dot / samples_per_dot).astype(int)
        spectrum_rows = self._get_spectrum_height() if frames.has_column("spectrum") else 0
        canvas = Canvas(width, height - spectrum_rows)
        phones = frames.get_phone_intervals(start, stop) if view.frames_per_cell <= MAX_PHONE_FRAMES_PER_CELL else []
        tiers = [("model" if frames.tiers else "", phones)]
        tiers += [
            (tier.name, tier.find_overlapping(start, stop)) for tier in frames.tiers[: max(height // ROWS_PER_TIER, 1)]
        ]
        for row, (name, intervals) in enumerate(tiers):
            self._draw_tier(canvas, row, name, intervals)
        self._draw_lanes(canvas, frames, seqs, len(tiers), samples_per_dot)
        self._draw_axis(canvas, frames, seqs)
        self._draw_cursor(canvas)
        if not spectrum_rows:
            return canvas.render_strips(palette)
        scale = Canvas(AXIS_COLUMNS, spectrum_rows)
        scale.draw_text(0, 0, "6 kHz", ColourId.MUTED)
        scale.draw_text(4, spectrum_rows - 1, "0", ColourId.MUTED)
        body = render_spectrogram(
            frames.get_rows("spectrum", seqs).reshape(view.columns, 2 * samples_per_dot, -1), spectrum_rows, palette
        )
        return [Strip.join(pair) for pair in zip(scale.render_strips(palette), body)] + canvas.render_strips(palette)

    def _get_column(self, seq: int) -> int:
        return AXIS_COLUMNS + (seq - self.view.window[0]) // self.view.frames_per_cell

    def _draw_tier(self, canvas: Canvas, row: int, name: str, intervals: list[Interval]) -> None:
        """Centre each label in its interval, with boundary marks if they fit. Skip a label that has no space."""
        canvas.draw_text(0, row, name[: AXIS_COLUMNS - 1], ColourId.MUTED)
        first_free_column = AXIS_COLUMNS
        for start, stop, text in intervals:
            first, last = max(self._get_column(start), AXIS_COLUMNS), min(self._get_column(stop), canvas.columns)
            if last - first > len(text) + 1 and first >= first_free_column - 1:
                canvas.draw_text(first, row, "▏", ColourId.FAINT)
                canvas.draw_text(last, row, "▏", ColourId.FAINT)
            column = max((first + last - len(text) + 1) // 2, first, first_free_column)
            if column <= max(last, first):
                text = text[: max(last - column, 3)]
                canvas.draw_text(column, row, text, ColourId.TEXT if row == 0 else ColourId.REFERENCE)
                first_free_column = column + len(text) + 1

    def _draw_lanes(
        self, canvas: Canvas, frames: FrameCache, seqs: Array, first_row: int, samples_per_dot: int
    ) -> None:
        view, lanes = self.view, self.get_lane_names()[: max((canvas.rows - 1 - first_row) // 2, 1)]
        with_cursor = np.append(seqs, view.seq)
        estimate = compute_traces(frames, frames.get_rows("values", with_cursor), "pitch", with_cursor)
        overlay_traces = [(overlay, overlay.get_traces(with_cursor)) for overlay in list_overlays(view)]
        spreads = dict(zip(frames.anatomy.channels, SPREAD_90 * get_spreads_or_nan(frames, "spread", with_cursor).T))
        compared_overlay = get_compared_overlay(view)
        deltas = compute_differences(view, compared_overlay) if compared_overlay else {}

        def group_by_dot(trace: Array) -> Array:
            return trace[:-1].reshape(-1, samples_per_dot)

        edges = np.linspace(first_row, canvas.rows - 1, len(lanes) + 1).astype(int).tolist()
        for name, top, bottom in zip(lanes, edges, edges[1:]):
            lane_overlays = [(overlay, traces[name]) for overlay, traces in overlay_traces if name in traces]
            limits = frames.ranges.get(name) or _compute_pitch_range(
                [estimate[name], *(trace for _, trace in lane_overlays)]
            )
            lane, colour = Lane(canvas, top, bottom, *limits), get_trace_colour(name)
            if name in spreads:
                lane.draw_band(
                    group_by_dot(estimate[name] - spreads[name]), group_by_dot(estimate[name] + spreads[name]), colour
                )
            for overlay, trace in lane_overlays:
                lane.draw_trace(
                    group_by_dot(trace), overlay.colour, dotted=overlay.key != "reference" or self.app.no_color
                )
            lane.draw_trace(group_by_dot(estimate[name]), colour)
            readings = [(_format_reading(name, estimate[name][-1]), ColourId.TEXT)]
            if compared_overlay and np.isfinite(deltas.get(name, (np.nan,))[0]):
                readings.append(
                    (f"{compared_overlay.marker} {_format_difference(*deltas[name])}", compared_overlay.colour)
                )
            lane.draw_header(plain_name(name), colour, readings)

    def _draw_axis(self, canvas: Canvas, frames: FrameCache, seqs: Array) -> None:
        view, row = self.view, canvas.rows - 1
        canvas.draw_text(AXIS_COLUMNS, row, "─" * view.columns, ColourId.FAINT)
        if frames.has_column("switched"):
            switches = np.nan_to_num(frames.get_rows("switched", seqs)).reshape(view.columns, -1).mean(axis=1)
            canvas.draw_text(
                AXIS_COLUMNS, row, "".join("─╌▁▂▃"[min(int(fraction * 6), 4)] for fraction in switches), ColourId.MUTED
            )
        if view.selection:
            first = max(self._get_column(view.selection[0]), AXIS_COLUMNS)
            last = self._get_column(view.selection[1] - 1) + 1
            canvas.draw_text(first, row, "━" * (min(last, canvas.columns) - first), ColourId.REFERENCE)
        tick_step = next(
            (step for step in TICK_FRAMES if step >= MIN_CELLS_PER_TICK * view.frames_per_cell), TICK_FRAMES[-1]
        )
        start, stop = view.window
        for tick in range(max(start + -start % tick_step, 0), stop, tick_step):
            text, column = f"┴{format_time(tick, 0 if tick_step >= FRAME_RATE else 1)}", self._get_column(tick)
            under_cursor = view.cursor is not None and 0 < self._get_column(view.cursor) - column < len(text)
            canvas.draw_text(
                column, row, "┴" if under_cursor or column + len(text) > canvas.columns else text, ColourId.MUTED
            )

    def _draw_cursor(self, canvas: Canvas) -> None:
        view = self.view
        if view.selection:
            first, last = self._get_column(view.selection[0]), self._get_column(view.selection[1] - 1) + 1
            backgrounds = canvas.backgrounds[:-1, max(first, AXIS_COLUMNS) : max(last, 0)]
            backgrounds[backgrounds == 0] = encode_tint(ColourId.REFERENCE, 2)
        if view.cursor is not None and AXIS_COLUMNS <= (column := self._get_column(view.cursor)) < canvas.columns:
            canvas.backgrounds[:-1, column] = encode_tint(ColourId.TEXT, 3)
            canvas.draw_text(column, canvas.rows - 1, "▲", ColourId.TEXT)

    def _get_seq(self, event: events.MouseEvent) -> int:
        view = self.view
        return view.window[0] + (event.x - AXIS_COLUMNS) * view.frames_per_cell + view.frames_per_cell // 2

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self.view.ready and event.x >= AXIS_COLUMNS:
            self._drag_anchor = self._get_seq(event)
            self.view.selection = None
            self.player.seek(self._drag_anchor)
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._drag_anchor is not None and self.view.ready:
            start, stop = self.view.window
            if (seq := min(max(self._get_seq(event), start), stop - 1)) != self._drag_anchor or self.view.selection:
                self.player.select(self._drag_anchor, seq)

    def on_mouse_up(self) -> None:
        self._drag_anchor = None
        self.release_mouse()

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2 and self.view.ready:
            self.player.select_phone()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._handle_wheel(event, -1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._handle_wheel(event, 1)

    def _handle_wheel(self, event: events.MouseEvent, direction: int) -> None:
        if self.view.ready and event.ctrl:
            self.view.zoom_to(self.view.frames_per_cell * 2.0**direction, self._get_seq(event))
        elif self.view.ready:
            self.player.scroll(direction * WHEEL_CELLS)


def _compute_pitch_range(traces: list[Array]) -> tuple[float, float]:
    """Return axis limits that fit the visible `traces`, since voices differ too much for a fixed scale."""
    voiced = (pitches := np.concatenate(traces))[np.isfinite(pitches)]
    low, high = np.percentile(voiced, [3, 97]) / PITCH_STEP_HZ if len(voiced) else (3, 9)
    return PITCH_STEP_HZ * np.floor(low - 0.2), PITCH_STEP_HZ * np.ceil(high + 0.2)


def _format_reading(name: str, value: float) -> str:
    if not np.isfinite(value):
        return ""
    return f"{value:.0f} Hz" if name == "pitch" else f"{value:z.1f} mm"


def _format_difference(difference: float, margin: float) -> str:
    return f"{difference:+z.1f} ± {margin:.1f} mm" if np.isfinite(margin) else f"{difference:+z.1f} mm"
