"""Lab Streaming Layer."""

import time
from typing import Any

import numpy as np

import sagittal
from sagittal import FRAME_RATE, SagittalError, Sink, Track

DRAIN_DELAY_S = 0.3


class Lsl(Sink):
    """`lsl://NAME` is an outlet with the channels and every numeric column, stamped with the time of the sound."""

    name = "lsl"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        try:
            self._pylsl = sagittal.require("pylsl", "lsl", "the lsl sink")
        except RuntimeError as error:  # pylsl is installed without its native library
            raise SagittalError(
                "the lsl sink needs the library liblsl, which pylsl could not load; install it with "
                "`conda install -c conda-forge liblsl`, or set PYLSL_LIB to the file from a release of sccn/liblsl"
            ) from error
        self._stream_name = url.partition("://")[2] or "Sagittal"
        self._outlet: Any = None
        self._labels: list[str] = []
        self._lsl_start_time = 0.0

    def start(self, hello: dict[str, Any]) -> None:
        self.clock(hello["start_time"])

    def clock(self, start_time: float) -> None:
        self._lsl_start_time = start_time + self._measure_clock_offset()

    def _measure_clock_offset(self) -> float:
        """Return LSL time minus Unix time. A delay between the two readings lowers it, so take the maximum."""
        return float(max(self._pylsl.local_clock() - time.time() for _ in range(3)))

    def frames(self, track: Track) -> None:
        numeric = [name for name, column in track.extras.items() if column.ndim == 1 and column.dtype.kind in "fbiu"]
        if [*track.channels, *numeric] != self._labels:
            self._labels = [*track.channels, *numeric]
            name = self._stream_name
            info = self._pylsl.StreamInfo(name, "MoCap", len(self._labels), FRAME_RATE, "float32", f"sagittal-{name}")
            info.set_channel_labels(self._labels)
            info.set_channel_units(["millimeters"] * len(track.channels) + [""] * len(numeric))
            info.desc().append_child_value("origin", "estimated")
            self._outlet = self._pylsl.StreamOutlet(info)
        samples = np.column_stack([track[label] for label in self._labels]).astype(np.float32)
        self._outlet.push_chunk(samples, self._lsl_start_time + float(track.times[-1]))

    def close(self) -> None:
        if self._outlet and self._outlet.have_consumers():
            time.sleep(DRAIN_DELAY_S)  # a destroyed outlet drops its unsent samples
        self._outlet = None
