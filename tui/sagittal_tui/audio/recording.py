"""Recording an attempt from the microphone."""

import threading
import time
import wave
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np

import sagittal
from sagittal import Array, Gap, Notice, SagittalError, Source

MAX_ATTEMPT_S = 60


def record_attempt(microphone: Source, path: Path, stop_event: threading.Event) -> None:
    """Record `microphone` to `path` until `stop_event` is set, `MAX_ATTEMPT_S` passes or the device is lost."""
    blocks: list[Array] = []
    remaining_count = MAX_ATTEMPT_S * microphone.sample_rate
    for item in microphone.blocks():
        if isinstance(item, Notice):
            if item.text and not blocks:
                raise SagittalError(f"{microphone.description} delivers no audio")
        elif not isinstance(item, Gap):
            blocks.append(sagittal.as_floats(item, microphone.audio_channels)[:remaining_count])
            remaining_count -= len(blocks[-1])
        if blocks and (stop_event.is_set() or not remaining_count or (isinstance(item, Notice) and item.text)):
            break
    write_wav(path, blocks, microphone.sample_rate, microphone.audio_channels)


def write_wav(path: Path, blocks: Iterable[Array], sample_rate: int, audio_channels: int = 1) -> None:
    """Write `blocks` to `path` as 16-bit WAV, readable only by its owner because it is a voice recording."""
    with sagittal.replacing(path) as temporary_path:
        temporary_path.touch(0o600)
        with wave.open(str(temporary_path), "wb") as file:
            file.setparams((audio_channels, 2, sample_rate, 0, "NONE", ""))
            for block in blocks:
                file.writeframes(np.rint(block * 32768).clip(-32768, 32767).astype(np.int16).tobytes())


def make_timestamped_path(directory: Path, name: str, suffix: str) -> Path:
    """Return an unused path NAME-DATE-TIME[-NUMBER].SUFFIX in `directory`."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (directory / (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix) for number in count(1))
    return next(path for path in paths if not path.exists())
