"""Audio output and recording, on a private PulseAudio null sink."""

import subprocess
import threading
import time

import numpy as np
import pytest
import soundfile
from support import SAGITTAL, PulseAudioServer, get_screen_text, needs, wait_until, wait_until_app

import sagittal
from sagittal_models import DEMO_SPEECH
from sagittal_tui import Dashboard, LaunchOptions, OpenedFiles
from sagittal_tui.state.player import DISPLAY_LEAD_S

RATE, BLOCK = 16000, 80
pytestmark = pytest.mark.slow
BURSTS = np.arange(0.3, 1.9, 0.3)


class SinkRecorder:
    """Records the sink's output with arrival times."""

    def __init__(self):
        options = f"-d null.monitor --format=float32le --rate={RATE} --channels=1 --latency-msec=5 --raw"
        self.process, self.blocks = subprocess.Popen(["parec", *options.split()], stdout=subprocess.PIPE), []
        self.thread = threading.Thread(target=self._read)
        self.thread.start()
        wait_until(lambda: self.blocks)

    def _read(self):
        while data := self.process.stdout.read(4 * BLOCK):
            self.blocks.append((time.monotonic(), np.frombuffer(data, "<f4")))

    def get_samples_since(self, start):
        """Return times and samples after `start`. Blocks arrive late but never early, so the earliest set the clock."""
        arrivals, blocks = zip(*(block for block in self.blocks if block[0] > start))
        origin = np.percentile(arrivals - np.arange(1, len(blocks) + 1) * BLOCK / RATE, 10)
        return origin + np.arange(len(blocks) * BLOCK) / RATE, np.concatenate(blocks)


@pytest.fixture
def pulse(private_runtime_directory):
    yield (server := PulseAudioServer(private_runtime_directory))
    server.stop()


@pytest.fixture
def listener(pulse):
    yield (recorder := SinkRecorder())
    with recorder.process:
        recorder.process.kill()
        recorder.thread.join()


@needs("pulseaudio", "parec")
async def test_audio_is_synchronised_with_the_display_and_keeps_its_pitch(listener, tmp_path):
    times = np.arange(2 * RATE) / RATE
    sound = sum(np.exp(-(((times - burst) / 0.02) ** 2)) for burst in BURSTS) * np.sin(2 * np.pi * 200 * times) / 2
    soundfile.write(path := tmp_path / "bursts.wav", sound + np.random.default_rng(0).normal(0, 1e-3, len(sound)), RATE)
    async with (app := Dashboard(OpenedFiles(LaunchOptions(), path))).run_test(size=(40, 12)):
        await wait_until_app(app, lambda: app.view.playing)
        tick, displayed = app.player.tick, []
        app.player.tick = lambda: tick() or displayed.append((time.monotonic() + DISPLAY_LEAD_S, app.view.seq / 100))
        for speed in (1, 0.5):
            app.player.pause()
            app.player.seek(0)
            displayed.clear()
            app.view.speed, start_time = speed, time.monotonic()
            app.player.play()
            await wait_until_app(app, lambda: not app.view.playing)
            sample_times, samples = listener.get_samples_since(start_time)
            errors = []
            for expected_time in np.interp(BURSTS, *np.transpose(displayed)[::-1]):
                near = abs(sample_times - expected_time) < 0.14 / speed
                errors.append(np.average(sample_times[near], weights=samples[near] ** 2) - expected_time)
            assert abs(np.median(errors)) < 0.05
            assert not app.view.no_audio_reason
            assert np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples) == pytest.approx(200, abs=10)


@needs("pulseaudio")
async def test_playback_continues_and_reports_a_lost_device(pulse):
    async with (app := Dashboard(OpenedFiles(LaunchOptions(), DEMO_SPEECH))).run_test() as pilot:
        await wait_until_app(app, lambda: app.view.playing and app.view.seq > 10)
        await pilot.press("L")
        assert not app.view.no_audio_reason
        pulse.stop()
        await wait_until_app(app, "no sound device")
        lost_at = app.view.seq
        await wait_until_app(app, lambda: app.view.seq != lost_at)


@needs("pyaudio", "pulseaudio", "paplay")
async def test_one_key_records_an_attempt_which_is_aligned_and_kept_private(pulse, tmp_path):
    speech, rate = sagittal.read_audio(DEMO_SPEECH)
    soundfile.write(path := tmp_path / "teacher.wav", speech[: 2 * rate], rate)
    options = LaunchOptions(microphone="mic:pulse")
    async with (app := Dashboard(OpenedFiles(options, path), options)).run_test(size=(100, 30)) as pilot:
        await wait_until_app(app, lambda: app.view.playing)
        await pilot.press("r")
        await wait_until_app(app, "speak, then press r")
        assert " REC " in get_screen_text(app)
        assert not app.view.playing
        with subprocess.Popen(["paplay", path]) as learner:
            await wait_until_app(app, lambda: learner.poll() is not None)
        await pilot.press("r")
        await wait_until_app(app, "◆ attempt-")
        frames, speech_seqs = app.view.frames, np.arange(100, 180)
        assert np.median(abs(frames.get_rows("attempt", speech_seqs) - frames.get_rows("values", speech_seqs))) < 0.5
    (saved,) = tmp_path.glob("recordings/attempt-*.wav")
    assert saved.stat().st_mode & 0o077 == 0


@needs("pyaudio", "pulseaudio")
async def test_from_a_file_to_the_microphone_with_pitch_and_back(pulse):
    options = LaunchOptions(command=[SAGITTAL], microphone="mic:pulse")
    async with (app := Dashboard(OpenedFiles(options, DEMO_SPEECH), options)).run_test() as pilot:
        await wait_until_app(app, lambda: app.view.playing)
        await pilot.press("i")
        await wait_until_app(app, lambda: app.view.ready and "● live" in get_screen_text(app))
        assert not app.view.playing
        assert not app.view.frames.has_column("pitch")
        await pilot.press("c", "end", "space", "enter")
        await wait_until_app(app, lambda: app.view.ready and app.view.frames.has_column("pitch"))
        engine = app.actions.session.engine
        await pilot.press("i")
        await wait_until_app(app, "Listen to")
        await pilot.press(*"demo", "enter")
        await wait_until_app(app, lambda: app.view.playing)
        assert engine._process.returncode is not None
