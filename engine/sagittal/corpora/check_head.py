"""The check for head movement that has not been corrected."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ..anatomy.sensors import Anatomy
from ..tracks.head_correction import RESIDUAL_COLUMN, estimate_deviation, find_references
from ..tracks.track import Track
from .findings import FindingCollector, LoadedUtterance

MAX_INSPECTED_FILES = 3  # correction is a property of a whole session
MAX_HEAD_MOVEMENT_MM = 1.0
MAX_RIGID_RATIO = 0.4  # the variation of the sensors' distances over the least movement of a sensor


def check_head_movement(items: Sequence[LoadedUtterance], findings: FindingCollector) -> bool:
    """Report a fault for all `items` if they contain head movement, and return whether they are free of it."""
    if RESIDUAL_COLUMN in items[0].track or items[0].track.estimated or items[0].accepts("head"):
        return True
    inspected = items[:: -(-len(items) // MAX_INSPECTED_FILES)]
    if not (evidence := next(filter(None, map(_describe_head_movement, inspected)), None)):
        return True
    remedy = "name the reference sensors and the biteplate recording under [head]"
    for item in items:
        findings.add_fault(item.utterance, "head", f"head movement is not corrected: {evidence}", remedy=remedy)
    return False


def _describe_head_movement(item: LoadedUtterance) -> str | None:
    numbers, movement = find_references(*item.read_raw()) or ([], 0)
    if movement > MAX_HEAD_MOVEMENT_MM:
        return f"sensors {', '.join(map(str, numbers))} keep their distances while they move by {movement:.1f} mm"
    return "all sensors move together" if _is_moving_rigidly(item.track) else None


def _is_moving_rigidly(track: Track) -> bool:
    """Return whether the sensors move far more than their distances vary. In speech, the upper lip moves less."""
    anatomy = Anatomy.bare(track.channels)
    if "ul" not in anatomy.sensors or len(anatomy.sensors) < 3:
        return False
    points = track.values[:, [anatomy.columns(sensor) for sensor in anatomy.sensors]]
    points = points[np.isfinite(points).all(axis=(1, 2))]
    if not len(points):
        return False
    distances = [np.linalg.norm(first - second, axis=1) for first, second in combinations(points.swapaxes(0, 1), 2)]
    least_movement = np.linalg.norm(estimate_deviation(points), axis=1).min()
    return bool(np.median(estimate_deviation(np.transpose(distances))) < MAX_RIGID_RATIO * least_movement)
