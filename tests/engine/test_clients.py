"""The Python clients over every transport, and what is particular to WebSocket and TLS."""

import asyncio
import base64
import gc
import json
import signal
import subprocess

import numpy as np
import pytest
from support import needs
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sagittal import SagittalError, Track
from sagittal.live import AsyncClient, Client, ProtocolError, Server
from sagittal.live.protocol import address
from sagittal.live.server.client_stream import ClientStream
from sagittal.live.server.connection_handler import MIN_CLOSED_BEFORE_GC


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    process = subprocess.run(["openssl", *request.split(), "-keyout", "-"], check=True, capture_output=True)
    path.write_bytes(process.stdout)
    return path


@needs("openssl")
@pytest.mark.slow
def test_every_transport_gives_the_librarys_frames(serve, default, speech, certificate):
    listeners = [word for scheme in ("tcp", "tls", "ws", "wss") for word in ("--listen", f"{scheme}://127.0.0.1:0")]
    server, expected = serve(*listeners, "--tls-cert", certificate), default.invert(speech, 16000, lookahead=45)
    for url in server.urls:
        actual = Client(url, ca_file=certificate).invert(speech, 16000, lookahead=45)
        np.testing.assert_allclose(actual.values, expected.values, atol=0.01)
        assert actual["phone"].tolist() == expected["phone"].tolist()
        with pytest.raises(ProtocolError, match="token"):
            Client(url, token="wrong", ca_file=certificate).invert(speech, 16000)
    with pytest.raises(SagittalError, match="TLS failed"):
        Client(server.urls[1]).invert(speech, 16000)


@pytest.mark.slow
def test_an_hour_of_audio_goes_in_one_call(serve, speech):
    serve()
    track = Client().invert(np.tile((speech * 32768).astype(np.int16), 3600), 16000)
    np.testing.assert_array_equal(track.seq, np.arange(360_000))


@pytest.mark.slow
async def test_the_async_client_gets_frames_while_it_is_still_sending(serve, speech):
    serve()
    answered = asyncio.Event()

    async def blocks():
        yield speech[:8000]
        await asyncio.wait_for(answered.wait(), 20)
        yield speech[8000:]

    tracks = []
    async for track in AsyncClient().stream(blocks(), 16000):
        tracks.append(track)
        if len(track):
            answered.set()
    assert len(Track.join(tracks)) == 100


@pytest.mark.slow
def test_a_fault_in_the_audio_is_raised_not_hung_on(serve, speech):
    serve()
    with pytest.raises(SagittalError, match="expected audio of shape"):
        list(Client().stream([speech, np.zeros((10, 3))], 16000))


@pytest.mark.slow
def test_a_subscriber_outlives_a_restart(serve):
    server, message_types = serve("demo"), []
    for message in Client().subscribe(reconnect=True):
        message_types += [message["type"]] * (message_types[-1:] != [message["type"]])
        if message_types == ["hello", "frame"] and server:
            server.finish(signal.SIGKILL)
            server = None
            serve("demo")
        if len(message_types) == 5:
            break
    assert message_types == ["hello", "frame", "disconnected", "hello", "frame"]


def test_without_a_server_the_client_says_how_to_start_one():
    with pytest.raises(SagittalError, match="sagittal serve"):
        next(Client(wait=0.1).subscribe())


@pytest.mark.slow
def test_websocket_speaks_json_and_turns_other_origins_away(serve, speech, monkeypatch):
    monkeypatch.setenv("SAGITTAL_TOKEN", "sesame")
    url = serve("--listen", "ws://127.0.0.1:0", "--allow-origin", "https://lab.example").url
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, origin=origin, proxy=None)
    for origin in (None, url.replace("ws", "http"), "https://lab.example"):
        with connect(url, origin=origin, proxy=None) as socket:
            socket.send(json.dumps({"type": "start", "sample_rate": 16000, "encoding": "f32le", "token": "sesame"}))
            socket.send(json.dumps({"type": "audio", "data": base64.b64encode(speech.tobytes()).decode()}))
            socket.send('{"type": "end"}')
            assert [json.loads(text)["type"] for text in socket] == ["hello", *["frame"] * 100, "end"]
    for garbage in ("[" * 100_000, "{", '{"type": "audio", "data": "%"}'):
        with connect(url, proxy=None) as socket:
            socket.send(garbage)
            assert json.loads(socket.recv())["code"] == "bad_message"


async def test_without_unix_sockets_the_default_is_loopback_with_the_token(monkeypatch, default, speech):
    monkeypatch.setattr(address, "HAS_UNIX_SOCKETS", False)
    server, ready = Server(default), asyncio.Future()
    server_task = asyncio.create_task(server.run(ready.set_result))
    (listening,) = await ready
    assert (listening.scheme, listening.host) == ("tcp", "127.0.0.1")
    assert len(await AsyncClient().invert(speech, 16000)) == 100
    assert await AsyncClient().control(lookahead_ms=15) == {"type": "ack"}
    with pytest.raises(ProtocolError, match="token"):
        await AsyncClient(token="wrong").invert(speech, 16000)
    server.stop()
    await server_task


async def test_ended_connections_do_not_wait_for_pythons_collector(default, speech, request):
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    server, ready = Server(default), asyncio.Future()
    server_task = asyncio.create_task(server.run(ready.set_result))
    await ready
    for _ in range(MIN_CLOSED_BEFORE_GC):
        await AsyncClient().invert(speech[:1600], 16000)
    server.stop()
    await server_task
    assert sum(type(instance) is ClientStream for instance in gc.get_objects()) < MIN_CLOSED_BEFORE_GC / 2


async def test_a_stereo_array_is_streamed_as_one_block(default, speech):
    stereo = np.column_stack([0 * speech, speech])
    server, ready = Server(default), asyncio.Future()
    server_task = asyncio.create_task(server.run(ready.set_result))
    await ready
    actual = Track.join([track async for track in AsyncClient().stream(stereo, 16000)])
    server.stop()
    await server_task
    np.testing.assert_allclose(actual.values, default.invert(stereo, 16000, lookahead=None).values, atol=0.01)
