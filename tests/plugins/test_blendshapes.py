import numpy as np
import pytest

import sagittal
from sagittal_models import DEMO_SPEECH
from sagittal_plugins.post.blendshapes import BLENDSHAPES

CHANNELS = ("ul_x", "ul_y", "ll_x", "ll_y", "li_x", "li_y", "tt_x", "tt_y", "tb_x", "tb_y")
REST = np.array([9, 2.5, 8, -16, -3, -16, -14, -4, -30, 2])
TRAVEL = np.array([1.2, 0.9, 2.5, 3.2, 0.8, 2.2, 4.5, 4.1, 3.8, 3.4])
POSTURES = {  # in standard deviations from rest
    "rest": {},
    "AA": {"ul_y": 1, "ll_x": -1, "ll_y": -2.4, "li_y": -2.6, "tt_x": -1.8},
    "UW": {"ul_x": 2, "ul_y": 0.5, "ll_x": 1.7},
    "M": {"ul_y": -2, "ll_x": 0.8, "ll_y": 0.6, "li_y": -0.5},
    "F": {"ul_x": 0.6, "ul_y": 1.5, "ll_x": -0.8, "ll_y": 0.8},
    "S": {"ul_x": 0.8, "ul_y": 1.3, "ll_x": 1.5, "ll_y": -0.2, "li_y": 0.9, "tt_x": 1},
    "TH": {"ul_y": 0.7, "ll_y": -0.7, "li_y": -0.2, "tt_x": 1, "tb_y": -0.6},
}


def compute_shapes(posture, scale=1.0, version=2, **options):
    anatomy = sagittal.Anatomy(channels=CHANNELS, rest=scale * REST, travel=scale * TRAVEL, closed_lips=scale * 15)
    entry = sagittal.StageEntry(name="blendshapes", version=version, options=options)
    stage = sagittal.open_stage(sagittal.installed().posts, entry, {}, anatomy)
    values = scale * (REST + TRAVEL * [[POSTURES[posture].get(channel, 0) for channel in CHANNELS]])
    output = sagittal.run_stage(stage, {"values": values, "level": np.zeros(1)})
    return {name: output[name][0] for name in BLENDSHAPES}


@pytest.mark.parametrize("scale", [0.7, 1.3])
@pytest.mark.parametrize(
    ("posture", "expected"),
    [
        ("AA", {"jawOpen", "mouthUpperUpLeft", "mouthLowerDownLeft"}),
        ("UW", {"mouthPucker", "mouthFunnel"}),
        ("M", set()),
        ("F", {"mouthRollLower", "mouthUpperUpLeft"}),
        ("S", {"mouthUpperUpLeft", "mouthLowerDownLeft"}),
        ("TH", {"tongueOut", "mouthLowerDownLeft"}),
    ],
)
def test_each_posture_activates_its_shapes_at_any_scale(posture, expected, scale):
    shapes = compute_shapes(posture, scale)
    assert {name for name, weight in shapes.items() if weight > 0.1 and not name.endswith("Right")} == expected


def test_f_raises_the_upper_lip_enough_to_show_the_teeth():
    assert compute_shapes("F")["mouthUpperUpLeft"] > 0.45


def test_every_shape_is_zero_at_rest():
    assert max(compute_shapes("rest").values()) < 1e-5


def test_gains_multiply_and_mouth_close_still_cancels_the_jaw():
    shapes = compute_shapes("M", gain=2, gains={"jawOpen": 1.5})
    assert shapes["jawOpen"] == pytest.approx(3 * compute_shapes("M")["jawOpen"])
    assert shapes["mouthClose"] == pytest.approx(shapes["jawOpen"])


def test_a_misspelt_shape_is_an_error(default):
    with pytest.raises(sagittal.SagittalError, match="jawOpen"):
        default.configured({"blendshapes.gains.jawopen": "2"}, ["blendshapes"])


def test_a_stored_stage_of_version_1_keeps_its_weights():
    shapes = compute_shapes("AA", version=1)
    expected = {"jawOpen": 2.6 / 3, "mouthClose": 0.2 / 3, "mouthUpperUpLeft": 1 / 6, "mouthUpperUpRight": 1 / 6}
    assert shapes == pytest.approx(dict.fromkeys(BLENDSHAPES, 0) | expected, abs=1e-5)


def test_speech_opens_the_jaw_about_as_far_as_in_a_face_capture(default):
    track = default.configured(post=["blendshapes"]).invert(*sagittal.read_audio(DEMO_SPEECH))
    assert 0.15 < np.percentile(track["jawOpen"][track["speech"]], 95) < 0.4
