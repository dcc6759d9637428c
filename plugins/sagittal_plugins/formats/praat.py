"""Export for Praat: a WAV file with a sound channel for each numeric column, and a TextGrid beside it."""

import io
import re
import struct
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from sagittal import (
    FRAME_RATE,
    Array,
    Destination,
    Format,
    Label,
    Provenance,
    SagittalError,
    Track,
    interpolate_frames,
    read_audio,
    replacing_own,
)

from .table import CHANNEL_NAME, group_channel_extras
from .textgrid import (
    CHANNELS_TIER,
    METADATA_TIERS,
    MISSING_TIER,
    ORIGIN_TIER,
    PROVENANCE_TIER,
    read_textgrid,
    write_textgrid,
)
from .tiers import columns_to_tiers, tiers_to_columns

MIN_AUDIO_RATE = 4000
ALL_CHANNELS_MISSING = "missing"
"""The label of a gap in files of Sagittal 0.2, which did not name the columns."""


class PraatWav(Format):
    """Multichannel WAV in mm. Its TextGrid has the channel names, the origin, the gaps and the phones.

    Praat puts sample i of a sound at (i + ½) / rate, so the samples are the track's values at those times.
    """

    name = "praat"
    suffixes = (".wav",)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        try:
            with path.open("rb") as file:  # spares a corpus from parsing the TextGrid of every recording
                (sample_rate,) = struct.unpack("<24xI", file.read(28))
            return sample_rate < MIN_AUDIO_RATE and CHANNELS_TIER in read_textgrid(_get_textgrid_path(path))
        except (SagittalError, OSError, struct.error):
            return False

    def read_track(self, path: Path) -> Track:
        tiers = read_textgrid(_get_textgrid_path(path))
        names = tiers[CHANNELS_TIER][0].phone.split()
        samples, rate = read_audio(path)
        samples = samples.reshape(len(samples), -1)
        if len(names) != samples.shape[1]:
            raise SagittalError(f"the sound has {samples.shape[1]} channels, but its TextGrid names {len(names)}")
        if ORIGIN_TIER in tiers:
            times = (np.arange(len(samples)) + 0.5) / rate
            estimated = tiers[ORIGIN_TIER][0].phone != "measured"
        else:  # Sagittal 0.1 wrote unshifted frames and no origin, and made every estimate at FRAME_RATE
            times = np.arange(len(samples)) / rate
            estimated = rate == FRAME_RATE
        columns = dict(zip(names, samples.T))
        channels = [name for name in names if CHANNEL_NAME.fullmatch(name)]
        for start, end, text in tiers.get(MISSING_TIER, []):
            for name in channels if text == ALL_CHANNELS_MISSING else columns.keys() & text.split():
                columns[name][max(round(start * rate) - 1, 0) : round(end * rate)] = np.nan
        values = np.column_stack([columns.pop(name) for name in channels])
        text_tiers = {name: labels for name, labels in tiers.items() if name not in METADATA_TIERS}
        extras = group_channel_extras(columns, channels) | tiers_to_columns(text_tiers, times)
        fields = re.findall(r"(\w+): (.*)", tiers[PROVENANCE_TIER][0].phone) if PROVENANCE_TIER in tiers else []
        return Track(tuple(channels), times, values, extras, estimated, rate, Provenance.from_fields(dict(fields)))

    def write_track(self, to: Destination, track: Track) -> None:
        self.write_pieces(to, [track])

    def write_pieces(self, to: Destination, pieces: Iterable[Track]) -> None:
        import soundfile

        # Entered first, so that a protected TextGrid is reported before `pieces` are computed.
        with replacing_own(_get_textgrid_path(to.path), overwrite=to.overwrite) as textgrid_path:
            track, rate = Track.join(pieces).evenly_spaced(whole_rate=True)
            columns = {
                "_".join(name.split()): column
                for name, column in track.columns().items()
                if name != "time" and column.dtype.kind in "fiub"
            }
            samples = [_shift_half_frame(column, cubic=name in track.channels) for name, column in columns.items()]
            buffer = io.BytesIO()  # libsndfile does not distinguish a full disk from other errors
            soundfile.write(buffer, np.column_stack(samples), int(rate), "FLOAT", format="WAV")
            to.scratch.write_bytes(buffer.getvalue())
            duration = len(track) / rate
            provenance = "\n".join(f"{name}: {value}" for name, value in track.provenance.to_fields().items())
            tiers = {
                CHANNELS_TIER: [Label(0, duration, " ".join(columns))],
                ORIGIN_TIER: [Label(0, duration, track.origin)],
                MISSING_TIER: _label_gaps(columns, rate),
                **columns_to_tiers(track),
                PROVENANCE_TIER: [Label(0, duration, provenance)] if provenance else [],
            }
            write_textgrid(textgrid_path, {name: labels for name, labels in tiers.items() if labels})


def _get_textgrid_path(path: Path) -> Path:
    return path.with_suffix(".TextGrid")


def _label_gaps(columns: Mapping[str, Array], rate: float) -> list[Label]:
    """Label each interval in which some of `columns` are NaN with the names of those columns."""
    names = np.array(list(columns))
    is_missing = np.column_stack([np.isnan(column) for column in columns.values()])
    edges = np.flatnonzero(np.diff(is_missing, axis=0, prepend=False, append=False).any(axis=1))
    labels = (Label(start / rate, end / rate, " ".join(names[is_missing[start]])) for start, end in pairwise(edges))
    return [label for label in labels if label.phone]


def _shift_half_frame(column: Array, cubic: bool) -> Array:
    """Return `column` halfway between each frame and the next. Gaps are bridged, because Praat cannot draw NaN.

    `cubic` interpolation preserves the peaks of a movement; linear interpolation keeps a flag or a weight in range.
    """
    padded = interpolate_frames(np.arange(-1, len(column) + 2), np.arange(len(column)), column.astype(float), "bridge")
    weights = np.array([-1, 9, 9, -1]) / 16 if cubic else np.array([0, 0.5, 0.5, 0])
    return np.convolve(np.nan_to_num(padded), weights, "valid").astype(np.float32)
