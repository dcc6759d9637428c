"""An evaluation's figures, in all of which a model has the same colour."""

import io
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sagittal import plain_name

from ..plots.style import COLOURS
from .results import EvaluationResult, SweepPoint
from .scoring import Evaluator
from .systems import System
from .tables import BREAKDOWNS, get_disclaimer, get_display_names, shorten_name

WIDTH_INCHES = 9
MARKERS = "os^D"
REFERENCE_COLOUR = "#111111"
MAX_TRACE_SECONDS = 10
FONT = "DejaVu Sans"
SWEEP_AXIS_LABELS = {"beam": "beam", "lookahead_ms": "lookahead, ms"}


class NamedFigure(NamedTuple):
    name: str
    title: str
    figure: Figure


def assign_colours(result: EvaluationResult) -> dict[str, str]:
    """Map each model's name to a colour. A variant has the colour of its base model, and another marker."""
    bases = list(dict.fromkeys(model.variant_of or model.name for model in result.models))
    return {model.name: COLOURS[bases.index(model.variant_of or model.name) % len(COLOURS)] for model in result.models}


class ResultFigures:
    """The figures of `result`. All but the overall one show only `systems`."""

    def __init__(self, result: EvaluationResult, evaluator: Evaluator, systems: Sequence[System]) -> None:
        self._result, self._evaluator, self._systems = result, evaluator, systems
        self._models = [model for model in result.models if model.name in {system.name for system in systems}]
        self._colours, self._display_names = assign_colours(result), get_display_names(result)
        texts = [*self._display_names.values(), *result.speakers, *result.models[0].channels]
        self._style: Any = {
            "font.family": [FONT, *_find_fallback_fonts("".join(texts))],
            "font.size": 9,
            "text.parse_math": False,
            "svg.fonttype": "none",  # keep text as text, so that the viewer can render any script
            "svg.hashsalt": "sagittal",
            "pdf.fonttype": 42,  # journals reject Type 3 fonts
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.formatter.useoffset": False,
        }

    @cached_property
    def items(self) -> list[NamedFigure]:
        with mpl.rc_context(self._style):
            figures = [NamedFigure("overall", "Error and correlation of each model", self._plot_overall())]
            for kind in ("speaker", "channel") if len(self._result.speakers) > 1 else ("channel",):
                figures.append(
                    NamedFigure(f"by-{kind}", f"Error and correlation by {kind}", self._plot_breakdown(kind))
                )
            figures.append(
                NamedFigure("tracks", f"The tracks of {self._evaluator.utterances[0].name}", self._plot_tracks())
            )
            for setting, label in SWEEP_AXIS_LABELS.items():
                if points := [point for point in self._result.sweeps or () if point.setting == setting]:
                    name = label.partition(",")[0]
                    figures.append(NamedFigure(name, f"Error and cost against {name}", self._plot_sweep(label, points)))
        return figures

    def render(self, item: NamedFigure, image_format: str) -> bytes:
        """Encode `item` as `svg`, `pdf` or `png`, without a timestamp."""
        metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
        with mpl.rc_context(self._style), warnings.catch_warnings(action="ignore"):  # warnings about missing glyphs
            item.figure.savefig(file := io.BytesIO(), format=image_format, metadata=metadata)
        return file.getvalue()

    def _create_figure(self, height: float) -> Figure:
        figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
        if disclaimer := get_disclaimer(self._result):
            figure.suptitle(disclaimer.capitalize(), fontsize=9, style="italic")
        return figure

    def _add_legend(self, figure: Figure, names: Iterable[str], extra_lines: Sequence[Line2D] = ()) -> None:
        # The leading space stops Matplotlib from omitting a label that starts with an underscore.
        lines = [*extra_lines]
        lines += [Line2D([], [], color=self._colours[n], lw=3, label=f" {self._display_names[n]}") for n in names]
        column_count = max(min(len(lines), 110 // (max(len(str(line.get_label())) for line in lines) + 10)), 1)
        figure.legend(handles=lines, loc="outside lower center", ncols=column_count, frameon=False)

    def _plot_overall(self) -> Figure:
        models = self._result.models
        figure = self._create_figure(1 + 0.28 * len(models))
        panels = _add_metric_panels(figure, [self._display_names[model.name] for model in models])
        variant_index = 0
        for row, model in enumerate(models):
            variant_index = variant_index + 1 if model.variant_of else 0
            colour = self._colours[model.name]
            for panel, value, bounds in zip(panels, (model.rmse, model.r), (model.rmse_interval, model.r_interval)):
                if bounds:
                    panel.plot(bounds, [row, row], color=colour)
                panel.plot(value, row, MARKERS[variant_index % len(MARKERS)], color=colour)
        for panel in panels if self._result.resampled else ():
            panel.set_xlabel(f"{panel.get_xlabel()}, with its 99% interval")
        return figure

    def _plot_breakdown(self, kind: str) -> Figure:
        names, model_count = list(BREAKDOWNS[kind](self._models[0])), len(self._models)
        figure = self._create_figure(1.4 + (0.22 + 0.04 * model_count) * len(names))
        panels = _add_metric_panels(figure, [shorten_name(plain_name(n) if kind == "channel" else n) for n in names])
        for panel, metric in zip(panels, ("rmse", "r")):
            for index, model in enumerate(self._models):
                rows = np.arange(len(names)) + 0.6 * ((index + 0.5) / model_count - 0.5)
                values = [getattr(BREAKDOWNS[kind](model)[name], metric) for name in names]
                panel.plot(values, rows, "o", color=self._colours[model.name], ms=5)
        self._add_legend(figure, [model.name for model in self._models])
        return figure

    def _plot_tracks(self) -> Figure:
        utterance, reference = self._evaluator.utterances[0], self._evaluator.tracks[0]
        start = reference.times[0] if len(reference) else 0
        channels = [name for name in self._models[0].channels if name in reference.channels]
        figure = self._create_figure(1.2 + 0.62 * len(channels))
        panels = figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
        reference = reference.rows(reference.times <= start + MAX_TRACE_SECONDS)
        for panel, channel in zip(panels, channels):
            panel.plot(reference.times, reference[channel], color=REFERENCE_COLOUR, lw=1.6, zorder=3)
            panel.set_ylabel(shorten_name(plain_name(channel)), rotation=0, ha="right", va="center")
            panel.margins(x=0)
        for system, model in zip(self._systems, self._models):
            track = system.estimate_track(utterance)
            track = track.rows((track.times >= start) & (track.times <= reference.times.max(initial=start)))
            speaker = model.speakers.get(utterance.speaker) if model.offsets_removed else None
            offsets = {name: metrics.offset for name, metrics in speaker.channels.items()} if speaker else {}
            for panel, channel in zip(panels, channels):
                values = track[channel] - (offsets.get(channel) or 0)
                panel.plot(track.times, values, color=self._colours[system.name], lw=1.1)
        panels[-1].set_xlabel("seconds; positions in mm")
        figure.align_ylabels()
        label = "the corpus's track, an estimate" if utterance.name in self._evaluator.corpus.estimated else "measured"
        line = Line2D([], [], color=REFERENCE_COLOUR, lw=3, label=label)
        self._add_legend(figure, [system.name for system in self._systems], [line])
        return figure

    def _plot_sweep(self, x_label: str, points: Sequence[SweepPoint]) -> Figure:
        figure, names = self._create_figure(3.4), list(dict.fromkeys(point.model for point in points))
        y_labels = {"rmse": "RMSE, mm", "cost": "CPU seconds a second of audio"}
        for panel, (metric, y_label) in zip(figure.subplots(1, 2), y_labels.items()):
            for name in names:
                curve = np.array([(point.value, getattr(point, metric)) for point in points if point.model == name])
                panel.semilogx(*curve.T, "o-", color=self._colours[name])
            panel.set(xlabel=x_label, ylabel=y_label)
            panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_locator(ticker.NullLocator())
        figure.axes[1].set_ylim(bottom=0)
        self._add_legend(figure, names)
        return figure


def _add_metric_panels(figure: Figure, row_labels: Sequence[str]) -> list[Axes]:
    panels = list(figure.subplots(1, 2, sharey=True))
    panels[0].set_yticks(range(len(row_labels)), row_labels)
    panels[0].set_ylim(len(row_labels) - 0.5, -0.5)
    for panel, label in zip(panels, ("RMSE, mm", "correlation r")):
        panel.set_xlabel(label)
        panel.locator_params("x", nbins=6)
        panel.grid(color="#e8e8e8")
    return panels


def _find_fallback_fonts(text: str) -> list[str]:
    """Name installed fonts that cover the characters of `text` that `FONT` lacks."""
    missing = set(map(ord, text)) - font_manager.get_font(font_manager.findfont(FONT)).get_charmap().keys()
    names = []
    for font in font_manager.fontManager.ttflist if missing else ():
        if "Last Resort" not in font.name and (
            covered := missing & font_manager.get_font(font.fname).get_charmap().keys()
        ):
            names.append(font.name)
            missing -= covered
    return names
