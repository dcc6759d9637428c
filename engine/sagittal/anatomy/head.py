"""A generic head in the midsagittal plane, and the mapping of any model's sensors into it.

The outlines are model-written from textbook proportions and fitted to nobody. In mm from the upper incisor.
"""

from functools import cache
from typing import Any

import numpy as np

from ..core.constants import Array
from .sensors import Anatomy

POSTURE = {
    "ul": (9.0, 3.0),
    "ll": (8.0, -19.0),
    "li": (-3.0, -17.0),
    "tt": (-14.0, -4.0),
    "tb": (-30.0, 2.0),
    "td": (-46.0, 1.0),
    "v": (-68.0, 5.0),
}
"""Each sensor's mean x and y during speech in the generic head."""
# fmt: off
PALATE = ((-62.0, 7.0), (-54.0, 9.0), (-46.0, 10.5), (-38.0, 12.0), (-30.0, 12.0), (-24.0, 10.5), (-19.0, 7.5),
          (-14.0, 4.5), (-9.0, 2.5), (-4.0, 1.5), (0.0, 0.0))
"""The generic head's palate, from back to front."""
# Closed curves through (x, y), or (x, y, the sensor that the point follows, its weight).
SHAPES: dict[str, list[tuple]] = {
    "skull": [(12, 100), (11, 62), (13, 50), (21, 35), (28, 24), (26, 19.5), (21, 20.5), (15, 27), (4, 33), (-20, 36),
              (-48, 33), (-68, 25), (-78, 14), (-80, 0), (-80, -25), (-79, -50), (-77, -75), (-77, -130),
              (-140, -130), (-200, 0), (-140, 100)],
    "upper": [(17, 16), (13, 13), (12.5, 8, "ul", 0.7), (15, 2, "ul", 1), (13.5, -3, "ul", 1), (8, -4.5, "ul", 1),
              (4, -2, "ul", 1), (3, 3, "ul", 0.5), (0, 4), *PALATE[-2:0:-1], (-56, 12), (-53, 16), (-30, 18.5),
              (-5, 18), (9, 19)],
    "velum": [(-50, 13), (-54, 9), (-62, 7, "v", 0.5), (-68, 3.5, "v", 1), (-71, -3, "v", 1.1), (-73.5, -8, "v", 1.2),
              (-76, -3, "v", 1.2), (-77.5, 5, "v", 1.3), (-73, 12, "v", 1), (-63, 15, "v", 0.4), (-54, 16)],
    "jaw": [(2.5, -15, "ll", 1), (7, -11.5, "ll", 1), (12, -13.5, "ll", 1), (13, -19, "ll", 1), (9.5, -25, "ll", 0.9),
            (5.5, -30, "li", 1), (7.5, -40, "li", 1), (4, -50, "li", 1), (-7, -54, "li", 1), (-26, -56, "li", 0.6),
            (-42, -63, "li", 0.2), (-48, -80), (-50, -130), (-64, -130), (-66, -75), (-65, -56), (-58, -47),
            (-40, -42, "li", 0.4), (-18, -32, "li", 1), (-9, -21, "li", 1), (-3, -17, "li", 1), (1, -19, "li", 1)],
    "tongue": [(-61, -48), (-66, -33, "td", 0.4), (-65, -18, "td", 0.7), (-58, -6, "td", 0.9), (-46, 1, "td", 1),
               (-30, 2, "tb", 1), (-14, -4, "tt", 1), (-6.5, -8, "tt", 1), (-9, -12.5, "tt", 0.9),
               (-16, -17, "tt", 0.5), (-17, -26, "li", 1), (-20, -34, "li", 1), (-40, -43, "li", 0.4)],
    "upper tooth": [(-3.5, 2), (-1, -2), (1, -5), (2, -1), (1, 4), (-2, 7)],
    "lower tooth": [(-6.5, -18, "li", 1), (-4.5, -12, "li", 1), (-2.5, -8, "li", 1), (-1, -12, "li", 1),
                    (-1.5, -18, "li", 1), (-4.5, -22, "li", 1)],
}
# fmt: on
HEAD_VIEW = (-88.0, -64.0, 32.0, 42.0)
"""The default viewport: left, bottom, right and top."""
POINTS_PER_SEGMENT = 12
TYPICAL_TRAVEL = {"ul": 1.5, "ll": 3.5, "li": 2.5, "v": 2.5}
TONGUE_TRAVEL = 4.5
FALLBACK_SENSORS = {
    "li": (("ll", 0.6),),
    "ll": (("li", 1.2),),
    "tt": (("tb", 1), ("td", 0.6)),
    "tb": (("td", 1), ("tt", 0.7)),
    "td": (("tb", 1), ("tt", 0.4)),
}
GENERIC_HEAD_TOLERANCE_MM = 4.0
MOUTH_CENTER = -30 + 0j  # where sensors of unknown names are drawn
REST_LIP_GAP = 7.0  # mm between the drawn lips when the sensors are at POSTURE
MAX_TILT = np.radians(35)


class Head:
    """Maps the rest positions of `anatomy` onto the generic head, rotated upright, and deforms the outlines with them.

    The result is schematic: large movements are scaled down to stay inside the head, and vertical lip movement is
    scaled so that the lips meet in p, b and m. A built-in model's movements are not scaled.
    """

    def __init__(self, anatomy: Anatomy) -> None:
        self.sensors, self._rest = anatomy.sensors, np.array(anatomy.rest)
        self._vertical_scale = np.ones(len(self.sensors))
        self._columns = np.array([anatomy.columns(sensor) for sensor in self.sensors], int).reshape(-1, 2)
        # Points are complex numbers, x + iy, so that one multiplication rotates and scales them.
        rest, travel = (np.array(values)[self._columns] @ [1, 1j] for values in (anatomy.rest, anatomy.travel))
        is_standard = np.isin(self.sensors, list(POSTURE))
        generic = np.array([complex(*POSTURE.get(sensor, (0, 0))) for sensor in self.sensors])
        if is_standard.any() and np.all(abs(rest - generic)[is_standard] < GENERIC_HEAD_TOLERANCE_MM):
            self._source_origin = self._target_origin = np.zeros(len(rest), complex)
            self._transform = np.ones(len(rest), complex)
        else:
            speaker_center = rest[is_standard].mean() if is_standard.any() else np.mean([*rest, 0])
            center = generic[is_standard].mean() if is_standard.any() else MOUTH_CENTER
            tilt = np.angle(np.sum((generic - center)[is_standard] * np.conj(rest - speaker_center)[is_standard]))
            rotation = np.exp(1j * np.clip(tilt, -MAX_TILT, MAX_TILT))
            typical_travel = np.array([TYPICAL_TRAVEL.get(sensor, TONGUE_TRAVEL) for sensor in self.sensors])
            self._source_origin = rest
            self._target_origin = np.where(is_standard, generic, center + (rest - speaker_center) * rotation)
            self._transform = rotation * np.minimum(1.2 * typical_travel / np.maximum(abs(travel), 1e-6), 1)
            if "ul" in self.sensors and "ll" in self.sensors:
                lips = [self.sensors.index("ul"), self.sensors.index("ll")]
                closing = rest[lips[0]].imag - rest[lips[1]].imag - anatomy.lips_touch_at()
                self._vertical_scale[lips] = REST_LIP_GAP / max(closing, 1.0) / abs(self._transform[lips])
        generic = np.where(is_standard, generic, self._target_origin)
        self._generic_points = np.column_stack([generic.real, generic.imag])
        self._curves = {name: self._build_curve(points) for name, points in SHAPES.items()}

    def points(self, values: Array) -> Array:
        """Map `values` of shape (..., channels) to head coordinates of shape (..., sensors, 2)."""
        moved = (values[..., self._columns] @ [1, 1j] - self._source_origin) * self._transform
        return np.stack(
            [self._target_origin.real + moved.real, self._target_origin.imag + moved.imag * self._vertical_scale],
            axis=-1,
        )

    def shapes(self, values: Array) -> dict[str, Array]:
        """Return each closed outline as (points, 2), for `values` of shape (channels,). A NaN sensor stays at rest."""
        displacements = np.nan_to_num(self.points(values) - self._generic_points)
        shapes = {name: base + weights @ displacements for name, (base, weights) in self._curves.items()}
        tongue = shapes["tongue"]
        tongue[:, 1] = np.minimum(tongue[:, 1], np.interp(tongue[:, 0], *np.transpose(PALATE)))
        return shapes

    def rig(self) -> dict[str, Any]:
        """The head as plain data, for a program in another language to draw: `head` in the protocol's `hello`.

        A point is `[x, y, [channel, dx, dy], ...]`: at (x, y) at rest, and moved by (dx, dy) for each mm by which
        that channel is above its rest. An outline is the closed Catmull-Rom curve through its points.
        """
        at_rest = self.points(self._rest)
        gains = self.points(self._rest + np.eye(len(self._rest))) - at_rest
        displacements = at_rest - self._generic_points
        outlines = {}
        for name, curve in self._curves.items():
            base, weights = (part[:-1:POINTS_PER_SEGMENT] for part in curve)
            outlines[name] = _encode_rig_points(base + weights @ displacements, weights @ gains)
        sensors = dict(zip(self.sensors, _encode_rig_points(at_rest, gains)))
        return {"view": list(HEAD_VIEW), "roof": [list(p) for p in PALATE], "sensors": sensors, "outlines": outlines}

    def _build_curve(self, points: list[tuple]) -> tuple[Array, Array]:
        weights = np.zeros((len(points), len(self.sensors)))
        for row, (_, _, *attachment) in enumerate(points):
            if not attachment:
                continue
            preferred_sensor, weight = attachment
            for sensor, gain in ((preferred_sensor, 1), *FALLBACK_SENSORS.get(preferred_sensor, ())):
                if sensor in self.sensors:
                    weights[row, self.sensors.index(sensor)] = weight * gain
                    break
        spline = _build_closed_spline(len(points))
        return spline @ np.array([point[:2] for point in points]), spline @ weights


def _encode_rig_points(points: Array, gains: Array) -> list[list[Any]]:
    """Encode `points` (points, 2) and `gains` (channels, points, 2) in the format of `Head.rig`."""
    return [
        [*point, *([channel, dx, dy] for channel, (dx, dy) in enumerate(point_gains) if dx or dy)]
        for point, point_gains in zip(points.round(3).tolist(), gains.swapaxes(0, 1).round(4).tolist())
    ]


@cache
def _build_closed_spline(corners: int) -> Array:
    """Return the (points, corners) matrix that evaluates the closed Catmull-Rom curve through `corners` points."""
    t = np.arange(POINTS_PER_SEGMENT) / POINTS_PER_SEGMENT
    blend = [-t * (1 - t) ** 2 / 2, 1 - 2.5 * t**2 + 1.5 * t**3, t / 2 + 2 * t**2 - 1.5 * t**3, -(t**2) * (1 - t) / 2]
    span = np.pad(np.column_stack(blend), ((0, 0), (0, corners - 4)))
    spline = np.concatenate([np.roll(span, corner - 1, axis=1) for corner in range(corners)])
    return np.concatenate([spline, spline[:1]])
