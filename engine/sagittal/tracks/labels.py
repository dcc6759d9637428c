"""Phone labels over time, and the normalisation of phone names."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..core.constants import FRAME_RATE, Array
from .alphabets import ARPABET_APPROXIMATIONS, ARPABET_TO_IPA, ARPABET_VOWELS, sampa_to_ipa
from .track import infer_frame_rate

MIN_PHONE_DURATION_S = 0.03

SILENCE = "sil"
"""The label to which every kind of silence is normalised."""

SILENT_LABELS = frozenset({"", SILENCE, "sp", "spn", "pau", "breath", "h#", "#", "_", "__", "<sil>", "<p:>", "&p:"})

GIVEN = "given"
"""The origin of a label that the user supplied."""
ALIGNED = "aligned"
"""The origin of a label whose phone comes from a transcript and whose times come from a model."""
MODEL_LABELLED = "model-labelled"
"""The origin of a label whose phone and times a model guessed from the audio."""
LABEL_ORIGINS = (GIVEN, ALIGNED, MODEL_LABELLED)
"""In order of decreasing reliability."""


def ipa(phone: str) -> str:
    """Convert the ARPAbet `phone`, such as `SH` or `AH0`, to the International Phonetic Alphabet.

    Silence becomes an empty string, and a name that is not ARPAbet is returned unchanged.
    """
    if phone.lower() in SILENT_LABELS:
        return ""
    name = phone.upper()
    return ARPABET_TO_IPA.get(name) or ARPABET_TO_IPA.get(name.rstrip("012"), phone)


def phones_to_ipa(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names`, one phone set in ARPAbet, SAMPA or IPA, to IPA. Silence becomes an empty string.

    The alphabet is detected from the whole set, since `N` is [n] in ARPAbet and [ŋ] in SAMPA.
    """
    phones = dict.fromkeys(names)
    if _is_sampa(phones):
        return {name: ipa(name) and sampa_to_ipa(_strip_stress(name)) for name in phones}
    return {name: ipa(name) for name in phones}


def normalize_phone(name: str) -> str:
    """Return the one spelling of `name` among those that look alike: composed letters (NFC), and `g` for `ɡ`."""
    return unicodedata.normalize("NFC", name.replace("ɡ", "g"))


def fold_phones(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names`, one phone set, to its spelling without a stress mark, so that `AH0` and `AH1` are `AH`.

    Silences become `sil`. ARPAbet in mixed case becomes upper case. Any other set keeps its case, since `S` and `s` are
    different phones in SAMPA.
    """
    unstressed = {name: _strip_stress(name) for name in names}
    if _has_mixed_case(unstressed.values()) and _is_arpabet(unstressed.values()):
        return {name: phone if phone == SILENCE else phone.upper() for name, phone in unstressed.items()}
    return unstressed


def match_phones(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to the phone in `known` that it denotes. Names without a match are omitted.

    An exact match has priority. Otherwise stress marks are ignored, and so is case, unless either set uses case to
    distinguish phones. SAMPA `names` match ARPAbet phones by their IPA values.
    """
    folded_names, folded_known = fold_phones(names), fold_phones(known)
    if (
        _is_sampa(folded_names)
        and _is_arpabet(folded_known.values())
        and not folded_known.keys() <= folded_names.keys()
    ):
        return _match_by_ipa(folded_names, folded_known)
    is_case_sensitive = _has_mixed_case(folded_names.values()) or _has_mixed_case(folded_known.values())
    fold_case = str if is_case_sensitive else str.lower
    # Among the stress variants of a vowel the last in this order wins: the unmarked one, or else the primary stress.
    by_preference = sorted(folded_known, key=lambda phone: (phone == folded_known[phone], phone.endswith("1"), phone))
    by_unstressed = {fold_case(folded_known[phone]): phone for phone in by_preference}
    by_spelling = {fold_case(phone): phone for phone in folded_known} | {phone: phone for phone in folded_known}
    matches = {
        name: by_spelling.get(name) or by_spelling.get(fold_case(name)) or by_unstressed.get(fold_case(folded))
        for name, folded in folded_names.items()
    }
    return {name: phone for name, phone in matches.items() if phone}


def _match_by_ipa(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    by_ipa = {phone: name for name, phone in phones_to_ipa(sorted(known, reverse=True)).items()}
    unmarked = {name: phone.replace("ː", "") for name, phone in phones_to_ipa(names).items()}
    matches = {
        name: by_ipa.get(phone) or by_ipa.get(ARPABET_APPROXIMATIONS.get(phone, phone))
        for name, phone in unmarked.items()
    }
    return {name: phone for name, phone in matches.items() if phone}


def _strip_stress(name: str) -> str:
    phone = re.sub(r"""^["%'](?=.)|[ˈˌ]""", "", normalize_phone(name).strip())
    if phone.lower() in SILENT_LABELS:
        return SILENCE
    return phone[:-1] if phone[-1] in "012" and phone[:-1].upper() in ARPABET_VOWELS else phone


def _has_mixed_case(phones: Iterable[str]) -> bool:
    letters = "".join(phone for phone in phones if phone != SILENCE)
    return letters not in (letters.lower(), letters.upper())


def _is_arpabet(phones: Iterable[str]) -> bool:
    """Detect ARPAbet by its two-letter vowels; most SAMPA vowels have one letter."""
    upper = {phone.upper() for phone in phones}
    return bool(upper & ARPABET_VOWELS) and not upper & set("AEIOU@")


def _is_sampa(names: Collection[str]) -> bool:
    """Detect SAMPA by its pause, its length mark or its use of capitals. MOCHA's alphabet has `@` but none of these."""
    phones = set(map(_strip_stress, names)) - {SILENCE}
    if _is_arpabet(phones) or not all(map(str.isascii, phones)):
        return False
    has_symbols = "<p:>" in names or any(re.fullmatch(r"\{|.{1,2}:|[AEIOU]", phone) for phone in phones)
    return has_symbols or _has_mixed_case(phone for phone in phones if len(phone) <= 2)


class Label(NamedTuple):
    """The label `phone`, from `start` to `end` in seconds."""

    start: float
    end: float
    phone: str

    @property
    def origin(self) -> str:
        """`given`, `aligned` or `model-labelled`. `_replace`, copying and pickling preserve it."""
        return next((origin for origin, label_type in _LABEL_TYPES.items() if type(self) is label_type), GIVEN)

    def with_origin(self, origin: str) -> "Label":
        """Return an equal label whose `origin` is `given`, `aligned` or `model-labelled`."""
        return _LABEL_TYPES[origin](*self)


# The origin is the type, not a fourth field, so that every label unpacks as `start, end, phone`.
class _AlignedLabel(Label):
    __slots__ = ()


class _ModelLabel(Label):
    __slots__ = ()


_LABEL_TYPES: dict[str, type[Label]] = {GIVEN: Label, ALIGNED: _AlignedLabel, MODEL_LABELLED: _ModelLabel}


def get_label_origin(labels: Iterable[Label]) -> str:
    """Return the least reliable origin among `labels`, or `given` if there are none."""
    return max({label.origin for label in labels}, key=LABEL_ORIGINS.index, default=GIVEN)


def phone_labels(phones: Array, times: Array, origin: str = MODEL_LABELLED) -> list[Label]:
    """Convert the per-frame `phones` at `times` to labels of `origin`. A run under 30 ms joins the previous one."""
    if not len(times):
        return []
    frame_rate = infer_frame_rate(times)
    runs: list[tuple[str, int]] = []
    end = 0
    for phone, run in groupby(phones.tolist()):
        length = len(list(run))
        end += length
        if runs and (length < round(MIN_PHONE_DURATION_S * frame_rate) or phone == runs[-1][0]):
            phone = runs.pop()[0]
        runs.append((phone, end))
    edges = np.append(times, times[-1] + 1 / frame_rate)[[0, *(end for _, end in runs)]].round(6).tolist()
    return [Label(start, end, str(phone)).with_origin(origin) for start, end, (phone, _) in zip(edges, edges[1:], runs)]


def phones_by_frame(labels: Iterable[Label], frames: int) -> Array:
    """Return the phone of `labels` at each of the first `frames` frames: `sil` for silence, '' where unlabelled."""
    phones = np.full(frames, "", dtype=object)
    for start, end, phone in labels:
        first, last = (max(int(np.ceil(time * FRAME_RATE - 1e-6)), 0) for time in (start, end))
        phones[first:last] = SILENCE if phone.lower() in SILENT_LABELS else phone
    return phones.astype(str)


def is_word_tier(name: str) -> bool:
    """Return whether the tier `name` denotes words, as `words`, `anna - words` and MAUS's `ORT-MAU` do."""
    return bool(re.search("word|^ort", name, re.IGNORECASE))
