"""The tokens of a table in the midsagittal plane, with an ellipse for each phone and group, under the palate."""

import math
from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib import patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from sagittal import SPREAD_90, TONGUE, Array, Measurements, plain_name, unknown_name

from .groups import Groups, index_speakers
from .style import COLOURS, FOREGROUND_COLOUR, escape_text, format_group_title, hide_outer_spines

COVERAGE = 0.95
ELLIPSE_RADIUS_SD = math.sqrt(-2 * math.log(1 - COVERAGE))
MIN_ELLIPSE_TOKENS = 5
MAX_VECTOR_POINTS = 5000  # more are rasterised, to keep a PDF small
MARKERS = "o^sDvP<>"
PANELS_PER_ROW = 3
PANEL_WIDTH_IN = 4.2
PALATE_STEP_MM = 2.0


def draw_scatter(
    table: Measurements,
    original_table: Measurements,
    groups: Groups,
    sensors: Sequence[str],
    model_palate: Sequence[tuple[float, float]],
) -> Figure:
    """Draw `sensors` of `table`. `original_table` has the same rows, before the speakers' offsets were removed."""
    available = [name[:-2] for name in table.columns if name.endswith("_x") and f"{name[:-2]}_y" in table.columns]
    if unknown := [sensor for sensor in sensors if sensor not in available]:
        raise unknown_name("sensor", unknown[0], available)
    column_count = min(len(groups.panels), PANELS_PER_ROW)
    row_count = math.ceil(len(groups.panels) / column_count)
    figure, has_palate = Figure(layout="compressed"), set(sensors) & set(TONGUE)
    marks_phones = len(sensors) == 1 and "phone" not in (groups.colour_column, groups.panel_column)
    markers = dict(zip(groups.phones if marks_phones else sensors, cycle(MARKERS)))
    for index, (title, panel_mask) in enumerate(groups.panels.items()):
        panel = figure.add_subplot(row_count, column_count, index + 1)
        if model_palate and has_palate:
            panel.plot(*np.transpose(model_palate), color=FOREGROUND_COLOUR, gid="palate")
        elif has_palate:
            _draw_palates(panel, table, original_table, panel_mask, groups, sensors)
        for sensor, (colour, colour_mask), (phone, phone_mask) in product(
            sensors, zip(COLOURS, groups.colours.values()), groups.phones.items()
        ):
            marker = markers[phone if marks_phones else sensor]
            _draw_tokens(panel, table, panel_mask & colour_mask & phone_mask, sensor, phone, colour, marker)
        _draw_spread(panel, table, panel_mask, sensors)
        panel.set(xlabel="Back to front, mm", ylabel="" if index % column_count else "Height, mm", aspect="equal")
        panel.set_title(format_group_title(title, panel_mask), fontsize=10)
        hide_outer_spines(panel)
    width, height = _equalize_scales(figure.axes)
    panel_width = PANEL_WIDTH_IN * (1.4 if column_count == 1 else 1)
    panel_height = panel_width * min(height / width, 1.3)
    figure.set_size_inches(panel_width * column_count + 2.8, max((panel_height + 0.7) * row_count + 0.5, 4))
    marker_labels = {
        f"{name}, {plain_name(sensors[0]).lower()}" if marks_phones else plain_name(name): marker
        for name, marker in markers.items()
    }
    is_envelope = "envelope" in table.columns.get("palate", ())
    _draw_legend(figure, groups, marker_labels, "Highest reach\nof the tongue" if is_envelope else "Palate")
    return figure


def _select_points(table: Measurements, sensor: str, mask: Array, suffix: str = "") -> Array:
    return np.column_stack([table[f"{sensor}_{axis}{suffix}"][mask] for axis in "xy"])


def _draw_tokens(
    panel: Axes, table: Measurements, mask: Array, sensor: str, phone: str, colour: str, marker: str
) -> None:
    mask = mask & np.isfinite(table[f"{sensor}_x"] + table[f"{sensor}_y"])
    if not mask.any():
        return
    points = _select_points(table, sensor, mask)
    mean = points.mean(axis=0)
    alpha, is_large = float(np.clip(3 / math.sqrt(len(points)), 0.1, 0.6)), len(table) > MAX_VECTOR_POINTS
    x, y = points.T
    panel.scatter(x, y, s=14, color=colour, marker=marker, alpha=alpha, linewidths=0, rasterized=is_large)
    if len(points) >= MIN_ELLIPSE_TOKENS:
        variances, axes = np.linalg.eigh(np.cov(points.T))
        width, height = 2 * ELLIPSE_RADIUS_SD * np.sqrt(variances.clip(0))
        angle = math.degrees(math.atan2(axes[1, 0], axes[0, 0]))
        panel.add_patch(Ellipse(tuple(mean), width, height, angle=angle, fill=False, color=colour, linewidth=1.1))
    label = panel.text(
        mean[0], mean[1], escape_text(phone), color=colour, ha="center", va="center", fontsize=10, weight="bold"
    )
    label.set_path_effects([patheffects.withStroke(linewidth=2.5, foreground="white")])


def _draw_spread(panel: Axes, table: Measurements, mask: Array, sensors: Sequence[str]) -> None:
    """Draw the mean 90% interval of the estimates in `mask` once, like a scale bar, at the lower left of the data."""
    spreads = [_select_points(table, name, mask, "_spread") for name in sensors if f"{name}_y_spread" in table.columns]
    if spreads and np.isfinite(spreads).any():
        margins = SPREAD_90 * np.nanmean(spreads, axis=(0, 1))
        x, y = panel.dataLim.min + margins * (0.5, 0)
        panel.errorbar(x, y, xerr=margins[0], yerr=margins[1], color="#777777", linewidth=0.9, capsize=2, gid="spread")


def _draw_palates(
    panel: Axes, table: Measurements, original_table: Measurements, mask: Array, groups: Groups, sensors: Sequence[str]
) -> None:
    """Draw the palate of each speaker in `mask`, moved as far as that speaker's tongue `sensors` were on average."""
    speaker_indices = index_speakers(table)
    drawn_indices = np.unique(speaker_indices[mask])
    for speaker_index in drawn_indices:
        rows = speaker_indices == speaker_index
        colours = [colour for colour, group in zip(COLOURS, groups.colours.values()) if (group & rows & mask).any()]
        colour = colours[0] if len(colours) == 1 and len(drawn_indices) > 1 else FOREGROUND_COLOUR
        shifts = [
            _select_points(table, sensor, rows) - _select_points(original_table, sensor, rows)
            for sensor in sensors
            if sensor in TONGUE
        ]
        if len(palate := _recover_palate(original_table.rows(rows))) > 1:
            palate += np.ma.masked_invalid(np.concatenate(shifts)).mean(axis=0).filled(0)
            panel.plot(*palate.T, color=colour, linewidth=1.5 if len(drawn_indices) < 3 else 0.7, gid="palate")


def _recover_palate(table: Measurements) -> Array:
    """Return (points, 2) of one speaker's palate, of which each row's `_place` and `_degree` locate one point."""
    x, y = np.empty((2, 0))
    for sensor in TONGUE:
        if {f"{sensor}_{name}" for name in ("x", "y", "place", "degree")} <= table.columns.keys():
            place = table[f"{sensor}_place"]
            squared_rise = table[f"{sensor}_degree"] ** 2 - (place - table[f"{sensor}_x"]) ** 2
            is_below = squared_rise > 0
            x = np.append(x, place[is_below])
            y = np.append(y, table[f"{sensor}_y"][is_below] + np.sqrt(squared_rise[is_below]))
    strips = x // PALATE_STEP_MM
    return np.array([(np.median(x[strips == strip]), np.median(y[strips == strip])) for strip in np.unique(strips)])


def _equalize_scales(panels: Sequence[Axes]) -> Array:
    """Give `panels` one size in mm, and return it. They also get the same limits if their data lie near each other."""
    corners = np.nan_to_num([panel.dataLim.get_points() for panel in panels], posinf=0, neginf=0)
    size = np.ptp(corners, axis=1).max(axis=0)
    if (np.ptp(corners, axis=(0, 1)) < 1.3 * size).all():
        corners[:] = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    size = np.ptp(corners, axis=1).max(axis=0) + 3
    for panel, centre in zip(panels, corners.mean(axis=1)):
        (left, bottom), (right, top) = centre - size / 2, centre + size / 2
        panel.set(xlim=(left, right), ylim=(bottom, top))
    return np.asarray(size)


def _draw_legend(figure: Figure, groups: Groups, markers: dict[str, str], palate_label: str) -> None:
    handles: list[Artist] = [
        Line2D([], [], color=colour, linewidth=4, label=format_group_title(name, mask))
        for colour, (name, mask) in zip(COLOURS, groups.colours.items())
    ]
    for name, marker in markers.items():
        label = escape_text(name)
        handles.append(Line2D([], [], color="#777777", marker=marker, markersize=4, linestyle="", label=label))
    drawn = {artist.get_gid() for panel in figure.axes for artist in panel.lines}
    if any(panel.patches for panel in figure.axes):
        label = f"{COVERAGE:.0%} ellipse"
        handles.append(
            Line2D([], [], color="#777777", marker="o", markersize=11, mfc="none", linestyle="", label=label)
        )
    if "spread" in drawn:
        label = "90% interval\nof one estimate"
        handles.append(Line2D([], [], color="#777777", marker="+", markersize=11, linestyle="", label=label))
    if "palate" in drawn:
        handles.append(Line2D([], [], color=FOREGROUND_COLOUR, label=palate_label))
    figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=9)
