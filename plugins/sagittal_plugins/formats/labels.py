"""Label files with one line per phone: those of MOCHA, HTK, Xwaves, TIMIT and USC-TIMIT."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from sagittal import (
    ALIGNED,
    AUDIO_SUFFIXES,
    GIVEN,
    MODEL_LABELLED,
    SILENCE,
    AudioFile,
    Destination,
    Format,
    Label,
    SagittalError,
    get_label_origin,
    is_recording,
    option,
    read_text,
)

from .text import COMMENT
from .tiers import TierOptions, Tiers, select_phone_tier

NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?")
PHONE_END = re.compile(r"(?<=.)[\s;,]")
ORIGIN_COMMENT = re.compile(rf'^"?# origin: ({ALIGNED}|{MODEL_LABELLED})\b', re.MULTILINE)
UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "htk": 1e7}
TIMIT_RATE = 16000
ARTICULOGRAPH_RATES = (250, 400, 500, 1250)
"""The sample rates at which a phone's duration in samples is also plausible in milliseconds."""
MAX_OVERLAP_S = 0.02
TRANS_TIERS = ("words", "sentences")


class LabOptions(TierOptions):
    unit: Literal["s", "ms", "us", "htk"] | None = option(None, "The times' unit: s, ms, us or htk (100 ns).")
    rate: float | None = option(None, "Instead of a unit: the times count samples or frames at this rate.", gt=0)


class _LabelRow(NamedTuple):
    start: float
    end: float
    texts: list[str]


class Lab(Format):
    """Lines of `start end phone`, or Xwaves' `end colour phone`. In `.trans`, the word and sentence may follow."""

    name = "lab"
    suffixes = (".lab", ".phn", ".trans")
    Options = LabOptions
    options: LabOptions

    def read_labels(self, path: Path) -> list[Label]:
        return select_phone_tier(self.read_tiers(path), self.options.tier)

    def read_tiers(self, path: Path) -> Tiers:
        text = read_text(path)
        lines = [line.strip() for line in text.splitlines()]
        rows = _parse_rows(lines)
        if _is_xwaves(rows, has_header="#" in lines):
            ends = [row.start for row in rows]
            rows = [_LabelRow(start, end, row.texts) for start, end, row in zip([0.0, *ends], ends, rows)]
        if rows[0].start == 0 > rows[0].end and rows[1:]:  # cut from a longer alignment, and wholly before this audio
            rows = rows[1:]
        for row in rows:
            if not -math.inf < row.start <= row.end < math.inf:
                raise SagittalError(f"{row.texts[0]!r} ends at {row.end:g}, before it starts at {row.start:g}")
        origin = match[1] if (match := ORIGIN_COMMENT.search(text)) else GIVEN
        if origin == GIVEN:
            unit = self.options.unit
            rate = self.options.rate or (UNITS_PER_SECOND[unit] if unit else _infer_rate(rows, path))
        else:  # `write_tiers` wrote the file, and the options describe only the user's own
            rate = UNITS_PER_SECOND["s"]
        rows = sorted(_LabelRow(round(row.start / rate, 9), round(row.end / rate, 9), row.texts) for row in rows)
        for previous, row in pairwise(rows):
            if previous.end - row.start > MAX_OVERLAP_S:
                raise SagittalError(
                    f"{row.texts[0]!r} starts at {row.start:g} s, before {previous.texts[0]!r} ends; "
                    "the file must hold one tier, as `start end phone`"
                )
        tiers = {"phones": [Label(row.start, row.end, row.texts[0]).with_origin(origin) for row in rows]}
        if path.suffix.lower() == ".trans":
            if any(row.texts[0].islower() for row in rows):  # USC-TIMIT has some unaligned words in the phone column
                tiers["phones"] = [label for label, row in zip(tiers["phones"], rows) if not _is_word(row)]
            for index, name in enumerate(TRANS_TIERS, 1):
                labels = _merge_runs(rows, index)
                if any(label.phone for label in labels):
                    tiers[name] = labels
        return tiers

    def write_tiers(self, to: Destination, tiers: Mapping[str, Sequence[Label]]) -> None:
        if len(tiers) != 1:
            raise SagittalError(f"{to.path}: a {to.path.suffix} file holds 1 tier, got {len(tiers)}; use .TextGrid")
        (labels,) = tiers.values()
        origin = get_label_origin(labels)
        lines = [] if origin == GIVEN else [f"# origin: {origin}"]
        for start, end, phone in labels:
            if re.search(r"[\s;,|]", phone):
                raise SagittalError(f"{to.path}: label {phone!r} contains a separator; use .TextGrid")
            lines.append(f"{round(start, 6)} {round(end, 6)} {phone or SILENCE}")
        to.scratch.write_text("\n".join(lines) + "\n", "utf-8")


def _is_word(row: _LabelRow) -> bool:
    return row.texts[0].isupper() and row.texts[1:2] == row.texts[:1]


def _parse_rows(lines: list[str]) -> list[_LabelRow]:
    rows: list[_LabelRow] = []
    for line_number, line in enumerate(lines, 1):
        if row := _parse_row(line):
            rows.append(row)
        elif line[:1].isdigit() or (rows and line.strip(".,;\t ") and not COMMENT.match(line)):
            raise SagittalError(f"line {line_number}: expected `start end phone`, got {line[:40]!r}")
    if not rows:
        raise SagittalError("the file has no line of `start end phone`")
    if all(NUMBER.fullmatch(row.texts[0]) and not row.texts[0].isdigit() for row in rows):
        raise SagittalError("the third column holds numbers; expected lines of `start end phone`")
    return rows


def _parse_row(line: str) -> _LabelRow | None:
    """Split `line` at the first separator that yields two numbers. The phone is one word; a score may follow it."""
    for separator in (";", "|", ",", "\t", " "):
        if separator == " ":
            cells = [word[1:-1] if word[0] == '"' == word[1:][-1:] else word for word in line.rstrip(";,").split()]
        elif separator in line:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        else:
            continue
        if len(cells) > 1 and NUMBER.fullmatch(cells[0]) and NUMBER.fullmatch(cells[1]):
            start, end = (float(cell.replace(",", ".")) for cell in cells[:2])
            return _LabelRow(start, end, [PHONE_END.split("".join(cells[2:3]))[0], *cells[3:]])
    return None


def _is_xwaves(rows: list[_LabelRow], has_header: bool) -> bool:
    """Return whether the second column is a colour: integers that are constant, or are often impossible as ends."""
    if not all(row.end.is_integer() for row in rows) or any(a.start > b.start for a, b in pairwise(rows)):
        return False
    if len(rows) == 1:
        return has_header and rows[0].start > 0
    impossible_count = sum(not a.start <= a.end <= b.start + 1 for a, b in pairwise(rows))
    return (has_header and len({row.end for row in rows}) == 1) or impossible_count > len(rows) // 4


def _infer_rate(rows: list[_LabelRow], path: Path) -> float:
    """Return the time units per second at which the median label lasts about as long as a phone."""
    median_length = median(row.end - row.start for row in rows)
    has_integer_times = all(row.end.is_integer() for row in rows)
    if median_length <= (2 if has_integer_times and len(rows) > 2 else 20):
        return UNITS_PER_SECOND["s"]
    if median_length >= 200_000:
        return UNITS_PER_SECOND["htk"]
    sample_rate, duration = _probe_recording(path)
    end = max(row.end for row in rows)

    def spans_recording(rate: float) -> bool:
        return 0.8 * duration < end / rate < 1.05 * duration

    if 25 <= median_length <= 300:
        other_rates = list(filter(spans_recording, ARTICULOGRAPH_RATES))
        if has_integer_times and other_rates and not spans_recording(UNITS_PER_SECOND["ms"]):
            raise SagittalError(
                f"ambiguous unit of time: in ms the labels end at {end / 1000:g} s of a {duration:.2f} s recording; "
                f"set rate={other_rates[-1]} under [labels] in corpus.toml if they count samples, or else unit=ms"
            )
        return UNITS_PER_SECOND["ms"]
    if path.suffix.lower() == ".phn" and (sample_rate in (0, TIMIT_RATE) or spans_recording(TIMIT_RATE)):
        return TIMIT_RATE
    if sample_rate and spans_recording(sample_rate):
        return sample_rate
    raise SagittalError(
        f"the times are not in seconds (the median label lasts {median_length:g}); if they count samples or frames, "
        "set rate=HZ under [labels] in corpus.toml, or else unit=ms, us or htk"
    )


def _probe_recording(label_path: Path) -> tuple[int, float]:
    """Return the sample rate and the duration of the recording beside `label_path`, or zeros if there is none."""
    paths = (label_path.with_suffix(variant) for suffix in AUDIO_SUFFIXES for variant in (suffix, suffix.upper()))
    for path in filter(is_recording, filter(Path.is_file, paths)):
        with AudioFile(path) as file:
            return file.sample_rate, file.duration
    return 0, 0.0


def _merge_runs(rows: list[_LabelRow], index: int) -> list[Label]:
    """Merge consecutive `rows` that have the same text at `index` into one label."""
    runs = [(text, list(run)) for text, run in groupby(rows, lambda row: "".join(row.texts[index : index + 1]))]
    return [Label(run[0].start, run[-1].end, text) for text, run in runs]
