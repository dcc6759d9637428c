"""Selection of one speaker's words and audio channel in a recording that has tiers for several speakers."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.constants import FRAME_RATE
from ..core.errors import SagittalError, unknown_name
from ..corpora.utterance import Utterance
from ..tracks.labels import SILENCE, Label, is_word_tier, phones_by_frame

PHONE_TIER = re.compile("phon|segm", re.IGNORECASE)
TIER_KIND = re.compile(r"(phon|segm|word)[a-z]*", re.IGNORECASE)
MIN_SPEECH_RANGE_DB = 10


def find_word_tier(tiers: Mapping[str, object], word_tier: str | None, phone_tier: str) -> str | None:
    """Return the name among `tiers` that matches `word_tier`, or else the word tier of `phone_tier`'s speaker."""
    if word_tier:
        names = [name for name in tiers if name.lower() == word_tier.lower()]
        if not names:
            raise unknown_name("tier", word_tier, tiers)
    else:
        names = [name for name in tiers if is_word_tier(name)]
    names = [name for name in names if _get_speaker(name) == _get_speaker(phone_tier) and phone_tier] or names
    if len(names) > 1:
        raise SagittalError(f"{' and '.join(names)} may hold the words; give --word-tier")
    return names[0] if names else None


def find_speaker_channel(utterance: Utterance, tiers: Mapping[str, object], phones: Sequence[Label]) -> int | None:
    """Return the audio channel, from 1, whose level is highest during `phones` relative to the rest of the time.

    The result is None, for automatic selection, unless `tiers` has phones of several speakers.
    """
    if sum(bool(PHONE_TIER.search(name)) for name in tiers) < 2:
        return None
    audio, sample_rate = utterance.audio()
    if audio.ndim == 1:
        return None
    hop = round(sample_rate / FRAME_RATE)
    frame_count = len(audio) // hop
    frames = audio[: frame_count * hop].reshape(frame_count, hop, audio.shape[1])
    levels = 10 * np.log10(np.einsum("fsc,fsc->fc", frames, frames, dtype=float) / hop + 1e-10)
    scale = sample_rate / hop / FRAME_RATE
    frame_phones = phones_by_frame([Label(start * scale, end * scale, p) for start, end, p in phones], frame_count)
    is_speaking = ~np.isin(frame_phones, ["", SILENCE])
    if is_speaking.all() or not is_speaking.any():
        return None
    speech_levels = levels[is_speaking].mean(axis=0)
    has_speech = speech_levels > np.quantile(levels, 0.02, axis=0) + MIN_SPEECH_RANGE_DB
    contrasts = np.where(has_speech, speech_levels - levels[~is_speaking].mean(axis=0), -np.inf)
    return int(contrasts.argmax()) + 1 if has_speech.any() else None


def _get_speaker(tier_name: str) -> str:
    return TIER_KIND.sub("", tier_name).lower()
