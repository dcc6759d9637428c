"""Tract variables: lip opening and tongue constrictions, computed from sensor positions."""

import numpy as np

from ..core.constants import Array
from ..tracks.frames import Columns
from .sensors import TONGUE, Anatomy

CLOSURE_TOLERANCE_MM = 0.5  # a model's lip gap approaches 0 asymptotically
BLOCK_POINTS = 2000  # bounds memory, since each point is compared with every palate segment


def tract_variables(anatomy: Anatomy, values: Array) -> Columns:
    """Compute each tract variable that the sensors of `anatomy` allow, in mm, from `values` (frames, channels)."""
    rest, travel = np.array(anatomy.rest), np.array(anatomy.travel)
    variables = {}
    if (upper := anatomy.columns("ul")) and (lower := anatomy.columns("ll")):
        forward = [upper[0], lower[0]]
        variables["lip_aperture"] = np.hypot(*(values[:, upper] - values[:, lower]).T)
        variables["lip_protrusion"] = (values[:, forward] - rest[forward]).mean(axis=1)
    if jaw := anatomy.columns("li"):
        variables["jaw_opening"] = rest[jaw[1]] - values[:, jaw[1]]
    for sensor in TONGUE:
        if (pair := anatomy.columns(sensor)) and len(anatomy.palate) > 1:
            nearest = _project_onto_polyline(np.array(anatomy.palate), values[:, pair])
            offset = nearest - values[:, pair]
            variables[f"{sensor}_degree"] = np.where(offset[:, 1] <= 0, 0, np.hypot(*offset.T))  # NaN stays NaN
            variables[f"{sensor}_place"] = nearest[:, 0]
    if velum := anatomy.columns("v"):
        variables["velum_opening"] = np.maximum(rest[velum[1]] + travel[velum[1]] / 2 - values[:, velum[1]], 0)
    if upper and lower:
        gap = values[:, upper[1]] - values[:, lower[1]] - anatomy.lips_touch_at()
        variables["lip_opening"] = np.where(gap < CLOSURE_TOLERANCE_MM, 0, gap)
    return variables


def _project_onto_polyline(line: Array, points: Array) -> Array:
    """Return the nearest point on `line` (vertices, 2) to each of `points` (n, 2), as (n, 2)."""
    if len(points) > BLOCK_POINTS:
        blocks = range(0, len(points), BLOCK_POINTS)
        return np.concatenate([_project_onto_polyline(line, points[first : first + BLOCK_POINTS]) for first in blocks])
    starts, steps = line[:-1], np.diff(line, axis=0)
    along = ((points[:, None] - starts) * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=1), 1e-12)
    candidates = starts + along.clip(0, 1)[..., None] * steps
    best = ((candidates - points[:, None]) ** 2).sum(axis=2).argmin(axis=1)
    return np.asarray(candidates[np.arange(len(points)), best])
