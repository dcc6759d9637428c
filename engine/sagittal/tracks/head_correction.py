"""Removal of head movement from three-dimensional sensor positions, by a rigid fit to reference sensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError
from .column_mapping import MILLIMETRES, RawTrack, TrackOptions
from .interpolation import interpolate_frames
from .preprocessing import apply_low_pass
from .track import Track

RESIDUAL_COLUMN = "reference_residual"
"""The column of a head-corrected track with the RMS distance of the references from their rest positions, in mm."""
REFERENCE_CUTOFF_HZ = 10
MAX_REFERENCE_GAP_S = 0.1
MAX_DISTANCE_ERROR_MM = 20  # between two references in one sample; more is a tracking error
MAX_MEDIAN_RESIDUAL_MM = 5
MIN_SEPARATION_MM = 10
MIN_HEAD_WIDTH_MM = 100
MAX_SEARCH_SAMPLES = 500

Sensors = Sequence[str | int]
"""A file's sensors, each by name or by number from 1."""


@dataclass(frozen=True)
class HeadFrame:
    """The `references`, and their `rest_positions` (references, 3) in the occlusal frame: x forward, z up, in mm."""

    references: Sensors
    rest_positions: Array

    @classmethod
    def from_biteplate(
        cls, raw: RawTrack, options: TrackOptions, references: Sensors, front: str | int, back: Sensors
    ) -> "HeadFrame":
        """Put the origin at the biteplate's sensor `front`, with x pointing away from the mean of those in `back`."""
        sensors = [*references, front, *back]
        positions = _read_required_positions(raw, options, sensors)
        positions = positions[np.isfinite(positions).all(axis=(1, 2))]
        if not len(positions):
            raise SagittalError("no sample has a position for all of references, front and back")
        count = len(references)
        # The head may move during this recording too.
        aligned = _align_positions(positions, positions[:, :count], positions[len(positions) // 2, :count])
        points = np.median(aligned, axis=0)
        points -= points[count]
        reference_points, back_points = points[:count], points[count + 1 :]
        if np.linalg.svd(reference_points - reference_points.mean(axis=0))[1][1] < MIN_SEPARATION_MM:
            raise SagittalError("the references lie on one line, so they do not show the head's rotation about it")
        forward = _normalize_axis(-back_points.mean(axis=0), "front and back")
        sideways = back_points[0] - back_points[1] if len(back) == 2 else _find_ear_axis(reference_points, forward)
        up = _normalize_axis(np.cross(forward, sideways), "the two sensors in back")
        up *= np.sign(reference_points.mean(axis=0) @ up)  # the nose and the mastoids are above the teeth
        if reference_points.mean(axis=0) @ forward > 0:
            raise SagittalError("the references lie in front of the sensor front; swap front and back")
        return cls(references, reference_points @ np.column_stack([forward, np.cross(up, forward), up]))

    def correct_track(self, raw: RawTrack, options: TrackOptions) -> Track:
        """Convert `raw` to a track in the occlusal frame. Samples without a head pose are missing."""
        times = raw.times_with(options)
        references = _read_required_positions(raw, options, self.references)
        errors = _compute_distances(references) - _compute_distances(self.rest_positions)
        references[(abs(errors) > MAX_DISTANCE_ERROR_MM).any(axis=1)] = np.nan
        references = np.stack([_smooth_reference(times, reference) for reference in references.swapaxes(0, 1)], axis=1)
        sensors = _list_spatial_sensors(raw)
        positions = np.concatenate([references, _read_positions(raw, options, sensors)], axis=1)
        aligned = _align_positions(positions, references, self.rest_positions)
        squared_errors = ((aligned[:, : len(self.references)] - self.rest_positions) ** 2).sum(axis=2)
        residuals = np.sqrt(np.ma.masked_invalid(squared_errors).mean(axis=1).filled(np.nan))
        if np.isnan(residuals).all() or np.nanmedian(residuals) > MAX_MEDIAN_RESIDUAL_MM:
            raise SagittalError(
                "the distances between the references differ from those in the biteplate recording; "
                "a reference has moved or is not fixed to the head, or the biteplate is of another session"
            )
        corrected = replace(
            raw,
            names=[f"{sensor}_{axis}" for sensor in sensors for axis in "xyz"],
            values=aligned[:, len(self.references) :].reshape(len(times), -1),
            extras=raw.extras | {RESIDUAL_COLUMN: residuals},
        )
        selection = {name: raw.get_sensor_name(sensor) for name, sensor in options.sensors.items()}
        overrides = {"unit": "mm", "forward": "x", "up": "z", "missing": None, "sensors": selection}
        return corrected.as_track(options.model_copy(update=overrides))


def find_references(raw: RawTrack, options: TrackOptions) -> tuple[list[int], float] | None:
    """Find three sensors of `raw` that span a head and keep their distances. Return None if there are none.

    Returns their numbers from 1, and the RMS movement in mm that they share, which is 0 after head correction.
    """
    sensors = _list_spatial_sensors(raw)
    if len(sensors) < 3 or not len(raw.values) or "unit" in raw.lacking(options):
        return None
    positions = _read_positions(raw, options, sensors)[:: len(raw.values) // MAX_SEARCH_SAMPLES + 1]
    tracked_indices = np.flatnonzero(np.isfinite(positions).all(axis=2).mean(axis=0) > 0.8)
    candidates = []
    for indices in combinations(tracked_indices.tolist(), 3):
        points = positions[:, indices][np.isfinite(positions[:, indices]).all(axis=(1, 2))]
        distances = _compute_distances(points)
        sides = np.median(distances, axis=0)
        if sides.max() > MIN_HEAD_WIDTH_MM and sides.min() > MIN_HEAD_WIDTH_MM / 2:
            travel = np.linalg.norm(estimate_deviation(points), axis=1).min()
            candidates.append((float(estimate_deviation(distances).max()), float(travel), sides.sum(), indices))
    if not candidates:
        return None
    deformation, travel, _, _ = min(candidates)
    # Of similarly rigid triangles, the largest has the nasion and both mastoids, and not a jaw at rest.
    *_, indices = max((c for c in candidates if c[0] <= 2 * deformation + 0.1), key=lambda c: c[2])
    is_moving = travel > 4 * deformation
    if deformation > 1 and not is_moving:
        return None
    return [raw.own_sensors().index(sensors[index]) + 1 for index in indices], travel if is_moving else 0.0


def estimate_deviation(values: Array) -> Array:
    """Estimate the standard deviation along axis 0 from quantiles, which outliers do not affect."""
    return np.asarray(np.ptp(np.quantile(values, [0.1, 0.9], axis=0), axis=0) / 2.56)


def _list_spatial_sensors(raw: RawTrack) -> list[str]:
    names = {name.lower() for name in raw.names}
    return [sensor for sensor in raw.own_sensors() if {f"{sensor}_{axis}".lower() for axis in "xyz"} <= names]


def _read_positions(raw: RawTrack, options: TrackOptions, sensors: Sensors) -> Array:
    """Return (samples, sensors, 3) in mm."""
    if not (unit := options.unit or raw.unit):
        raise SagittalError('the file does not specify its unit; give it under [track], as in unit = "mm"')
    names = [f"{sensor}_{axis}" for sensor in map(raw.get_sensor_name, sensors) for axis in "xyz"]
    columns = [raw.read_column(name, options.missing) for name in names]
    return np.column_stack(columns).reshape(len(raw.values), len(sensors), 3) * MILLIMETRES[unit]


def _read_required_positions(raw: RawTrack, options: TrackOptions, sensors: Sensors) -> Array:
    available = [name.lower() for name in _list_spatial_sensors(raw)]
    for sensor in sensors:
        if raw.get_sensor_name(sensor).lower() not in available:
            raise SagittalError(f"[head] needs x, y and z of sensor {sensor}, but the file has {raw.summary()}")
    positions = _read_positions(raw, options, sensors)
    is_tracked = np.asarray(np.isfinite(positions).all(axis=2).any(axis=0))
    if not is_tracked.all():
        lost = ", ".join(str(sensor) for sensor, tracked in zip(sensors, is_tracked) if not tracked)
        raise SagittalError(f"[head] needs sensor {lost}, which never has a position")
    return positions


def _compute_distances(points: Array) -> Array:
    """(..., points, 3) -> (..., pairs)."""
    first, second = np.triu_indices(points.shape[-2], 1)
    return np.asarray(np.linalg.norm(points[..., first, :] - points[..., second, :], axis=-1))


def _normalize_axis(vector: Array, description: str) -> Array:
    if (length := np.linalg.norm(vector)) < MIN_SEPARATION_MM:
        raise SagittalError(f"{description} are {length:.1f} mm apart; an axis needs {MIN_SEPARATION_MM} mm")
    return np.asarray(vector / length)


def _find_ear_axis(references: Array, forward: Array) -> Array:
    """Return the vector between the two `references` on opposite sides of the head."""
    vectors = [first - second for first, second in combinations(references, 2)]
    widest = max(vectors, key=lambda vector: float(np.linalg.norm(vector) - 2 * abs(vector @ forward)))
    if np.linalg.norm(widest) - abs(widest @ forward) < 0.8 * MIN_HEAD_WIDTH_MM:
        raise SagittalError("the midsagittal plane needs a reference behind each ear, or two sensors in back")
    return np.asarray(widest)


def _smooth_reference(times: Array, positions: Array) -> Array:
    """Low-pass (samples, 3), so that a reference's noise is not added to every sensor, and bridge its short gaps."""
    is_valid = np.isfinite(positions).all(axis=1)
    if is_valid.sum() < 2:
        return positions
    bridged = interpolate_frames(times, times[is_valid], positions[is_valid])
    smoothed = apply_low_pass(bridged, 1 / float(np.median(np.diff(times))), cutoff=REFERENCE_CUTOFF_HZ)
    valid_times = np.concatenate([[-np.inf], times[is_valid], [np.inf]])
    gaps = np.diff(valid_times)[np.searchsorted(valid_times, times) - 1]
    return np.where((is_valid | (gaps <= MAX_REFERENCE_GAP_S))[:, None], smoothed, np.nan)


def _align_positions(positions: Array, references: Array, targets: Array) -> Array:
    """Move each sample of `positions` (samples, sensors, 3) rigidly, so that its `references` best fit `targets`.

    This is the Kabsch algorithm, on the references that have a position. With fewer than three, the sample is NaN.
    """
    weights = np.isfinite(references).all(axis=2, keepdims=True)
    counts = weights.sum(axis=1, keepdims=True)
    references = np.where(weights, references, 0)
    centres = references.sum(axis=1, keepdims=True) / counts.clip(1)
    target_centres = (targets * weights).sum(axis=1, keepdims=True) / counts.clip(1)
    left, _, right = np.linalg.svd(((references - centres) * weights).swapaxes(1, 2) @ (targets - target_centres))
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]  # a rotation, never a reflection
    return np.where(counts >= 3, (positions - centres) @ left @ right + target_centres, np.nan)
