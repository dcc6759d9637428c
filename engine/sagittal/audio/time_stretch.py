"""Pitch-preserving time stretching with FFmpeg's `atempo` filter."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError

MIN_SPEED, MAX_SPEED = 0.1, 2.0
MAX_WINDOW_S = 0.048  # the filter moves sound by up to half its window
WINDOWS_PER_SECOND = 24
FILTER_BUFFER_S = 0.25


def slowed(blocks: Iterable[Array], sample_rate: int, speed: float) -> Iterator[Array]:
    """Time-stretch mono `blocks` at `sample_rate` to `speed` (0.5 is half speed), preserving pitch. Yields float32.

    Input time t maps to t / `speed`, and the output is exactly 1 / `speed` times as long.
    """
    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise SagittalError(f"speed must be from {MIN_SPEED:g} to {MAX_SPEED:g}, got {speed:g}")
    floats = (np.ascontiguousarray(block, np.float32) for block in blocks if len(block))
    return floats if speed == 1 else _stretch_blocks(floats, sample_rate, speed)


def _stretch_blocks(blocks: Iterator[Array], sample_rate: int, speed: float) -> Iterator[Array]:
    import av.filter

    passes = max(math.ceil(-math.log2(speed)), 1)  # one pass can halve the speed at most
    # The filter's window cannot be set, but is derived from the declared sample rate.
    window = 2 ** int(math.log2(MAX_WINDOW_S * sample_rate))
    nominal_rate = WINDOWS_PER_SECOND * window
    graph = av.filter.Graph()
    source = graph.add("abuffer", f"sample_rate={nominal_rate}:sample_fmt=flt:channel_layout=mono")
    tempos = [graph.add("atempo", str(speed ** (1 / passes))) for _ in range(passes)]
    graph.link_nodes(source, *tempos, graph.add("abuffersink")).configure()
    lead = np.zeros(max(round(_estimate_lead_s(window / sample_rate, speed) * sample_rate), 1), np.float32)
    tail = np.zeros(round(FILTER_BUFFER_S * sample_rate), np.float32)
    input_count = output_count = 0
    for block in chain([lead], blocks, [tail]):
        if block is not lead and block is not tail:
            input_count += len(block)
        frame = av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
        frame.sample_rate = nominal_rate
        graph.push(frame)
        if block is tail:
            graph.push(None)
        with suppress(BlockingIOError, EOFError):  # no more output is available
            while True:
                samples = graph.pull().to_ndarray()[0]  # type: ignore[union-attr]
                if block is tail:
                    samples = samples[: max(round(input_count / speed) - output_count, 0)]
                output_count += len(samples)
                yield samples


def _estimate_lead_s(window_s: float, speed: float) -> float:
    """Return how early the filter's output is, in input seconds: a linear fit to its lead on read speech."""
    return 0.42 * (window_s - 0.012) * (1 - speed)
