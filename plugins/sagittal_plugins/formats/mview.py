"""MVIEW's `.mat`: an array of structures, one for the audio and one for each sensor or other signal."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from sagittal import (
    FRAME_RATE,
    SAMPLE_RATE,
    Array,
    Destination,
    Format,
    Label,
    Provenance,
    RawTrack,
    SagittalError,
    Track,
    TrackOptions,
    option,
    require,
    speech_channel,
)

from .matfile import has_fields, load_mat
from .praat import MIN_AUDIO_RATE
from .table import group_channel_extras
from .tiers import TIER_HELP, Tiers, columns_to_tiers, restore_origins, select_phone_tier, tiers_to_columns

Signal = dict[str, Any]
FIELDS = ("NAME", "SRATE", "SIGNAL")
SENSOR_ALIASES = {"tr": "td", "jaw": "li", "vel": "v"}
LATERAL_SENSORS = {"ml", "mr", "jawl", "jawr"}
PLACEHOLDER_AMPLITUDE = 1e-6  # below one step of 16-bit audio


class MviewOptions(TrackOptions):
    tier: str = option("", TIER_HELP)


class Mview(Format):
    """MVIEW's `.mat`, with its audio and labels."""

    name = "mview"
    suffixes = (".mat",)
    Options = MviewOptions
    options: MviewOptions

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_fields(path, FIELDS)

    def read_track(self, path: Path) -> RawTrack:
        signals = _load_signals(path)
        sensor_signals = _select_sensor_signals(signals)
        if len({s["SRATE"] for s in sensor_signals}) != 1:
            raise SagittalError("the sensors differ in SRATE" if sensor_signals else "the file has no sensor")
        is_planar = all(s["SIGNAL"].shape[1] == 2 for s in sensor_signals)
        sample_count = max(len(s["SIGNAL"]) for s in sensor_signals)
        names, columns = [], []
        for signal in sensor_signals:
            axes = "xyz" if signal["SIGNAL"].shape[1] > 2 else "xy" if is_planar else "xz"
            names += [f"{signal['NAME']}_{axis}" for axis in axes]
            padding = ((0, sample_count - len(signal["SIGNAL"])), (0, 0))
            columns.append(np.pad(signal["SIGNAL"][:, :3].astype(float), padding, constant_values=np.nan))
        stored_names = {re.sub(r"\W", "_", s["NAME"].lower()): s["NAME"] for s in sensor_signals}
        aliases = {name: alias for name, alias in SENSOR_ALIASES.items() if alias not in stored_names}
        sensors = {aliases.get(name, name): stored_names[name] for name in stored_names if name not in LATERAL_SENSORS}
        rate = float(sensor_signals[0]["SRATE"])
        scalar_signals = [s for s in signals if np.shape(s["SIGNAL"]) == (sample_count,) and s["SRATE"] == rate]
        extras = {s.get("COLUMN", s["NAME"].lower()): s["SIGNAL"] for s in scalar_signals}
        estimated = _is_estimate(signals)
        if estimated or "ESTIMATED" in signals[0]:  # a lab's own labels need not fall on the frames
            extras |= tiers_to_columns(_extract_tiers(signals[0]), np.arange(sample_count) / rate)
        return RawTrack(
            names,
            np.hstack(columns),
            rate=rate,
            unit="mm",
            forward="x",
            up="y" if is_planar else _infer_up_axis({s["NAME"].lower(): s["SIGNAL"] for s in sensor_signals}),
            sensors=sensors,
            extras=group_channel_extras(extras, [f"{sensor}_{axis}" for sensor in sensors for axis in "xy"]),
            estimated=estimated,
            provenance=Provenance.from_fields({field.lower(): value for field, value in signals[0].items()}),
        )

    def read_audio(self, path: Path) -> tuple[Array, int]:
        audio_signal = _load_signals(path)[0]
        samples = np.asarray(audio_signal["SIGNAL"], np.float32)
        peak = np.abs(samples).max(initial=0)
        if audio_signal["SRATE"] < MIN_AUDIO_RATE or peak <= 2 * PLACEHOLDER_AMPLITUDE:
            raise SagittalError("the file holds no audio; put NAME.wav beside it")
        return samples / 32768 if peak > 8 else samples, int(audio_signal["SRATE"])

    def read_labels(self, path: Path) -> list[Label]:
        tiers = self.read_tiers(path)
        return select_phone_tier(tiers, self.options.tier) if self.options.tier else tiers.get("phones", [])

    def read_tiers(self, path: Path) -> Tiers:
        signals = _load_signals(path)
        return restore_origins(_extract_tiers(signals[0]), _is_estimate(signals))

    def write_track(self, to: Destination, track: Track) -> None:
        savemat = require("scipy.io", "research", "writing a MATLAB file").savemat
        track, rate = track.evenly_spaced()
        audio, audio_rate = _get_audio(to, len(track) / rate)
        audio_signal: Signal = {"NAME": "AUDIO", "SRATE": float(audio_rate), "SIGNAL": audio[:, None].astype("f4")}
        audio_signal |= {"ESTIMATED": float(track.estimated), "PHONES": np.empty(0)}
        audio_signal |= {name.upper(): identifier for name, identifier in track.provenance.to_fields().items()}
        for name, labels in columns_to_tiers(track).items():
            entries = [(text, [start, end]) for start, end, text in labels]
            field = _to_matlab_name(name).upper()[:31]
            audio_signal[f"{field}S" if field in FIELDS else field] = np.array(entries, [("LABEL", "O"), ("OFFS", "O")])
        signals, columns = [audio_signal], track.columns()
        missing = np.full(len(track), np.nan)
        for sensor in dict.fromkeys(channel.rpartition("_")[0] for channel in track.channels):
            x, y = (columns.pop(f"{sensor}_{axis}", missing) for axis in "xy")
            signals.append({"NAME": sensor.upper(), "SRATE": rate, "SIGNAL": np.column_stack([x, 0 * track.times, y])})
        for name, column in columns.items():
            if name != "time" and column.dtype.kind in "fiub":  # MVIEW reads lower-case letters in a NAME as modifiers
                signals.append(
                    {"NAME": name.upper(), "SRATE": rate, "SIGNAL": column[:, None].astype(float), "COLUMN": name}
                )
        fields = list(dict.fromkeys(field for signal in signals for field in signal))
        rows = [tuple(signal.get(field, np.empty(0)) for field in fields) for signal in signals]
        with to.scratch.open("wb") as file:  # MVIEW looks for a variable that has the file's name
            savemat(file, {_to_matlab_name(to.path.stem): np.array(rows, [(field, "O") for field in fields])})


def _load_signals(path: Path) -> list[Signal]:
    for value in load_mat(path).values():
        if signals := _match_structures(value, *FIELDS):
            return signals
    raise SagittalError("the file has no array of structures with NAME, SRATE and SIGNAL")


def _select_sensor_signals(signals: list[Signal]) -> list[Signal]:
    return [signal for signal in signals if np.ndim(signal["SIGNAL"]) == 2 and signal["SRATE"] < MIN_AUDIO_RATE]


def _extract_tiers(audio_signal: Signal) -> Tiers:
    """Fields such as PHONES and WORDS hold intervals in seconds, and MVIEW's LABELS holds points in ms."""
    tiers: Tiers = {}
    for field, value in audio_signal.items():
        if entries := _match_structures(value, "LABEL", "OFFS"):
            tiers[field.lower()] = [
                _make_label(entry["OFFS"][0], entry["OFFS"][1], entry["LABEL"]) for entry in entries
            ]
        elif entries := _match_structures(value, "NAME", "OFFSET"):
            times = [entry["OFFSET"] / 1000 for entry in entries]
            tiers[field.lower()] = [_make_label(time, time, entry["NAME"]) for time, entry in zip(times, entries)]
    if any(not label.start <= label.end for labels in tiers.values() for label in labels):
        raise SagittalError("a label in the file ends before it starts")
    return tiers


def _match_structures(value: Any, *fields: str) -> list[dict[str, Any]]:
    """Return `value` as a list of structures if each has these `fields`, or else an empty list."""
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, dict) and set(fields) <= item.keys() for item in items) else []


def _make_label(start: float, end: float, text: str | Array) -> Label:
    return Label(float(start), float(end), str(text) if np.size(text) else "")  # SciPy loads '' as an empty array


def _infer_up_axis(sensors: dict[str, Array]) -> str:
    """Return the vertical axis of `sensors`, "y" or "z", or an empty string if that is ambiguous.

    MVIEW has z up, but some labs store y up. The lips are vertically apart, and speech moves sensors little laterally.
    """
    spatial = {name: positions[:, 1:3] for name, positions in sensors.items() if positions.shape[1] > 2}
    if "ul" in spatial and "ll" in spatial:
        y, z = np.abs(np.nanmedian(spatial["ul"], axis=0) - np.nanmedian(spatial["ll"], axis=0))
        if y > 2 * z or z > 2 * y:
            return "y" if y > z else "z"
    y, z = np.nansum([np.nanstd(positions, axis=0) for positions in spatial.values()], axis=0)
    return "z" if z >= y else "y" if y > 2 * z else ""


def _is_estimate(signals: list[Signal]) -> bool:
    """Read the origin. Estimates of Sagittal 0.1 have none; they are planar, with phones or a frame per 10 ms."""
    audio_signal = signals[0]
    if "ESTIMATED" in audio_signal:
        return bool(audio_signal["ESTIMATED"])
    sensor_signals = _select_sensor_signals(signals)
    is_planar = all(
        s["SRATE"] == FRAME_RATE and s["SIGNAL"].shape[1] == 3 and not s["SIGNAL"][:, 1].any() for s in sensor_signals
    )
    if list(audio_signal) != [*FIELDS, "PHONES"] or not is_planar or not sensor_signals:
        return False
    frame_count = -(-np.size(audio_signal["SIGNAL"]) * FRAME_RATE // audio_signal["SRATE"])
    matches_audio = np.any(audio_signal["SIGNAL"]) and frame_count == len(sensor_signals[0]["SIGNAL"])
    return bool(np.size(audio_signal["PHONES"]) or matches_audio)


def _get_audio(to: Destination, duration_s: float) -> tuple[Array, int]:
    """Return the audio of `to`, or else low-level noise, since MVIEW cannot scale a silent first signal."""
    if to.sound:
        audio, rate = to.sound()
        if audio.ndim > 1:
            audio = audio[:, speech_channel([audio], rate) - 1]
        if audio.any():
            return audio, rate
    noise = np.random.default_rng(0).uniform(-1, 1, round(duration_s * SAMPLE_RATE))
    return PLACEHOLDER_AMPLITUDE * noise, SAMPLE_RATE


def _to_matlab_name(text: str) -> str:
    return re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", text))[:63]
