"""The microphone, through PyAudio."""

import queue
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from sagittal import FRAME_RATE, SAMPLE_RATE, Array, Gap, Notice, SagittalError, Source

from .devices import (
    Device,
    find_reconnected,
    list_devices,
    list_inputs,
    open_portaudio,
    select_device,
    suppress_native_stderr,
)

FALLBACK_RATES = (48000, 44100, 32000, 8000)
MAX_DELAY_S = 0.25
BLOCK_TIMEOUT_S = 1.0
FIRST_BLOCK_TIMEOUT_S = 3.0
RETRY_INTERVAL_S = 0.3
INPUT_OVERFLOW = 2  # PortAudio's flag for samples that it had to discard
CLOCK_DRIFT = 0.001  # the fraction by which a device's clock may run slow without counting as delay


class Microphone(Source):
    """The default microphone, or `mic:NAME` or `mic:NUMBER`."""

    name = "mic"

    def __init__(self, argument: str) -> None:
        with open_portaudio() as audio:
            self._inputs = list_inputs(audio)
            self._device = device = select_device(self._inputs, argument)
            self.description = device.name
            self.audio_channels = min(device.audio_channels, 2)
            self._format = audio.get_format_from_width(2)
            rates = (
                rate
                for rate in (SAMPLE_RATE, device.sample_rate, *FALLBACK_RATES)
                if self._supports_rate(audio, device, rate)
            )
            self.sample_rate = next(rates, 0)
        if not self.sample_rate:
            raise SagittalError(
                f"{device.name}: the device is busy or supports no common sample rate; choose another with --device"
            )

    @classmethod
    def choices(cls) -> list[str]:
        return [f"mic:{device.name}" for device in list_devices()]

    def _supports_rate(self, audio: Any, device: Device, rate: int) -> bool:
        with suppress(ValueError), suppress_native_stderr():
            return bool(audio.is_format_supported(rate, device.index, self.audio_channels, self._format))
        return False

    def blocks(self) -> Iterator[Array | Gap | Notice]:
        """Yield audio. After a stall or disconnection, reopen the device, which discards its buffered audio."""
        previous_end = None
        while True:
            try:
                for block, end_time, is_contiguous in self._capture_blocks():
                    if not is_contiguous and previous_end is not None:
                        yield Notice("")
                        yield Gap(max(end_time - len(block) / self.sample_rate - previous_end, 0))
                    previous_end = end_time
                    yield block
            except (OSError, queue.Empty, SagittalError):
                yield Notice(f"{self.description} is disconnected; waiting for it")
                previous_end = previous_end or time.monotonic()
                time.sleep(RETRY_INTERVAL_S)

    def _capture_blocks(self) -> Iterator[tuple[Array, float, bool]]:
        """Yield (block, end time, whether it continues the previous block) until the delay exceeds `MAX_DELAY_S`."""
        block_queue: queue.Queue[tuple[bytes, bool, float]] = queue.Queue(2 * FRAME_RATE)

        def receive(data: bytes, count: int, times: dict[str, float], status: int) -> tuple[None, int]:
            capture_time = time.monotonic() - _get_capture_delay(times, count / self.sample_rate)
            with suppress(queue.Full):  # the reader is then late enough to reopen the device
                block_queue.put_nowait((data, bool(status & INPUT_OVERFLOW), capture_time))
            return None, 0

        with open_portaudio() as audio:
            device = find_reconnected(self._device, self._inputs, list_inputs(audio))
            with suppress_native_stderr():
                audio.open(
                    self.sample_rate,
                    self.audio_channels,
                    self._format,
                    input=True,
                    input_device_index=device.index,
                    frames_per_buffer=self.sample_rate // FRAME_RATE,
                    stream_callback=receive,
                )
            expected_time, is_first = np.inf, True
            while True:
                data, overflowed, capture_time = block_queue.get(
                    timeout=FIRST_BLOCK_TIMEOUT_S if is_first else BLOCK_TIMEOUT_S
                )
                block, now = np.frombuffer(data, np.int16).reshape(-1, self.audio_channels), time.monotonic()
                expected_time = min(expected_time + len(block) / self.sample_rate * (1 + CLOCK_DRIFT), now)
                if now - expected_time > MAX_DELAY_S:
                    return
                has_dropout = overflowed and now - expected_time > 1 / FRAME_RATE
                expected_time = now if has_dropout else expected_time
                self.latency = now - capture_time
                yield block / np.float32(32768), expected_time, not (is_first or has_dropout)
                is_first = False


def _get_capture_delay(times: dict[str, float], duration: float) -> float:
    """Return the seconds since a block's last sample was captured; 0 if the driver's `times` are absent or invalid."""
    delay = times["current_time"] - times["input_buffer_adc_time"] - duration
    return delay if 0 < delay < BLOCK_TIMEOUT_S and times["input_buffer_adc_time"] else 0.0
