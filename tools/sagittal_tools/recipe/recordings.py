"""The recipe's inputs: transcribed speech, singing, measured movement, and real instruments."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

from sagittal import FRAME_RATE, HOP, Array, Corpus, SagittalError, at_frames, read_audio, read_text
from sagittal_plugins.augmentation import to_mono_16k

from .head import MEASURED_CHANNELS
from .phones import ARPABET, Segment

MIN_DURATION_S, MAX_DURATION_S = 0.5, 60
AUDIO_SUFFIXES = (".flac", ".wav", ".ogg")
TRANSCRIPT_PATTERNS = ("*.trans.txt", "metadata.csv", "text")


@dataclass(frozen=True)
class SpeechRecording:
    path: Path
    speaker: str
    text: str = ""
    language: str = ""
    """One of espeak-ng's languages. A measured recording has none, and no text."""
    is_sung: bool = False
    segments: Sequence[Segment] = field(default=(), compare=False)
    """The phones that a measured corpus gives."""
    tracks: Array | None = field(default=None, compare=False)
    """(frames, MEASURED_CHANNELS) in mm, with NaN where a sample is missing."""

    @property
    def name(self) -> str:
        return self.path.stem


def find_recordings(sources: Sequence[str], is_sung: bool = False) -> list[SpeechRecording]:
    """Return the recordings in `sources`, each of the form LANGUAGE=DIRECTORY. Only singing needs no transcript."""
    recordings = []
    for source in sources:
        language, _, directory = source.partition("=")
        if not directory or not (matches := list(_iter_recordings(Path(directory), language, is_sung))):
            content = (
                f"{', '.join(AUDIO_SUFFIXES)} files"
                if is_sung
                else f"transcripts in {' or '.join(TRANSCRIPT_PATTERNS)}"
            )
            raise SagittalError(f"expected LANGUAGE=DIRECTORY with {content}, got {source!r}")
        recordings += matches
    return list(dict.fromkeys(recordings))


def check_unique_names(recordings: Iterable[SpeechRecording]) -> None:
    """Refuse two files with one name, which is the key of their cached features and alignments."""
    paths: dict[str, Path] = {}
    for recording in recordings:
        if (other_path := paths.setdefault(recording.name, recording.path)) != recording.path:
            raise SagittalError(f"recording names must be unique, got {recording.path} and {other_path}")


def read_measured(corpus: Corpus) -> list[SpeechRecording]:
    """Return the utterances of `corpus`, whose labels must be in ARPAbet, with their tracks."""
    if missing := [channel for channel in MEASURED_CHANNELS if channel not in corpus.channels]:
        raise SagittalError(f"{corpus.name}: the recipe needs the channel {missing[0]}, which the corpus lacks")
    recordings = []
    for utterance in corpus.utterances.values():
        track = utterance.track()
        tracks = at_frames(track, utterance.audio_summary().frames, "none")
        segments = []
        for start, end, label in utterance.labels() or ():
            phone, first = label.upper().rstrip("012"), round(start * FRAME_RATE)
            segments.append(Segment(phone if phone in ARPABET else "SIL", first, round(end * FRAME_RATE) - first))
        columns = tracks[:, [track.channels.index(channel) for channel in MEASURED_CHANNELS]]
        recordings.append(SpeechRecording(utterance.audio_path, utterance.speaker, segments=segments, tracks=columns))
    return recordings


def read_instruments(directory: Path) -> list[list[Array]]:
    """Return the notes or phrases of each instrument, which has its own subdirectory of `directory`."""
    instruments = defaultdict(list)
    for path in _find_audio(directory):
        note = to_mono_16k(*read_audio(path)).astype(np.float32)
        instruments[path.parent].append(note / (np.abs(note).max() + 1e-9))
    if not instruments:
        raise SagittalError(f"--instruments {directory} has no files ending in {', '.join(AUDIO_SUFFIXES)}")
    return list(instruments.values())


def read_speech(path: Path) -> Array:
    """Return the audio of `path` at 16 kHz, cut to a whole number of frames."""
    audio, sample_rate = read_audio(path)
    if not MIN_DURATION_S <= (duration := len(audio) / sample_rate) <= MAX_DURATION_S:
        raise SagittalError(f"{path}: duration must be in [{MIN_DURATION_S}, {MAX_DURATION_S}] s, got {duration:.1f}")
    audio = to_mono_16k(audio, sample_rate).clip(-1, 1)
    return audio[: len(audio) // HOP * HOP]


def find_loud_frames(audio: Array, range_db: float, margin_frames: int) -> Array:
    """Return a mask of the frames within `margin_frames` of one that is within `range_db` of the loudest."""
    power = audio.reshape(-1, HOP).var(axis=1)
    return np.asarray(maximum_filter1d(power >= power.max() * 10 ** (-range_db / 10), 2 * margin_frames))


def _find_audio(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.rglob("*")) if path.suffix.lower() in AUDIO_SUFFIXES]


def _iter_recordings(directory: Path, language: str, is_sung: bool) -> Iterator[SpeechRecording]:
    texts: dict[str, str] = {}
    for pattern in TRANSCRIPT_PATTERNS:
        for listing in sorted(directory.rglob(pattern)):
            texts |= dict(re.findall(r"^([^\s|]+)[ \t|]+(.+)$", read_text(listing), re.MULTILINE))
    for path in _find_audio(directory):
        if is_sung or path.stem in texts:
            yield SpeechRecording(path, str(path.parent), texts.get(path.stem, "").lower(), language, is_sung)
