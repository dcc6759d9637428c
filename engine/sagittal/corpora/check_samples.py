"""Checks for invalid samples: sentinel values, implausible jumps and lost sensors."""

from collections.abc import Sequence

import numpy as np

from ..anatomy.sensors import Anatomy
from ..core.constants import Array
from ..tracks.track import Track
from .findings import FindingCollector, LoadedUtterance, format_name_list

MAX_DISPLACEMENT_MM = 40  # from a sensor's median in one utterance; the maximum in the corpora tested is 21
MAX_LOST_FRACTION = 0.2


def get_sensor(channel: str) -> str:
    return channel.rpartition("_")[0] or channel


def compute_medians(values: Array) -> Array:
    """(rows, columns) -> (columns,): the median of the finite values, or NaN if there are none."""
    is_finite = np.isfinite(values)
    ordered, counts = np.sort(np.where(is_finite, values, np.nan), axis=0), is_finite.sum(axis=0)  # NaN sorts last
    return np.asarray(np.take_along_axis(ordered, np.array([counts - 1, counts]) // 2, axis=0).mean(axis=0))


def mask_sentinels(item: LoadedUtterance, findings: FindingCollector) -> None:
    """Mask, in any unit, isolated extreme values such as -9999, constant rows, and sensors at the origin."""
    values = item.track.values
    distinct = np.unique(abs(values[np.isfinite(values)]))
    if len(distinct) < 50 or item.accepts("samples"):
        return
    is_sentinel = abs(values) > 4 * np.quantile(distinct, 0.98)
    if len(np.unique(values[is_sentinel])) > 4:  # continuous movement, which `mask_jumps` handles
        is_sentinel[:] = False
    if values.shape[1] > 2:
        is_sentinel |= (values == values[:, :1]).all(axis=1, keepdims=True)
    for pair in _find_xy_columns(item.track):
        at_origin = (values[:, pair] == 0).all(axis=1)
        valid_points = values[~at_origin & np.isfinite(values[:, pair]).all(axis=1)][:, pair]
        if at_origin.any() and len(valid_points) and np.hypot(*valid_points.T).min() > valid_points.std(axis=0).max():
            is_sentinel[:, pair] |= at_origin[:, None]
    if is_sentinel.any():
        example = f"{values[is_sentinel][0]:g} in {is_sentinel.any(axis=1).sum()} rows"
        findings.add_correction(item.utterance, "a code stands for missing samples, which are left out", example)
        _mask_samples(item, is_sentinel)


def mask_jumps(item: LoadedUtterance, findings: FindingCollector) -> None:
    """Mask samples far from their channel's median. The positions must be in mm."""
    track = item.track
    distances = np.nan_to_num(abs(track.values - compute_medians(track.values)))
    if (jumps := distances > MAX_DISPLACEMENT_MM).any() and not item.accepts("samples"):
        channel = track.channels[distances.max(axis=0).argmax()]
        example = f"{channel} by {distances.max():.0f} mm, in {jumps.any(axis=1).sum()} rows"
        if jumps.mean(axis=0).max() > MAX_LOST_FRACTION:
            return findings.add_fault(
                item.utterance, "samples", "a sensor is often far from its median position", example
            )
        findings.add_correction(
            item.utterance, "a sensor jumps further than it can move; those samples are left out", example
        )
        _mask_samples(item, jumps)


def mask_frozen_sensors(items: Sequence[LoadedUtterance], findings: FindingCollector) -> None:
    """Mask a sensor that is constant in one of `items` but varies in others."""
    constant_channels = [_find_constant_channels(item.track) for item in items]
    always_constant = set.intersection(*constant_channels)
    for item, channels in zip(items, constant_channels):
        track = item.track
        lost = [
            name for name in track.channels if name in channels - always_constant and np.isfinite(track[name]).any()
        ]
        if lost and not track.estimated and not item.accepts("samples"):
            cause = "a sensor never moves, so it is taken as lost"
            findings.add_correction(item.utterance, cause, format_name_list(dict.fromkeys(map(get_sensor, lost))))
            _mask_samples(item, np.broadcast_to(np.isin(track.channels, lost), track.values.shape))


def check_lost_sensors(items: Sequence[LoadedUtterance], findings: FindingCollector) -> None:
    channels = items[0].track.channels
    empty = tuple(name for name in channels if not any(np.isfinite(item.track[name]).any() for item in items))
    for item in items:
        if len(empty) == len(channels):
            findings.add_fault(item.utterance, None, "the track holds no position")
            continue
        if empty:
            findings.add_correction(item.utterance, f"{' '.join(empty)} never had a position, and are left out")
            item.correct(dropped=empty)
        missing_fractions = np.isnan(item.track.values).mean(axis=0)
        if missing_fractions.max() > MAX_LOST_FRACTION:
            sensor = get_sensor(item.track.channels[missing_fractions.argmax()])
            example = f"sensor {sensor} is lost {missing_fractions.max():.0%} of the time"
            findings.add_note(item.utterance, "a sensor is often lost, and only its other samples are used", example)


def _find_xy_columns(track: Track) -> list[list[int]]:
    anatomy = Anatomy.bare(track.channels)
    return [anatomy.columns(sensor) for sensor in anatomy.sensors]


def _find_constant_channels(track: Track) -> set[str]:
    """Return the channels of the sensors that are constant or have no sample."""
    varies = np.fmax.reduce(track.values) > np.fmin.reduce(track.values)
    moving = {get_sensor(name) for name, channel_varies in zip(track.channels, varies) if channel_varies}
    return {name for name in track.channels if get_sensor(name) not in moving}


def _mask_samples(item: LoadedUtterance, invalid: Array) -> None:
    """Mask both coordinates of a sensor wherever `invalid`, of shape (rows, channels), marks one."""
    invalid = invalid.copy()
    for pair in _find_xy_columns(item.track):
        invalid[:, pair] = invalid[:, pair].any(axis=1, keepdims=True)
    ranges = [
        (channel, start, stop)
        for channel, column in zip(item.track.channels, invalid.T)
        for start, stop in np.flatnonzero(np.diff(column, prepend=False, append=False)).reshape(-1, 2).tolist()
    ]
    item.correct(missing=(*item.utterance.correction.missing, *ranges))
