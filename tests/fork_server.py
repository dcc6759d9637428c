"""Runs each `sagittal` command in a fork of one process, since the imports cost more than most commands."""

import atexit
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

PRELOADED_MODULES = ("sagittal_tools.cli", "av", "matplotlib.figure", "numba", "scipy.io", "scipy.signal")
_lock = threading.Lock()


def run_forked(arguments, cwd=".", text=True, timeout=280):
    """Like `subprocess.run` with `capture_output`. After `timeout` seconds, SIGALRM kills the command."""
    with _lock, tempfile.TemporaryDirectory() as directory:
        server, paths = _start_server(), [Path(directory, name) for name in ("stdout", "stderr")]
        request = [arguments, str(Path(cwd).absolute()), dict(os.environ), list(map(str, paths)), timeout]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        outputs = [path.read_text() if text else path.read_bytes() for path in paths]
    return subprocess.CompletedProcess(arguments, status, *outputs)


@cache
def _start_server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate)
    return server


def _serve_requests():
    from sagittal_tools.__main__ import main

    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        sys.argv, cwd, environment, output_paths, timeout = json.loads(line)
        if pid := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
            continue
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        for descriptor, path in enumerate([os.devnull, *output_paths]):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
        signal.alarm(timeout)
        main()


if __name__ == "__main__":
    _serve_requests()
