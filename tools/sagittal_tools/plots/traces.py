"""The figure of a recording: spectrogram, labels, traces and landmarks on one time axis, beside the head."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import sagittal
from sagittal import FRAME_RATE, SPREAD_90, Array, Label, Measurements

from .head import HeadPanel
from .inputs import PlotInput
from .style import COLOURS, FOREGROUND_COLOUR, escape_text, format_axis_title, hide_outer_spines

MAX_POINTS = 20_000
MAX_LABELS = 150
AXIS_WIDTH_PT = 470  # approximate
GLYPH_ASPECT_RATIO = 0.65
WINDOW_S = 0.01  # wide-band, as in Praat
MAX_FREQUENCY_HZ = 5000
RANGE_DB = 55
SPECTROGRAM_COLUMNS = 2000
HEIGHTS = {"spectrogram": 1.5, "tier": 0.3, "trace": 0.85, "speed": 0.55}
PEAK_LANDMARKS = ("peak_velocity_time", "release_peak_velocity_time")
ARTICULATOR_BY_TRACE = {"lip_opening": "lip_aperture"}


class RecordingFigure:
    """The first of `inputs` supplies the audio, labels and head. `set_time` moves the head and the cursor."""

    def __init__(
        self,
        inputs: Sequence[PlotInput],
        channels: Sequence[str],
        *,
        head: bool,
        spectrogram: bool,
        gestures: bool,
        **gesture_options: float,
    ) -> None:
        first = self._first = inputs[0]
        tiers = {title: _filter_visible(labels, first) for title, labels in first.tiers.items()}
        tiers = {title: labels for title, labels in tiers.items() if len(labels) <= MAX_LABELS}
        kinds = ["spectrogram"] if spectrogram and first.audio else []
        kinds += ["tier" for _ in tiers]
        landmarks = _find_landmarks(first, channels, gesture_options) if gestures else {}
        speeds = sagittal.compute_speeds(first.track) if landmarks else {}
        first_trace_row = len(kinds)
        for channel in channels:
            kinds += ["trace", "speed"] if channel in landmarks else ["trace"]
        heights = [HEIGHTS[kind] for kind in kinds]
        height = max(sum(heights) + 1.1, 4.2 if head else 0)
        self.figure = Figure(figsize=(12 if head else 8, height), layout="constrained")
        grid = self.figure.add_gridspec(len(kinds), 2 if head else 1, height_ratios=heights)
        grid.set_width_ratios((1, 2) if head else (1,))
        panels = [self.figure.add_subplot(grid[row, -1]) for row in range(len(kinds))]
        for panel in panels[:-1]:
            panel.sharex(panels[-1])
            panel.tick_params(labelbottom=False, bottom=False)
        remaining = iter(panels)
        if "spectrogram" in kinds:
            _draw_spectrogram(next(remaining), first)
        for title, labels in tiers.items():
            _draw_tier(next(remaining), title, labels, first)
        for channel in channels:
            _draw_traces(panel := next(remaining), inputs, channel)
            if channel in landmarks:
                _draw_landmarks(panel, landmarks[channel], first, channel)
                _draw_speed(next(remaining), landmarks[channel], first, speeds[landmarks[channel]["articulator"][0]])
        end = max(plot_input.end for plot_input in inputs)
        panels[-1].set(
            xlabel="Time, s",
            xlim=(min(plot_input.start for plot_input in inputs), end if end > first.start else end + 0.01),
        )
        self._draw_legend(panels[first_trace_row:])
        self.figure.align_ylabels(panels)

        self._head = HeadPanel(self.figure.add_subplot(grid[:, 0]), first.anatomy) if head else None
        self._cursors = [panel.axvline(first.start, color="#888888", linewidth=0.8, visible=head) for panel in panels]
        self.animated_artists: list[Artist] = [*self._cursors]
        if self._head:
            self._time_label = self.figure.axes[-1].set_title(" ", fontsize=10)
            self.figure.axes[-1].set_xlabel(f"{first.track.origin.capitalize()} movement, drawn in a generic head")
            self.animated_artists += [*self._head.artists, self._time_label]

    def set_time(self, time: float) -> None:
        if self._head:
            self._head.set_posture(self._first.get_posture(time))
            self._time_label.set_text(f"{time:.2f} s")
        for cursor in self._cursors:
            cursor.set_xdata([time, time])

    def _draw_legend(self, panels: Sequence[Axes]) -> None:
        entries = {label: handle for panel in panels for handle, label in zip(*panel.get_legend_handles_labels())}
        self.figure.legend(entries.values(), entries, loc="outside upper right", ncols=3, frameon=False, fontsize=9)


def _filter_visible(labels: Sequence[Label], plot_input: PlotInput) -> list[Label]:
    return [label for label in labels if label.end > plot_input.start and label.start < plot_input.end]


def _label_panel(panel: Axes, title: str) -> None:
    panel.set_ylabel(textwrap.fill(title, 14), rotation=0, ha="right", va="center", fontsize=9)
    panel.tick_params(labelsize=8)


def _draw_spectrogram(panel: Axes, plot_input: PlotInput) -> None:
    assert plot_input.audio is not None
    samples, rate = plot_input.audio
    length = max(round(WINDOW_S * rate), 8)
    emphasised = np.pad(np.append(0, samples[1:] - 0.97 * samples[:-1]), length)
    starts = np.linspace(0, len(samples), SPECTROGRAM_COLUMNS).astype(int) + length // 2
    spectra = np.fft.rfft(emphasised[starts[:, None] + np.arange(length)] * np.blackman(length), 4 * length)
    max_frequency = min(MAX_FREQUENCY_HZ, rate / 2)
    level = 20 * np.log10(np.abs(spectra[:, : int(max_frequency / rate * 4 * length) + 1]) + 1e-9)
    start = max(plot_input.start, 0)
    extent = (start, start + len(samples) / rate, 0, max_frequency / 1000)
    top = max(level.max(), -80)
    panel.imshow(level.T, "Greys", aspect="auto", origin="lower", extent=extent, vmin=top - RANGE_DB, vmax=top)
    _label_panel(panel, "Frequency, kHz")


def _draw_tier(panel: Axes, title: str, labels: Sequence[Label], plot_input: PlotInput) -> None:
    panel.vlines([time for label in labels for time in label[:2]], 0, 1, color="#888888", linewidth=0.6)
    for start, end, text in labels:
        if sagittal.ipa(text):
            start, end = max(start, plot_input.start), min(end, plot_input.end)
            width_pt = (end - start) / max(plot_input.end - plot_input.start, 1e-9) * AXIS_WIDTH_PT
            size = min(width_pt / (GLYPH_ASPECT_RATIO * len(text)), 9)
            style: dict[str, Any] = {"fontsize": size} if size >= 6 else {"fontsize": 6, "rotation": 90}
            panel.text((start + end) / 2, 0.45, escape_text(text), ha="center", va="center", clip_on=True, **style)
    panel.set(ylim=(0, 1), yticks=[])
    panel.set_ylabel(escape_text(title.capitalize()), rotation=0, ha="right", va="center", fontsize=9)


def _draw_traces(panel: Axes, inputs: Sequence[PlotInput], channel: str) -> None:
    for index, plot_input in enumerate(inputs):
        track = plot_input.visible_track
        if channel not in track:
            continue
        track = track.rows(slice(None, None, len(track) // MAX_POINTS + 1))
        colour = COLOURS[index % len(COLOURS)] if track.estimated or index else FOREGROUND_COLOUR
        offset_note = "" if plot_input.offsets is None else ", offset removed"
        label = escape_text(f"{plot_input.name} ({track.origin}{offset_note})")
        panel.plot(track.times, track[channel], color=colour, linewidth=1.2, label=label)
        if "spread" in track.extras and channel in track.channels and len(inputs) <= 2:
            margin = SPREAD_90 * track["spread"][:, track.channels.index(channel)]
            edges = track[channel] - margin, track[channel] + margin
            panel.fill_between(track.times, *edges, color=colour, alpha=0.13, linewidth=0, label="90% interval")
    _label_panel(panel, format_axis_title(channel))
    hide_outer_spines(panel)


def _find_landmarks(
    plot_input: PlotInput, channels: Sequence[str], gesture_options: dict[str, Any]
) -> dict[str, Measurements]:
    """Return the visible gestures of the articulator of each of `channels` that has any."""
    phones = [labels for title, labels in plot_input.tiers.items() if title.startswith("phones")]
    if not phones:
        raise sagittal.SagittalError(f"{plot_input.name}: --gestures needs its phones; put NAME.TextGrid beside it")
    track = plot_input.track
    if plot_input.offsets is not None:  # closure is judged in the model's head
        track = replace(track, values=track.values + plot_input.offsets)
    table = sagittal.find_gestures(
        track, phones[0], anatomy=plot_input.anatomy, tiers=plot_input.file_tiers, **gesture_options
    )
    names = ("articulator", *sagittal.LANDMARKS)
    table = Measurements.join(
        [{"phone": table["phone"]} | {name: table[prefix + name] for name in names} for prefix in ("", "second_")]
    )
    table = table.rows((table["release"] > plot_input.start) & (table["target"] < plot_input.end))
    landmarks = {}
    for channel in channels:
        name = ARTICULATOR_BY_TRACE.get(channel, channel)
        if (is_match := np.isin(table["articulator"], [name, name.rpartition("_")[0]])).any():
            landmarks[channel] = table.rows(is_match)
    return landmarks


def _draw_speed(panel: Axes, gestures: Measurements, plot_input: PlotInput, speed: Array) -> None:
    """Draw the tangential velocity `speed`, at 100 Hz from time 0, with the landmarks that were located on it."""
    times = np.arange(len(speed)) / FRAME_RATE
    visible = np.flatnonzero((times >= plot_input.start) & (times <= plot_input.end))
    visible = visible[:: len(visible) // MAX_POINTS + 1]
    panel.plot(times[visible], speed[visible], color="#666666", linewidth=0.9)
    styles: dict[tuple[str, ...], dict[str, Any]] = {
        ("onset", "offset"): {"marker": "|", "markersize": 9, "color": COLOURS[1]},
        ("target", "release"): {"marker": "s", "markersize": 2.5, "color": COLOURS[1]},
        PEAK_LANDMARKS: {"marker": "^", "markersize": 3.5, "color": COLOURS[2], "label": "peak velocity"},
        ("maximum_constriction",): {"marker": "o", "markersize": 3, "color": FOREGROUND_COLOUR},
    }
    for names, style in styles.items():
        landmark_times = np.concatenate([gestures[name] for name in names])
        panel.plot(landmark_times, sagittal.interpolate_frames(landmark_times, times, speed), linestyle="", **style)
    panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    _label_panel(panel, "Speed, mm/s")
    hide_outer_spines(panel)


def _draw_landmarks(panel: Axes, gestures: Measurements, plot_input: PlotInput, channel: str) -> None:
    """Draw `gestures` on the trace of `channel`, with thicker plateaus."""
    track = plot_input.track

    def interpolate_trace(times: Any) -> Any:
        return sagittal.interpolate_frames(times, track.times, track[channel])

    for first, last, width, label in (("onset", "offset", 0, "onset, offset"), ("target", "release", 4, "plateau")):
        for start, end in zip(gestures[first], gestures[last]):
            times = np.linspace(start, end, 20 if width else 2)
            marker = "" if width else "|"
            panel.plot(
                times,
                interpolate_trace(times),
                marker=marker,
                markersize=9,
                linewidth=width,
                color=COLOURS[1],
                label=label,
            )
    times = gestures["maximum_constriction"]
    panel.plot(
        times, interpolate_trace(times), "o", color=FOREGROUND_COLOUR, markersize=3, label="maximum constriction"
    )
    times = np.unique(times)  # neighbours, as in [ŋk], may share a gesture
    for time, height in zip(times, interpolate_trace(times)):
        text = escape_text(" ".join(gestures["phone"][gestures["maximum_constriction"] == time]))
        panel.annotate(text, (time, height), (0, 5), textcoords="offset points", ha="center", fontsize=7)
    panel.margins(y=0.22)
