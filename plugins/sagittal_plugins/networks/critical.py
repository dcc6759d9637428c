"""Which channel is critical for which phone: Table 1 of Fang's paper, and the same for ARPAbet."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from sagittal import Array, SagittalError, Training, match_phones, read_text

CriticalTable = dict[str, set[str]]
"""Each channel's phones."""

# The paper's table lacks `th`, which is taken to be like `dh`. Diphthongs have no critical channel.
TABLES = {
    "mocha": {
        "ll_y": "b f m p v oo uu",
        "tt_y": "d dh n s t th z",
        "tb_y": "ch e i ii iy jh l r sh y zh",
        "td_y": "@ @@ a aa g h k ng o oo u uh uu w",
    },
    "arpabet": {
        "ll_y": "b f m p v ao uw",
        "tt_y": "d dh n s t th z",
        "tb_y": "ch eh ih iy jh l r sh y zh",
        "td_y": "ax er ae aa g hh k ng ao uh ah uw w",
    },
}


def load_critical_table(name: str, phones: Iterable[str], channels: Sequence[str]) -> CriticalTable:
    """Return a table that maps each channel to the phones for which it is critical.

    Args:
        name: `mocha`, `arpabet`, the path of a file of `PHONE CHANNEL...` lines, or `auto`.
        phones: The labelled phones. `auto` selects the built-in table that matches most of them.
        channels: The channels that a file may name.
    """
    tables = {key: {channel: set(names.split()) for channel, names in table.items()} for key, table in TABLES.items()}
    if name == "auto":
        labelled_phones = list(phones)
        return max(tables.values(), key=lambda table: len(set(_match_table_phones(labelled_phones, table).values())))
    return tables[name] if name in tables else _read_table(Path(name), channels)


def make_critical_mask(table: CriticalTable, phones: Array, channels: Sequence[str]) -> Array:
    """Return a (frames, channels) mask of the critical samples.

    Args:
        table: The result of `load_critical_table`.
        phones: (frames,) labels, which are matched to the table with `match_phones`.
        channels: The channel of each column.
    """
    names, indices = np.unique(phones, return_inverse=True)
    keys = map(_match_table_phones(names.tolist(), table).get, names.tolist())
    return np.array([[key in table.get(channel, ()) for channel in channels] for key in keys], bool)[indices]


def make_critical_masks(training: Training, loss: str, table_name: str) -> list[Array]:
    """Return a (frames, channels) mask for each training example: the samples that `loss` treats as critical."""
    if loss == "all":
        return [np.zeros(example.tracks.shape, bool) for example in training.train]
    phones = []
    for example in training.train:
        if example.phones is None:
            raise SagittalError(
                f"loss={loss} needs phones, and {example.name} has none; `sagittal corpus label` makes them"
            )
        phones.append(example.phones)
    table = load_critical_table(table_name, np.unique(np.concatenate(phones)), training.channels)
    masks = [make_critical_mask(table, frames, training.channels) for frames in phones]
    measured = [(mask & np.isfinite(example.tracks))[example.speech] for mask, example in zip(masks, training.train)]
    ever_critical = np.concatenate(measured).any(axis=0)
    if not ever_critical.any():
        raise SagittalError("no labelled phone has a critical channel; give a table with --set critical=FILE")
    # As in the paper, a channel that is never critical keeps all its samples. It would otherwise learn nothing.
    return [mask | ~ever_critical for mask in masks] if loss == "critical" else masks


def _match_table_phones(phones: Iterable[str], table: CriticalTable) -> dict[str, str]:
    return match_phones(phones, set().union(*table.values()))


def _read_table(path: Path, channels: Sequence[str]) -> CriticalTable:
    table: CriticalTable = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        phone, *line_channels = [cell for cell in re.split(r'[\s,;|"]+', line) if cell] or ["#"]
        unknown = [name for name in line_channels if name.lower() not in channels]
        if phone.startswith("#") or (not table and unknown == line_channels and len(phone) > 3):  # a title or a header
            continue
        if unknown:
            raise SagittalError(f"{path}: line {line_number}: {unknown[0]!r} is not one of {', '.join(channels)}")
        for name in line_channels:
            table.setdefault(name.lower(), set()).add(phone)
    if not table:
        raise SagittalError(f"{path}: expected at least one line of `PHONE CHANNEL...`, such as `p ll_y`")
    return table
