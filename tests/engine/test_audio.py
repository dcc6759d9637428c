"""Audio is read completely, from any position, or else an error is raised."""

import io
import os
import struct
import subprocess
import threading

import numpy as np
import psutil
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import needs

from sagittal import ENCODINGS, AudioFile, RawAudio, SagittalError, decode_pcm, read_audio
from sagittal_models import DEMO_SPEECH

NOISE = np.random.default_rng(0).integers(-32768, 32768, (4000, 2)).astype(np.int16)
VIDEO = "-f lavfi -i color=s=32x32:r=5:d=12"
ENCODERS = {
    "a.mp3": "-q:a 4",
    "a.flac": "",
    "a.ogg": "",
    "a.opus": "",
    "a.webm": "",
    "vorbis.webm": "-c:a libvorbis",
    "a.m4a": "-aac_pns 0",  # otherwise the decoder adds noise of its own, which differs after a jump
    "a.mp4": f"{VIDEO} -aac_pns 0",
    "a.mkv": f"{VIDEO} -c:a aac -aac_pns 0",
    "a.aiff": "",
    "adpcm.wav": "-c:a adpcm_ima_wav",
}
PADDED_S = {"a.mkv": 0.05, "vorbis.webm": 0.03, "adpcm.wav": 0.1}  # these do not say where their padding begins


def run_ffmpeg(arguments, **options):
    return subprocess.run(f"ffmpeg -v error {arguments}", shell=True, check=True, capture_output=True, **options).stdout


def encode_wav(samples, subtype="PCM_16", format="WAV", rate=8000):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def set_data_size(content, size):
    """Return the WAV file `content` with a header that declares `size` bytes of samples."""
    offset = content.index(b"data") + 4
    riff = struct.pack("<I", min(offset - 4 + size, 0xFFFFFFFF))
    return b"RIFF" + riff + content[8:offset] + struct.pack("<I", size) + content[offset + 4 :]


def append_chunk(content, chunk):
    return b"RIFF" + struct.pack("<I", len(content) - 8 + len(chunk)) + content[8:] + chunk


def read_through_pipe(content, raw=None, size=1 << 16):
    """Write `content` to a pipe in chunks of `size` bytes, and return the decoded samples and the notes."""
    read_fd, write_fd = os.pipe()

    def write_content():
        with os.fdopen(write_fd, "wb", buffering=0) as pipe:
            for start in range(0, len(content), size):
                pipe.write(content[start : start + size])

    threading.Thread(target=write_content, daemon=True).start()
    with os.fdopen(read_fd, "rb", buffering=0) as pipe, AudioFile("pipe", raw, pipe) as file:
        return np.concatenate(list(file.pieces())), file.notes


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoded")
    run_ffmpeg(f"-stream_loop 1 -i {DEMO_SPEECH} -t 12 -ar 44100 source.wav", cwd=directory)

    def encode_file(name):
        if not (directory / name).exists():
            run_ffmpeg(f"-i source.wav {ENCODERS[name]} {name}", cwd=directory)
        return directory / name

    return encode_file


VALID_WAV = encode_wav(NOISE)
IRREGULAR_WAVS = {
    "plain": (VALID_WAV, 1),
    "no length": (set_data_size(VALID_WAV, 0), 1),
    "stale": (set_data_size(VALID_WAV, 1002), 1),
    "ffmpeg's placeholder": (set_data_size(VALID_WAV, 0xFFFFFFFF), 1),
    "sox's placeholder": (set_data_size(VALID_WAV, 0x7FFFF000), 1),
    "header counted": (set_data_size(VALID_WAV, len(VALID_WAV)), 1),
    "joined": (VALID_WAV * 3, 3),
    "joined streams": (set_data_size(VALID_WAV, 0xFFFFFFFF) * 2 + set_data_size(VALID_WAV, 0) * 2, 4),
    "chunks after": (append_chunk(VALID_WAV, b"smpl\3\0\0\0abc\0_PMX\2\0\0\0ab") * 2, 2),
    "tags appended": (VALID_WAV + b"LIST\4\0\0\0INFO" + b"ID3\3\0\0\0\0\0\2ab" + b"TAG" + bytes(125), 1),
    "RF64": (encode_wav(NOISE, format="RF64"), 1),
    "extensible": (encode_wav(NOISE, "PCM_24", "WAVEX"), 1),
}


@pytest.mark.parametrize("kind", IRREGULAR_WAVS)
def test_a_wav_is_read_by_what_is_there_as_a_file_and_on_a_pipe(tmp_path, kind):
    content, copies = IRREGULAR_WAVS[kind]
    expected = np.tile(NOISE, (copies, 1)) / 32768
    (path := tmp_path / "a.wav").write_bytes(content)
    with AudioFile(path) as file:
        assert file.duration == copies / 2
        for start in (0, 3999, len(expected) - 1):
            np.testing.assert_array_equal(np.concatenate(list(file.blocks(0.1, start))), expected[start:])
    for size in (7, 1 << 16):
        samples, notes = read_through_pipe(content, size=size)
        np.testing.assert_array_equal(samples, expected)
        assert not notes


@given(st.lists(st.binary(min_size=1, max_size=9) | st.sampled_from([b"R", b"RIFF", b"WAVE"]), min_size=1, max_size=4))
def test_joined_wavs_of_odd_lengths_and_any_samples_lose_nothing(parts):
    content = b"".join(encode_wav(np.frombuffer(part, np.int8).astype(np.int16) << 8, "PCM_U8") for part in parts)
    np.testing.assert_array_equal(
        read_through_pipe(content, size=5)[0][:, 0] * 128, np.frombuffer(b"".join(parts), np.int8)
    )


def test_joined_wavs_of_different_formats_are_refused(tmp_path):
    (tmp_path / "a.wav").write_bytes(VALID_WAV + encode_wav(NOISE, rate=16000))
    with pytest.raises(SagittalError, match=r"a\.wav: .*formats differ"):
        read_audio(tmp_path / "a.wav")


def test_a_header_is_never_taken_for_raw_samples():
    for content in (VALID_WAV, encode_wav(NOISE, format="FLAC")):
        np.testing.assert_array_equal(read_through_pipe(content, RawAudio(8000, "s16le", 2))[0], NOISE / 32768)


@needs("ffmpeg")
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_raw_encodings_are_decoded_as_ffmpeg_does(encoding):
    data = run_ffmpeg(f"-f s16le -i - -f {encoding} -", input=NOISE.tobytes())
    expected = np.frombuffer(run_ffmpeg(f"-f {encoding} -i - -f f32le -", input=data), "<f4")
    np.testing.assert_array_equal(decode_pcm(data, encoding), expected)
    np.testing.assert_array_equal(read_through_pipe(data, RawAudio(8000, encoding, 2), 333)[0].ravel(), expected)


@needs("ffmpeg")
@pytest.mark.parametrize("name", ENCODERS)
def test_each_format_has_its_true_length_and_is_read_from_any_sample(encoded, name):
    with AudioFile(encoded(name)) as file:
        all_samples = np.concatenate(list(file.blocks(0.01)))
        assert file.duration == len(all_samples) / file.sample_rate == pytest.approx(12, abs=PADDED_S.get(name, 0.01))
        for start in np.random.default_rng(0).integers(len(all_samples), size=5):
            block = next(file.blocks(0.2, int(start)))
            np.testing.assert_allclose(block, all_samples[start : start + len(block)], atol=1e-4)
    samples, notes = read_through_pipe(encoded(name).read_bytes())
    np.testing.assert_allclose(samples[: len(all_samples)], all_samples, atol=1e-6)
    assert not notes
    assert len(samples) - len(all_samples) < 1152


@needs("ffmpeg")
@pytest.mark.parametrize("name", ["a.m4a", "a.webm", "a.ogg", "a.opus", "a.mp3"])
def test_a_file_that_was_edited_without_encoding_it_again_is_read_from_any_sample(encoded, tmp_path, name):
    run_ffmpeg(f"-stream_loop 2 -i {encoded(name)} -c copy {name}", cwd=tmp_path)
    with AudioFile(tmp_path / name) as file:
        all_samples, rate = np.concatenate(list(file.blocks())), file.sample_rate
        assert file.duration == len(all_samples) / rate
        np.testing.assert_allclose(next(file.blocks(1, 30 * rate)), all_samples[30 * rate : 31 * rate], atol=1e-4)


@needs("ffmpeg")
@pytest.mark.parametrize(
    "name", ["a.flac", "a.wv", "-c:a pcm_u8 a.mkv", "-c:a pcm_f64be a.au", "-c:a pcm_s24be a.aiff"]
)
def test_many_channels_in_any_sample_format_are_decoded_without_leaving_threads(tmp_path, name):
    samples = NOISE.reshape(-1, 8) & -256
    run_ffmpeg(f"-i - {name}", input=encode_wav(samples), cwd=tmp_path)
    threads = psutil.Process().num_threads()
    np.testing.assert_array_equal(read_audio(tmp_path / name.split()[-1])[0], samples / 32768)
    assert psutil.Process().num_threads() <= threads


@needs("ffmpeg")
@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_opus_in_webm_starts_on_time_whatever_rate_it_was_recorded_at(tmp_path, rate):
    run_ffmpeg(f"-i {DEMO_SPEECH} -t 2 -ar {rate} a.opus -t 2 -ar {rate} a.webm", cwd=tmp_path)
    in_ogg, in_webm = (read_audio(tmp_path / name)[0] for name in ("a.opus", "a.webm"))
    assert len(in_webm) == 96000
    assert np.corrcoef(in_ogg, in_webm)[0, 1] > 0.99


@needs("ffmpeg")
@pytest.mark.parametrize("muxer", ["mp3 -q:a 4", "flac", "ogg", "webm", "au", "adts", "mp4 -frag_duration 1e6"])
def test_a_file_that_was_written_to_a_pipe_is_read_whole(tmp_path, muxer):
    (path := tmp_path / "streamed").write_bytes(run_ffmpeg(f"-i {DEMO_SPEECH} -t 6 -ar 48000 -f {muxer} -"))
    samples, rate = read_audio(path)
    assert len(samples) / rate == pytest.approx(6.02, abs=0.03)


@needs("ffmpeg")
@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.ogg", "a.opus", "a.webm", "a.m4a", "a.aiff"])
def test_joined_files_are_read_whole_or_refused(encoded, tmp_path, name):
    (path := tmp_path / name).write_bytes(encoded(name).read_bytes() * 2)
    if name in ("a.m4a", "a.aiff"):
        with pytest.raises(SagittalError, match="concatenated"):
            read_audio(path)
        return
    with AudioFile(path) as file:
        all_samples = np.concatenate(list(file.blocks()))
        assert file.duration == len(all_samples) / file.sample_rate == pytest.approx(24, abs=0.08)
        np.testing.assert_allclose(next(file.blocks(1, 800_000)), all_samples[800_000:][: file.sample_rate], atol=1e-4)


@needs("ffmpeg")
@pytest.mark.parametrize("muxer", ["ogg", "mp3"])
def test_joined_parts_of_other_rates_and_channels_are_converted_to_the_firsts(tmp_path, muxer):
    layouts = ["-ar 44100", "-ar 44100 -ac 2", "-ar 22050"]
    (tmp_path / "a").write_bytes(b"".join(run_ffmpeg(f"-i {DEMO_SPEECH} -t 2 {x} -f {muxer} -") for x in layouts))
    with AudioFile(tmp_path / "a") as file:
        all_samples = np.concatenate(list(file.blocks()))
        assert file.duration == len(all_samples) / 44100 == pytest.approx(6.05, abs=0.1)
        assert all_samples.shape[1] == 1


@needs("ffmpeg")
@pytest.mark.parametrize("name", ["source.wav", "a.mp3", "a.flac", "a.ogg", "a.opus", "a.webm", "a.aiff"])
def test_a_file_cut_short_is_refused_and_a_pipe_gives_what_there_is(encoded, tmp_path, name):
    content = encoded(name).read_bytes()
    (path := tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(SagittalError, match=f"{name}: the audio is truncated"):
        read_audio(path)
    samples, notes = read_through_pipe(path.read_bytes())
    assert 4 * 44100 < len(samples) < 7 * 48000
    assert name in ("a.ogg", "a.opus", "a.mp3") or "of 12.0" in notes[0]  # on a pipe, these have no known length


@needs("ffmpeg")
@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3", "a.m4a"])
def test_damage_within_a_file_never_shifts_what_follows_in_silence(encoded, tmp_path, name):
    content = bytearray(encoded(name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 6000] = bytes(6000)
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(SagittalError, match="damaged"):
        read_audio(path)


@needs("ffmpeg")
def test_what_is_not_audio_is_refused_and_a_playlist_opens_nothing(encoded, tmp_path):
    run_ffmpeg(f"{VIDEO} silent.mp4", cwd=tmp_path)
    (tmp_path / "b.flac").write_bytes(encoded("a.flac").read_bytes())
    (tmp_path / "list.mp3").write_text("ffconcat version 1.0\nfile b.flac\n")
    (tmp_path / "a.raw").write_bytes(NOISE.tobytes())
    for name, cause in (("silent.mp4", "no audio"), ("list.mp3", "cannot read it as audio"), ("a.raw", "--rate")):
        with pytest.raises(SagittalError, match=f"{name}: .*{cause}"):
            read_audio(tmp_path / name)


def test_a_tag_in_another_encoding_is_no_obstacle(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "a.flac", "w", 16000, 1) as file:
        file.title = "cafe noir"
        file.write(np.zeros(1600))
    data = path.read_bytes()
    assert b"cafe noir" in data
    path.write_bytes(data.replace(b"cafe noir", "café noir".encode("latin-1")))
    assert len(read_audio(path)[0]) == 1600
