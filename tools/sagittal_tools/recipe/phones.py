"""The phones that the teacher knows: English ones in ARPAbet, and those of other languages in IPA."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sagittal import SILENCE, Array


def _parse_pairs(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\S+) (\S+)", text))


ARPABET = tuple(
    "SIL IY IH EH AE AA AO AH ER UH UW W Y R P B M F V T D N S Z TH DH SH ZH CH JH K G NG L HH AW AY EY OW OY".split()  # noqa: SIM905
)
PHONE_NAMES = (SILENCE, *ARPABET[1:])
"""What the networks call the phones in ARPABET."""
FOREIGN_VOWELS = _parse_pairs("i IY  e EY  a AA  o OW  u UW  y UW  ʏ UH  ø UH  œ UH  ɨ IH  ɯ UH  ɤ AH  ə AH")
NASAL_VOWELS = _parse_pairs("ɑ̃ AA  ɛ̃ EH  ɔ̃ AO")
NEAREST_ARPABET = FOREIGN_VOWELS | NASAL_VOWELS | _parse_pairs("x HH  ç SH  r R  l L")
"""What the networks' `phone` calls each phone that English lacks."""
PHONES = (*ARPABET, *NEAREST_ARPABET)
AS_ARPABET = np.array([ARPABET.index(NEAREST_ARPABET.get(phone, phone)) for phone in PHONES])
"""For each index in PHONES, the index in ARPABET."""

VOWELS = (*(phone for phone in ARPABET if phone[0] in "AEIOU"), *FOREIGN_VOWELS, *NASAL_VOWELS)
NASALS = ("M", "N", "NG")
VOICELESS = ("P", "T", "K", "F", "S", "TH", "SH", "CH", "HH", "x", "ç")
OBSTRUENTS = ("P", "T", "K", "B", "D", "G", "F", "V", "S", "Z", "TH", "DH", "SH", "ZH", "CH", "JH", "x", "ç")
CLOSURES = {"lips": ("P", "B", "M"), "tip": ("T", "D", "N"), "dorsum": ("K", "G", "NG")}

_FROM_IPA = {phone: phone for phone in NEAREST_ARPABET} | _parse_pairs("""
    ɪ IH  ᵻ IH  ɛ EH  æ AE  ɑ AA  ɒ AA  ɔ AO  ʌ AH  ɐ AH  ɜ ER  ɚ ER  ʊ UH  ɵ ʏ  ʉ UW  ?? UH
    aʊ AW  ʌʊ AW  aɪ AY  eɪ EY  oʊ OW  ɔɪ OY  ɔø OY
    p P  b B  m M  t T  d D  n N  ʈ T  ɖ D  ɳ N  k K  ɡ G  ŋ NG  tʃ CH  tɕ CH  c CH  dʒ JH  dʑ JH  ɟ JH
    f F  v V  ʋ V  β V  s S  z Z  θ TH  ð DH  ʃ SH  ʂ SH  ɕ SH  ʒ ZH  ʐ ZH  ʑ ZH  h HH  ɦ HH  ɣ x  χ x
    w W  j Y  ʎ Y  ɲ Y  ɹ R  ɻ R  ɾ r  ʁ r  ʀ r  ɫ L  ɭ l
""")
_LANGUAGE_OVERRIDES = {  # where espeak-ng means another sound by a symbol
    "en": _parse_pairs("əʊ OW  i IY  u UW  o AO  a AE  l L  r R  ɾ T  ʔ T"),
    "it": _parse_pairs("ɪ i  ʊ u"),
    "ru": _parse_pairs("y ɨ  ɵ o  ɑ a"),
}


class Segment(NamedTuple):
    """One aligned phone; times are in 10 ms frames."""

    phone: str
    start: int
    length: int


def get_phone_indices(phones: Iterable[str]) -> list[int]:
    return [PHONES.index(phone) for phone in phones]


def from_ipa(symbol: str, language: str) -> list[str]:
    """Return the phones for espeak-ng's `symbol`, without marks of stress, length and the like."""
    table = _FROM_IPA | _LANGUAGE_OVERRIDES.get(language.partition("-")[0], {})
    if (unmarked := symbol.strip("ˈˌː-").replace("œ̃", "ɛ̃")) in NASAL_VOWELS:  # most French speakers merge the two
        return [unmarked]
    letters = "".join(letter for letter in symbol if unicodedata.category(letter) not in ("Lm", "Mn"))
    pattern = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))  # longest first: aɪə is aɪ and ə
    return [table[match] for match in re.findall(pattern, letters)]


def to_frame_phones(segments: Iterable[Segment], frame_count: int) -> Array:
    """Return each frame's index in PHONES."""
    indices = np.zeros(frame_count, np.int64)
    for segment in segments:
        indices[segment.start : segment.start + segment.length] = PHONES.index(segment.phone)
    return indices


def find_runs(phones: Array) -> tuple[Array, Array]:
    """Return the start and stop indices of the runs of equal `phones`."""
    changes = np.flatnonzero(phones[1:] != phones[:-1]) + 1
    return np.append(0, changes), np.append(changes, len(phones))
