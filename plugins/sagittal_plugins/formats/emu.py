"""The files of an EMU database: sensor positions in SSFF, and labels in `_annot.json`."""

import glob
import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sagittal import Array, Format, Label, RawTrack, SagittalError, interpolate_frames, read_text

from .tiers import TierOptions, Tiers, select_phone_tier

MAGIC = b"SSFF -- (c) SHLRC"
HEADER_END = re.compile(rb"^-{17}\r?\n", re.MULTILINE)
MAX_HEADER_BYTES = 8192
COLUMN = re.compile(r"^Column\s+(\S+)\s+(\w+)\s+(\d+)", re.MULTILINE)
POSITION_COLUMN = re.compile(r"(.+?)_(?:pos_?)?([xyz])", re.IGNORECASE)
NUMBER_TYPES = {"CHAR": "i1", "BYTE": "u1", "SHORT": "i2", "LONG": "i4", "FLOAT": "f4", "DOUBLE": "f8"}
SENSOR_PATTERNS = {
    "ul": "ul|u(pper)?_?lip",
    "ll": "ll|l(ower)?_?lip",
    "li": "li|jw|ja|jaw",
    "tt": "tt|t_?tip",
    "tm": "tm|t_?mid",
    "tb": "tb|t_?body",
    "td": "td|t_?dorsum|t_?back",
    "v": "v|vel|velum",
}
LIP_DISTANCE_RANGE_MM = (8, 60)


class Ssff(Format):
    """Sensor positions in SSFF. The files of one stem form one track, since EMU often has a file for each sensor."""

    name = "ssff"
    suffixes = ()
    any_suffix = True

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Return whether `path` is SSFF with positions, and not with formants or pitch."""
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    prefix = file.read(MAX_HEADER_BYTES)
                columns = COLUMN.findall(prefix.decode("latin-1")) if prefix.startswith(MAGIC) else []
                return any(POSITION_COLUMN.fullmatch(name) for name, _, _ in columns)
        return False

    def read_track(self, path: Path) -> RawTrack:
        times, columns = _read_ssff(path)
        for sibling in sorted(path.parent.glob(f"{glob.escape(path.stem)}.*")):
            if sibling != path and sibling.stem == path.stem and self.recognises(sibling):
                columns = _resample_columns(times, *_read_ssff(sibling)) | columns
        names = sorted(columns)  # so that sensor numbers do not depend on which file was named
        raw = RawTrack(names, np.column_stack([columns[name] for name in names]), times)
        return _infer_geometry(replace(raw, sensors=_map_sensors(raw.own_sensors())))


def _read_ssff(path: Path) -> tuple[Array, dict[str, Array]]:
    """Return the sample times and the columns. Positions are named `SENSOR_AXIS`."""
    data = path.read_bytes()
    if not data.startswith(MAGIC) or not (header_end := HEADER_END.search(data)):
        raise SagittalError(f"{path.name} has no complete SSFF header")
    header, body = data[: header_end.start()].decode("latin-1"), data[header_end.end() :]
    fields = dict(re.findall(r"^(\w+)[ \t]+(\S+)", header, re.MULTILINE))
    start_time, rate = float(fields["Start_Time"]), float(fields["Record_Freq"])
    if not (np.isfinite(start_time) and 0 < rate < np.inf):
        raise SagittalError(f"{path.name} has an invalid Start_Time ({start_time:g}) or Record_Freq ({rate:g})")
    byte_order = ">" if fields["Machine"] == "SPARC" else "<"
    record = np.dtype(
        [(name, byte_order + NUMBER_TYPES[kind], (int(width),)) for name, kind, width in COLUMN.findall(header)]
    )
    if not body or len(body) % record.itemsize:
        raise SagittalError(
            f"{len(body)} bytes in {path.name} are not whole samples of {record.itemsize} bytes; it may be truncated"
        )
    samples = np.frombuffer(body, record)
    columns = {}
    for name in record.names or ():
        match = POSITION_COLUMN.fullmatch(name)
        for index, column in enumerate(samples[name].T.astype(float)):
            suffix = str(index + 1) if samples[name].shape[1] > 1 else ""
            columns[(f"{match[1]}_{match[2].lower()}" if match else name) + suffix] = column
    is_padding = ~np.any(list(columns.values()), axis=0)  # a row of zeros fills the track to the audio's length
    columns = {name: np.where(is_padding, np.nan, column) for name, column in columns.items()}
    return start_time + np.arange(len(samples)) / rate, columns


def _resample_columns(times: Array, source_times: Array, columns: dict[str, Array]) -> dict[str, Array]:
    """Sample `columns` at `times`, with NaN outside `source_times`."""
    if np.array_equal(times, source_times):
        return columns
    is_covered = (times >= source_times[0] - 1e-6) & (times <= source_times[-1] + 1e-6)
    return {
        name: np.where(is_covered, interpolate_frames(times, source_times, column), np.nan)
        for name, column in columns.items()
    }


def _map_sensors(file_sensors: list[str]) -> dict[str, str]:
    sensors = {
        sensor: name
        for sensor, pattern in SENSOR_PATTERNS.items()
        for name in file_sensors
        if re.fullmatch(pattern, name, re.IGNORECASE)
    }
    if "tm" in sensors and not {"tb", "td"} <= sensors.keys():  # the order is tip, mid, body
        sensors = {{"tm": "tb", "tb": "td"}.get(sensor, sensor): name for sensor, name in sensors.items()}
    return sensors


def _infer_geometry(raw: RawTrack) -> RawTrack:
    """Add the axes and the unit, which SSFF does not store, where the lips and the tongue show them clearly."""
    tongue = next((sensor for sensor in ("td", "tb", "tt") if sensor in raw.sensors), "")
    if not {"ul", "ll", tongue} <= raw.sensors.keys():
        return raw
    names = [raw.sensors[sensor] for sensor in ("ul", "ll", tongue)]
    axes = [axis for axis in "xyz" if all(f"{name}_{axis}" in raw.names for name in names)]
    if len(axes) < 2:
        return raw
    upper_lip, lower_lip, tongue_position = (
        np.array([np.nanmedian(raw.read_column(f"{name}_{axis}", None)) for axis in axes]) for name in names
    )

    def find_axis(direction: Array) -> str:
        index = int(abs(direction).argmax())
        is_dominant = abs(direction[index]) > 0.8 * np.linalg.norm(direction)
        return ("-" if direction[index] < 0 else "") + axes[index] if is_dominant else ""

    is_in_mm = LIP_DISTANCE_RANGE_MM[0] < np.linalg.norm(upper_lip - lower_lip) < LIP_DISTANCE_RANGE_MM[1]
    forward, up = find_axis((upper_lip + lower_lip) / 2 - tongue_position), find_axis(upper_lip - lower_lip)
    return replace(raw, forward=forward, up=up, unit="mm" if is_in_mm else None)


class EmuAnnotation(Format):
    """EMU's `_annot.json`. Each attribute of each level is a tier."""

    name = "emu"
    suffixes = ("_annot.json",)
    Options = TierOptions
    options: TierOptions

    def read_labels(self, path: Path) -> list[Label]:
        annotation = json.loads(read_text(path))
        tiers = _convert_levels(annotation)
        if not self.options.tier:  # a level of phonemes without times often lies above the segments
            segment_levels = [level["name"] for level in annotation["levels"] if level["type"] == "SEGMENT"]
            tiers = {name: labels for name, labels in tiers.items() if name in segment_levels}
        return select_phone_tier(tiers, self.options.tier) if tiers or self.options.tier else []

    def read_tiers(self, path: Path) -> Tiers:
        return _convert_levels(json.loads(read_text(path)))


def _convert_levels(annotation: dict[str, Any]) -> Tiers:
    """Convert the levels to tiers. An item without times spans the segments that it dominates."""
    items = {item["id"]: item for level in annotation["levels"] for item in level["items"]}
    if len(items) < sum(len(level["items"]) for level in annotation["levels"]):
        raise SagittalError("two items have the same id")
    children: dict[int, list[int]] = {}
    for link in annotation.get("links", ()):
        children.setdefault(link["fromID"], []).append(link["toID"])

    @cache  # an item may have several parents
    def find_edges(item_id: int) -> set[int]:
        if "sampleStart" in (item := items[item_id]):
            return {item["sampleStart"], item["sampleStart"] + item["sampleDur"]}
        return {edge for child in children.get(item_id, ()) for edge in find_edges(child)}

    tiers: Tiers = {}
    if not (isinstance(rate := annotation["sampleRate"], int | float) and 0 < rate < np.inf):
        raise SagittalError(f"sampleRate must be a positive number, got {rate!r}")
    starts = {item["sampleStart"] for item in items.values() if "sampleStart" in item}
    for level in annotation["levels"]:
        for item in level["items"]:
            if edges := [item["samplePoint"]] if "samplePoint" in item else find_edges(item["id"]):
                start, end = min(edges), max(edges)
                if "samplePoint" not in item and end not in starts:
                    end += 1  # in emuR, but not in older files, `sampleDur` is one less than the sample count
                for label in item["labels"]:
                    tiers.setdefault(label["name"], []).append(Label(start / rate, end / rate, label["value"]))
    return {name: sorted(labels) for name, labels in tiers.items()}
