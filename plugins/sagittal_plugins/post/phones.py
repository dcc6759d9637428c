"""Applies known phones, such as a speech synthesiser's, to the output of any model."""

import logging
import unicodedata
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

import numpy as np

import sagittal
from sagittal import FRAME_RATE, SILENCE, Anatomy, Array, Columns, Label, Post, Request, SagittalError, Stream

log = logging.getLogger("sagittal")

NEAREST_IPA = """
    AA ɑ ɒ a ɶ, AE æ, AH ʌ ə ɐ ɘ ɵ ɤ @, AO ɔ, AW aʊ au, AY aɪ ai, EH ɛ e, ER ɝ ɚ ɜ ɞ, EY eɪ ei, IH ɪ ɨ ᵻ, IY i,
    OW oʊ əʊ o ø œ, OY ɔɪ oi, UH ʊ ʏ, UW u ʉ ɯ y, B b ɓ ʙ, CH tʃ tɕ ʈʂ ʧ, D d ɖ ɗ ɾ ɽ, DH ð, F f pf ɸ, G g ɡ ɟ ɢ ɣ,
    HH h ɦ ħ ʔ ʕ, JH dʒ dʑ ɖʐ ʤ, K k c q x χ, L l ɫ ɭ ʎ ɬ, M m, N n ɲ ɳ, NG ŋ ɴ, P p, R ɹ r ɻ ʁ ʀ, S s ts, SH ʃ ɕ ʂ ç,
    T t ʈ, TH θ, V v ʋ β ɱ, W w ʍ ɥ, Y j ʝ, Z z dz, ZH ʒ ʑ ʐ
"""
"""Each ARPAbet phone, followed by the IPA symbols to which it is the nearest."""
IPA_TO_ARPABET = {symbol: row[0] for row in map(str.split, NEAREST_IPA.split(",")) for symbol in row[1:]}
ARPABET = {phone: phone for phone in IPA_TO_ARPABET.values()} | {
    "AX": "AH",
    "AXR": "ER",
    "EM": "M",
    "EN": "N",
    "EL": "L",
}
MOCHA_TO_IPA = {"a": "æ", "i": "ɪ", "o": "ɒ", "oo": "ɔ", "u": "ʊ", "uh": "ʌ", "ow": "aʊ", "@": "ə", "@@": "ɜ"}
MOCHA_TO_IPA |= {"ii": "i", "uu": "u", "ou": "əʊ", "eir": "ɛə", "i@": "ɪə"}
MOCHA_ONLY_NAMES = frozenset({"@", "@@", "i@", "ii", "oo", "ou", "uu", "eir"})
PHONE_DTYPE = "U8"

BILABIALS = ("P", "B", "M")
NARROW_PHONES = (SILENCE, "F", "V", "W", "UW", "UH")
"""The phones whose lips may be arbitrarily near."""
CLOSED_SHARE = 0.5  # of a bilabial's duration, from its start; the rest is the release
TRANSITION_S = 0.04
MIN_OPENING = 0.85  # in standard deviations of the lips' movement; `visemes` reads less as a closure
UPPER_LIP_SHARE = 0.2


class Phones(Post):
    """Makes `phone` follow known phones, closes the lips for p, b and m, and keeps them apart for other phones."""

    name = "phones"
    follows = ("speech", "voice", "blend", "plausible", "spread")

    def open(self, request: Request) -> Stream[Columns]:
        return _PhoneStream(self.anatomy, request.phones)


def convert_phone(name: str) -> tuple[str, str] | None:
    """Return the ARPAbet and IPA spellings of `name`, which is in either alphabet, or None if it is in neither."""
    name = name.strip().lstrip("ˈˌ")
    if not (symbol := sagittal.ipa(name)):
        return SILENCE, ""
    if name.isascii() and (phone := ARPABET.get(name.upper().rstrip("012"))):
        return phone, symbol
    base = name.replace("\N{COMBINING DOUBLE INVERTED BREVE}", "")
    base = base if base[:1] in IPA_TO_ARPABET else unicodedata.normalize("NFD", base)
    if base.isascii():  # without diacritics, a longer name is a word or a noise label
        phone = IPA_TO_ARPABET.get(base.rstrip(":"))
    else:
        phone = IPA_TO_ARPABET.get(base[:2]) or IPA_TO_ARPABET.get(base[:1])
    return (phone, name) if phone else None


def convert_phone_set(names: Collection[str]) -> dict[str, tuple[str, str] | None]:
    """Apply `convert_phone` to `names`. SAMPA and MOCHA's alphabet are also detected, which takes a whole set."""
    symbols = sagittal.phones_to_ipa(names)
    if any(symbol != sagittal.ipa(name) for name, symbol in symbols.items()):
        return {name: convert_phone(symbol) for name, symbol in symbols.items()}
    is_mocha = not MOCHA_ONLY_NAMES.isdisjoint(names)
    return {name: convert_phone(MOCHA_TO_IPA.get(name, name) if is_mocha else name) for name in names}


class _PhoneStream(Stream[Columns]):
    """Each frame depends only on its own input and on the `labels` near its time, so there is no lookahead."""

    def __init__(self, anatomy: Anatomy, labels: Sequence[Label]) -> None:
        self.anatomy, self.labels, self.frame_count = anatomy, labels, 0
        self.spellings = convert_phone_set({label.phone for label in labels})
        # A model that was built with labels has postures, and may know phones in any alphabet.
        if unknown := sorted(
            name for name, pair in self.spellings.items() if not pair and name not in anatomy.postures
        ):
            if len(unknown) == sum(pair != (SILENCE, "") for pair in self.spellings.values()):
                raise SagittalError(f"none of the labels is a phone in ARPAbet, IPA or SAMPA: {' '.join(unknown[:10])}")
            log.warning("these labels are not ARPAbet, IPA or SAMPA, so they move no lips: %s", " ".join(unknown[:10]))

    def push(self, frames: Columns) -> Columns:
        frame_count = len(frames["values"])
        times = np.arange(self.frame_count, self.frame_count + frame_count) / FRAME_RATE + 1e-8
        self.frame_count += frame_count
        columns = {name: frames.get(name, np.full(frame_count, "")).astype(PHONE_DTYPE) for name in ("phone", "ipa")}
        columns["speech"] = frames["speech"].copy()
        closure, separation = np.zeros((2, frame_count))
        for start, end, phone, symbol in self._find_phones(times[0] - TRANSITION_S, times[-1] + TRANSITION_S):
            rows = slice(*times.searchsorted([start, end]))
            columns["phone"][rows], columns["ipa"][rows] = phone, symbol
            columns["speech"][rows] |= phone != SILENCE
            if phone in BILABIALS:
                closure = np.maximum(closure, _compute_envelope(times, start, start + CLOSED_SHARE * (end - start)))
            elif phone not in NARROW_PHONES:
                separation = np.maximum(separation, _compute_envelope(times, start, end))
        return columns | {"values": self._move_lips(frames["values"], closure, separation)}

    def _find_phones(self, start_s: float, end_s: float) -> Iterator[tuple[float, float, str, str]]:
        """Yield the known phones from `start_s` to `end_s`. A label ends no later than the next one starts."""
        first, stop = (bisect_right(self.labels, time, key=attrgetter("start")) for time in (start_s, end_s))
        for index in range(max(first - 1, 0), stop):
            start, end, name = self.labels[index]
            if index + 1 < len(self.labels):
                end = min(end, self.labels[index + 1].start)
            if end > start and (pair := self.spellings[name] if name in self.spellings else convert_phone(name)):
                yield start, end, *pair

    def _move_lips(self, values: Array, closure: Array, separation: Array) -> Array:
        """Return `values` with the lips' opening at least `separation` × `MIN_OPENING`, scaled by 1 − `closure`."""
        anatomy = self.anatomy
        upper, lower = anatomy.columns("ul"), anatomy.columns("ll")
        if anatomy.closed_lips is None or not (upper and lower):
            return values
        opening = values[:, upper[1]] - values[:, lower[1]] - anatomy.closed_lips
        min_opening = MIN_OPENING * np.hypot(anatomy.travel[upper[1]], anatomy.travel[lower[1]])
        change = (opening + separation * np.maximum(min_opening - opening, 0)) * (1 - closure) - opening
        moved = values.copy()
        moved[:, upper[1]] += UPPER_LIP_SHARE * change
        moved[:, lower[1]] -= (1 - UPPER_LIP_SHARE) * change
        return moved


def _compute_envelope(times: Array, start: float, end: float) -> Array:
    """Return 1 for the `times` from `start` to `end`, falling smoothly to 0 over `TRANSITION_S` on each side."""
    ramp = (1 - np.maximum(start - times, times - end) / TRANSITION_S).clip(0, 1)
    return ramp * ramp * (3 - 2 * ramp)
