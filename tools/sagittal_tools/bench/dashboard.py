"""The dashboard in a real pseudo-terminal, with its frames counted."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import psutil

from .processes import BenchRow, BenchServer

COLUMNS, ROWS = 120, 40
WARM_UP_S = 3


def measure_dashboard(server: BenchServer, seconds: float) -> BenchRow:
    import pty
    import termios

    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (ROWS, COLUMNS))
    environment = {key: value for key, value in os.environ.items() if key not in ("NO_COLOR", "COLUMNS", "LINES")}
    environment |= {"SAGITTAL_TOKEN": server.token, "TERM": "xterm-256color", "COLORTERM": "truecolor"}
    with tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            server.url,
            str(seconds),
            result := str(Path(directory, "result")),
        ]
        with subprocess.Popen(command, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env=environment):
            os.close(slave_fd)
            with suppress(OSError):  # Linux raises EIO when the slave is closed
                while os.read(master_fd, 1 << 16):
                    pass
        os.close(master_fd)
        return dict(json.loads(Path(result).read_text()))


def _run_dashboard(url: str, seconds: float, result: Path) -> None:
    from sagittal.live import AsyncClient
    from sagittal_tui import Dashboard

    class CountingDashboard(Dashboard):
        CSS_PATH = str(files("sagittal_tui") / Dashboard.CSS_PATH)

        def on_mount(self) -> None:
            self.samples: list[tuple[float, float, int, int]] = []
            for delay in (0, seconds / 2, seconds):
                self.set_timer(WARM_UP_S + delay, self.record_sample)

        def record_sample(self) -> None:
            self.samples.append(
                (
                    time.monotonic(),
                    time.process_time(),
                    self.panels.tract.draw_count,
                    psutil.Process().memory_info().rss,
                )
            )
            if len(self.samples) == 3:
                self.exit()

    app = CountingDashboard(AsyncClient(url))
    app.run()
    clock, cpu, draws = (app.samples[-1][index] - app.samples[0][index] for index in range(3))
    row = {"frames a second": round(draws / clock, 1), "CPU": round(cpu / clock, 2), "dropped": app.view.dropped}
    result.write_text(
        json.dumps(row | {"MB half-way": app.samples[1][3] >> 20, "MB at the end": app.samples[2][3] >> 20})
    )


if __name__ == "__main__":
    _run_dashboard(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
