"""Choosing a microphone and finding it again, in lists of devices as PortAudio gives them on each system."""

from types import SimpleNamespace

import pytest

from sagittal import SagittalError
from sagittal_plugins.sources.devices import find_reconnected, list_inputs, select_device

HOST_APIS = ["MME", "Windows WASAPI", "ALSA"]


def make_devices(*entries):
    entries = [entry if isinstance(entry, tuple) else (entry, "ALSA") for entry in entries]
    defaults = {"maxInputChannels": 2, "defaultSampleRate": 48000.0}
    infos = [
        defaults | {"index": i, "name": name, "hostApi": HOST_APIS.index(api)} for i, (name, api) in enumerate(entries)
    ]
    return list_inputs(
        SimpleNamespace(
            get_device_count=infos.__len__,
            get_device_info_by_index=infos.__getitem__,
            get_default_input_device_info=lambda: infos[0],
            get_host_api_info_by_index=lambda number: {"name": HOST_APIS[number]},
        )
    )


WINDOWS = [("Array", "MME"), ("Mic (USB)", "MME"), ("Array", "Windows WASAPI"), ("Mic (USB)", "Windows WASAPI")]


def test_every_device_can_be_chosen_by_its_listed_name():
    inputs = make_devices(*WINDOWS, ("Mic (USB)", "MME"))
    assert [select_device(inputs, device.name).index for device in inputs] == [0, 1, 2, 3, 4]
    assert (
        select_device(make_devices(*WINDOWS), "usb").index
        == select_device(make_devices(*WINDOWS), "Mic (USB)").index
        == 1
    )


@pytest.mark.parametrize(
    ("previous", "selected_index", "current", "expected"),
    [
        (WINDOWS, 3, WINDOWS, 3),
        (WINDOWS, 3, [("New", "MME"), *WINDOWS], 4),
        (WINDOWS, 3, WINDOWS[:3], None),
        (WINDOWS, 1, [("Array", "MME"), ("Mic (2- USB)", "MME")], 1),
        (["USB: Audio (hw:1,0)"], 0, ["Cam: Audio (hw:1,0)", "USB: Audio (hw:2,0)"], 1),
        (["USB: Audio (hw:1,0)"], 0, ["Cam: Audio (hw:1,0)"], None),
        (["USB: Audio (hw:1,0)", "USB: Audio (hw:1,1)"], 1, ["USB: Audio (hw:3,0)", "USB: Audio (hw:3,1)"], 1),
        (["USB (hw:1,0)", "USB (hw:2,0)"], 1, ["USB (hw:1,0)"], None),
        (["USB (hw:1,0)", "USB (hw:2,0)"], 1, ["USB (hw:2,0)"], 0),
        (["USB (hw:1,0)", "USB (hw:2,0)"], 0, ["USB (hw:2,0)", "USB (hw:3,0)"], 1),
        (["USB", "USB"], 1, ["New", "USB", "USB"], 2),
        (["USB", "USB"], 0, ["USB"], None),
    ],
)
def test_the_same_microphone_is_found_again_and_no_other(previous, selected_index, current, expected):
    previous, current = make_devices(*previous), make_devices(*current)
    if expected is None:
        with pytest.raises(SagittalError, match="disconnected"):
            find_reconnected(previous[selected_index], previous, current)
    else:
        assert find_reconnected(previous[selected_index], previous, current).index == expected
