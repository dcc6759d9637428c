"""One recording of a corpus, and the readers of its files."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..audio.fingerprint import compute_fingerprint, select_speech_samples
from ..audio.framing import as_floats
from ..audio.reader import AUDIO_SUFFIXES, read_audio
from ..core.constants import FRAME_RATE, Array
from ..plugin.track_files import read_embedded_audio, read_labels, read_tiers
from ..tracks.labels import Label
from ..tracks.preprocessing import speech_span
from ..tracks.track import Track
from .config import CONFIG_FILE, CorpusConfig, split_format_settings


@dataclass(frozen=True)
class AudioSummary:
    """The properties of a recording's audio that checking, training and scoring need."""

    seconds: float
    frames: int
    speech: tuple[float, float]
    """The start and end, in seconds, of the sustained sound within 30 dB of the peak level."""
    silent: bool
    fingerprint: str

    @classmethod
    def from_audio(cls, audio: Array, rate: int) -> "AudioSummary":
        samples = select_speech_samples(as_floats(audio, audio.size // len(audio)), rate)
        hop = max(rate // FRAME_RATE, 1)
        samples = np.pad(samples, (0, max(hop - len(audio), 0)))
        power = samples[: len(samples) // hop * hop].reshape(-1, hop).var(axis=1, dtype=float)
        span = speech_span(10 * np.log10(power + 1e-12))
        speech = (span.start * hop / rate, span.stop * hop / rate)
        frames = -(-len(audio) * FRAME_RATE // rate)
        return cls(len(audio) / rate, frames, speech, not power.any(), compute_fingerprint(audio, rate))


@dataclass(frozen=True)
class Correction:
    """The corrections that the check applies to one utterance on reading. The files are never modified."""

    time_scale: float = 1
    time_shift: float = 0
    length_scale: float = 1
    missing: tuple[tuple[str, int, int], ...] = ()
    """Ranges of invalid samples, each a channel, a start row and a stop row."""
    dropped: tuple[str, ...] = ()
    offsets: tuple[tuple[str, float], ...] = ()
    """Pairs of a channel and the mm to add to it."""
    label_scale: float = 1
    label_limit: float = np.inf
    """Labels that start after this time, in seconds, are dropped."""

    def apply(self, track: Track) -> Track:
        values = track.values * self.length_scale
        for channel, offset in self.offsets:
            values[:, track.channels.index(channel)] += offset
        for channel, start, stop in self.missing:
            values[start:stop, track.channels.index(channel)] = np.nan
        indices = [index for index, channel in enumerate(track.channels) if channel not in self.dropped]
        channels = tuple(track.channels[index] for index in indices)
        times = track.times * self.time_scale + self.time_shift
        return replace(track, channels=channels, times=times, values=values[:, indices])

    def apply_to_labels(self, labels: list[Label]) -> list[Label]:
        return [
            label._replace(start=label.start * self.label_scale, end=label.end * self.label_scale)
            for label in labels
            if label.start * self.label_scale <= self.label_limit
        ]


@dataclass(frozen=True)
class Utterance:
    """One recording of a corpus. Each call of `audio`, `track` or `labels` reads the file again.

    Args:
        audio_path: The audio file.
        track_path: The track file.
        labels_path: The label file, or None.
        config: The settings in `corpus.toml`.
        speaker: The speaker's name, or empty if the corpus names none.
        config_path: The `corpus.toml` that applies to this utterance.
        correction: The corrections that the corpus check applies to the track.
    """

    name: str
    """Unique in its corpus. In a subdirectory, or with several corpora, it is `DIRECTORY/NAME`."""
    audio_path: Path
    track_path: Path
    labels_path: Path | None
    config: CorpusConfig
    speaker: str = ""
    sentence: str = ""
    """Equal for all utterances of one text, as far as their names, labels or transcripts show."""
    config_path: Path = Path(CONFIG_FILE)
    own_name: str = ""
    """The name relative to its `corpus.toml`."""
    correction: Correction = field(default_factory=Correction)
    summary: AudioSummary | None = None
    """The result of `audio_summary`, cached by the check."""

    def audio(self) -> tuple[Array, int]:
        """Read the samples and the sample rate."""
        is_embedded = self.audio_path == self.track_path and self.audio_path.suffix.lower() not in AUDIO_SUFFIXES
        return read_embedded_audio(self.audio_path) if is_embedded else read_audio(self.audio_path)

    def audio_summary(self) -> AudioSummary:
        """Return the duration, the span of the speech, and the fingerprint."""
        return self.summary or AudioSummary.from_audio(*self.audio())

    def track(self) -> Track:
        """Read the positions in mm, with x forward and y up, at the file's sample times."""
        return self.correction.apply(self.config.read_track(self.track_path))

    def labels(self) -> list[Label] | None:
        """Read the phones, renamed according to `[phones]` in `corpus.toml`. Return None if there are none."""
        if self.labels_path is None:
            return None
        labels = read_labels(self.labels_path, *split_format_settings(self.config.labels))
        return self.correction.apply_to_labels(self.config.rename_phones(labels)) or None

    def read_tiers(self) -> dict[str, list[Label]]:
        """Read all tiers of the label file by name, with their times corrected as in `labels`."""
        tiers = read_tiers(self.labels_path, *split_format_settings(self.config.labels)) if self.labels_path else {}
        return {name: self.correction.apply_to_labels(labels) for name, labels in tiers.items()}

    def fingerprint(self) -> str:
        """Return an identifier of the audio content, for `find_copies`."""
        return self.audio_summary().fingerprint
