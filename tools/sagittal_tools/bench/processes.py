"""Runs the command in a subprocess, and measures its time and memory."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from sagittal import SagittalError

from ..open_files import raise_open_file_limit

COMMAND = (sys.executable, "-P", "-m", "sagittal_tools")
MAX_STREAMS = 4096
NO_LIMIT_OPTIONS = ("--quiet", "--drain=0", "--max-load=inf", f"--max-connections={MAX_STREAMS}")
BenchRow = dict[str, Any]


def time_command(*arguments: object) -> BenchRow:
    """Run `sagittal` with `arguments`, and return its wall-clock time, CPU time (0 on Windows) and peak memory."""
    with tempfile.TemporaryFile("w+") as stderr_file:
        start_time, start_cpu, peak_rss = time.perf_counter(), _get_children_cpu_s(), 0
        process = psutil.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=stderr_file)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_rss = max(peak_rss, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            stderr_file.seek(0)
            raise SagittalError(f"`sagittal {arguments[0]}` failed: {stderr_file.read()[-300:]}")
        seconds = time.perf_counter() - start_time
        return {
            "seconds": round(seconds, 2),
            "CPU s": round(_get_children_cpu_s() - start_cpu, 2),
            "MB": peak_rss >> 20,
        }


def _get_children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


@dataclass(frozen=True)
class BenchServer:
    url: str
    token: str
    process: psutil.Process


@contextmanager
def start_server(*arguments: object) -> Iterator[BenchServer]:
    """Start a server on loopback. Where affinity is supported, it gets one core and this process gets the others."""
    token, this_process = secrets.token_hex(), psutil.Process()
    command = [*COMMAND, "serve", "--listen", "tcp://127.0.0.1:0", *NO_LIMIT_OPTIONS, *map(str, arguments)]
    raise_open_file_limit(MAX_STREAMS)
    cores = this_process.cpu_affinity() if hasattr(this_process, "cpu_affinity") else []
    try:
        if cores[1:]:
            this_process.cpu_affinity(cores[:1])
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | {"SAGITTAL_TOKEN": token}
        ) as server:
            try:
                if cores[1:]:
                    this_process.cpu_affinity(cores[1:])
                assert server.stderr is not None
                if not (line := server.stderr.readline()).startswith("Listening"):
                    raise SagittalError(f"the server did not start: {line}")
                yield BenchServer(line.split()[-1], token, psutil.Process(server.pid))
            finally:
                server.terminate()
    finally:
        if cores[1:]:
            this_process.cpu_affinity(cores)


def get_cpu_seconds(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))
