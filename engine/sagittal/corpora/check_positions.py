"""Checks that one speaker's positions are anatomically plausible: unit, axes and a single sensor placement."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, combinations, permutations, product

import numpy as np

from ..anatomy.head import POSTURE
from ..core.constants import Array
from ..core.errors import SagittalError
from ..tracks.column_mapping import MILLIMETRES
from ..tracks.head_correction import estimate_deviation
from ..tracks.track import Track
from .check_samples import compute_medians, get_sensor
from .findings import FindingCollector, LoadedUtterance, suggest_speakers

SensorPositions = Mapping[str, complex]
"""The median position of each sensor, as x + iy."""

PLAUSIBLE_TRAVEL_MM = (1.0, 15.0)  # the standard deviation of the channel that moves most
TYPICAL_TRAVEL_MM = 4.0
MAX_TILT_DEGREES = 60  # from the generic head; the maximum in the corpora tested is 28
MIN_SENSOR_DISTANCE_MM = 4.0
# Pairs of sensors whose direction must match the generic head's, each with the message for a violation.
SENSOR_ORDER = (
    ("ul", "ll", "the upper lip is not above the lower"),
    ("ul", "li", "the upper lip is not above the jaw"),
    ("tt", "td", "the tongue's tip is not in front of its dorsum"),
    ("ul", "td", "the upper lip is not in front of the tongue"),
    ("ul", "tb", "the upper lip is not in front of the tongue"),
    ("li", "td", "the jaw is not in front of the tongue"),
    ("ll", "tt", "the lower lip is not in front of the tongue"),
    ("tt", "tb", "the tongue's tip is not in front of its body"),
)
MAX_RMS_SHIFT_MM = 8.0  # as the root mean square over channels; one speaker's neighbouring utterances lie within 2.3
MAX_CHANNEL_SHIFT_MM = 25.0
MIN_SESSION_SIZE = 3


def check_unit(items: Sequence[LoadedUtterance], findings: FindingCollector) -> bool:
    """Return whether all positions are in mm, after rescaling the files for which a power of ten fits the others."""
    factors = [_estimate_scale(item.track) for item in items]
    items_in_mm = [item for item, factor in zip(items, factors) if factor == 1]
    if len(items_in_mm) == len(items):
        return True
    centres = _compute_centres(items)
    centres_in_mm = centres[np.equal(factors, 1)]
    travel = np.median([_estimate_travel(item.track) for item in items_in_mm] or [0])
    matching_factors = [
        _find_matching_scale(item, centre, centres_in_mm, travel) if items_in_mm and factor != 1 else None
        for item, centre, factor in zip(items, centres, factors)
    ]
    mismatched = [factor for factor, match in zip(factors, matching_factors) if factor != 1 and match is None]
    if len(mismatched) > len(items) / 2:
        _report_wrong_unit(items, float(np.median(mismatched)), findings)
        return False
    for item, factor, matching_factor in zip(items, factors, matching_factors):
        if factor == 1 or matching_factor == 1:
            continue
        if matching_factor is None or item.accepts("unit"):
            example = (
                f"its most mobile channel varies by {_estimate_travel(item.track):.2g} mm, and theirs by {travel:.2g}"
            )
            findings.add_fault(
                item.utterance, "unit", "the unit seems to differ from that of the other tracks", example
            )
        else:
            item.correct(length_scale=matching_factor)
            unit = _infer_unit(item, matching_factor) or "another unit"
            findings.add_correction(item.utterance, f"the positions are in {unit}, unlike the others, and are read so")
    return not mismatched


def check_axes(items: Sequence[LoadedUtterance], findings: FindingCollector) -> None:
    channels = items[0].track.channels
    positions = _get_sensor_positions(channels, compute_medians(_compute_centres(items)))
    if faults := _find_order_violations(positions, _estimate_travel(items[0].track)):
        remedy = _suggest_axes(items[0])
        for item in items:
            findings.add_fault(item.utterance, "axes", " and ".join(faults[:2]), remedy=remedy)


def check_sessions(items: Sequence[LoadedUtterance], findings: FindingCollector) -> bool:
    """Return whether all `items` have one sensor placement, after aligning sessions if that is configured."""
    centres, channels = _compute_centres(items), items[0].track.channels
    median_centre = compute_medians(centres)
    centres = np.nan_to_num(np.where(np.isnan(centres), median_centre, centres))
    groups = _cluster_centres(centres)
    largest = max(groups, key=len)
    other_sessions, outliers, max_distance = [], [], 0.0
    for group in groups:
        offsets = np.median(centres[largest], axis=0) - np.median(centres[group], axis=0)
        shift = abs(offsets)
        distance = float(np.sqrt(np.mean(shift**2)))
        # The text shifts the tongue's median by several mm, but hardly the upper lip's.
        lip_shift = shift[[get_sensor(name) == "ul" for name in channels]].max(initial=0)
        if len(group) >= MIN_SESSION_SIZE and (lip_shift > 2.5 or distance > 5):
            if items[0].utterance.config.checks.align_sessions:
                cause = f"the sensors lie {distance:.0f} mm from those of the main session, and are shifted onto them"
                for index in group:
                    items[index].correct(offsets=tuple(zip(channels, offsets.tolist())))
                    findings.add_correction(items[index].utterance, cause)
                continue
            other_sessions.append(group)
            max_distance = max(max_distance, distance)
        elif distance > MAX_RMS_SHIFT_MM or shift.max() > MAX_CHANNEL_SHIFT_MM:
            outliers += [(index, f"{channels[shift.argmax()]} by {shift.max():.0f} mm") for index in group]
    if other_sessions:
        sessions = [[items[index].utterance for index in group] for group in (largest, *other_sessions)]
        cause = (
            f"the sensors lie {max_distance:.0f} mm from {sessions[0][0].name}'s, as with another speaker or session"
        )
        remedy = (
            f"{suggest_speakers(sessions)}, or for sessions of one speaker put align_sessions = true under [checks]"
        )
        for utterance in chain(*sessions[1:]):
            findings.add_fault(utterance, "speakers", cause, remedy=remedy)
        return False
    for index, example in outliers:
        cause = "the sensors lie far from the others', as with another speaker, other axes or a loose sensor"
        findings.add_fault(items[index].utterance, "speakers", cause, example)
    return True


def _compute_centres(items: Sequence[LoadedUtterance]) -> Array:
    """Return the medians as (utterances, channels), in the first track's channel order."""
    channels = items[0].track.channels
    return np.array([compute_medians(item.track.select_values(channels)) for item in items])


def _estimate_travel(track: Track) -> float:
    """Estimate the largest standard deviation of a channel from quantiles, which outliers do not affect."""
    if np.isfinite(track.values).all():  # one call for all channels is ten times as fast
        return float(estimate_deviation(track.values).max())
    finite_columns = [column[np.isfinite(column)] for column in track.values.T]
    return max((float(estimate_deviation(column)) for column in finite_columns if len(column)), default=0)


def _get_sensor_positions(channels: Sequence[str], centre: Array) -> SensorPositions:
    centre_by_channel = dict(zip(channels, centre.tolist()))
    positions = {
        sensor: complex(centre_by_channel.get(f"{sensor}_x", np.nan), centre_by_channel.get(f"{sensor}_y", np.nan))
        for sensor in POSTURE
    }
    return {sensor: position for sensor, position in positions.items() if np.isfinite(position)}


def _compute_extent(positions: SensorPositions) -> float:
    return max((abs(first - second) for first, second in combinations(positions.values(), 2)), default=0)


def _has_layout(positions: SensorPositions, travel: float) -> bool:
    """Return False for tracks whose channel means were subtracted."""
    return _compute_extent(positions) > 2 * travel


def _estimate_scale(track: Track) -> float:
    """Return the power of ten that converts `track` to mm, from the sensor distances or else the travel."""
    positions = _get_sensor_positions(track.channels, compute_medians(track.values))
    travel = _estimate_travel(track)
    if _has_layout(positions, travel):
        generic_positions = {sensor: complex(*POSTURE[sensor]) for sensor in positions}
        ratio = _compute_extent(generic_positions) / _compute_extent(positions)
    elif travel and not PLAUSIBLE_TRAVEL_MM[0] <= travel <= PLAUSIBLE_TRAVEL_MM[1]:
        ratio = TYPICAL_TRAVEL_MM / travel
    else:
        return 1
    # Closely spaced sensors with a plausible travel are in mm.
    if PLAUSIBLE_TRAVEL_MM[0] * 2 <= travel <= PLAUSIBLE_TRAVEL_MM[1] and ratio > 1:
        return 1
    return float(10.0 ** round(np.log10(ratio)))


def _find_matching_scale(
    item: LoadedUtterance, centre: Array, centres_in_mm: Array, typical_travel: float
) -> float | None:
    """Return the power of ten that moves `centre` near one of `centres_in_mm`, if it is unique."""
    travel = _estimate_travel(item.track)
    matching_factors = [
        factor
        for factor in (10.0**power for power in range(-3, 4))
        if np.sqrt((np.nan_to_num(centre * factor - centres_in_mm) ** 2).mean(axis=1)).min() < MAX_RMS_SHIFT_MM
        and travel * factor < 3 * typical_travel
    ]
    if len(matching_factors) > 1:  # all sensors are near the origin, so the travel decides
        matching_factors = [factor for factor in matching_factors if travel * factor > typical_travel / 3]
    return matching_factors[0] if len(matching_factors) == 1 else None


def _infer_unit(item: LoadedUtterance, factor: float) -> str | None:
    """Return the true unit of a file whose positions must be multiplied by `factor`."""
    raw, options = item.read_raw()
    unit_mm = MILLIMETRES[options.unit or raw.unit or "mm"] * factor
    return next((unit for unit, length in MILLIMETRES.items() if np.isclose(length, unit_mm)), None)


def _report_wrong_unit(items: Sequence[LoadedUtterance], factor: float, findings: FindingCollector) -> None:
    travel = np.median([_estimate_travel(item.track) for item in items])
    unit = _infer_unit(items[0], factor)
    cause = f"implausible unit: the most mobile channel varies by {travel:.2g} mm, where a tongue does by about 4"
    remedy = f'put unit = "{unit}" under [track]' if unit else "give the right unit under [track]"
    for item in items:
        findings.add_fault(item.utterance, "unit", cause, remedy=remedy)


def _find_order_violations(positions: SensorPositions, travel: float) -> list[str]:
    """Return the messages of `SENSOR_ORDER` that apply at any plausible head tilt."""
    if not _has_layout(positions, travel):
        return []
    faults = []
    for first, second, fault in SENSOR_ORDER:
        if first in positions and second in positions:
            offset = positions[first] - positions[second]
            generic_offset = complex(*POSTURE[first]) - complex(*POSTURE[second])
            are_adjacent = (first, second) in (("tt", "tb"), ("ll", "tt"))
            is_rotated = abs(np.angle(offset / generic_offset, deg=True)) > (100 if are_adjacent else MAX_TILT_DEGREES)
            if is_rotated if abs(offset) >= MIN_SENSOR_DISTANCE_MM else second in ("ll", "li"):
                faults.append(fault)
    return list(dict.fromkeys(faults))


def _suggest_axes(item: LoadedUtterance) -> str:
    """Return the remedy that names the pair of the file's axes without order violations."""
    raw, options = item.read_raw()
    if item.utterance.config.head:
        return "say which sensor is which under [head] and [track.sensors]"
    if options.channels:
        return "correct [track.channels], where a minus sign negates a column"
    axes = dict.fromkeys(name.rpartition("_")[2].lower() for name in raw.names)
    extent_by_remedy = {}
    pairs = permutations([axis for axis in axes if axis[-1:] in "xyz"], 2)
    for pair, signs in product(pairs, product(("", "-"), repeat=2)):
        forward, up = (sign + axis for sign, axis in zip(signs, pair))
        with suppress(SagittalError):
            track = item.utterance.correction.apply(
                raw.as_track(options.model_copy(update={"forward": forward, "up": up}))
            )
            positions = _get_sensor_positions(track.channels, compute_medians(track.values))
            travel = _estimate_travel(track)
            if _has_layout(positions, travel) and not _find_order_violations(positions, travel):
                remedy = f'put forward = "{forward}" and up = "{up}" under [track]'
                extent_by_remedy[remedy] = _compute_extent(positions)
    return max(
        extent_by_remedy, key=extent_by_remedy.__getitem__, default="say which sensor is which under [track.sensors]"
    )


def _cluster_centres(centres: Array) -> list[list[int]]:
    """Group the row indices of `centres` by single linkage, so that slow drift stays in one cluster."""
    count, scaled = len(centres), centres / np.sqrt(centres.shape[1])
    # Prim's algorithm: each step joins the utterance that is nearest to those joined so far.
    order, gaps, distances = [0], [0.0], np.full(count, np.inf)
    unvisited = np.arange(count) > 0
    while unvisited.any():
        distances = np.minimum(distances, np.linalg.norm(scaled - scaled[order[-1]], axis=1))
        order.append(int(np.where(unvisited, distances, np.inf).argmin()))
        gaps.append(distances[order[-1]])
        unvisited[order[-1]] = False
    max_gap = np.clip(3 * np.median(gaps), 2.0, MAX_RMS_SHIFT_MM / 2)
    return [sorted(group.tolist()) for group in np.split(np.array(order), np.flatnonzero(np.array(gaps) > max_gap))]
