"""The check that a measured palate lies just above the tongue."""

from collections.abc import Sequence

import numpy as np

from ..anatomy.sensors import TONGUE, Point
from .findings import FindingCollector, LoadedUtterance

MIN_COVERED_FRACTION = 0.2  # of the tongue samples; a trace may end at the hard palate
MAX_PENETRATION_MM = 5  # of the upper quartile of the samples under the palate; traces are a few mm inexact
MAX_CLEARANCE_MM = 15  # of the highest 1% of those samples
MAX_LENGTH_MM = 150


def check_palate(items: Sequence[LoadedUtterance], palate: tuple[Point, ...], findings: FindingCollector) -> None:
    """Report a fault for all `items` unless `palate` fits their tongue positions, which must be in mm."""
    positions = [
        item.track.select_values([f"{sensor}_x", f"{sensor}_y"])
        for item in items
        for sensor in TONGUE
        if not item.track.estimated
    ]
    points = np.concatenate([np.empty((0, 2)), *positions])
    x, y = points[np.isfinite(points).all(axis=1)].T
    if not len(x):
        return
    palate_x, palate_y = np.transpose(palate)
    clearances = np.interp(x, palate_x, palate_y, left=np.nan, right=np.nan) - y
    if np.isfinite(clearances).mean() < MIN_COVERED_FRACTION or np.ptp(palate_x) > MAX_LENGTH_MM:
        cause = (
            f"the palate runs from x = {palate_x[0]:.3g} to {palate_x[-1]:.3g} mm, "
            f"and the tongue from {x.min():.3g} to {x.max():.3g} mm"
        )
    elif (clearance := np.nanquantile(clearances, 0.25)) < -MAX_PENETRATION_MM:
        cause = f"the palate lies {-clearance:.0f} mm below the tongue"
    elif (clearance := np.nanquantile(clearances, 0.01)) > MAX_CLEARANCE_MM:
        cause = f"the tongue stays {clearance:.0f} mm below the palate"
    else:
        return
    remedy = "correct unit and forward under [palate], whose points must have the origin of the tracks with y up"
    for item in items:
        findings.add_fault(item.utterance, "palate", cause, remedy=remedy)
