"""Through real PortAudio, on a PulseAudio null sink of the test's own."""

import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest
from support import PulseAudioServer, RawClient, needs, run, run_expecting_error, wait_until

import sagittal
from sagittal_models import DEMO_SPEECH

pytestmark = pytest.mark.slow
with_pulse = needs("pyaudio", "pulseaudio", "paplay")


@pytest.fixture
def pulse(private_runtime_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(private_runtime_directory))
    monkeypatch.setenv("PULSE_SERVER", f"unix:{private_runtime_directory / 'pulse.sock'}")
    server = PulseAudioServer(private_runtime_directory)
    yield server
    server.stop()


@with_pulse
def test_devices_are_listed_without_alsa_noise_and_chosen_by_name_or_number(pulse, serve):
    listing = run("devices")
    number = next(line.split()[0] for line in listing.stdout.splitlines() if line.split()[1] == "pulse")
    assert listing.stderr == ""
    assert "no microphone matches 'nothing'" in run_expecting_error("serve", "--device", "nothing")
    for arguments in (["--device", number], ["mic:PUL"]):
        server = serve(*arguments)
        assert RawClient(server.url, {"type": "subscribe"}).next("hello")["source"] == "pulse"
        assert server.finish(signal.SIGINT) == 0
        assert not re.search("(?i)alsa|jack", server.stderr_text)


@with_pulse
def test_speech_is_heard_and_a_stall_becomes_a_gap_not_a_delay(pulse, serve):
    server = serve("mic:pulse")
    client = RawClient(server.url, {"type": "subscribe"})
    client.next("frame")
    with subprocess.Popen(["paplay", DEMO_SPEECH]) as player:
        frames = [client.next("frame") for _ in range(300)]
        player.kill()
    assert np.mean([frame["speech"] for frame in frames]) > 0.3
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(2)
    server.process.send_signal(signal.SIGCONT)
    while (gap := client.next("gap"))["dropped"] < 150:
        pass
    new_client = RawClient(server.url, {"type": "subscribe"})
    started, frame = new_client.next("hello")["start_time"], new_client.next("frame")
    assert abs(time.time() - started - frame["time"]) < 1
    assert frame["seq"] > frames[-1]["seq"] + gap["dropped"]


@with_pulse
def test_a_device_that_goes_away_is_waited_for(pulse, serve):
    client = RawClient(serve("mic:pulse").url, {"type": "subscribe", "extras": ["status"]})
    client.next("frame")
    pulse.stop()
    assert "disconnected" in wait_until(lambda: client.next("status")["notice"])
    pulse.start()
    assert client.next("gap")["dropped"] > 50
    assert client.next("frame")
    wait_until(lambda: not client.next("status")["notice"])


@with_pulse
def test_samples_that_portaudio_discards_become_a_gap(pulse, monkeypatch):
    """No virtual device overflows on request, so the test discards some blocks and sets PortAudio's flag itself."""
    import pyaudio

    original_open, numbers = pyaudio.PyAudio.open, count()

    def lossy_open(*arguments, stream_callback, **options):
        def receive(data, frames, times, _status):
            number = next(numbers)
            flag = pyaudio.paInputOverflow * (number == 62)
            return (None, pyaudio.paContinue) if 50 <= number < 62 else stream_callback(data, frames, times, flag)

        return original_open(*arguments, stream_callback=receive, **options)

    monkeypatch.setattr(pyaudio.PyAudio, "open", lossy_open)
    with closing(sagittal.open_source("mic:pulse").blocks()) as blocks:
        assert sum(item.seconds for item in islice(blocks, 100) if isinstance(item, sagittal.Gap)) > 0.08


def test_without_the_extra_the_message_has_the_command():
    script = "import sys; sys.modules['pyaudio'] = None; from sagittal_tools.__main__ import main; main()"
    process = subprocess.run([sys.executable, "-c", script, "serve", "mic"], capture_output=True, text=True)
    assert process.returncode == 1
    assert 'pip install "pyaudio>=' in process.stderr
    assert process.stderr.count("\n") == 1
