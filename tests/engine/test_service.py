"""`sagittal serve` as a service: workers, health, metrics, the log, draining, settings and a real balancer."""

import asyncio
import http.client
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from support import ROOT, RawClient, needs, run_expecting_error, wait_until, wait_until_async

import sagittal
from sagittal import SagittalError, Track
from sagittal.live import Address, Client, Server
from sagittal.live.metrics import ServerMetrics
from sagittal.live.server import worker_pool

TOKEN = "open-sesame"
START = {"type": "start", "sample_rate": 16000, "encoding": "f32le", "token": TOKEN}
END = {"type": "end"}
LISTEN = ("--listen", "tcp://127.0.0.1:0", "--listen", "http://127.0.0.1:0")
SLOW = Path(__file__).with_name("slow_plugin.py")


@pytest.fixture(autouse=True)
def token(monkeypatch, private_runtime_directory):
    monkeypatch.setenv("SAGITTAL_TOKEN", TOKEN)


def make_audio_message(samples):
    return {"type": "audio", "data": samples.astype("<f4").tobytes()}


def http_get(url, path, token=None):
    address = Address.parse(url)
    connection = http.client.HTTPConnection(address.host, address.port, timeout=40)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def get_metrics(server):
    lines = http_get(server.urls[-1], "/metrics", TOKEN)[1].splitlines()
    return {name.removeprefix("sagittal_"): float(value) for name, value in (s.split() for s in lines if s[0] != "#")}


def count_frames_to_end(client):
    *messages, last = client
    assert last == END
    return sum(message["type"] == "frame" for message in messages)


@pytest.mark.slow
def test_health_metrics_and_a_log_that_gives_nothing_away(serve, speech):
    server = serve("--listen", "ws://127.0.0.1:0", *LISTEN, "--max-connections", 2)
    web, tcp, reports = server.urls
    for url in (web, reports):
        assert http_get(url, "/health") == (200, "ok\n")
        assert [http_get(url, "/metrics", token)[0] for token in (None, "guess", TOKEN)] == [401, 401, 200]
    assert http_get(reports, "/")[0] == 404
    clients = [RawClient(tcp, START, make_audio_message(speech[:800])) for _ in range(2)]
    assert all(client.next("frame") for client in clients)
    assert RawClient(tcp, START).next("error")["code"] == "busy"
    assert RawClient(tcp, START | {"token": "almost-" + TOKEN}).next("error")["code"] == "unauthorized"
    during = get_metrics(server)
    assert (during["streams"], during["connections"], during["workers"]) == (2, 2, 1)
    assert (during['errors_total{code="busy"}'], during['errors_total{code="unauthorized"}']) == (1, 5)
    assert during["delay_seconds_count"] == during['delay_seconds_bucket{le="+Inf"}'] == 2
    clients[0].send(END)
    clients[1].send({"type": "audio", "data": TOKEN})
    assert list(clients[0])[-1] == END
    assert list(clients[1])[-1]["code"] == "bad_message"
    assert (get_metrics(server)["streams"], get_metrics(server)["frames_total"]) == (0, 10)
    assert server.finish(signal.SIGTERM) == 0
    assert TOKEN not in server.stderr_text
    events = re.findall(r"^\S+Z \w+ 127.0.0.1:\d+: (\w+)", server.stderr_text, re.MULTILINE)
    assert sorted(events) == ["bad_message", "busy", "ended", "started", "started", "unauthorized"]


@pytest.mark.slow
def test_sigterm_lets_streams_finish_and_takes_no_new_ones(serve, speech):
    server = serve(*LISTEN, "--drain", 600)
    client = RawClient(server.url, START | {"extras": ["draining"]}, make_audio_message(speech))
    client.next("frame")
    server.process.terminate()
    assert 0 < client.next("draining")["seconds"] <= 600
    assert http_get(server.urls[1], "/health") == (503, "draining\n")
    with pytest.raises(ConnectionRefusedError):
        RawClient(server.url)
    client.send(make_audio_message(speech), END)
    assert list(client)[-2]["seq"] == 199
    client.socket.close()
    assert server.finish() == 0


@pytest.mark.slow
def test_a_slow_stage_holds_up_nothing_else_and_makes_the_server_refuse_more_of_it(serve, speech, tmp_path):
    server = serve(*LISTEN, "--plugin", SLOW, env=os.environ | {"GO_ON": str(tmp_path / "go")})
    slow = START | {"post": ["slow"]}
    stuck = RawClient(server.url, slow, make_audio_message(1000 * speech[7000:8600]))
    wait_until((tmp_path / "stuck").exists)
    assert http_get(server.urls[1], "/health")[0] == 200
    assert count_frames_to_end(RawClient(server.url, START, make_audio_message(speech), END)) == 100
    (tmp_path / "go").touch()
    stuck.send(make_audio_message(np.tile(speech, 12)))

    def is_refused():
        return RawClient(server.url, slow, END).next("hello", "error").get("code") == "busy"

    wait_until(is_refused)
    assert RawClient(server.url, START).next("hello", "error")["type"] == "hello"


@pytest.mark.slow
def test_a_crowd_is_let_in_only_while_there_is_room_for_all_to_speak(serve, speech):
    server, clients = serve(*LISTEN, "--max-load", 0.1), []
    while (answer := (client := RawClient(server.url, START)).next("hello", "error"))["type"] == "hello":
        clients.append(client)
    assert answer["code"] == "busy"
    assert 1 <= len(clients) <= 200
    for client in clients:
        client.send(make_audio_message(speech[:1600]), END)
    assert all(count_frames_to_end(client) == 10 for client in clients)
    assert RawClient(server.url, START).next("hello", "error")["type"] == "hello"


@pytest.mark.slow
def test_workers_share_the_streams_and_one_that_dies_is_replaced(serve, speech):
    server = serve(*LISTEN, "--workers", 2, "--plugin", SLOW, "--post", "slow", "--max-load", "inf")
    clients = [RawClient(server.url, START) for _ in range(4)]
    assert all(client.next("hello")["post"][-1] == "slow" for client in clients)
    assert get_metrics(server)["streams"] == 4
    children = psutil.Process(server.process.pid).children()
    killed_worker = next(child for child in children if child.net_connections("tcp"))
    killed_ports = {connection.raddr.port for connection in killed_worker.net_connections("tcp")}
    killed_worker.kill()
    survivors = [client for client in clients if client.socket.getsockname()[1] not in killed_ports]
    assert len(survivors) == 2
    assert all(list(client) == [] for client in clients if client not in survivors)
    wait_until(
        lambda: [get_metrics(server)[name] for name in ("worker_restarts_total", "workers", "streams")] == [1, 2, 2]
    )
    survivors.append(late := RawClient(server.url, START))
    late.next("hello")
    assert "workers" in RawClient(server.url, {"type": "control", "token": TOKEN}, END).next("refused")["message"]
    children = psutil.Process(server.process.pid).children()
    server.process.terminate()
    wait_until(lambda: http_get(server.urls[1], "/health")[0] == 503)
    for client in survivors:
        client.send(make_audio_message(speech[:1600]), END)
        assert count_frames_to_end(client) == 10
        client.socket.close()
    assert server.finish() == 0
    assert "Traceback" not in server.stderr_text
    wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_an_engine_does_not_outlive_its_parent_or_read_its_standard_input(serve):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        server = serve("demo", "--loop", "--parent", parent.pid, stdin=subprocess.DEVNULL)
        assert RawClient(server.url, {"type": "subscribe"}).next("frame")
        parent.kill()
        assert server.finish() == 0


@pytest.mark.slow
def test_the_command_line_overrules_the_environment_which_overrules_the_file(serve, tmp_path):
    (secret := tmp_path / "token").write_text("from-a-file\n")
    (file := tmp_path / "serve.toml").write_text(
        f"listen = 'tcp://127.0.0.1:0'\ntoken-file = '{secret}'\nmodel = 'gmem'\nlookahead = 90\npost = ['smooth']\n"
        f"plugin = ['{SLOW}']\nquiet = true\n"
    )
    variables = {"CONFIG": str(file), "MODEL": "default", "POST": "tract slow", "LOOKAHEAD": "60"}
    server = serve("--lookahead", 15, env=os.environ | {f"SAGITTAL_SERVE_{k}": v for k, v in variables.items()})
    hello = RawClient(server.url, START | {"token": "from-a-file"}).next("hello", "error")
    assert (hello["model"], hello["post"][-2:], hello["lookahead_ms"]) == ("default", ["tract", "slow"], 12.5)
    for text, message in (("worker = 2", "did you mean 'workers'"), ("workers = 'many'", "--workers"), ("=", "TOML")):
        file.write_text(text)
        assert message in run_expecting_error("serve", "--config", file)


@needs("haproxy")
@pytest.mark.slow
def test_behind_haproxy_a_server_is_drained_under_load_and_no_frame_is_lost(serve, default, speech):
    example = ("--config", ROOT / "examples/service/serve.toml", "--workers", 1, "--max-load", "inf", "--drain", 600)
    servers = {name: serve(*example, *LISTEN) for name in ("FIRST", "SECOND")}
    frontend = socket.create_server(("127.0.0.1", 0))
    url = f"tcp://127.0.0.1:{frontend.getsockname()[1]}"
    variables = {"FRONT": f"fd@{frontend.fileno()}", "MAX_CONNECTIONS": "100"}
    for name, server in servers.items():
        variables |= {name: server.url.removeprefix("tcp://"), f"{name}_HEALTH": server.urls[1].rpartition(":")[2]}
    expected, blocks = default.invert(speech, 16000, lookahead=None), np.split(speech, 10)
    drained, done, utterance_count = threading.Event(), threading.Event(), [0]

    def check_frames(tracks):
        np.testing.assert_allclose(Track.join(tracks).values, expected.values, atol=0.01)
        utterance_count[0] += 1

    def run_separate_connections():
        while not done.wait(0.05):
            check_frames(Client(url, wait=0).stream(blocks, 16000))  # with no second try to hide a loss

    def run_one_session():
        with Client(url, wait=0).session(16000) as session:
            while not done.wait(0.05):
                check_frames(session.utterance(blocks))

    def yield_across_drain():
        yield from blocks[:5]
        drained.wait(120)
        yield from blocks[5:]

    command = ["haproxy", "-db", "-q", "-f", ROOT / "examples/service/haproxy.cfg"]
    balancer = subprocess.Popen(command, env=os.environ | variables, pass_fds=[frontend.fileno()])
    with frontend, balancer, ThreadPoolExecutor(8) as pool:
        try:
            futures = [
                pool.submit(check_frames, Client(url, wait=0).stream(yield_across_drain(), 16000)) for _ in range(2)
            ]
            wait_until(lambda: [get_metrics(server)["streams"] for server in servers.values()] == [1, 1])
            futures += [pool.submit(run_client) for run_client in (run_one_session, run_separate_connections) * 3]
            wait_until(lambda: utterance_count[0] > 10, 120)
            servers["FIRST"].process.terminate()
            wait_until(lambda: http_get(servers["FIRST"].urls[1], "/health")[0] == 503)
            previous_count = utterance_count[0]
            wait_until(lambda: utterance_count[0] > previous_count + 20, 120)
            drained.set()
            assert servers["FIRST"].finish() == 0
            previous_count = utterance_count[0]
            wait_until(lambda: utterance_count[0] > previous_count + 10, 120)
        finally:
            drained.set()
            done.set()
            failures = [speaker.exception() for speaker in futures]
            balancer.terminate()
            assert not any(failures), failures


@pytest.mark.slow
def test_sighup_to_the_process_group_delivers_the_workers_last_frames(serve, speech):
    server = serve(*LISTEN, "--workers", 2, start_new_session=True)
    client = RawClient(server.url, START, make_audio_message(speech[:1600]))
    frame_count = next(message["seq"] for message in client if message["type"] == "frame") + 1
    os.killpg(server.process.pid, signal.SIGHUP)
    assert frame_count + count_frames_to_end(client) == 10
    client.socket.close()
    assert server.finish() == 0


async def test_a_passed_socket_stays_open_until_the_worker_acknowledges_it(monkeypatch):
    worker_channels = []

    def create_stub_process(target, args):
        worker_channels.append(args[0].dup())
        return SimpleNamespace(start=lambda: None)

    monkeypatch.setattr(multiprocessing.get_context("spawn"), "Process", create_stub_process)
    worker = worker_pool._WorkerHandle(None, ServerMetrics.allocate_shared_memory(1), 0)
    worker.start()
    accepted, received = socket.socket(), []
    assert worker.send(b"\0", accepted)
    assert accepted.fileno() >= 0
    channel = worker_pool._ParentChannel(worker_channels[0], None, lambda _, passed: received.append(passed))
    await wait_until_async(lambda: accepted.fileno() < 0)
    assert len(received) == 1
    received[0].close()
    channel.close()
    worker.reset()


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize(("method", "expected_body"), [("GET", b"ok\n"), ("HEAD", b""), ("OPTIONS", b"ok\n")])
async def test_health_answers_the_requests_of_load_balancers(default, version, method, expected_body):
    server, ready = Server(default, listen=["ws://127.0.0.1:0"]), asyncio.Future()
    server_task = asyncio.create_task(server.run(ready.set_result))
    (address,) = await ready
    reader, writer = await asyncio.open_connection(address.host, address.port)
    writer.write(f"{method} /health HTTP/{version}\r\n\r\n".encode())
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    server.stop()
    await server_task
    assert head.startswith(b"HTTP/1.1 200 OK")
    assert body == expected_body


def test_an_offered_model_with_the_main_models_name_is_refused_unless_it_is_the_same(default, tmp_path):
    default.configured(post=["tract"]).save(path := tmp_path / default.name)
    with pytest.raises(SagittalError, match="two different models are named 'default'"):
        asyncio.run(Server(default, other_models=[sagittal.load(path)]).run())
    config = Server(default, other_models=[sagittal.load()]).config.prepare_models()
    assert list(config.offered_models) == ["default"]
