"""Figures of a table from `measure`: each phone's mean posture, its mean trajectory, or its tokens."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from sagittal import POSTURE, Anatomy, Array, Measurements, SagittalError, unknown_name

from .groups import (
    FULL_TABLE_HINT,
    Groups,
    fold_spellings,
    group_tokens,
    has_model_origin,
    index_speakers,
    list_point_columns,
    remove_speaker_offsets,
)
from .head import HeadPanel
from .scatter import draw_scatter
from .style import COLOURS, FOREGROUND_COLOUR, escape_text, format_axis_title, format_group_title, hide_outer_spines

MAX_POSTURES = 48
POSTURES_PER_ROW = 6
MIN_REPRESENTATIVE_PHONES = 10
LINE_STYLES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")


def draw_phones(
    table: Measurements,
    phones: Sequence[str],
    channels: Sequence[str],
    anatomy: Anatomy,
    sensors: Sequence[str] = (),
    colour_column: str | None = None,
    panel_column: str | None = None,
) -> Figure:
    """Draw the tokens of `sensors`, or the mean trajectories of `channels`, or else the mean postures.

    `anatomy` is the model's.
    """
    origins, colour_column = sorted(set(table["origin"])), colour_column or "phone"
    if len(origins) > 1 and "origin" not in (colour_column, panel_column):
        raise SagittalError("the table mixes estimated and measured rows; give --color origin or --panels origin")
    if sensors and channels:
        raise SagittalError("--scatter and --channels make different figures; give one of them")
    if colour_column != "phone" and not (sensors or channels):
        raise SagittalError("postures have no colours; give --panels instead, or add --scatter or --channels")
    if (channels or len(sensors) > 1) and colour_column != "phone":
        panel_column = panel_column or "phone"
    table = fold_spellings(table)
    max_phone_count = len(COLOURS) if channels or sensors else POSTURES_PER_ROW if panel_column else MAX_POSTURES
    if channels and "phone" not in (colour_column, panel_column):
        max_phone_count = len(LINE_STYLES)
    groups = Groups.of(table, group_tokens(table["phone"], phones, max_phone_count), colour_column, panel_column)
    is_in_model_head, speaker_indices = has_model_origin(table, anatomy), index_speakers(table)
    speaker_count = len(set(table["speaker"][np.any(list(groups.phones.values()), axis=0)]))
    speaker_text = "one speaker" if speaker_count == 1 else f"{speaker_count} speakers"
    keeps_origins = sensors and all(len(set(speaker_indices[mask])) == 1 for mask in groups.panels.values())
    original_table = table
    if speaker_indices.any() and not (is_in_model_head or keeps_origins):
        sensor_channels = [f"{sensor}_{axis}" for sensor in sensors for axis in "xy"]
        table = remove_speaker_offsets(table, channels or sensor_channels or _list_posture_channels(table))
        speaker_text += ", moved to a common origin"
    if sensors:
        figure = draw_scatter(table, original_table, groups, sensors, anatomy.palate if is_in_model_head else ())
    elif channels:
        figure = _draw_trajectories(table, groups, channels)
    else:
        figure = _draw_postures(table, groups, anatomy, is_in_model_head)
    content = "tokens at their midpoints" if sensors else "means by phone"
    figure.suptitle(f"{' and '.join(origins).capitalize()} movement: {content}, {speaker_text}", fontsize=10, wrap=True)
    return figure


def _list_posture_channels(table: Measurements) -> list[str]:
    names = [f"{sensor}_{axis}" for sensor in POSTURE for axis in "xy"]
    return [name for name in names if name in table.columns and np.isfinite(table[name]).any()]


def _estimate_anatomy(table: Measurements, channels: list[str], values: Array, model_anatomy: Anatomy) -> Anatomy:
    """Estimate the speakers' anatomy from the (rows, `channels`) midpoints `values`."""
    phone_count = len(set(table["phone"]))
    if phone_count == 1:
        raise SagittalError(f"a table of one phone does not give the speaker's rest posture; {FULL_TABLE_HINT}")
    anatomy = Anatomy.of(channels, values)
    if phone_count >= MIN_REPRESENTATIVE_PHONES:
        return anatomy
    # A few phones understate the range of movement, and the head would then exaggerate the lips' opening.
    model_travel = dict(zip(model_anatomy.channels, model_anatomy.travel))
    travel = tuple(max(value, model_travel.get(name, 0)) for name, value in zip(channels, anatomy.travel))
    return anatomy.model_copy(update={"travel": travel})


def _draw_postures(table: Measurements, groups: Groups, anatomy: Anatomy, is_in_model_head: bool) -> Figure:
    channels = list(anatomy.channels) if is_in_model_head else _list_posture_channels(table)
    if not channels:
        raise SagittalError("the table has no column such as tt_x and tt_y")
    values = np.ma.masked_invalid(np.column_stack([table[name] for name in channels]))
    caption = "At each phone's midpoint, drawn in a generic head"
    if not is_in_model_head:
        anatomy = _estimate_anatomy(table, channels, values.filled(np.nan), anatomy)
        caption += f"\nwhose rest posture is the mean of the table's {len(set(table['phone']))} phones"
    cells = list(product(groups.panels.items(), groups.phones.items()))
    columns = min(len(groups.phones), POSTURES_PER_ROW)
    rows = math.ceil(len(cells) / columns)
    figure = Figure(figsize=(max(2.1 * columns, 5), 2.1 * rows + 0.7), layout="constrained")
    for index, ((group, group_mask), (phone, phone_mask)) in enumerate(cells, 1):
        if (mask := group_mask & phone_mask).any():
            panel = figure.add_subplot(rows, columns, index)
            HeadPanel(panel, anatomy).set_posture(values[mask].mean(axis=0).filled(np.nan))
            panel.set_title(format_group_title(f"{group}: {phone}" if group else phone, mask), fontsize=10)
    figure.supxlabel(caption, fontsize=9)
    return figure


def _draw_trajectories(table: Measurements, groups: Groups, channels: Sequence[str]) -> Figure:
    sampled = {name.rpartition("_at_")[0] for name in table.columns if "_at_" in name}
    if not sampled:
        raise SagittalError("trajectories need a table that was measured with --points, such as --points 11")
    if unknown := [channel for channel in channels if channel not in sampled]:
        raise unknown_name("channel", unknown[0], sampled)
    cells = list(product(channels, groups.panels.items()))
    column_count = min(len(groups.panels) if groups.panel_column else len(channels), 4)
    rows_per_channel = math.ceil(len(groups.panels) / column_count)
    row_count = rows_per_channel * len(channels) if groups.panel_column else math.ceil(len(cells) / column_count)
    figure = Figure(figsize=(2.2 + 2.8 * column_count, 1 + 2.4 * row_count), layout="constrained")
    has_line_styles = "phone" not in (groups.colour_column, groups.panel_column)
    styled_masks = list(groups.phones.values()) if has_line_styles else [np.ones(len(table), bool)]
    first_panels: dict[str, Axes] = {}
    for index, (channel, (title, panel_mask)) in enumerate(cells):
        channel_index, panel_index = divmod(index, len(groups.panels))
        position = channel_index * rows_per_channel * column_count + panel_index if groups.panel_column else index
        panel = figure.add_subplot(row_count, column_count, position + 1, sharey=first_panels.get(channel))
        first_panels.setdefault(channel, panel)
        for (colour, colour_mask), (style, style_mask) in product(
            zip(COLOURS, groups.colours.values()), zip(LINE_STYLES, styled_masks)
        ):
            if (mask := panel_mask & colour_mask & style_mask).any():
                _draw_mean(panel, table, mask, channel, colour, style)
        panel.set(xlabel="Time in the phone, %", xlim=(0, 100))
        panel.set_ylabel("" if panel_index % column_count else format_axis_title(channel))
        panel.set_title(format_group_title(title, panel_mask), fontsize=10)
        hide_outer_spines(panel)
    handles = [
        Line2D([], [], color=colour, label=format_group_title(name, mask))
        for colour, (name, mask) in zip(COLOURS, groups.colours.items())
    ]
    for style, phone in zip(LINE_STYLES, groups.phones if has_line_styles else ()):
        handles.append(Line2D([], [], color=FOREGROUND_COLOUR, linestyle=style, label=escape_text(phone)))
    figure.legend(
        handles=handles, loc="outside right center", frameon=False, title="Mean ± standard error\nof the tokens"
    )
    return figure


def _draw_mean(
    panel: Axes, table: Measurements, mask: Array, channel: str, colour: str, line_style: LineStyleType
) -> None:
    names = list_point_columns(table, channel)
    percentages = [int(name.rpartition("_")[2]) for name in names]
    values = np.ma.masked_invalid(np.column_stack([table[name][mask] for name in names]))
    mean, error = values.mean(axis=0), values.std(axis=0) / np.ma.sqrt(values.count(axis=0) - 1)
    panel.plot(percentages, mean, color=colour, linestyle=line_style)
    panel.fill_between(percentages, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
