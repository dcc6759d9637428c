"""Forced alignment of English text with pocketsphinx, one window of audio at a time."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.constants import FRAME_RATE, HOP, SAMPLE_RATE, Array
from ..core.errors import SagittalError, require
from ..tracks.labels import ALIGNED, SILENCE, Label
from .pronunciation import Word, pronounce_text
from .speech_detection import detect_speech

if TYPE_CHECKING:
    from pocketsphinx import Decoder

log = logging.getLogger("sagittal")

WINDOW_FRAMES = 20 * FRAME_RATE
WINDOW_MARGIN_FRAMES = 3 * FRAME_RATE  # the end of a window is aligned again with the next one
MAX_WINDOW_WORDS = 160
MAX_UNALIGNED_FRAMES = 30
FIT_SPAN_FRAMES = 150
MIN_FIT = -80.0  # between the true and the false transcripts of MOCHA's dev split
MAX_LISTED_WORDS = 10
FILLER_SPEECH_FIT = 1.5 * MIN_FIT  # so a span is refused if about half of it is speech without text
FILLERS_PATH = Path(__file__).with_name("fillers.dict")
"""Single phones that may occur between words, at the probability `fillprob`. They absorb music, coughs and noise."""
DECODER_SETTINGS = {"lm": None, "dict": None, "fdict": str(FILLERS_PATH), "loglevel": "FATAL", "bestpath": False}
SEARCH_SETTINGS = {"beam": 1e-80, "wbeam": 1e-60, "pbeam": 1e-80, "fillprob": 1e-3}


class _Segment(NamedTuple):
    """A phone over the frames [`start`, `stop`). In a pause, `word_index` is None.

    `fit` is the mean log-likelihood of its frames relative to the best state of any phone, in pocketsphinx's units.
    """

    start: int
    stop: int
    phone: str
    word_index: int | None
    fit: float
    is_filler: bool


def require_aligner() -> None:
    require("pocketsphinx", "align", "aligning a transcript")


def align_samples(text: str, samples: Array) -> dict[str, list[Label]]:
    """Return the tiers `words` and `phones` for `text` in `samples`, which are mono floats at 16 kHz."""
    require_aligner()
    words = pronounce_text(text, _load_dictionary().get)
    if not words:
        raise SagittalError("the text has no words")
    frames = np.pad(samples, (0, HOP - len(samples) % HOP)).reshape(-1, HOP)
    frame_indices, is_running_speech = detect_speech(frames)
    segments = list(_align_chunks(words, frames, frame_indices, is_running_speech))
    edges = [0.0, *(frame_indices[[segment.start for segment in segments[1:]]] / FRAME_RATE).tolist()]
    phones: list[Label] = []
    word_labels: dict[int, Label] = {}
    for segment, start, end in zip(segments, edges, [*edges[1:], len(samples) / SAMPLE_RATE]):
        if (index := segment.word_index) is not None:
            word_start = word_labels[index].start if index in word_labels else start
            word_labels[index] = Label(word_start, end, words[index].text).with_origin(ALIGNED)
        elif phones and phones[-1].phone == SILENCE:
            start = phones.pop().start
        phones.append(Label(start, end, segment.phone).with_origin(ALIGNED))
    if guessed := list(dict.fromkeys(word.text for word in words if word.is_guessed)):
        ellipsis = ", ..." if len(guessed) > MAX_LISTED_WORDS else ""
        log.warning("guessed the pronunciation of %s%s", ", ".join(guessed[:MAX_LISTED_WORDS]), ellipsis)
    return {"words": list(word_labels.values()), "phones": phones}


@cache
def _load_dictionary() -> dict[str, str]:
    from pocketsphinx import get_model_path

    lines = Path(get_model_path("en-us/cmudict-en-us.dict")).read_text("utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def _align_chunks(
    words: Sequence[Word], frames: Array, frame_indices: Array, is_running_speech: Array
) -> Iterator[_Segment]:
    """Yield the segments of `words`, with times as indices into `frame_indices`. Raise where they do not fit."""
    start = word_index = 0
    while start < len(frame_indices):
        indices = frame_indices[start : start + WINDOW_FRAMES]
        word_count = len(words) - word_index
        if start + WINDOW_FRAMES < len(frame_indices):
            word_count, frame_count = _find_chunk_end(
                words[word_index : word_index + MAX_WINDOW_WORDS], frames[indices]
            )
            indices = indices[:frame_count]
        segments = _align_chunk(words[word_index : word_index + word_count], frames[indices])
        if (mismatch := _find_mismatch(segments, is_running_speech[indices])) is not None:
            preceding = (s.word_index or 0 for s in segments if s.start < mismatch + FIT_SPAN_FRAMES // 2)
            word = words[min(word_index + max(preceding, default=0), len(words) - 1)]
            raise SagittalError(
                f"the text does not fit the audio from {indices[mismatch] / FRAME_RATE:.1f} s, near "
                f"{word.text!r}; it must be all that is said, in English"
            )
        for segment in segments:
            index = None if segment.word_index is None else word_index + segment.word_index
            yield segment._replace(start=start + segment.start, stop=start + segment.stop, word_index=index)
        word_index += word_count
        start += len(indices)


def _find_chunk_end(words: Sequence[Word], frames: Array) -> tuple[int, int]:
    """Return the numbers of `words` and `frames` before a word boundary, preferably a pause in the second half."""
    decoder = _create_word_decoder(words)
    decoder.start_utt()
    decoder.process_raw(_encode_pcm(frames), full_utt=True)
    # Before `end_utt`, the best path may end in any state of the grammar, so it covers a prefix of `words`.
    limit = WINDOW_FRAMES - WINDOW_MARGIN_FRAMES
    word_count, boundaries = 0, [(False, 0, 0)]
    for entry in decoder.seg() or ():
        is_word = entry.word[0].isalpha()
        frame = entry.start_frame if is_word else min((entry.start_frame + entry.end_frame) // 2, limit)
        if entry.start_frame <= limit:
            boundaries.append((not is_word and frame > limit // 2, frame, word_count))
        word_count += is_word
    _, frame_count, word_count = max(boundaries)
    return word_count, frame_count or limit


def _align_chunk(words: Sequence[Word], frames: Array) -> list[_Segment]:
    """Align `frames` to all of `words`. Return [] if there is no path."""
    from pocketsphinx import Decoder

    if len(words) > MAX_WINDOW_WORDS:
        return []
    word_decoder, pcm = _create_word_decoder(words), _encode_pcm(frames)
    # `fit` needs the score of every state in every frame, which is four times as slow.
    phone_decoder = Decoder(**DECODER_SETTINGS, compallsen=True)

    def decode_audio(decoder: Decoder, frame_count: int) -> None:
        decoder.start_utt()
        decoder.process_raw(pcm[: 2 * HOP * frame_count], full_utt=True)
        decoder.end_utt()

    try:
        decode_audio(word_decoder, len(frames))
        # Where the audio is cut within a word, the path ends earlier, and the second pass must end with it.
        path_frame_count = max((entry.end_frame for entry in word_decoder.seg() or ()), default=0) + 2
        if len(frames) - path_frame_count > MAX_UNALIGNED_FRAMES:
            return []
        word_decoder.set_alignment()
        phone_decoder.set_alignment(word_decoder.get_alignment())
        decode_audio(phone_decoder, path_frame_count)
    except RuntimeError:
        return []
    segments, word_count = [], 0
    for entry in phone_decoder.get_alignment():
        is_word = entry.name[0].isalpha()
        for phone in entry:
            name, index = (phone.name, word_count) if is_word else (SILENCE, None)
            fit = phone.score / max(phone.duration, 1)
            segments.append(_Segment(phone.start, phone.start + phone.duration, name, index, fit, entry.name[0] == "["))
        word_count += is_word
    return segments if word_count == len(words) else []


def _create_word_decoder(words: Sequence[Word]) -> "Decoder":
    """Return a decoder whose grammar is `words` in order, with optional pauses."""
    from pocketsphinx import Decoder

    decoder = Decoder(**DECODER_SETTINGS, **SEARCH_SETTINGS)
    for phones in dict.fromkeys(phones for word in words for phones in word.pronunciations):
        decoder.add_word(phones.replace(" ", "_"), phones, False)
    arcs = [
        (index, index + 1, 1.0, phones.replace(" ", "_"))
        for index, word in enumerate(words)
        for phones in word.pronunciations
    ]
    decoder.add_fsg("text", decoder.create_fsg("text", 0, max(len(words), 1), arcs or [(0, 1, 1.0, "<sil>")]))
    decoder.activate_search("text")
    return decoder


def _encode_pcm(frames: Array) -> bytes:
    """Return `frames` as peak-normalised 16-bit PCM. The dither replaces digital silence, which has no cepstrum."""
    dither = np.random.default_rng(0).normal(0, 1, frames.shape)
    return bytes((frames * (30000 / max(abs(frames).max(), 1e-6)) + dither).astype("<i2").tobytes())


def _find_mismatch(segments: Sequence[_Segment], is_running_speech: Array) -> int | None:
    """Return the first frame of the span that fits worst, if its fit is below `MIN_FIT`."""
    if not segments:
        return 0
    lengths = [s.stop - s.start for s in segments]
    fits = np.repeat([s.fit for s in segments], lengths)
    is_filler = np.repeat([s.is_filler for s in segments], lengths)
    fits[is_filler & is_running_speech[: len(fits)]] = FILLER_SPEECH_FIT
    span = min(FIT_SPAN_FRAMES, len(fits))
    means = np.convolve(fits, np.ones(span) / span, "valid")
    return int(means.argmin()) if means.min() < MIN_FIT else None
