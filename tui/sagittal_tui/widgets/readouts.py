"""The text lines around the panels. They are Rich `Text`, so names are never parsed as markup."""

import numpy as np
from rich.text import Text

from sagittal import FRAME_RATE, plain_name

from ..state.file_frames import FileFrames
from ..state.frames import FrameCache
from ..state.view import LiveState, ViewState
from ..text import format_time, sanitize_text
from .overlays import get_compared_overlay, list_overlays
from .palette import ColourId, Palette

METER_CELLS = 14
METER_FLOOR_DB = -70
CLIPPING_PEAK = 0.99
NO_SIGNAL_DB = -85
ALARM_STYLE = "bold reverse red"


def _render_fields(palette: Palette, *pairs: tuple[str, object]) -> Text:
    text = Text(no_wrap=True, overflow="ellipsis")
    for label, value in pairs:
        text.append(f"{label} " if label else "", palette.colours[ColourId.MUTED].hex).append(
            f"{sanitize_text(value)}  "
        )
    return text


def _render_bar(fraction: float, cells: int, colour: str, palette: Palette) -> Text:
    filled = round(float(np.clip(np.nan_to_num(fraction), 0, 1)) * cells)
    return Text.assemble(("━" * filled, colour), ("─" * (cells - filled), palette.colours[ColourId.FAINT].hex))


def render_title(view: ViewState, palette: Palette) -> Text:
    text = Text.assemble(
        ("Sagittal  ", f"bold {palette.colours[ColourId.TONGUE].hex}"), no_wrap=True, overflow="ellipsis"
    )
    fields: list[tuple[str, object]] = []
    if stream := view.stream:
        text.append(_render_live_state(view, stream, palette))
        if hello := stream.hello:
            lookahead = f"{hello['lookahead_ms']:.4g} ms"
            fields = [("model", hello["model"]), ("lookahead", lookahead), ("source", hello["source"])]
    elif isinstance(frames := view.frames, FileFrames):
        text.append(
            "▶ " if view.playing else "‖ ", palette.colours[ColourId.SECOND if view.playing else ColourId.MUTED].hex
        )
        text.append(format_time(view.seq), "bold").append(
            f" / {format_time(frames.newest + 1)}", palette.colours[ColourId.MUTED].hex
        )
        text.append("" if view.speed == 1 else f" ×{view.speed:g}")
        fields = [("", frames.file.name), ("model", frames.inversion.model.name)]
        if frames.inversion.lookahead != "all":
            fields.append(("lookahead", f"{frames.inversion.model.lookahead_ms(frames.inversion.lookahead):.4g} ms"))
    text.append("  ")
    if view.recording_attempt or (stream and stream.status.get("recording")):
        text.append(" REC ", ALARM_STYLE).append("  ")
    for note in _list_notes(view):
        text.append(note, palette.colours[ColourId.TRAIL].hex).append("  ")
    return text.append(_render_fields(palette, *fields))


def _render_live_state(view: ViewState, stream: LiveState, palette: Palette) -> Text:
    if view.cursor is not None:
        state = f"REPLAY ×{view.speed:g}" if view.playing else "PAUSED"
        return Text.assemble((f" {state} {format_time(view.cursor)} ", "reverse"))
    if stream.ended or not stream.connected:
        return Text.assemble((" THE AUDIO HAS ENDED " if stream.ended else " WAITING FOR THE ENGINE ", "reverse"))
    return Text.assemble(("● live", palette.colours[ColourId.SECOND].hex))


def _list_notes(view: ViewState) -> list[str]:
    notes = [view.activity]
    if view.looping:
        notes.append("loop")
    if view.selection:
        notes.append(f"{(view.selection[1] - view.selection[0]) / FRAME_RATE:.2f} s selected")
    if view.frames and view.frames.has_column("other_voice") and view.frames.get_row("other_voice", view.seq) > 0:
        notes.append("not this model's voice")
    if view.cursor is not None:
        notes.append("muted" if view.preferences.muted else view.no_audio_reason)
    return [note for note in notes if note]


def render_health(view: ViewState, palette: Palette) -> Text:
    """Render a live stream's status line. The level is the current input's, even while paused."""
    text, stream = Text(no_wrap=True, overflow="ellipsis"), view.stream
    if not (stream and stream.connected and (history := stream.history) and history.has_column("level")):
        return text
    status = stream.status
    levels = np.nan_to_num(history.get_recent_rows("level", history.newest, 2 * FRAME_RATE), nan=0)
    level = max(np.nanmax(history.get_recent_rows("level", history.newest, 10)), METER_FLOOR_DB)
    text.append(_render_bar(1 - level / METER_FLOOR_DB, METER_CELLS, palette.colours[ColourId.SECOND].hex, palette))
    text.append(f" {level:3.0f} dB  ")
    clipping = history.has_column("peak") and np.any(
        history.get_recent_rows("peak", history.newest, FRAME_RATE) >= CLIPPING_PEAK
    )
    warning = status.get("notice") or ("CLIPPING" if clipping else "NO SIGNAL" if levels.max() < NO_SIGNAL_DB else "")
    if warning:
        text.append(f" {sanitize_text(warning)} ", ALARM_STYLE).append("  ")
    if "load" in status:
        text.append(
            _render_fields(palette, ("delay", f"{status['delay_ms']:.0f} ms"), ("CPU", f"{status['load']:.0%}"))
        )
        text.append(_render_fields(palette, ("dropped", view.dropped), ("clients", status["clients"])))
    return text


def render_details(view: ViewState, palette: Palette, lanes: list[str]) -> Text:
    """Render one line per overlay, and one for a memory model's decoder."""
    frames, lines = view.frames, []
    if frames is None or not view.ready:
        return Text()
    compared_overlay = get_compared_overlay(view)
    for overlay in list_overlays(view):
        line = Text.assemble(
            (f"{overlay.marker} {sanitize_text(overlay.caption)}  ", palette.colours[overlay.colour].hex)
        )
        if overlay == compared_overlay:
            scope = "in the selection" if view.selection else "here"
            line.append(f"minus ● {scope}: estimates ± their 90% range", palette.colours[ColourId.MUTED].hex)
        elif overlay.key in ("reference", "second") and (scores := frames.compute_scores(overlay.key, view.seq)):
            errors, correlations = map(np.nanmean, scores)
            line.append(_render_fields(palette, ("RMSE", f"{errors:.2f} mm"), ("r", f"{correlations:.2f}")))
            if overlay.key == "reference" and frames.removes_offsets:
                line.append("offset removed", palette.colours[ColourId.MUTED].hex)
        lines.append(line)
    if frames.has_column("episode"):
        lines.append(_render_decoder(frames, view.seq, lanes, palette))
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def _render_decoder(frames: FrameCache, seq: int, lanes: list[str], palette: Palette) -> Text:
    channels = frames.anatomy.channels
    name = next((lane for lane in lanes if lane in channels), channels[0])
    episode, beam = (frames.get_row(key, seq)[channels.index(name)] for key in ("episode", "beam"))
    switches = np.nansum(frames.get_recent_rows("switched", seq, FRAME_RATE)[:, channels.index(name)])
    text = _render_fields(
        palette, (f"{plain_name(name)}: episode", f"{episode:.0f}"), ("switches", f"{switches:.0f}/s")
    )
    text.append(_render_fields(palette, ("beam", f"{beam:4.0%}")))
    return text.append(_render_bar(beam, METER_CELLS, palette.colours[ColourId.VELUM].hex, palette))
