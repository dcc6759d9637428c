import numpy as np
import pytest

import sagittal
from sagittal.anatomy.head import POINTS_PER_SEGMENT


def evaluate_rig(points, offsets):
    return [np.add(p[:2], sum(offsets[channel] * np.array(move) for channel, *move in p[2:])) for p in points]


def make_anatomy(lip_travel):
    channels = ("ul_x", "ul_y", "ll_x", "ll_y", "tt_x", "tt_y", "pitch")
    rest, travel = [109, 53, 108, 28, 86, 46, 0], [1, lip_travel / 2, 1, lip_travel, 5, 5, 1]
    return sagittal.Anatomy(channels=channels, rest=rest, travel=travel)


def test_the_rig_moves_as_the_head_does(default):
    for anatomy in (default.anatomy, make_anatomy(4)):
        head, offsets = sagittal.Head(anatomy), np.random.default_rng(0).normal(0, anatomy.travel)
        rig, values = head.rig(), anatomy.rest + offsets
        np.testing.assert_allclose(evaluate_rig(rig["sensors"].values(), offsets), head.points(values), atol=0.01)
        for name, outline in head.shapes(values).items():
            drawn = np.array(evaluate_rig(rig["outlines"][name], offsets))
            if name == "tongue":
                drawn[:, 1] = np.minimum(drawn[:, 1], np.interp(drawn[:, 0], *np.transpose(rig["roof"])))
            np.testing.assert_allclose(drawn, outline[:-1:POINTS_PER_SEGMENT], atol=0.01)


@pytest.mark.parametrize("lip_travel", [1.5, 3, 7])
def test_any_speakers_drawn_lips_meet_when_their_own_do(lip_travel):
    anatomy = make_anatomy(lip_travel)
    values = np.array(anatomy.rest)
    values[3] = values[1] - anatomy.lips_touch_at()
    shapes = sagittal.Head(anatomy).shapes(values)
    upper, lower = (shapes[name][abs(shapes[name][:, 0] - 8) < 2, 1] for name in ("upper", "jaw"))
    assert abs(upper.min() - lower.max()) < 0.5
