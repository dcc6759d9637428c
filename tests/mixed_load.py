"""Keeps a server with two workers under mixed load, and checks every frame: `mixed_load.py MINUTES`.

Clients send audio, cancel, read slowly, stop reading, send garbage and disconnect, and one worker is killed repeatedly.
Between rounds the server's memory and open files are counted. It fails if a frame is lost or differs from the idle
server's, or if either count grows in the MINUTES that follow the warm-up.
"""

import asyncio
import itertools
import math
import os
import random
import secrets
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
from support import RawClient, ServerProcess

import sagittal
from sagittal.live import TOKEN_VARIABLE, AsyncClient, ProtocolError
from sagittal_models import DEMO_SPEECH

ROUND_S, BLOCK_S, STREAM_CLIENT_COUNT = 30, 0.1, 3
ROUNDS_PER_KILL = 4
WARM_UP_ROUNDS = 10  # until each worker has compiled and run every combination of options
MAX_GROWTH_MB, TOLERANCE_MM = 5, 0.02
SESSION_OPTIONS = [
    {},
    {"post": ["visemes"], "frame_rate": 30},
    {"post": ["tract"], "lookahead": 50},
    {"extras": ["spectrum"]},
]
SPEECH, RATE = sagittal.read_audio(DEMO_SPEECH)
SENTENCES = [SPEECH[start * RATE : end * RATE] for start, end in ((0, 1), (1, 4), (0, 7))]
START = {"type": "start", "sample_rate": RATE, "encoding": "f32le", "extras": ["spectrum"]}


async def yield_in_real_time(audio):
    size = round(BLOCK_S * RATE)
    for offset in range(0, len(audio), size):
        yield audio[offset : offset + size]
        await asyncio.sleep(BLOCK_S)


class LoadGenerator:
    def __init__(self, urls):
        self.urls, self.counts, self.random = urls, Counter(), random.Random(0)
        self.expected, self.killed_at = {}, -math.inf

    async def record_expected_frames(self):
        for option_index, sentence in itertools.product(range(len(SESSION_OPTIONS)), range(len(SENTENCES))):
            audio, options = SENTENCES[sentence], SESSION_OPTIONS[option_index]
            self.expected[option_index, sentence] = track = await AsyncClient(self.urls[0]).invert(
                audio, RATE, **options
            )
            assert len(track) == len(audio) // RATE * options.get("frame_rate", 100)

    @contextmanager
    def tolerate_worker_kills(self):
        """Only a connection that was open when a worker was killed may break."""
        opened_at = time.monotonic()
        try:
            yield
        except (ProtocolError, ConnectionError) as error:
            if getattr(error, "code", "disconnected") != "disconnected" or opened_at > self.killed_at + 1:
                raise
            self.counts["streams that ended with a killed worker"] += 1

    async def check_utterance(self, session, option_index, sentence, *, live=False, pause_s=0.0, cancel_after=math.inf):
        audio, expected, frame_count = SENTENCES[sentence], self.expected[option_index, sentence], 0
        async for track in session.utterance(yield_in_real_time(audio) if live else audio):
            expected_rows = expected.rows(slice(frame_count, frame_count + len(track)))
            assert np.array_equal(track.seq, expected_rows.seq), (track.seq, expected_rows.seq)
            np.testing.assert_allclose(track.values, expected_rows.values, atol=TOLERANCE_MM, rtol=0)
            frame_count += len(track)
            self.counts["frames checked"] += len(track)
            if frame_count >= cancel_after:
                await session.cancel()
            await asyncio.sleep(pause_s)
        assert frame_count == len(expected) or frame_count >= cancel_after, (frame_count, len(expected))
        self.counts["utterances cancelled" if frame_count >= cancel_after else "utterances whole"] += 1

    async def run_session(self):
        option_index = self.random.randrange(len(SESSION_OPTIONS))
        async with AsyncClient(self.random.choice(self.urls)).session(RATE, **SESSION_OPTIONS[option_index]) as session:
            for _ in range(self.random.randint(1, 4)):
                cancel_after = self.random.choice([math.inf, math.inf, self.random.randint(1, 25)])
                live = self.random.random() < 0.7
                await self.check_utterance(
                    session, option_index, self.random.randrange(2), live=live, cancel_after=cancel_after
                )

    async def read_slowly(self):
        """On the Unix socket, whose buffer is small enough to fill."""
        async with AsyncClient(self.urls[0]).session(RATE, **SESSION_OPTIONS[-1]) as session:
            await self.check_utterance(session, len(SESSION_OPTIONS) - 1, len(SENTENCES) - 1, pause_s=0.5)
        self.counts["slow readers"] += 1

    async def run_faulty_client(self):
        audio = {"type": "audio", "data": SENTENCES[-1].tobytes()}
        kind, messages, linger_s = self.random.choice(
            [
                ("never read", [START, audio, {"type": "flush"}], 12),
                ("vanished", [START, {"type": "audio", "data": audio["data"][:9999]}], 0),
                ("sent garbage", [START, self.random.randbytes(100)], 1),
                ("said nothing", [], 6),
            ]
        )
        with suppress(ConnectionError), closing((client := RawClient(self.urls[0])).socket):
            await asyncio.to_thread(client.send, *messages)
            await asyncio.sleep(linger_s)
        self.counts[f"clients that {kind}"] += 1
        await asyncio.sleep(1)

    async def repeat_client(self, client, deadline):
        while time.monotonic() < deadline:
            with self.tolerate_worker_kills():
                await client()

    async def run_round(self):
        deadline = time.monotonic() + ROUND_S
        clients = [self.read_slowly, self.run_faulty_client, *[self.run_session] * STREAM_CLIENT_COUNT]
        await asyncio.gather(*(self.repeat_client(client, deadline) for client in clients))

    async def kill_worker_later(self, worker):
        await asyncio.sleep(self.random.uniform(1, ROUND_S - 10))
        self.killed_at = time.monotonic()
        worker.kill()
        self.counts["workers killed"] += 1

    async def stream_until(self, session, done):
        """One utterance that lasts as long as the whole run."""
        sent = frame_count = 0

        async def audio():
            nonlocal sent
            while not done.is_set():
                async for block in yield_in_real_time(SENTENCES[0]):
                    sent += len(block)
                    yield block

        async for track in session.utterance(audio()):
            assert np.array_equal(track.seq, frame_count + np.arange(len(track)))
            frame_count += len(track)
        assert frame_count == sent * 100 // RATE
        self.counts["frames of the longest stream"] = frame_count


def list_workers(listener):
    return [child for child in listener.children() if "spawn_main" in " ".join(child.cmdline())]


async def run(urls, listener, minutes):
    """Return the MB and open files of the listener and of the worker that is never killed, after each round."""
    load, done, rows = LoadGenerator(urls), asyncio.Event(), []
    await load.record_expected_frames()
    start_time, deadline = time.monotonic(), math.inf
    async with AsyncClient(urls[1]).session(RATE) as session, asyncio.TaskGroup() as tasks:
        tasks.create_task(load.stream_until(session, done))
        (persistent_worker,) = (worker for worker in list_workers(listener) if worker.net_connections("tcp"))
        while time.monotonic() < deadline:
            if len(rows) == WARM_UP_ROUNDS:
                deadline = time.monotonic() + 60 * minutes
            if len(rows) % ROUNDS_PER_KILL == 1:
                (other,) = (worker for worker in list_workers(listener) if worker != persistent_worker)
                tasks.create_task(load.kill_worker_later(other))
            await load.run_round()
            await asyncio.sleep(3)  # for the last connections to close
            rows.append(
                [(process.memory_info().rss / 2**20, process.num_fds()) for process in (listener, persistent_worker)]
            )
            usage = "listener {:.1f} MB, {} files; worker {:.1f} MB, {} files".format(*rows[-1][0], *rows[-1][1])
            print(f"{(time.monotonic() - start_time) / 60:5.1f} min: {usage}", flush=True)
        done.set()
    print(*(f"{count:9d} {event}" for event, count in sorted(load.counts.items())), sep="\n")
    return np.array(rows)


def main(minutes):
    os.environ[TOKEN_VARIABLE] = secrets.token_hex()
    with tempfile.TemporaryDirectory() as directory:
        addresses = [f"unix://{directory}/socket", "tcp://127.0.0.1:0", "ws://127.0.0.1:0"]
        listen = [word for address in addresses for word in ("--listen", address)]
        with closing(ServerProcess(["--workers", 2, "--max-load", "inf", *listen])) as server:
            log = []
            threading.Thread(target=log.extend, args=[server.process.stderr], daemon=True).start()
            rows = asyncio.run(run(server.urls, psutil.Process(server.process.pid), minutes))
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(30) == 0
    errors = [line for line in log if b"Traceback" in line or (b" error " in line and b" died " not in line)]
    assert not errors, errors
    grown_mb, grown_files = (rows[-1] - rows[:WARM_UP_ROUNDS].max(axis=0)).max(axis=0)
    print(f"Growth after round {WARM_UP_ROUNDS} of {len(rows)}: {grown_mb:.1f} MB and {grown_files:.0f} open files.")
    assert grown_mb <= MAX_GROWTH_MB
    assert grown_files <= 0


if __name__ == "__main__":
    main(float(sys.argv[1]))
