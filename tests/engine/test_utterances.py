"""Many utterances over one connection, and what `start` may choose."""

import asyncio
import io
import signal
import subprocess
import sys
from itertools import takewhile

import msgpack
import numpy as np
import pytest
import soundfile
from support import ROOT, RawClient, ServerProcess

import sagittal
from sagittal import SagittalError, Track
from sagittal.live import AsyncClient, Client, ProtocolError, track_of

pytestmark = pytest.mark.slow

START = {"type": "start", "sample_rate": 16000, "encoding": "f32le"}
FLUSH, CANCEL, END = ({"type": kind} for kind in ("flush", "cancel", "end"))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    server = ServerProcess(
        ["--listen", f"unix://{tmp_path_factory.mktemp('u')}/s", "--offer", "bilstm", "--max-load", "inf"]
    )
    yield server.url
    server.close()


def make_audio_message(samples):
    return {"type": "audio", "data": samples.astype("<f4").tobytes()}


def read_until_flushed(client):
    return list(takewhile(lambda message: message["type"] != "flushed", client))


def assert_tracks_equal(actual, expected):
    np.testing.assert_allclose(actual.times, expected.times)
    np.testing.assert_allclose(actual.values, expected.values, atol=0.01)


def test_each_utterance_starts_at_time_0_unaffected_by_the_last(url, default, speech):
    half_a_sample = {"type": "audio", "data": b"\1\2"}
    client = RawClient(
        url,
        START,
        make_audio_message(5 * speech[::-1]),
        half_a_sample,
        FLUSH,
        FLUSH,
        make_audio_message(speech),
        FLUSH,
        END,
    )
    channels = client.next("hello")["channels"]
    assert [len(read_until_flushed(client)) for _ in range(2)] == [100, 0]
    assert_tracks_equal(track_of(channels, read_until_flushed(client)), default.invert(speech, 16000, lookahead=None))
    assert list(client) == [END]


def test_cancel_drops_all_that_is_pending_and_every_ending_is_answered(url, default, speech):
    client = RawClient(url, START)
    channels = client.next("hello")["channels"]
    client.send(make_audio_message(speech[:1600]))
    client.next("frame")
    client.send(
        b"".join(
            map(msgpack.packb, [make_audio_message(speech[:800]), FLUSH, make_audio_message(speech[:800]), CANCEL])
        )
    )
    client.send(make_audio_message(speech), FLUSH, END)
    messages = list(client)
    first, second, third = (index for index, message in enumerate(messages) if message["type"] == "flushed")
    assert [messages[index]["cancelled"] for index in (first, second, third)] == [True, True, False]
    assert first < 10
    assert second == first + 1
    assert_tracks_equal(track_of(channels, messages[second + 1 : third]), default.invert(speech, 16000, lookahead=None))


def test_audio_that_looks_like_a_message_is_still_audio(url):
    inner = msgpack.packb({"type": "audio", "data": bytes(1580)})
    outer = msgpack.packb({"type": "audio", "data": bytes(1600) + inner})
    client = RawClient(url, START | {"encoding": "s16le"})
    client.next("hello")
    client.send(msgpack.packb(FLUSH) + outer[: -len(inner)])
    client.next("flushed")  # so the rest comes in a read of its own
    client.send(inner)
    client.next("frame")
    client.send(END)
    assert list(client)[-2]["seq"] == 9


def test_start_chooses_model_posts_and_rate_and_hello_says_so(url, speech):
    with Client(url).session(16000, model="bilstm", post=["tract"], frame_rate=30) as session:
        hello, actual = session.hello, Track.join(session.utterance(speech))
        again = Track.join(session.utterance(np.array_split(speech, 7)))
    assert (hello["model"], hello["post"][-1], hello["frame_rate"]) == ("bilstm", "tract", 30)
    assert hello["models"] == ["default", "bilstm"]
    model = sagittal.load("bilstm").configured(post=["tract"])
    expected = sagittal.retime(model.invert(speech, 16000, lookahead=None), 30)
    for track in (actual, again):
        assert_tracks_equal(track, expected)
        np.testing.assert_allclose(track["lip_aperture"], expected["lip_aperture"], atol=0.01)
        np.testing.assert_array_equal(track.seq, np.arange(30))


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ({"model": "gmem"}, "bad_request", "it has default, bilstm"),
        ({"model": str(ROOT / "models/sagittal_models/default.model")[-100:]}, "bad_request", "does not offer"),
        ({"post": ["trakt"]}, "bad_request", "tract"),
        ({"frame_rate": 0.5}, "bad_message", "frame_rate"),
        ({"channel": 2}, "bad_request", "channel"),
    ],
)
def test_what_the_server_does_not_offer_is_refused(url, speech, options, code, message):
    with pytest.raises(ProtocolError, match=message) as refused:
        Client(url).invert(speech, 16000, **options)
    assert refused.value.code == code


@pytest.mark.parametrize("encoding", ["s16le", "mulaw", "alaw", "s24le"])
def test_raw_pcm_in_any_pieces_and_a_chosen_channel(url, default, speech, encoding):

    subtype = {"s16le": "PCM_16", "mulaw": "ULAW", "alaw": "ALAW", "s24le": "PCM_24"}[encoding]
    raw = {"samplerate": 8000, "format": "RAW", "subtype": subtype, "endian": "LITTLE"}
    soundfile.write(file := io.BytesIO(), np.column_stack([speech[::2], speech[::-2] / 2]), **raw)
    data = file.getvalue()
    chunks = [data[first : first + 1001] for first in range(0, len(data), 1001)]
    actual = Track.join(Client(url).stream(chunks, 8000, encoding=encoding, audio_channels=2, channel=2))
    decoded = soundfile.read(io.BytesIO(data), channels=2, dtype="float32", **raw)[0][:, 1]
    assert_tracks_equal(actual, default.invert(decoded, 8000, lookahead=None))


def test_bytes_and_arrays_are_never_taken_for_each_other(url, speech):
    with pytest.raises(SagittalError, match="needs its `encoding`"):
        Client(url).invert(speech.tobytes(), 16000)
    with pytest.raises(SagittalError, match="give bytes"):
        Client(url).invert(speech, 16000, encoding="s16le")


async def test_an_utterance_that_is_cancelled_left_or_failed_leaves_the_next_whole(url, default, speech):
    async def yield_then_block():
        yield speech
        await asyncio.Future()

    async def yield_then_raise():
        yield speech
        raise OSError("the synthesiser failed")

    async def check():
        assert_tracks_equal(Track.join([chunk async for chunk in session.utterance(speech)]), expected)

    expected = default.invert(speech, 16000, lookahead=None)
    async with AsyncClient(url).session(16000) as session:
        for blocks in (yield_then_block(), np.tile(speech, 60)):
            chunk_count = 0
            async for _ in session.utterance(blocks):
                chunk_count += 1
                await session.cancel()
            assert chunk_count == 1
            await check()
        await session.cancel()
        async for _ in session.utterance(yield_then_block()):
            break
        await check()
        with pytest.raises(OSError, match="synthesiser"):
            async for _ in session.utterance(yield_then_raise()):
                pass
        await check()


def test_a_session_leaves_a_draining_server_and_goes_on_at_the_next(serve, speech):
    first = serve("--drain", 600)
    with Client(wait=60).session(16000) as session:
        assert len(Track.join(session.utterance(speech))) == 100
        assert first.finish(signal.SIGTERM) == 0
        serve()
        assert len(Track.join(session.utterance(speech))) == 100


def test_the_asyncio_example(url):
    done = subprocess.run([sys.executable, ROOT / "examples/voice_agent.py", url], capture_output=True, text=True)
    counts = [done.stdout.count(f"sentence {number}") for number in (1, 2, 3)]
    assert (counts[0], counts[2]) == (60, 30), done.stderr
    assert 15 < counts[1] <= 90, done.stderr
    assert "###" in done.stdout, done.stderr
