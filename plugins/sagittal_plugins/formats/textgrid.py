"""Praat's TextGrid in each form that Praat saves: long or short text, chronological text, and binary."""

import codecs
import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path

from sagittal import Destination, Format, Label, SagittalError

from .tiers import TierOptions, Tiers, format_tier_name, restore_origins, select_phone_tier

BINARY_MAGIC = b"ooBinaryFile\x08TextGrid"
INTERVAL_TIER = "IntervalTier"
POINT_TIER = "TextTier"
# Praat reads only numbers, quoted strings and <flags>. It ignores comments after `!` and all other words.
TOKEN = re.compile(r'"(?P<text>[^"]*(?:""[^"]*)*)"|(?P<number>[-+\d]\S*)|<(?P<flag>\w+)>|![^\n\r]*|(?P<open>")|\S+')
TRUNCATED_MESSAGE = "the TextGrid is truncated; save or copy it again"

# The tiers that describe the WAV file of a Praat export.
CHANNELS_TIER = "sagittal channels"
ORIGIN_TIER = "sagittal origin"
PROVENANCE_TIER = "sagittal provenance"
MISSING_TIER = "missing"
METADATA_TIERS = (CHANNELS_TIER, ORIGIN_TIER, PROVENANCE_TIER, MISSING_TIER)


class TextGrid(Format):
    """Praat's TextGrid."""

    name = "textgrid"
    suffixes = (".textgrid",)
    Options = TierOptions
    options: TierOptions

    def read_labels(self, path: Path) -> list[Label]:
        tiers = self.read_tiers(path)
        if CHANNELS_TIER in tiers and not self.options.tier:
            tiers = {name: labels for name, labels in tiers.items() if name not in METADATA_TIERS}
            if not tiers:
                return []
        return select_phone_tier(tiers, self.options.tier)

    def read_tiers(self, path: Path) -> Tiers:
        tiers = read_textgrid(path)
        is_export = CHANNELS_TIER in tiers or ORIGIN_TIER in tiers
        is_measured = any(label.phone == "measured" for label in tiers.get(ORIGIN_TIER, []))
        return restore_origins(tiers, is_estimate=is_export and not is_measured)

    def write_tiers(self, to: Destination, tiers: Mapping[str, Sequence[Label]]) -> None:
        named_tiers = {format_tier_name(name, labels): labels for name, labels in tiers.items()}
        if len(named_tiers) < len(tiers):
            raise SagittalError(f"{to.path}: two of the tiers {list(tiers)} have the same name and origin")
        write_textgrid(to.scratch, named_tiers)


class _TextParser:
    def __init__(self, data: bytes) -> None:
        self._text = _decode(data)
        self._tokens = (token for token in TOKEN.finditer(self._text) if token.lastgroup)
        self._next_token = next(self._tokens, None)
        self._position = 0

    def is_at_end(self) -> bool:
        return self._next_token is None

    def _read_token(self, kind: str) -> str:
        token = self._next_token
        self._next_token = next(self._tokens, None)
        if token is None or token.lastgroup == "open":
            raise SagittalError(TRUNCATED_MESSAGE)
        self._position = token.start()
        if token.lastgroup != kind:
            raise self.make_error(f"a {kind}", token[0])
        return token[kind]

    def make_error(self, expected: str, actual: object) -> SagittalError:
        line_number = self._text.count("\n", 0, self._position) + 1
        return SagittalError(f"line {line_number}: expected {expected}, got {str(actual)[:30]!r}")

    def read_string(self) -> str:
        return self._read_token("text").replace('""', '"')

    read_class_name = read_string

    def read_time(self) -> float:
        token = self._read_token("number")
        numerator, _, denominator = token.replace(",", ".").partition("/")
        try:
            return float(numerator) / float(denominator or 1)
        except (ValueError, ZeroDivisionError):
            raise self.make_error("a number", token) from None

    def read_count(self) -> int:
        value = self.read_time()
        if not value.is_integer() or value < 0:
            raise self.make_error("a count", value)
        return int(value)

    def read_flag(self) -> bool:
        return self._read_token("flag") == "exists"


def _decode(data: bytes) -> str:
    """Decode `data` as UTF-16 if it has that byte order mark, and otherwise as UTF-8."""
    is_utf_16 = data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
    try:
        return data.decode("utf-16" if is_utf_16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SagittalError(
            f"line {line_number}: byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}; "
            "correct that line, or save the TextGrid as UTF-8"
        ) from None


class _BinaryParser:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = len(BINARY_MAGIC)

    def _read_bytes(self, size: int) -> bytes:
        self._offset += size
        if self._offset > len(self._data):
            raise SagittalError(TRUNCATED_MESSAGE)
        return self._data[self._offset - size : self._offset]

    def read_string(self) -> str:
        length = int.from_bytes(self._read_bytes(2))
        if length != 0xFFFF:
            return self._read_bytes(length).decode("latin-1")
        code_units = bytearray()
        for _ in range(int.from_bytes(self._read_bytes(2))):  # the length counts a surrogate pair once
            code_units += self._read_bytes(2)
            if 0xD8 <= code_units[-2] <= 0xDB:
                code_units += self._read_bytes(2)
        return _decode(codecs.BOM_UTF16_BE + code_units)

    def read_class_name(self) -> str:
        return self._read_bytes(self._read_bytes(1)[0]).decode("latin-1")

    def read_time(self) -> float:
        return float(struct.unpack(">d", self._read_bytes(8))[0])

    def read_count(self) -> int:
        return int.from_bytes(self._read_bytes(4))

    def read_flag(self) -> bool:
        return self._read_bytes(1) != b"\0"


_Parser = _TextParser | _BinaryParser


def read_textgrid(path: Path) -> Tiers:
    """Return every tier of the file at `path` by name. A repeated name becomes `NAME_2`, `NAME_3` and so on."""
    data = path.read_bytes()
    if data.startswith(BINARY_MAGIC):
        parsed_tiers = _parse_sequential(_BinaryParser(data))
    else:
        parser = _TextParser(data)
        file_type = parser.read_string() if b'"' in data[:200] else ""
        if "chronological" in file_type:
            parsed_tiers = _parse_chronological(parser)
        elif file_type.startswith("ooTextFile") and parser.read_string().startswith("TextGrid"):
            parsed_tiers = _parse_sequential(parser)
        else:
            raise SagittalError("the file is not a TextGrid; save it from Praat as a text file")
    tiers: Tiers = {}
    for name, labels in parsed_tiers:
        candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
        unique_name = next(candidate for candidate in candidates if candidate not in tiers)
        tiers[unique_name] = sorted(labels, key=lambda label: label.start)
    return tiers


def _parse_sequential(parser: _Parser) -> Iterator[tuple[str, list[Label]]]:
    _parse_span(parser)
    for _ in range(parser.read_count() if parser.read_flag() else 0):
        tier_class, name = _parse_tier_header(parser)
        yield name, [_parse_label(parser, tier_class) for _ in range(parser.read_count())]


def _parse_chronological(parser: _TextParser) -> Iterator[tuple[str, list[Label]]]:
    _, end = _parse_span(parser)
    headers = [_parse_tier_header(parser) for _ in range(parser.read_count())]
    tiers: list[list[Label]] = [[] for _ in headers]
    while not parser.is_at_end():
        tier_number = parser.read_count()
        if not 1 <= tier_number <= len(headers):
            raise parser.make_error(f"a tier number in [1, {len(headers)}]", tier_number)
        tiers[tier_number - 1].append(_parse_label(parser, headers[tier_number - 1][0]))
    for (tier_class, name), labels in zip(headers, tiers):
        if tier_class == INTERVAL_TIER and not (labels and labels[-1].end >= end - 1e-6):  # this form has no counts
            raise SagittalError(TRUNCATED_MESSAGE)
        yield name, labels


def _parse_span(parser: _Parser) -> tuple[float, float]:
    return parser.read_time(), parser.read_time()


def _parse_tier_header(parser: _Parser) -> tuple[str, str]:
    tier_class = parser.read_class_name()
    name = parser.read_string()
    _parse_span(parser)
    if tier_class not in (INTERVAL_TIER, POINT_TIER):
        raise SagittalError(f"tier {name[:30]!r} has the unknown class {tier_class[:30]!r}")
    return tier_class, name


def _parse_label(parser: _Parser, tier_class: str) -> Label:
    start = parser.read_time()
    end = parser.read_time() if tier_class == INTERVAL_TIER else start
    text = parser.read_string().strip()
    if not -math.inf < start <= end < math.inf:
        raise SagittalError(f"{text[:30]!r} ends at {end:g}, before it starts at {start:g}")
    return Label(start, end, text)


def write_textgrid(path: Path, tiers: Mapping[str, Sequence[Label]]) -> None:
    """Write `tiers` to `path` in the long text form, spanning time 0 and every label."""
    all_labels = [label for labels in tiers.values() for label in labels]
    start = float(min([0, *(label.start for label in all_labels)]))
    end = float(max([0, *(label.end for label in all_labels)])) or 1.0
    span = [f"xmin = {start!r}", f"xmax = {end!r}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for tier_number, (name, labels) in enumerate(tiers.items(), 1):
        if labels and all(label.start == label.end for label in labels):
            tier_class, item_name = POINT_TIER, "points"
            items = [[f"number = {time!r}", f"mark = {_quote(text)}"] for time, text in _merge_points(labels)]
        else:
            tier_class, item_name = INTERVAL_TIER, "intervals"
            intervals = _fill_gaps(name, labels, start, end)
            items = [[f"xmin = {a!r}", f"xmax = {b!r}", f"text = {_quote(text)}"] for a, b, text in intervals]
        body = [f'class = "{tier_class}"', f"name = {_quote(name)}", *span, f"{item_name}: size = {len(items)}"]
        for item_number, item in enumerate(items, 1):
            body += [f"{item_name} [{item_number}]:", *_indent(item)]
        lines += _indent([f"item [{tier_number}]:", *_indent(body)])
    path.write_text("\n".join(lines) + "\n", "utf-8")


def _merge_points(labels: Iterable[Label]) -> Iterator[tuple[float, str]]:
    """Join the texts of simultaneous `labels`, since Praat allows one point per time."""
    for time, group in groupby(sorted(labels, key=lambda label: label.start), lambda label: label.start):
        yield float(time), " ".join(label.phone for label in group)


def _fill_gaps(tier_name: str, labels: Iterable[Label], start: float, end: float) -> Iterator[Label]:
    """Yield `labels` in order, with empty labels in between so that they cover `start` to `end`."""
    previous_end = start
    for label in sorted(Label(float(label.start), float(label.end), label.phone) for label in labels):
        if label.start < previous_end - 1e-9 or label.end <= max(label.start, previous_end):
            raise SagittalError(
                f"tier {tier_name!r}: {label.phone!r} at {label.start:g} s overlaps another label or has no duration"
            )
        if label.start > previous_end + 1e-9:
            yield Label(previous_end, label.start, "")
            previous_end = label.start
        yield label._replace(start=previous_end)
        previous_end = label.end
    if previous_end < end:
        yield Label(previous_end, end, "")


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
