"""Post stages on a track that already exists, measured or estimated, at any rate and with any gaps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..anatomy.sensors import Anatomy
from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError
from ..core.options import Settings
from ..plugin.graph_stage import GraphStream
from ..plugin.post import Post
from ..plugin.registry import installed
from ..plugin.stage import Request, Stage
from ..plugin.stream import EachFrame, index_frames
from ..tracks.frames import Columns
from ..tracks.interpolation import interpolate_frames
from ..tracks.track import Track
from .model import load, take_settings
from .stage_executor import run_stage
from .stages import open_stage, stage_entry

PROBE_OFFSET_MM = 1000.0


def apply_posts(
    track: Track, post: Iterable[str], settings: Settings | None = None, anatomy: Anatomy | None = None
) -> Track:
    """Run post stages on an existing track, as in `apply_posts(track, ["tract"])["tt_degree"]`.

    The result keeps the track's times and origin. Any output that depends on a missing sample is NaN.

    Args:
        track: A measured or estimated track, at any rate.
        post: The names of the post stages, in order.
        settings: Option values, with keys such as `smooth.cutoff`.
        anatomy: The rest positions and the palate, as in `model.anatomy`. By default, the built-in models' anatomy for
            one of their estimates, and otherwise one derived from `track`.
    """
    remaining = dict(settings or {})
    catalogue = installed().posts
    entries = [
        stage_entry(catalogue, name, catalogue[name].Options().updated(take_settings(remaining, name), track.channels))
        for name in post
    ]
    if remaining:
        raise SagittalError(f"{next(iter(remaining))} is not an option of any requested post stage")
    if not entries or not len(track):
        return track
    anatomy = _select_channels(anatomy, track.channels) if anatomy else _infer_anatomy(track)
    for entry in entries:
        _check_usable(catalogue[entry.name])
        stage = open_stage(catalogue, entry, {}, anatomy)
        output = _run_stateless(stage, track) if _is_stateless(stage, track) else _run_resampled(stage, track)
        values = np.where(np.isnan(track.values), np.nan, output.pop("values", track.values))
        track = replace(track, values=values, extras=track.extras | output)
    return track


def _check_usable(post_class: type[Post]) -> None:
    if post_class.uses_audio:
        raise SagittalError(f"the post stage {post_class.name!r} needs the audio; pass it to `invert`")
    if post_class.learns():
        raise SagittalError(f"the post stage {post_class.name!r} learns from a corpus; pass it to `build`")


def _is_stateless(stage: Stage, track: Track) -> bool:
    stream = stage.open(Request(stage.lookahead.most))
    if isinstance(stream, GraphStream):
        first = index_frames(_complete_columns(track.values, track.extras), 0)
        return not stream.compile(first).initial_state.size
    return isinstance(stream, EachFrame)


def _infer_anatomy(track: Track) -> Anatomy:
    if np.isnan(track.values).all():
        raise SagittalError("every sample of the track is missing")
    if track.estimated and (built_in := load().anatomy).holds(track):
        return built_in
    return Anatomy.of(track.channels, track.values)


def _select_channels(anatomy: Anatomy, channels: tuple[str, ...]) -> Anatomy:
    """Return `anatomy` with only `channels`, in that order."""
    if unknown_names := [name for name in channels if name not in anatomy.channels]:
        raise SagittalError(f"the track has {', '.join(unknown_names)}, which the model or anatomy lacks")
    if channels == anatomy.channels:
        return anatomy
    indices = [anatomy.channels.index(name) for name in channels]
    rest, travel = (tuple(column[index] for index in indices) for column in (anatomy.rest, anatomy.travel))
    return Anatomy(channels=channels, rest=rest, travel=travel, palate=anatomy.palate)


def _complete_columns(values: Array, extras: Columns) -> Columns:
    """Return a post stage's input. Without a `speech` column, every frame counts as speech."""
    inputs = {"speech": np.ones(len(values), bool), "level": np.zeros(len(values), np.float32)} | extras
    return inputs | {"speech": inputs["speech"].astype(bool), "values": values}


def _compute_columns(stage: Stage, values: Array, extras: Columns) -> Columns:
    """Return the columns that `stage` adds or changes."""
    inputs = _complete_columns(values, extras)
    output = run_stage(stage, inputs)
    return {
        name: column
        for name, column in output.items()
        if name == "values" or name not in inputs or _find_changes(column, inputs[name]).any()
    }


def _find_changes(first: Array, second: Array) -> Array:
    """Compare elementwise, treating NaN as equal to NaN."""
    return np.asarray((first != second) & ((first == first) | (second == second)))


def _run_stateless(stage: Stage, track: Track) -> Columns:
    """Fill missing samples with the rest position, and mask every output that changes when they are far from it."""
    missing = np.isnan(track.values)
    output = _compute_columns(stage, np.where(missing, stage.anatomy.rest, track.values), track.extras)
    offsets = PROBE_OFFSET_MM * np.arange(1, len(track.channels) + 1)
    for fill_values in (offsets, -offsets) if missing.any() else ():
        probe = _compute_columns(stage, np.where(missing, fill_values, track.values), track.extras)
        output = {
            name: _set_nan(column, _find_changes(column, probe.get(name, column))) for name, column in output.items()
        }
    return output


def _run_resampled(stage: Stage, track: Track) -> Columns:
    """Resample `track` to the gapless 10 ms frames that a stateful `stage` expects, and resample the output back."""
    duration = track.times[-1] - track.times[0]
    if duration * FRAME_RATE > 100 * len(track) + 1e6:
        raise SagittalError(f"the track's {len(track)} rows span {duration:g} s; are its times in seconds?")
    frame_times = track.times[0] + np.arange(np.ceil(duration * FRAME_RATE - 1e-6) + 1) / FRAME_RATE
    extras = {name: _resample(frame_times, track.times, column) for name, column in track.extras.items()}
    output = _compute_columns(stage, _resample(frame_times, track.times, track.values), extras)
    missing = np.isnan(track.values)
    in_gap = np.asarray(missing[:, ~missing.all(axis=0)].any(axis=1))
    output = {name: _resample(track.times, frame_times, column) for name, column in output.items()}
    return {name: column if name == "values" else _set_nan(column, in_gap) for name, column in output.items()}


def _resample(times: Array, source_times: Array, column: Array) -> Array:
    """Interpolate `column` across gaps. A float column without any finite value becomes 0, since stages reject NaN."""
    if column.dtype.kind != "f":
        return interpolate_frames(times, source_times, column)
    return np.nan_to_num(interpolate_frames(times, source_times, column.astype(float), "bridge"))


def _set_nan(column: Array, mask: Array) -> Array:
    if column.dtype.kind == "f" and mask.any():
        column = column.copy()
        column[mask] = np.nan
    return column
