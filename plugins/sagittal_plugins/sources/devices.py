"""PortAudio input devices: enumeration, selection, and re-identification after reconnection."""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import sagittal
from sagittal import SagittalError

PURPOSE = "the microphone (on Debian, first: apt install portaudio19-dev; on macOS: brew install portaudio)"
# The part of a name that can change when a device is plugged in again: ALSA's card in `(hw:2,0)`, Windows' `(2- USB`.
CARD_NUMBER = re.compile(r"(?<=\(hw:)\d+|(?<=\()\d+- ")

_PORTAUDIO_LOCK = threading.Lock()  # PortAudio's initialisation and termination are not thread-safe


@dataclass(frozen=True)
class Device:
    index: int
    """Changes whenever a device is added or removed."""
    name: str
    """The system's name, with the host API and a count added where those are needed to make it unique."""
    system_name: str
    host_api: str
    audio_channels: int
    sample_rate: int
    is_default: bool

    @property
    def identity(self) -> tuple[str, str]:
        """A key that is stable across reconnection. Only devices of the same model share it."""
        return self.host_api, CARD_NUMBER.sub("", self.system_name)


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what ALSA and JACK write to file descriptor 2 while PortAudio probes devices."""
    with _PORTAUDIO_LOCK:
        saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            os.close(null)


@contextmanager
def open_portaudio() -> Iterator[Any]:
    """Initialise PortAudio for each use, since it enumerates devices only at initialisation."""
    pyaudio = sagittal.require("pyaudio", "mic", PURPOSE)
    with suppress_native_stderr():
        audio = pyaudio.PyAudio()
    try:
        yield audio
    finally:
        with suppress_native_stderr():
            audio.terminate()


def list_devices() -> list[Device]:
    with open_portaudio() as audio:
        return list_inputs(audio)


def list_inputs(audio: Any) -> list[Device]:
    default = -1
    with suppress(OSError):
        default = audio.get_default_input_device_info()["index"]
    all_infos = map(audio.get_device_info_by_index, range(audio.get_device_count()))
    input_infos = [info for info in all_infos if info["maxInputChannels"] > 0]
    inputs, name_counts = [], Counter[str]()
    for info in input_infos:
        index, name, host_api = info["index"], info["name"], audio.get_host_api_info_by_index(info["hostApi"])["name"]
        if any(other["name"] == name and other["hostApi"] != info["hostApi"] for other in input_infos):
            name = f"{name} [{host_api}]"
        name_counts[name] += 1
        if name_counts[name] > 1:
            name = f"{name} #{name_counts[name]}"
        channels, rate = info["maxInputChannels"], int(info["defaultSampleRate"])
        inputs.append(Device(index, name, info["name"], host_api, channels, rate, index == default))
    return inputs


def select_device(inputs: list[Device], query: str) -> Device:
    """Select from `inputs` by index, name or substring. An empty `query` selects the default device."""
    if not inputs:
        raise SagittalError("no microphone was found; plug one in, or use `demo` or a file as the source")
    default = next((device for device in inputs if device.is_default), inputs[0])
    if not query:
        return default
    text = query.lower()
    if exact := [d for d in inputs if text in (str(d.index), d.name.lower(), d.system_name.lower())]:
        return exact[0]
    partial_matches = [device for device in inputs if text in device.name.lower() and not text.isdigit()]
    # Windows lists each microphone once for each host API, which is not a real ambiguity.
    partial_matches = [device for device in partial_matches if device.host_api == default.host_api] or partial_matches
    if len(partial_matches) == 1:
        return partial_matches[0]
    names = "; ".join(f"{device.index}: {device.name}" for device in partial_matches or inputs)
    raise SagittalError(
        f"{'several microphones match' if partial_matches else 'no microphone matches'} {query!r}: {names}"
    )


def find_reconnected(device: Device, previous: list[Device], current: list[Device]) -> Device:
    """Find `device`, which was selected from `previous`, in the `current` list.

    Another device of the same model is not substituted, since it may be in another room.
    """
    previous_matches, matches = ([d for d in group if d.identity == device.identity] for group in (previous, current))
    other_names = [d.system_name for d in previous_matches if d != device]
    if device.system_name in other_names:  # only their order distinguishes them, so all must be present
        candidates = [matches[previous_matches.index(device)]] if len(matches) == len(previous_matches) else []
    else:
        candidates = [d for d in matches if d.system_name == device.system_name]
        if not candidates and len(matches) > len(other_names):
            candidates = [d for d in matches if d.system_name not in other_names]
    if len(candidates) != 1:
        raise SagittalError(f"{device.name} is disconnected")
    return candidates[0]
