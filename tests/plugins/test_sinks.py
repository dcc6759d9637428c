"""Each sink against a real receiver."""

import os
import resource
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from support import needs, run_expecting_error

import sagittal
from sagittal.live import Client

pytestmark = pytest.mark.slow

INLET = """
import pylsl
inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "Mouth", timeout=30)[0])
pulled = [inlet.pull_sample(10) for _ in range(50)]
print(inlet.info().get_channel_labels()[:2], inlet.info().nominal_srate(), len(pulled[0][0]))
print(round((pulled[-1][1] - pulled[0][1]) / 49, 3), 0 < pylsl.local_clock() - pulled[-1][1] < 5)
"""


@needs("pylsl")
def test_lsl(serve, tmp_path, monkeypatch):
    (tmp_path / "lsl.cfg").write_text(
        "[ports]\nIPv6 = disable\n[multicast]\nResolveScope = machine\n[log]\nlevel = -3\n"
    )
    monkeypatch.setenv("LSLAPICFG", str(tmp_path / "lsl.cfg"))  # discovery stays on loopback
    serve("demo", "--loop", "--sink", "lsl://Mouth")
    process = subprocess.run([sys.executable, "-c", INLET], capture_output=True, text=True, timeout=90)
    assert process.stdout.splitlines() == ["['ul_x', 'ul_y'] 100.0 16", "0.01 True"], process.stderr


@needs("pylsl")
def test_lsl_stamps_are_the_time_of_the_sound_and_follow_the_clock(monkeypatch, speech, default):
    import pylsl

    stamps = []
    outlet = SimpleNamespace(push_chunk=lambda _, stamp: stamps.append(stamp), have_consumers=bool)
    monkeypatch.setattr(pylsl, "StreamOutlet", lambda info: outlet)
    sink, track = sagittal.open_sink("lsl://Mouth"), default.invert(speech, 16000)
    start_time, lsl_start_time = time.time() - 60, pylsl.local_clock() - 60
    sink.start({"start_time": start_time})
    sink.frames(track.rows(slice(51)))
    sink.clock(start_time + 0.25)
    sink.frames(track.rows(slice(51, 76)))
    np.testing.assert_allclose(np.subtract(stamps, lsl_start_time), [0.5, 1.0], atol=0.05)


@needs("pylsl")
def test_a_liblsl_that_does_not_load_gets_one_line(tmp_path, monkeypatch):
    (tmp_path / "liblsl.so").write_text("not a library")
    monkeypatch.setenv("PYLSL_LIB", str(tmp_path / "liblsl.so"))
    assert "needs the library liblsl" in run_expecting_error("serve", "demo", "--sink", "lsl://Mouth")


# With the first two limits the sound reaches the limit; at 8 kHz and with many columns, the table does.
@pytest.mark.parametrize(("limit", "rate"), [(20, 16000), (20_001, 48000), (20_001, 8000)])
def test_a_full_disk_leaves_a_whole_recording(serve, speech, tmp_path, limit, rate):
    soundfile.write(tmp_path / "speech.wav", np.tile(speech, 3)[: 2 * rate], rate)
    server = serve(tmp_path / "speech.wav", "--post", "visemes")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    Client().control(record=str(tmp_path / "takes"))
    list(Client().subscribe())
    assert server.finish() == 1
    assert "the recording so far is intact" in server.stderr_text
    assert "Traceback" not in server.stderr_text
    sizes = [path.stat().st_size for path in (tmp_path / "takes").iterdir()]
    if limit < 100:
        assert not sizes
        return
    (take,) = sagittal.Corpus(tmp_path / "takes").utterances.values()
    rows = take.track_path.read_text().splitlines(keepends=True)
    assert limit / 2 < max(sizes) <= limit  # the failed block is dropped whole, and blocks grow on a busy machine
    assert len({(row.count(","), row[-1]) for row in rows}) == 1
    assert take.audio_path.stat().st_size == 44 + 2 * len(take.audio()[0])
    assert take.track().estimated
    assert len(take.track()) == len(rows) - 1 > 5


def test_the_recorder_makes_a_private_corpus_entry(serve, speech_file, speech, default, tmp_path):
    for _ in range(2):
        assert serve(speech_file, "--sink", f"record://{tmp_path / 'takes é'}").finish() == 0
    first, _ = sagittal.Corpus(tmp_path / "takes é").utterances.values()
    np.testing.assert_allclose(first.audio()[0], speech, atol=2e-5)
    np.testing.assert_allclose(first.track().values, default.invert(speech, 16000, lookahead=None).values, atol=0.01)
    assert {os.stat(path).st_mode & 0o777 for path in (first.audio_path, first.track_path)} == {0o600}  # noqa: PTH116


def test_a_recording_opens_after_kill_9(serve, tmp_path):
    server = serve("demo", "--sink", f"record://{tmp_path}")
    last_time = next(message for message in Client().subscribe() if message.get("time", 0) >= 2)["time"]
    server.finish(signal.SIGKILL)
    (take,) = sagittal.Corpus(tmp_path).utterances.values()
    assert len(take.audio()[0]) / 16000 > last_time - 1
    assert take.track().times[-1] > last_time - 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--sink", "osc://localhost"], "HOST:PORT"),
        (["demo", "--sink", "os://a:1"], "did you mean 'osc'"),
        (["demo", "--sink", "vmc://localhost?shapes=vrm2"], "did you mean 'vrm"),
        (["demo", "--sink", "vmc://localhost?rates=30"], "did you mean 'rate'"),
        (["demo", "--sink", "osc://localhost:1?rate=fast"], "such as 30"),
        (["demo", "--sink", "osc://localhost:1?rate=0"], "1 to 240"),
    ],
)
def test_a_bad_sink_is_refused_at_the_start(arguments, message):
    assert message in run_expecting_error("serve", *arguments)
