import pytest

from sagittal import SagittalError
from sagittal_plugins.memory.methods import GMemOptions

CHANNELS = ("tt_x", "tt_y")


def test_text_is_converted_and_a_channel_may_have_its_own_value():
    options = GMemOptions().updated({"window.tt_y": "150", "window": "90", "target-interval": "0.5"}, CHANNELS)
    assert [options.for_channel(channel).window for channel in CHANNELS] == [90, 150]
    assert options.target_interval == 0.5
    assert options.updated({"window": 30}).for_channel("tt_y").window == 30


def test_settings_go_on_top_of_a_preset():
    options = GMemOptions().updated({"beam": 7, "preset": "paper"})
    assert (options.features, options.window, options.beam) == ("mf-plp", 90, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beem": 1}, "did you mean 'beam'"),
        ({"beam": "wide"}, "beam.*integer.*'wide'"),
        ({"beam": 0}, "greater than or equal to 1"),
        ({"target_interval": "nan"}, "finite"),
        ({"beam.tt_y": 5}, "one value for all channels"),
        ({"window.tt_z": 50}, "unknown channel"),
        ({"window.tt_x": 5000}, "less than or equal"),
        ({"preset": "papers"}, "did you mean 'paper'"),
    ],
)
def test_a_slip_is_named(settings, message):
    with pytest.raises(SagittalError, match=message):
        GMemOptions().updated(settings, CHANNELS)


def test_a_built_model_changes_only_what_needs_no_rebuild(memory):
    changed = memory.configured({"beam": 5, "smooth.cutoff.tt_y": 3}, ["smooth", "no-spread", "no-speech", "no-voice"])
    assert [stage.name for stage in changed.stages] == ["mfcc", "gmem", "smooth"]
    assert (changed.method.beam, memory.method.beam) == (5, 1000)
    assert changed.stages[2].options.for_channel("tt_y").cutoff == 3
    with pytest.raises(SagittalError, match="fixed when the model is built"):
        memory.configured({"target_interval": 1})
