"""Finding the transcript of a recording, and aligning it to words and phones."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..audio.channel_selection import speech_channel
from ..audio.framing import as_floats
from ..audio.pcm import RawAudio
from ..audio.reader import AUDIO_SUFFIXES, BLOCK_S, AudioFile
from ..audio.resample import Resampler
from ..core.constants import SAMPLE_RATE, Array
from ..core.errors import SagittalError, warnings_about
from ..core.input_files import PathLike, read_text
from ..corpora.directory import LIST_FILES
from ..plugin.track_files import read_embedded_audio
from ..tracks.labels import Label
from .alignment import align_samples, require_aligner

PREFIX_BYTES = 8192
TABLE_ROW = re.compile(
    r"""(^|[\s,;|"]) ([-+]?\d[\d.:e+-]*|nan) [\s,;|"]+ ([-+]?\d|nan\b)  # two adjacent numbers
    | ^\s* [-+]?\d+\.\d+ (\s+\S+){0,2} \s*$  # one column, or a time and a label""",
    re.IGNORECASE | re.VERBOSE,
)
DECIMAL_PAIR = re.compile(r"\s*\d[\d.,]*\s+\d+[.,]\d+\s")
TIMIT_SAMPLE_RANGE = re.compile(r"\A0 \d{4,} ")


def find_transcript(audio_path: Path) -> Path | None:
    """Return `NAME.txt` beside `audio_path`, unless it is a table of numbers, a label file or a corpus's split."""
    path = next(filter(Path.is_file, (audio_path.parent / (audio_path.stem + s) for s in (".txt", ".TXT"))), None)
    if path is None:
        return None
    try:
        with path.open("rb") as file:
            prefix = file.read(PREFIX_BYTES).decode("ascii", "ignore").replace("\0", "")
    except OSError:
        return path  # reported when it is read
    lines = [line for line in prefix.splitlines() if line.strip() and not line.startswith("#")]
    row_count = sum(bool(TABLE_ROW.search(line)) for line in lines)
    is_table = row_count > max(len(lines) / 2, 1) or DECIMAL_PAIR.match(prefix) or "ooTextFile" in prefix
    is_split = path.name.lower() in LIST_FILES and not {Path(line.strip()).stem for line in lines}.isdisjoint(
        sibling.stem for sibling in path.parent.iterdir() if sibling.stem != path.stem
    )
    return None if is_table or is_split else path


def align_transcript(
    audio_path: PathLike, text: str | None = None, *, channel: int | None = None, raw: RawAudio | None = None
) -> dict[str, list[Label]]:
    """Align a recording's English transcript, and return the tiers `words` and `phones`; `{}` if it has none.

    Raises `SagittalError` if the text does not fit the audio, or if the extra `align` is not installed.

    Args:
        audio_path: An audio file, or a track that embeds its audio.
        text: The words that are said. By default they are read from `NAME.txt` beside the file; `""` ignores that.
        channel: The audio channel to use, from 1. By default, the one that contains speech.
        raw: The layout of a headerless audio file.
    """
    path = Path(audio_path)
    transcript_path = find_transcript(path) if text is None else None
    if transcript_path:
        text = TIMIT_SAMPLE_RANGE.sub("", read_text(transcript_path))
    elif not text:
        return {}
    with _prefix_messages(path, transcript_path):
        require_aligner()  # before the audio is decoded
    if not path.is_file():
        raise SagittalError(f"{path}: aligning a text needs the audio in a regular file")
    if raw or path.suffix.lower() in AUDIO_SUFFIXES:
        if channel is None:
            with AudioFile(path, raw) as file:
                channel = speech_channel(file.blocks(), file.sample_rate)
        with AudioFile(path, raw) as file:
            samples = _resample_channel(file.blocks(), file.sample_rate, channel)
    else:
        samples = _resample_array(*read_embedded_audio(path), channel)
    with _prefix_messages(path, transcript_path):
        return align_samples(text, samples)


@contextmanager
def _prefix_messages(audio_path: Path, transcript_path: Path | None) -> Iterator[None]:
    try:
        with warnings_about(transcript_path or audio_path):
            yield
    except SagittalError as error:
        remedy = " (--text= ignores the file)" if transcript_path else ""
        raise SagittalError(f"{transcript_path or audio_path}: {error}{remedy}") from error


def align_text(audio: ArrayLike, sample_rate: int, text: str, *, channel: int | None = None) -> dict[str, list[Label]]:
    """Like `align_transcript`, for audio in memory.

    Args:
        audio: (samples,) or (samples, channels) of floats within ±1, int16 or int32.
        sample_rate: The sample rate of `audio`, in Hz.
        text: The words that are said, in English.
        channel: The audio channel to use, from 1. By default, the one that contains speech.
    """
    return align_samples(text, _resample_array(np.atleast_1d(audio), sample_rate, channel))


def _resample_array(audio: Array, sample_rate: int, channel: int | None) -> Array:
    samples = as_floats(audio, audio.shape[1] if audio.ndim > 1 else 1)
    blocks = np.array_split(samples, int(len(samples) / sample_rate / BLOCK_S) + 1)
    return _resample_channel(blocks, sample_rate, speech_channel(blocks, sample_rate) if channel is None else channel)


def _resample_channel(blocks: Iterable[Array], sample_rate: int, channel: int) -> Array:
    """Return `channel` of `blocks`, each of (samples, channels), at 16 kHz."""
    resampler, position, outputs = Resampler(sample_rate), 0, []
    buffered = np.zeros(resampler.history, np.float32)
    for block in blocks:
        if not 1 <= channel <= block.shape[1]:
            raise SagittalError(f"channel must be in [1, {block.shape[1]}], got {channel}")
        samples = as_floats(block[:, channel - 1], 1)[:, 0]
        if sample_rate != SAMPLE_RATE:
            buffered = np.concatenate([buffered[-resampler.history :], samples])
            samples = resampler.resample(buffered[None], position)[0]
        outputs.append(samples)
        position += len(block)
    return np.concatenate(outputs)
