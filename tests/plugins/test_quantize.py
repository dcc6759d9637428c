import numpy as np
import pytest
from support import import_extra

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH

import_extra("torch")

from sagittal_plugins.networks.export import from_parts, to_parts
from sagittal_plugins.networks.quantize import quantize_parts


def replace_network(model, parts):
    return sagittal.Model(
        model.manifest, [model.features.parts, parts, *(stage.parts for stage in model.post_stages)], "own"
    )


@pytest.fixture(scope="module")
def float_model(default):
    return replace_network(default, to_parts(from_parts(default.method.parts)))


@pytest.fixture(scope="module")
def int8_model(float_model):
    recordings = map(sagittal.read_audio, sorted(DEMO_CORPUS.glob("*.flac")))
    features = [sagittal.extract(float_model.features, *recording).values for recording in recordings]
    return replace_network(float_model, quantize_parts(float_model.method.parts, features))


@pytest.mark.slow
@pytest.mark.parametrize(("fixture_name", "tolerance_mm"), [("default", 0.02), ("int8_model", 0.03)])
def test_quantization_moves_the_positions_by_hundredths_of_a_millimetre(
    float_model, request, fixture_name, tolerance_mm
):
    """The shipped network is calibrated on varied audio, and `int8_model` on one clean voice."""
    # The press of `plausible` would add millimetres wherever the phone differs, which the last assert bounds.
    models = (
        model.configured({"plausible.press": 0}) for model in (float_model, request.getfixturevalue(fixture_name))
    )
    expected, actual = (model.invert(*sagittal.read_audio(DEMO_SPEECH)) for model in models)
    # The network amplifies rounding in the few frames of a doubtful closure, and those dominate the deviation.
    assert 0 < np.median(np.abs(actual.values - expected.values)) < tolerance_mm
    assert np.std(actual.values - expected.values) < 0.1
    assert np.mean(actual["phone"] == expected["phone"]) > 0.97


@pytest.mark.slow
def test_neither_blocks_nor_louder_neighbours_change_a_frame(int8_model, speech):
    batch = int8_model.batch(16000)
    stream_id, noise_stream_id = batch.open(), batch.open()
    noise = np.random.default_rng(0).uniform(-1, 1, 160).astype(np.float32)
    rounds = [batch.push({stream_id: block, noise_stream_id: noise}) for block in np.split(speech, 100)]
    actual = sagittal.Track.join(
        frames.tracks()[stream_id] for frames in [*rounds, batch.flush(stream_id)] if stream_id in frames.streams
    )
    np.testing.assert_allclose(actual.values, int8_model.invert(speech, 16000, lookahead=None).values, atol=1e-4)


def test_the_float_weights_are_stored_for_further_training(float_model, int8_model):
    assert to_parts(from_parts(int8_model.method.parts)) == float_model.method.parts
