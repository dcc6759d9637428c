"""Edinburgh Speech Tools' Track files, and MOCHA's `.ema`, which is a Track with known columns."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from sagittal import Array, Format, RawTrack, SagittalError

MAGIC, HEADER_END = b"EST_File", b"EST_Header_End"
MOCHA_COLUMNS = "ui_x li_x ul_x ll_x tt_x ui_y li_y ul_y ll_y tt_y tb_x td_x v_x **** bn_x tb_y td_y v_y **** bn_y"
MOCHA_SENSORS = ("ul", "ll", "td", "tb", "tt", "li", "v")


class EstTrack(Format):
    """EST Track, binary or text."""

    name = "est"
    suffixes: ClassVar[tuple[str, ...]] = (".ema", ".est", ".bin", ".trk")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return _read_prefix(path).startswith(MAGIC)

    def read_track(self, path: Path) -> RawTrack:
        head, terminator, body = path.read_bytes().partition(HEADER_END)
        if not terminator or not head.startswith(MAGIC):
            raise SagittalError("the file has no EST header")
        lines = (line.split(None, 1) for line in head.decode("latin-1").splitlines())
        header = {parts[0]: parts[1].strip() for parts in lines if len(parts) == 2}
        frame_count, channel_count = int(header["NumFrames"]), int(header["NumChannels"])
        body, aux_count = body.partition(b"\n")[2], 0
        cells: Array
        if header.get("DataType") == "binary":
            cells = np.frombuffer(body[: len(body) // 4 * 4], ">f4" if header.get("ByteOrder") == "10" else "<f4")
        else:  # auxiliary channels may hold any text
            cells, aux_count = np.array(body.split(), object), int(header.get("NumAuxChannels", 0))
        # Speech Tools writes the flags whenever the key is present; other writers omit them if its value is false.
        declares_no_breaks = header.get("BreaksPresent", "").lower() in ("false", "0")
        fits_without_flags = len(cells) == frame_count * (1 + channel_count + aux_count)
        has_breaks = "BreaksPresent" in header and not (declares_no_breaks and fits_without_flags)
        width = 1 + has_breaks + channel_count + aux_count
        if frame_count < 1 or channel_count < 1 or len(cells) != frame_count * width:
            raise SagittalError(
                f"the header declares {frame_count} frames of {width} values, but the file has {len(cells)} values"
            )
        names = [header.get(f"Channel_{index}", f"column{index + 1}") for index in range(channel_count)]
        table = cells.reshape(frame_count, width)[:, : width - aux_count].astype(float)
        return _make_raw_track(names, table, has_breaks)


class Mocha(EstTrack):
    """MOCHA's `.ema`, as published or as text without a header."""

    name = "mocha"
    suffixes = (".ema",)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        prefix = _read_prefix(path)
        if prefix.startswith(MAGIC):
            return all(name.encode() in prefix for name in MOCHA_COLUMNS.split() if name != "****")
        return len(prefix.strip().partition(b"\n")[0].split()) == 2 + len(MOCHA_COLUMNS.split())

    def read_track(self, path: Path) -> RawTrack:
        if EstTrack.recognises(path):
            raw = super().read_track(path)
        else:
            raw = _make_raw_track(MOCHA_COLUMNS.split(), np.loadtxt(path, ndmin=2), has_breaks=True)
        return replace(raw, unit="0.01mm", forward="-x", up="y", sensors={name: name for name in MOCHA_SENSORS})


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2048)


def _make_raw_track(names: list[str], table: Array, has_breaks: bool) -> RawTrack:
    """Convert `table`, whose columns are the time, a validity flag if `has_breaks`, and the channels `names`."""
    values = table[:, 1 + has_breaks : 1 + has_breaks + len(names)].astype(float)
    if has_breaks:
        values[table[:, 1] == 0] = np.nan
    return RawTrack(names, values, table[:, 0].astype(float).round(6))
