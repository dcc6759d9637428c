"""The empty chunks with which an AVI file delays or interrupts compressed audio. FFmpeg writes but ignores them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from mmap import mmap
from typing import Any


def find_empty_chunks(data: mmap, stream_index: int) -> list[int]:
    """Return the offset of each empty chunk of the audio stream `stream_index` in the AVI file `data`."""
    offsets, offset, audio_id = [], 0, b"%02dwb" % stream_index
    while any(header := data[offset : offset + 8]):
        size = int.from_bytes(header[4:], "little")
        if header[:4] == audio_id and not size:
            offsets.append(offset)
        offset += 12 if header[:4] in (b"RIFF", b"LIST") else 8 + size + size % 2
    return offsets


def delay_packets(packets: Iterable[Any], empty_chunk_offsets: list[int]) -> Iterator[Any]:
    """Add one tick to the timestamp of each of `packets` for every empty chunk that precedes it."""
    tick_count = 0
    for packet in packets:
        tick_count = max(tick_count, bisect_left(empty_chunk_offsets, packet.pos or 0))
        if packet.pts is not None:
            packet.pts = packet.dts = packet.pts + tick_count
        yield packet
