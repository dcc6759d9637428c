"""Headerless sample encodings: linear PCM, and G.711 mu-law and A-law."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError, unknown_name

ENCODINGS = {"s16le": 2, "s24le": 3, "s32le": 4, "f32le": 4, "f64le": 8, "u8": 1, "mulaw": 1, "alaw": 1}
"""The encodings of raw samples, by ffmpeg's names, mapped to their size in bytes."""


@dataclass(frozen=True)
class RawAudio:
    """The sample format of headerless audio.

    Args:
        sample_rate: In Hz.
        encoding: A key of `ENCODINGS`.
        audio_channels: The number of interleaved channels.
    """

    sample_rate: int
    encoding: str = "s16le"
    audio_channels: int = 1

    def __post_init__(self) -> None:
        if self.encoding not in ENCODINGS:
            raise unknown_name("encoding", self.encoding, ENCODINGS)
        if self.sample_rate < 1 or self.audio_channels < 1:
            raise SagittalError(
                f"sample_rate and audio_channels must be at least 1, got {self.sample_rate} and {self.audio_channels}"
            )

    @property
    def step(self) -> int:
        """The size in bytes of one sample of every channel."""
        return ENCODINGS[self.encoding] * self.audio_channels


def decode_pcm(data: bytes, encoding: str) -> Array:
    """Decode `data`, whole samples in `encoding` (see `ENCODINGS`), to a flat float32 array with full scale 1."""
    match encoding:
        case "f32le":
            return np.frombuffer(data, "<f4")
        case "f64le":
            with np.errstate(over="ignore", invalid="ignore"):
                return np.frombuffer(data, "<f8").astype(np.float32)
        case "s16le":
            return np.multiply(np.frombuffer(data, "<i2"), 2.0**-15, dtype=np.float32)
        case "s32le":
            return np.multiply(np.frombuffer(data, "<i4"), 2.0**-31, dtype=np.float32)
        case "s24le":  # each sample is read together with the byte before it, which the shift then drops
            wide: Array = np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=(3,))
            return np.multiply(wide >> 8, 2.0**-23, dtype=np.float32)
    return _build_decoding_table(encoding)[np.frombuffer(data, np.uint8)]


@cache
def _build_decoding_table(encoding: str) -> Array:
    """Return the sample value of each byte. A G.711 byte consists of a sign, an exponent and a mantissa."""
    codes = np.arange(256)
    if encoding == "u8":
        return ((codes - 128) / 128).astype(np.float32)
    bits = codes ^ (0xFF if encoding == "mulaw" else 0xD5)
    exponent, mantissa = (bits >> 4) & 7, bits & 15
    if encoding == "mulaw":
        magnitude = ((8 * mantissa + 132) << exponent) - 132
    else:
        magnitude = np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    return (np.where(bits & 0x80, -magnitude, magnitude) / 32768).astype(np.float32)
