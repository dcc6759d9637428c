import numpy as np
import pytest

import sagittal
from sagittal import run_stage


def run_post(model, name, values, **settings):
    stage = model.configured(settings, [name]).stages[-1]
    return run_stage(stage, {"values": values, "level": np.zeros(len(values))})


def test_smoothing_halves_its_cutoff_and_does_not_delay(default):
    wave = np.sin(2 * np.pi * 5 * np.arange(300) / 100)[:, None] * np.ones(14)
    smooth = run_post(default, "smooth", wave, **{"smooth.cutoff": 5, "smooth.cutoff.ul_x": 500})["values"]
    np.testing.assert_allclose(smooth[50:250], wave[50:250] * [1, *[0.5] * 13], atol=0.01)


def test_tract_variables_on_a_palate_worked_out_by_hand():
    channels = ("ul_x", "ul_y", "ll_x", "ll_y", "tt_x", "tt_y")
    anatomy = sagittal.Anatomy(channels=channels, rest=[0] * 6, travel=[1] * 6, palate=[(-20, 10), (-10, 10), (0, 0)])
    output = sagittal.tract_variables(
        anatomy, np.array([[4, 2, 1, -2, -15, 7], [0, 0, 0, 0, -6, 2], [0, 0, 0, 0, -15, 11.0]])
    )
    assert output.keys() == {"lip_aperture", "lip_opening", "lip_protrusion", "tt_degree", "tt_place"}
    assert (output["lip_aperture"][0], output["lip_protrusion"][0]) == (5, 2.5)
    np.testing.assert_allclose([output["tt_degree"], output["tt_place"]], [[3, 8**0.5, 0], [-15, -4, -15]])


@pytest.mark.slow
def test_the_spread_holds_nine_tenths_of_unseen_frames(tmp_path):
    corpus = sagittal.testing.write_corpus(tmp_path, utterances=40)
    (corpus / "dev.txt").write_text("\n".join(f"u{number:03}" for number in range(15)))
    model, inside = sagittal.build("codebook", corpus, {"features": "mfcc"}), []
    for seed in range(15):
        audio, truth, labels = sagittal.testing.utterance(seed)
        output = model.invert(audio, 16000)
        inside += list(
            (np.abs(output.values - truth.values[::2]) <= 1.645 * output["spread"])[15 : int(labels[-1].start * 100)]
        )
    assert 0.85 < np.mean(inside) < 0.95
