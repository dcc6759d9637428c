"""`sagittal monitor` in a real terminal."""

import os
import pty
import select
import signal
import subprocess
import termios
from contextlib import contextmanager

import psutil
import pytest
from support import SAGITTAL, wait_until

from sagittal_tui import Preferences

pytestmark = pytest.mark.slow


class Terminal:
    def __init__(self, directory):
        self.master_fd, self.slave_fd = pty.openpty()
        termios.tcsetwinsize(self.slave_fd, (24, 100))
        self.modes, self.output = termios.tcgetattr(self.slave_fd), bytearray()
        for settings in (".config", "Library/Application Support"):
            Preferences.load(directory / settings / "sagittal" / "dashboard.json").update_fields(muted=True)

    def has_output(self, text):
        while select.select([self.master_fd], [], [], 0)[0]:
            self.output.extend(os.read(self.master_fd, 1 << 16))
        return text.encode() in self.output

    @contextmanager
    def run_monitor(self, *arguments, stdin=None):
        streams = {"stdin": stdin or self.slave_fd, "stdout": self.slave_fd, "stderr": self.slave_fd}
        command = [SAGITTAL, "monitor", *map(str, arguments)]
        with subprocess.Popen(command, env=os.environ | {"TERM": "xterm-256color"}, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def wait_for_exit(self, process):
        wait_until(lambda: self.has_output("\x1b[?1049l") and process.poll() is not None)
        assert process.returncode == 0
        assert termios.tcgetattr(self.slave_fd) == self.modes


@pytest.fixture
def terminal(tmp_path):
    yield (instance := Terminal(tmp_path))
    os.close(instance.master_fd)
    os.close(instance.slave_fd)


def test_monitor_plays_a_file_and_restores_the_terminal(terminal):
    with terminal.run_monitor("demo") as process:
        wait_until(lambda: terminal.has_output("Lip opening") and terminal.has_output("muted"), 60)
        assert not psutil.Process(process.pid).children()
        os.write(terminal.master_fd, b"q")
        terminal.wait_for_exit(process)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_the_engine_exits_with_the_dashboard(terminal, tmp_path, signal_number):
    with terminal.run_monitor("demo", "--sink", f"record://{tmp_path}") as process:
        wait_until(lambda: terminal.has_output("Lip opening") and terminal.has_output("live"), 60)
        (engine,) = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        if signal_number == signal.SIGTERM:
            terminal.wait_for_exit(process)
        wait_until(lambda: not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE)


def test_audio_comes_from_a_pipe_and_keys_from_the_terminal(terminal, speech_file):
    with (
        subprocess.Popen(["cat", speech_file], stdout=subprocess.PIPE) as pipe,
        terminal.run_monitor("-", stdin=pipe.stdout) as process,
    ):
        wait_until(lambda: terminal.has_output("Lip opening") and terminal.has_output("THE AUDIO HAS ENDED"), 60)
        termios.tcsetattr(terminal.slave_fd, termios.TCSANOW, terminal.modes)  # as ffmpeg does when it ends
        wait_until(lambda: terminal.has_output("") and not termios.tcgetattr(terminal.slave_fd)[3] & termios.ICANON)
        os.write(terminal.master_fd, b"\x1b[H")
        wait_until(lambda: terminal.has_output("PAUSED 0:00.00"))
        os.write(terminal.master_fd, b"q")
        terminal.wait_for_exit(process)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.wav"], "missing.wav: no such file"),
        (["demo", "mic"], "a comparison takes two files"),
        (["demo", "--lookahead", "1"], "too short"),
        (["-"], "no audio is piped in"),
    ],
)
def test_a_usage_error_is_one_line_before_drawing(terminal, arguments, message):
    with terminal.run_monitor(*arguments) as process:
        assert process.wait(60) == 1
        assert terminal.has_output(message)
        assert terminal.output.count(b"\n") == 1
