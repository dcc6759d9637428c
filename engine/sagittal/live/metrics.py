"""A server's metrics, and their Prometheus format."""

import ctypes
from bisect import bisect_left
from itertools import accumulate
from typing import Any

import numpy as np

DELAY_BOUNDS_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.25, 1.0, np.inf)
ERROR_CODES = (
    "bad_message",
    "bad_order",
    "bad_request",
    "busy",
    "forbidden",
    "internal",
    "no_source",
    "not_reading",
    "source_failed",
    "stage_failed",
    "timeout",
    "too_large",
    "unauthorized",
)
GAUGES = {
    "workers": "Worker processes that are ready.",
    "connections": "Connections that were admitted and are open.",
    "streams": "Clients that are sending audio of their own.",
    "subscribers": "Clients that receive the server's own source.",
}
COUNTERS = {
    "connections_total": "Connections that were admitted.",
    "frames_total": "Frames that the models produced.",
    "dropped_frames_total": "Frames that a subscriber or a sink lost by falling behind, or that the source lost.",
    "worker_restarts_total": "Workers that died and were replaced.",
}
_ROW_DTYPE = np.dtype(
    [
        *((name, float) for name in (*GAUGES, *COUNTERS, "load", "sockets_closed", "delay_sum")),
        ("errors", float, len(ERROR_CODES)),
        ("delays", float, len(DELAY_BOUNDS_S)),
    ]
)


class ServerMetrics:
    """One row per worker in shared memory, so that any worker can report for all. Each writes only its own `row`."""

    def __init__(self, memory: ctypes.Array | None = None, worker: int = 0) -> None:
        self.rows = np.frombuffer(bytearray(_ROW_DTYPE.itemsize) if memory is None else memoryview(memory), _ROW_DTYPE)
        self.row = self.rows[worker]

    @staticmethod
    def allocate_shared_memory(worker_count: int) -> ctypes.Array:
        from multiprocessing.sharedctypes import RawArray

        return RawArray(ctypes.c_byte, worker_count * _ROW_DTYPE.itemsize)

    def get_total(self, name: str) -> Any:
        return self.rows[name].sum(axis=0)

    def count_error(self, code: str) -> None:
        self.row["errors"][ERROR_CODES.index(code)] += 1

    def count_delay(self, seconds: float, block_count: int) -> None:
        self.row["delays"][bisect_left(DELAY_BOUNDS_S, seconds)] += block_count
        self.row["delay_sum"] += seconds * block_count

    def reset_gauges(self) -> None:
        for name in (*GAUGES, "load", "sockets_closed"):
            self.row[name] = 0

    def format_prometheus(self) -> str:
        lines: list[str] = []

        def add_metric(name: str, metric_type: str, help_text: str, samples: dict[str, float]) -> None:
            lines.extend([f"# HELP sagittal_{name} {help_text}", f"# TYPE sagittal_{name} {metric_type}"])
            lines.extend(f"sagittal_{name}{suffix} {value:.15g}" for suffix, value in samples.items())

        for metric_type, help_texts in (("gauge", GAUGES), ("counter", COUNTERS)):
            for name, help_text in help_texts.items():
                add_metric(name, metric_type, help_text, {"": self.get_total(name)})
        loads = {f'{{worker="{worker}"}}': round(load, 3) for worker, load in enumerate(self.rows["load"])}
        add_metric(
            "load", "gauge", "The share of its core that a worker would use if all its streams sent audio.", loads
        )
        errors = {f'{{code="{code}"}}': count for code, count in zip(ERROR_CODES, self.get_total("errors"))}
        add_metric("errors_total", "counter", "Connections that were refused or ended with an error.", errors)
        counts = list(accumulate(self.get_total("delays")))
        bounds = [*map(str, DELAY_BOUNDS_S[:-1]), "+Inf"]
        delays = {f'_bucket{{le="{bound}"}}': count for bound, count in zip(bounds, counts)}
        delays |= {"_sum": self.get_total("delay_sum"), "_count": counts[-1]}
        add_metric("delay_seconds", "histogram", "From reading a live block of audio to writing its frames.", delays)
        return "\n".join(lines) + "\n"
