"""`sagittal plot`."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sagittal
from sagittal import DEFAULT_MODEL, SagittalError, unknown_name

from ..batch import refuse_to_overwrite, resolve_demo_path
from . import common
from .common import parse_settings
from .convert import InputFormat, ReadingSets
from .measure import GestureCutoff, GestureThreshold, Tier, split_names

if TYPE_CHECKING:
    from ..plots.inputs import PlotInput

GESTURE_TRACES = ("lip_aperture", "tt_y", "tb_y", "td_y")


def plot(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Tracks, audio to invert first, or a table from `measure`.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help=".png, .svg or .pdf; .gif or .mp4 for an animation.")],
    channels: Annotated[
        str | None, typer.Option(metavar="A,B", help="Channels or tract variables; by default, every channel.")
    ] = None,
    start: Annotated[
        float, typer.Option(metavar="SECONDS", show_default=False, help="The start of the plotted range.")
    ] = -math.inf,
    end: Annotated[
        float, typer.Option(metavar="SECONDS", show_default=False, help="The end of the plotted range.")
    ] = math.inf,
    at: Annotated[float | None, typer.Option(metavar="SECONDS", help="The time at which the head is drawn.")] = None,
    head: Annotated[bool, typer.Option(help="Draw the head.")] = True,
    spectrogram: Annotated[bool, typer.Option(help="Draw the spectrogram, if there is audio.")] = True,
    gestures: Annotated[bool, typer.Option("--gestures", help="Mark each phone's landmarks, over the speed.")] = False,
    gesture_threshold: GestureThreshold = 0.2,
    gesture_cutoff: GestureCutoff = 10.0,
    tier: Tier = None,
    speed: Annotated[float, typer.Option(help="A clip's playback speed; pitch is preserved.")] = 1.0,
    phones: Annotated[str | None, typer.Option(metavar="A,B", help="The phones to draw from a table.")] = None,
    scatter: Annotated[
        str | None, typer.Option(metavar="A,B", help="Draw a table's tokens at these sensors, under the palate.")
    ] = None,
    color: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A colour for each value in a table; by default, phone.")
    ] = None,
    panels: Annotated[str | None, typer.Option(metavar="COLUMN", help="A panel for each value in a table.")] = None,
    model: common.ModelName = DEFAULT_MODEL,
    post: common.Posts = None,
    channel: common.Channel = None,
    settings: ReadingSets = None,
    format: InputFormat = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Draw a recording's traces, spectrogram, labels and head, or the phones of a table."""
    from ..plots.clips import CLIP_SUFFIXES, check_clip, save_clip
    from ..plots.groups import read_measurements
    from ..plots.inputs import InputReader, align_origins
    from ..plots.phones import draw_phones
    from ..plots.style import STILL_SUFFIXES, save_still
    from ..plots.traces import RecordingFigure

    refuse_to_overwrite(output, *inputs, Path(model))
    suffix, names, paths = output.suffix.lower(), split_names(channels), [resolve_demo_path(path) for path in inputs]
    if suffix not in STILL_SUFFIXES + CLIP_SUFFIXES:
        raise SagittalError(f"{output}: a plot is one of {' '.join(STILL_SUFFIXES + CLIP_SUFFIXES)}")
    loaded_model = sagittal.load(model, post=[*(post or ()), *(["pitch"] if "pitch" in names else [])])
    with (
        sagittal.identify_outputs("plot", paths),
        sagittal.replacing_own(output, overwrite=overwrite) as temporary_path,
    ):
        color, panels = color and color.lower(), panels and panels.lower()
        if (table := read_measurements(paths[0], [name for name in (color, panels) if name])) is not None:
            if paths[1:] or suffix in CLIP_SUFFIXES:
                raise SagittalError(f"{paths[0]}: a table is drawn alone, as {' or '.join(STILL_SUFFIXES)}")
            anatomy, sensors = loaded_model.anatomy, split_names(scatter)
            return save_still(
                draw_phones(table, split_names(phones), names, anatomy, sensors, color, panels), temporary_path
            )
        for option, value in {"--phones": phones, "--scatter": scatter, "--color": color, "--panels": panels}.items():
            if value:
                raise SagittalError(f"{option} applies to a table; make one with `sagittal measure`")
        reader = InputReader(loaded_model, start, end, format, parse_settings(settings), tier, channel)
        name_counts = Counter(path.name for path in paths)
        plot_inputs = [reader.read(path, path.name if name_counts[path.name] == 1 else str(path)) for path in paths]
        plot_inputs = align_origins(plot_inputs)
        first, traces = plot_inputs[0], _select_traces(plot_inputs, names, gestures)
        if at is not None and not first.start <= at <= first.end:
            raise SagittalError(f"--at must lie between {first.start:g} and {first.end:g} s")
        if suffix in CLIP_SUFFIXES:
            check_clip(first, speed)
        if suffix == ".mp4" and first.audio:
            sagittal.restrict_permissions(temporary_path, first.audio_path)
        figure = RecordingFigure(
            plot_inputs,
            traces,
            head=head,
            spectrogram=spectrogram,
            gestures=gestures,
            threshold=gesture_threshold,
            cutoff=gesture_cutoff,
        )
        figure.set_time(first.find_speech_midpoint() if at is None else at)
        if suffix in CLIP_SUFFIXES:
            return save_clip(figure, first, speed, temporary_path, suffix)
        save_still(figure.figure, temporary_path)


def _select_traces(plot_inputs: Sequence["PlotInput"], names: Sequence[str], gestures: bool) -> Sequence[str]:
    """Validate the trace `names`, or return the default traces if there are none."""
    available = [
        name
        for plot_input in plot_inputs
        for name, column in plot_input.track.columns().items()
        if column.dtype.kind in "fb" and name != "time"
    ]
    for name in names:
        if name not in available:
            raise unknown_name("channel", name, set(available))
    defaults = [name for name in GESTURE_TRACES if name in available] if gestures else []
    return names or defaults or plot_inputs[0].track.channels
