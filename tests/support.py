import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import msgpack
import numpy as np
import pytest
from fork_server import run_forked

from sagittal.live import Address

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
STORED = ROOT / "tests/stored"
ALL_TESTS_REQUIRED = bool(os.environ.get("SAGITTAL_ALL_TESTS"))
POLL_INTERVAL = 0.03
SAGITTAL = str(Path(sys.executable).with_name("sagittal"))


def needs(*names):
    """Skips a test without these modules or programs, unless all tests must run, as in CI."""
    missing = [name for name in names if not (shutil.which(name) or find_spec(name.replace("-", "_")))]
    return pytest.mark.skipif(bool(missing) and not ALL_TESTS_REQUIRED, reason=f"needs {missing}")


def import_extra(name):
    """Import module `name`. Without it, skip the calling test module, unless all tests must run."""
    return import_module(name) if ALL_TESTS_REQUIRED else pytest.importorskip(name)


def _run_command(arguments, options):
    """Start a new interpreter only if `options` needs one, such as for `env` or `input`."""
    command = [SAGITTAL, *map(str, arguments)]
    if sys.platform == "linux" and options.keys() <= {"cwd", "text", "timeout"}:
        return run_forked(command, **options)
    return subprocess.run(command, capture_output=True, **{"text": True, "timeout": 280} | options)


def run(*arguments, status=0, **options):
    process = _run_command(arguments, options)
    assert process.returncode == status, process.stderr
    return process


def run_expecting_error(*arguments, **options):
    """Run the command, require exit status 1 or 2, and return its one line of standard error."""
    process = _run_command(arguments, options)
    assert process.returncode in (1, 2), process
    assert not process.stdout
    (line,) = process.stderr.splitlines()
    return line


def poll(condition, timeout):
    """Yield each result of `condition()`, and fail after `timeout` seconds. The caller sleeps between results."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        yield condition()
    pytest.fail(f"{condition} was still false after timeout={timeout} s")


def wait_until(condition, timeout=60):
    """Return the first true result of `condition()`."""
    for result in poll(condition, timeout):
        if result:
            return result
        time.sleep(POLL_INTERVAL)


async def wait_until_async(condition, timeout=60):
    """`wait_until` for a test whose event loop must keep running."""
    for result in poll(condition, timeout):
        if result:
            return result
        await asyncio.sleep(POLL_INTERVAL)


class ServerProcess:
    def __init__(self, arguments, **options):
        self.process = subprocess.Popen([SAGITTAL, "serve", *map(str, arguments)], stderr=subprocess.PIPE, **options)
        self.urls, self.stderr_text = [], ""
        while len(self.urls) < max(arguments.count("--listen"), 1):
            line = self.process.stderr.readline().decode()
            assert line, self.stderr_text
            self.stderr_text += line
            self.urls += line.split()[2:] if line.startswith("Listening") else []
        self.url = self.urls[0]

    def finish(self, signal=None):
        """Send `signal` if given, wait for the process to exit, and return its exit status."""
        if signal:
            self.process.send_signal(signal)
        self.stderr_text += self.process.stderr.read().decode()
        return self.process.wait(30)

    def close(self):
        with self.process:
            self.process.kill()


class PulseAudioServer:
    """A PulseAudio server with a null sink, whose socket is in `directory`."""

    def __init__(self, directory):
        self.socket = directory / "pulse.sock"
        self.start()

    def start(self):
        self.socket.unlink(missing_ok=True)
        modules = [f"module-native-protocol-unix socket={self.socket} auth-anonymous=1", "module-null-sink norewinds=1"]
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *(f"--load={m}" for m in modules)]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self.socket.exists)

    def stop(self):
        self.process.kill()
        self.process.wait()


class RawClient:
    """A protocol client that uses only a socket and msgpack, as docs/protocol.md describes."""

    def __init__(self, url, *messages):
        address = Address.parse(url)
        self.socket = socket.socket(socket.AF_UNIX if address.scheme == "unix" else socket.AF_INET)
        self.socket.settimeout(40)
        self.socket.connect(address.host if address.scheme == "unix" else (address.host, address.port))
        self.unpacker = msgpack.Unpacker()
        self.send(*messages)

    def send(self, *messages):
        for message in messages:
            self.socket.sendall(message if isinstance(message, bytes) else msgpack.packb(message))

    def __iter__(self):
        while True:
            yield from self.unpacker
            if not (data := self.socket.recv(1 << 16)):
                return
            self.unpacker.feed(data)

    def next(self, *kinds):
        return next(message for message in self if message["type"] in kinds)


def make_est_bytes(names, rows, order="<", frame_count=None):
    header = (
        f"EST_File Track\nDataType binary\nByteOrder {'01' if order == '<' else '10'}\n"
        f"NumFrames {frame_count or len(rows)}\n"
    )
    channels = "".join(f"Channel_{index} {name} \n" for index, name in enumerate(names))
    text = f"{header}NumChannels {len(names)}\nBreaksPresent true\n{channels}EST_Header_End\n"
    return text.encode() + np.array(rows, f"{order}f4").tobytes()


def make_carstens_samples(count, samples=24):
    values = np.random.default_rng(0).uniform(-50, 50, (count, 7)) + np.arange(samples)[:, None, None] / 100
    values[:, -1] = 0
    return values.astype("<f4")


def get_screen_text(app):
    layers = app.screen._compositor.render_strips()
    return "\n".join(strip.text for strip in layers)


async def wait_until_app(app, condition):
    """Wait until the screen of `app` shows the text `condition`, or until the function `condition` is true."""
    await wait_until_async(condition if callable(condition) else lambda: condition in get_screen_text(app))


def start_interruptible(*arguments):
    """Start the command with the default SIGINT handler, which a shell's background job does not inherit."""
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([SAGITTAL, *map(str, arguments)], stderr=subprocess.PIPE, preexec_fn=restore_sigint)
