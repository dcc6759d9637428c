"""Audio lies on the media's timeline: a late start and a gap are silence, in files, in pipes and after a seek."""

import subprocess
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest

from sagittal import AudioFile, SagittalError, read_audio
from sagittal.audio.timeline import MediaTimeline

RATE = 48000
CODECS = {"a.webm": "libopus", "a.ogg": "libopus", "a.mkv": "flac", "a.mp4": "aac", "a.ts": "mp2", "a.flv": "aac"}
AVI_CODECS = {"mp3.avi": "libmp3lame", "ac3.avi": "ac3", "pcm.avi": "pcm_s16le"}


def write_media(path, duration_s, move, has_video=False):
    """Encode a tone burst in the middle of each second, and store the packet at time t with the timestamp `move(t)`."""
    times = np.arange(duration_s * RATE) / RATE
    samples = 0.5 * np.sin(2000 * np.pi * times) * np.exp(-(((times % 1 - 0.5) / 0.02) ** 2))
    with av.open(path, "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        codec = (CODECS | AVI_CODECS)[path.name]
        options = {"aac_pns": "0", "aac_coder": "fast"} if codec == "aac" else {"compression_level": "0"}
        audio = container.add_stream(codec, RATE, options, layout="mono")
        if has_video:
            video = container.add_stream("mpeg4", 5, width=16, height=16)
            for index in range(10):
                picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
                picture.pts = index
                container.mux(video.encode(picture))
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
        for packet in [*audio.encode(frame), *audio.encode(None)]:
            packet.pts = packet.dts = round(move(float(packet.pts * packet.time_base)) / packet.time_base)
            container.mux(packet)
    return path


def find_bursts(samples):
    loud = np.flatnonzero(abs(samples.ravel()) > 0.2)
    return [burst.mean() / RATE for burst in np.split(loud, np.flatnonzero(np.diff(loud) > RATE // 10) + 1)]


def read_through_pipe(path):
    with (
        subprocess.Popen(["cat", path], stdout=subprocess.PIPE, bufsize=0) as process,
        AudioFile("pipe", pipe=process.stdout) as file,
    ):
        return np.concatenate(list(file.pieces()))[:, 0]


def check_timeline(path, expected_bursts, tolerance_s, checks_pipe=True):
    samples, _ = read_audio(path)
    assert find_bursts(samples) == pytest.approx(expected_bursts, abs=tolerance_s)
    if checks_pipe:
        np.testing.assert_array_equal(read_through_pipe(path)[: len(samples)], samples)
    with AudioFile(path) as file:
        assert file.duration == len(samples) / RATE
        for start in range(len(samples) - RATE, 0, -2 * RATE):
            np.testing.assert_allclose(next(file.blocks(1, start))[:, 0], samples[start : start + RATE], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", CODECS)
def test_gaps_are_silence(tmp_path, name):
    path = write_media(tmp_path / name, 8, lambda t: t + 0.3 * (t > 2) + 3 * (t > 6))
    check_timeline(path, [0.5, 1.5, 2.8, 3.8, 4.8, 5.8, 9.8, 10.8], 0.025)  # the encoder's delay may be undeclared


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_audio_that_starts_after_the_video_is_late(tmp_path, name):
    check_timeline(write_media(tmp_path / name, 6, lambda t: t + 1.5, has_video=True), range(2, 8), 0.005)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mp3.avi", "ac3.avi"])
def test_empty_avi_chunks_are_silence(tmp_path, name):
    path = write_media(tmp_path / name, 7, lambda t: t + 1.5 + (t > 2), has_video=True)
    check_timeline(path, [2, 3, 5, 6, 7, 8, 9], 0.04, checks_pipe=False)


def test_the_start_in_an_avi_stream_header_delays_the_audio(tmp_path):
    content = bytearray(write_media(path := tmp_path / "pcm.avi", 3, lambda t: t, has_video=True).read_bytes())
    start_offset = content.index(b"auds") + 28
    content[start_offset : start_offset + 4] = (3 * RATE // 2).to_bytes(4, "little")
    path.write_bytes(content)
    check_timeline(path, [2, 3, 4], 0.005)


def test_overlapping_audio_does_not_drift(tmp_path):
    check_timeline(write_media(tmp_path / "a.webm", 4, lambda t: 0.95 * t), 0.95 * np.arange(0.5, 4), 0.051)


def test_jitter_changes_no_sample():
    timeline, jitter = MediaTimeline(RATE), np.random.default_rng(0).uniform(-0.02, 0.02, 500)
    assert not any(timeline.align_frame(0.02 * index + error, 960) for index, error in enumerate(jitter))


def test_a_long_gap_is_read_in_bounded_memory(tmp_path):
    with AudioFile(write_media(tmp_path / "a.webm", 2, lambda t: t + 600 * (t > 1))) as file:
        tracemalloc.start()
        sample_count = sum(map(len, file.blocks()))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert sample_count / RATE == pytest.approx(602, abs=0.01)
    assert peak_bytes < 10 << 20


@pytest.mark.parametrize("move", [lambda t: t + 1e6 * (t > 1), lambda t: t + 3000 * int(t)])
def test_implausible_gaps_are_an_error(tmp_path, move):
    path = write_media(tmp_path / "a.webm", 3, move)
    with AudioFile(path) as file, pytest.raises(SagittalError, match=r"a\.webm: the timestamps have gaps"):
        sum(map(len, file.blocks()))


def test_one_damaged_byte_in_an_ogg_file_is_not_taken_for_a_gap(tmp_path):
    content = bytearray(write_media(path := tmp_path / "a.ogg", 6, lambda t: t).read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(SagittalError, match="damaged"):
        read_audio(path)
