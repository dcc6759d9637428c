"""The protocol, against the real command on real sockets."""

import os
import signal
import socket
import stat
import threading
import time
from itertools import islice
from pathlib import Path

import msgpack
import numpy as np
import psutil
import pytest
import soundfile
from support import RawClient, run_expecting_error, wait_until

from sagittal.live import Client, ProtocolError, track_of
from sagittal.live.broadcast.subscriber import MAX_QUEUE_LENGTH, Subscriber
from sagittal.live.metrics import ServerMetrics

START = {"type": "start", "sample_rate": 16000, "encoding": "f32le"}
SUBSCRIBE = {"type": "subscribe"}
END = {"type": "end"}
TCP = ("--listen", "tcp://127.0.0.1:0")
TOUCHY = Path(__file__).with_name("touchy_plugin.py")


def make_audio_message(samples):
    return {"type": "audio", "data": samples.astype("<f4").tobytes()}


def get_track(messages):
    return track_of(messages[0]["channels"], [message for message in messages if message["type"] == "frame"])


@pytest.mark.slow
def test_a_file_waits_for_its_subscriber_plays_at_its_own_pace_and_ends_the_server(serve, speech_file, speech, default):
    server = serve(speech_file)
    assert len(Client(server.url).invert(speech, 16000)) == 100  # a client's stream does not start the source
    start_time = time.monotonic()
    hello, *frames, end = messages = list(RawClient(server.url, SUBSCRIBE | {"unknown": 1}))
    assert time.monotonic() - start_time >= 0.99
    assert {
        "protocol": 1,
        "unit": "mm",
        "frame_rate": 100,
        "lookahead_ms": 22.5,
        "model": "default",
    }.items() <= hello.items()
    assert hello["palate"]
    assert hello["outline"]["tongue"]
    assert end == END
    assert [(frame["seq"], frame["time"]) for frame in frames] == [(seq, seq / 100) for seq in range(100)]
    assert frames[50].keys() == {"type", "seq", "time", "values", "speech", "phone", "ipa", "level", "spread"}
    np.testing.assert_allclose(
        get_track(messages).values, default.invert(speech, 16000, lookahead=None).values, atol=0.01
    )
    assert server.finish() == 0
    assert not Path(server.url[7:]).exists()


@pytest.mark.slow
def test_each_connection_has_its_own_state_and_blocks_may_split_a_sample(serve, memory_file, memory, speech):
    server = serve("-m", memory_file)
    stereo = (np.column_stack([0 * speech, speech[::-1]]) * 32768).astype("<i2")
    data = [speech.tobytes(), stereo.tobytes()]
    other = START | {"encoding": "s16le", "audio_channels": 2, "sample_rate": 22050, "lookahead_ms": 200}
    clients = [RawClient(server.url, START), RawClient(server.url, other)]
    for offset in range(0, len(data[0]), 1001):
        for client, client_data in zip(clients, data):
            client.send({"type": "audio", "data": client_data[offset : offset + 1001]})
    expected = [memory.invert(speech, 16000, lookahead=None), memory.invert(stereo, 22050, lookahead=200)]
    for client, track in zip(clients, expected):
        client.send(END)
        np.testing.assert_allclose(get_track(list(client)).values, track.values, atol=0.01)


@pytest.mark.slow
def test_a_bad_client_gets_an_error_and_nobody_else_notices(serve, speech):
    server = serve()
    valid_client = RawClient(server.url, START, make_audio_message(speech[:8000]))
    nested = {"type": "subscribe", "x": [[[[[[[[[[1]]]]]]]]]]}
    cases = [
        ([b"\xc1"], "bad_message"),
        ([b"GET / HTTP/1.1\r\n\r\n"], "bad_message"),
        ([b"\x91" * 5000], "bad_message"),
        ([b"\xdd\xff\xff\xff\xff"], "bad_message"),
        ([nested], "bad_message"),
        ([START, b"\x82\xa4type"], "bad_message"),
        ([START | {"sample_rate": 10**9}], "bad_message"),
        ([START | {"encoding": "mp3"}], "bad_message"),
        ([START, {"type": "audio", "data": "text"}], "bad_message"),
        ([START | {"lookahead_ms": 5000}], "bad_request"),
        ([START | {"lookahead_ms": 1}], "bad_request"),
        ([make_audio_message(speech)], "bad_order"),
        ([START, START], "bad_order"),
        ([START, make_audio_message(speech)], "bad_order"),
        ([START, {"type": "audio", "data": bytes(3 << 20)}], "too_large"),
        ([SUBSCRIBE], "no_source"),
    ]
    for messages, code in cases:
        client = RawClient(server.url, *messages)
        client.socket.shutdown(socket.SHUT_WR)
        last = list(client)[-1]
        assert (last["type"], last["code"]) == ("error", code), last
    RawClient(server.url, START, make_audio_message(speech)).socket.close()
    valid_client.send(make_audio_message(speech[8000:]), END)
    assert len(get_track(list(valid_client))) == 100
    assert server.finish(signal.SIGTERM) == 0
    assert "Traceback" not in server.stderr_text


@pytest.mark.slow
def test_clients_that_stall_are_told_why(serve, speech):
    server = serve()
    silent, stalled, non_reader = (
        RawClient(server.url),
        RawClient(server.url, START, b"\x82\xa4ty"),
        RawClient(server.url, START),
    )
    non_reader.send(*[make_audio_message(speech)] * 200, END)  # without reading, which must not hang
    assert [list(client)[-1]["code"] for client in (silent, stalled, non_reader)] == [
        "timeout",
        "timeout",
        "not_reading",
    ]


@pytest.mark.slow
def test_connections_are_limited(serve):
    server = serve("--max-connections", 300, "--max-load", "inf")
    clients = [RawClient(server.url, START) for _ in range(300)]
    assert all(client.next("hello", "error")["type"] == "hello" for client in clients)
    assert RawClient(server.url, START).next("hello", "error")["code"] == "busy"


@pytest.mark.slow
def test_a_stage_that_raises_ends_only_its_own_stream(serve, speech):
    server = serve("--plugin", TOUCHY, "--post", "touchy")
    quiet, loud = (
        RawClient(server.url, START, make_audio_message(speech)),
        RawClient(server.url, START, make_audio_message(speech * 1000)),
    )
    assert loud.next("error")["message"].startswith("stage 'touchy' failed: ValueError: too loud")
    quiet.send(make_audio_message(speech), END)
    assert len(get_track(list(quiet))) == 200
    gappy = RawClient(
        server.url, b"".join(map(msgpack.packb, [START | {"post": ["gappy"]}, make_audio_message(speech[:1600]), END]))
    )
    assert get_track(list(gappy)).seq.tolist() == list(range(10))


@pytest.mark.slow
def test_a_flood_does_not_starve_a_live_stream(serve, speech):
    server = serve()
    flooded, stop = [0], threading.Event()

    def send_flood():
        for track in Client(server.url).stream(_repeat_until(stop, speech), 16000):
            flooded[0] += len(track)

    thread = threading.Thread(target=send_flood)
    thread.start()
    wait_until(lambda: flooded[0] > 1000)
    live, flood_frame_counts = RawClient(server.url, START, make_audio_message(speech[:200])), []
    for block in np.split(speech[200:8200], 50):
        before = flooded[0]
        live.send(make_audio_message(block))
        live.next("frame")
        flood_frame_counts.append(flooded[0] - before)
    stop.set()
    thread.join()
    assert np.median(flood_frame_counts) <= 800  # frames of the flood for each live one: a few turns, not its backlog


def _repeat_until(stop, speech):
    while not stop.is_set():
        yield np.tile(speech, 20)


@pytest.mark.slow
def test_a_subscriber_that_falls_behind_is_told_exactly_what_it_lost(serve, speech, tmp_path):
    reader, writer = os.pipe()
    server = serve("-", "--rate", 16000, "--encoding", "f32le", stdin=reader)
    slow = RawClient(server.url, SUBSCRIBE)
    slow.next("hello")
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(np.tile(speech, 30).tobytes())
        before = psutil.Process(server.process.pid).memory_info().rss
        pipe.write(np.tile(speech, 600).tobytes())
        assert psutil.Process(server.process.pid).memory_info().rss - before < 12 << 20
    expected, gaps = 0, 0
    for message in slow:
        if message["type"] == "gap":
            expected, gaps = expected + message["dropped"], gaps + 1
        elif message["type"] == "frame":
            assert message["seq"] == expected
            expected += 1
    assert expected == 63000
    assert gaps
    assert message == END


async def test_a_full_queue_never_loses_the_hello_that_its_frames_need():
    sent, subscriber = [], Subscriber((), is_owner=False, metrics=ServerMetrics())
    subscriber.put([{"type": "hello"}, *({"type": "frame", "seq": seq} for seq in range(MAX_QUEUE_LENGTH + 3))])
    subscriber.finish()

    class StubConnection:
        async def send(self, messages):
            sent.extend(messages)

    await subscriber.send_queued(StubConnection())
    assert sent[:3] == [{"type": "hello", "owner": False}, {"type": "gap", "dropped": 3}, {"type": "frame", "seq": 3}]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_flushes_and_ends_every_stream(serve, speech, speech_file, signal_number):
    server = serve(speech_file, "--loop", "--drain", 0.2)
    subscriber_client, sender = (
        RawClient(server.url, SUBSCRIBE),
        RawClient(server.url, START, make_audio_message(speech)),
    )
    assert next(message for message in subscriber_client if message.get("seq") == 110)
    server.process.send_signal(signal_number)
    sent = list(sender)
    assert len(get_track(sent)) == 100
    assert sent[-1] == list(subscriber_client)[-1] == END
    assert server.finish() == 0


@pytest.mark.slow
def test_the_default_socket_is_private_and_only_a_stale_one_is_replaced(serve, tmp_path, private_runtime_directory):
    first = serve()
    path = Path(first.url[7:])
    assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
    assert "already running" in run_expecting_error("serve")
    assert RawClient(first.url, START).next("hello")
    first.finish(signal.SIGKILL)
    assert path.exists()
    assert RawClient(serve().url, START).next("hello")
    (notes := private_runtime_directory / "notes").write_text("mine")
    assert "cannot listen" in run_expecting_error("serve", "--listen", f"unix://{notes}")
    assert notes.read_text() == "mine"
    path.parent.chmod(0o755)
    assert "other users" in run_expecting_error("tap")


@pytest.mark.slow
def test_tcp_wants_the_token_which_local_clients_find_and_no_log_shows(serve, speech, private_runtime_directory):
    server = serve(*TCP)
    file = private_runtime_directory / "sagittal/token"
    token = file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert len(token) > 30
    for first in (START, START | {"token": "guess"}, START | {"token": 1}, {"type": "control", "model": "gmem"}):
        assert [message["code"] for message in RawClient(server.url, first)] == ["unauthorized"]
    assert len(Client(server.url).invert(speech, 16000)) == 100
    server.finish(signal.SIGTERM)
    assert token not in server.stderr_text


@pytest.mark.slow
def test_the_generated_token_is_not_offered_to_other_machines(serve):
    from sagittal.live.protocol.address import Address
    from sagittal.live.protocol.auth import find_client_token

    assert find_client_token(Address.parse(serve(*TCP).url))
    assert find_client_token(Address.parse("tcp://elsewhere.invalid:7000")) is None


@pytest.mark.slow
def test_only_the_owner_changes_the_engine(serve, speech_file, private_runtime_directory, memory_file):
    server = serve(speech_file, "--loop", "--listen", f"unix://{private_runtime_directory}/s", *TCP)
    owner = Client(server.urls[0])
    guest = RawClient(server.urls[1], SUBSCRIBE | {"token": (private_runtime_directory / "sagittal/token").read_text()})
    assert guest.next("hello")["owner"] is False
    guest.send({"type": "control", "model": "bilstm"})
    assert "owner" in guest.next("refused")["message"]
    for changes, message in (
        ({"model": "nothing"}, "no such model"),
        ({"lookahead_ms": 3}, "too short"),
        ({}, "nothing"),
        ({"source": "-"}, "when the server starts"),
        ({"source": "stdin:16000"}, "when the server starts"),
    ):
        with pytest.raises(ProtocolError, match=message):
            owner.control(**changes)
    last = guest.next("frame")["seq"]
    owner.control(model=str(memory_file), lookahead_ms=100)
    following = list(islice(guest, 1))
    while following[-1]["type"] != "hello":
        following += islice(guest, 1)
    *frames, hello = following
    assert (hello["model"], hello["lookahead_ms"], len(hello["channels"])) == ("made.model", 92.5, 8)
    after = guest.next("frame")
    assert [frame["seq"] for frame in (*frames, after)] == list(range(last + 1, hello["seq"] + 1))


@pytest.mark.slow
def test_extras_go_to_those_who_ask(serve, corpus, memory_file):
    server = serve(corpus / "u000.flac", "--loop", "-m", memory_file)
    client = RawClient(server.url, SUBSCRIBE | {"extras": ["spectrum", "decoder", "status", "reference", "comparison"]})
    frame, measured = client.next("frame"), np.loadtxt(corpus / "u000.csv", delimiter=",", skiprows=1)
    assert len(frame["spectrum"]) == 64
    assert len(frame["episode"]) == len(frame["beam"]) == 8
    np.testing.assert_allclose(frame["reference"], measured[0, 1:], atol=2e-3)
    assert client.next("status")["clients"] == 1
    assert "spectrum" not in RawClient(server.url, SUBSCRIBE).next("frame")
    client.send({"type": "control", "compare": "default"})
    assert client.next("hello")["comparison"]["model"] == "default"
    assert len(client.next("comparison")["values"]) == 14


@pytest.mark.slow
def test_a_source_that_breaks_ends_with_an_error(serve, tmp_path, speech):
    soundfile.write(path := tmp_path / "going.wav", speech, 16000)
    server = serve(path, "--loop")
    client = RawClient(server.url, SUBSCRIBE)
    client.next("frame")
    path.unlink()
    assert list(client)[-1]["code"] == "source_failed"
    assert server.finish() == 1


@pytest.mark.slow
def test_an_unknown_extra_is_refused_with_the_choices(serve, speech_file):
    server = serve(speech_file, "--loop")
    expected = (
        "unknown extra 'spectrun'; choose from: audio, comparison, decoder, draining, reference, spectrum, status"
    )
    for request in (START, SUBSCRIBE):
        error = RawClient(server.url, request | {"extras": ["spectrun"]}).next("error")
        assert (error["code"], error["message"]) == ("bad_message", f"{request['type']}: extras: {expected}")
    assert expected in run_expecting_error("tap", server.url, "--extra", "spectrun", "--reconnect")
