"""Integrity checks on Ogg pages, since FFmpeg skips a damaged page without an error."""

import mmap
import zlib

CAPTURE_PATTERN = b"OggS\0"
FIRST_PAGE = CAPTURE_PATTERN + b"\2"
HEADER_SIZE = 27  # its last byte counts the segment lengths that follow
BIT_REVERSAL = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def is_last_page_truncated(data: mmap.mmap) -> bool:
    return _find_page_end(data, max(data.rfind(CAPTURE_PATTERN), 0)) > len(data)


def has_damaged_page(data: mmap.mmap) -> bool:
    """Return whether any page fails its CRC, or other bytes lie between two pages."""
    offset = data.find(CAPTURE_PATTERN)
    while data.find(CAPTURE_PATTERN, offset) >= 0:
        page = data[offset : _find_page_end(data, offset)]
        # Ogg's CRC-32 is zlib's with the bit order reversed and without the inversions. It is stored at byte 22.
        crc = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(BIT_REVERSAL), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if not page.startswith(CAPTURE_PATTERN) or crc.to_bytes(4, "big").translate(BIT_REVERSAL) != page[22:26]:
            return True
        offset += len(page)
    return False


def _find_page_end(data: mmap.mmap, offset: int) -> int:
    table_start = offset + HEADER_SIZE
    table_end = table_start + sum(data[table_start - 1 : table_start])
    return table_end + sum(data[table_start:table_end])
