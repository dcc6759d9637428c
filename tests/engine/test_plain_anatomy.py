import numpy as np

import sagittal


def test_every_channel_and_tract_variable_has_plain_words_of_its_own(default):
    names = [*default.channels, *sagittal.tract_variables(default.anatomy, np.array([default.anatomy.rest]))]
    display_names = [sagittal.plain_name(name) for name in names]
    assert len(set(display_names)) == len(names)
    assert not any("_" in name for name in display_names)
    assert [sagittal.plain_name(name) for name in ("tt_y", "tt", "nose_x")] == [
        "Tongue tip height",
        "Tongue tip",
        "nose_x",
    ]


def test_shut_lips_read_zero():
    channels = ("ul_x", "ul_y", "ll_x", "ll_y")
    anatomy = sagittal.Anatomy(channels=channels, rest=(0, 0, 0, -20), travel=(1, 0, 1, 2), closed_lips=15)
    values = np.array([[0, 0, 3, -15.1], [0, 0, 0, -14], [0, 1, 0, -20]])
    assert sagittal.tract_variables(anatomy, values)["lip_opening"].tolist() == [0, 0, 6]
    assert anatomy.model_copy(update={"closed_lips": None}).lips_touch_at() == 17


def test_a_posture_is_taken_from_the_middle_of_each_phone():
    phones = np.array(["sil", "AA", "AA", "AA", "S", "S", "S"] * 5 + ["ZH"])
    positions = np.array([0, 9, 1, 9, 9, 2, 9] * 5 + [0], float)[:, None]
    postures = sagittal.phone_postures(positions, phones)
    assert {phone: (posture.mean, posture.spread) for phone, posture in postures.items()} == {
        "AA": ((1,), (0,)),
        "S": ((2,), (0,)),
    }


def test_a_missing_sample_is_not_taken_for_contact(default):
    variables = sagittal.tract_variables(default.anatomy, np.full((1, len(default.channels)), np.nan))
    assert np.isnan(list(variables.values())).all()
