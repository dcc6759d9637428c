"""The articulators of each phone, and their directions of movement."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from ..core.errors import SagittalError

LIPS = "lip_aperture"


class Articulator(NamedTuple):
    name: str
    """A sensor, or `lip_aperture`."""
    rises: bool = True
    """False if the phone is made by lowering it. For `lip_aperture`, rising means closing."""


# By the first letter in IPA. The plain letters also serve MOCHA's and most other alphabets.
_LETTERS = {
    Articulator(LIPS): "pbmɸβʙɓwʍ",
    Articulator("ll"): "fvɱʋ",
    Articulator("tt"): "tdnszlθðʃʒrɹɾɺɬɮɫʈɖɳʂʐɻɽɭɗʦʣʧʤɝɚ",
    Articulator("tb"): "cɟɲçʝjɥʎɕʑʨʥiyɪʏeøɨʉ",
    Articulator("td"): "kɡgŋxɣɰqɢɴχʁʀɠuɯʊoɤ",
    Articulator("tb", rises=False): "aæɑɒɐɶɛœʌɔ",
}
_BY_LETTER = {letter: articulator for articulator, letters in _LETTERS.items() for letter in letters}
_SECOND_BY_LETTER = {"w": Articulator("td"), "ʍ": Articulator("td"), "ɥ": Articulator(LIPS)}
_LABIAL_VELARS = ("kp", "gb", "ɡb", "ŋm", "ɠɓ")
_SUBSTITUTES = {LIPS: "ll", "td": "tb", "tb": "td"}
_STOP_LETTERS = frozenset("pbmɓtdnʈɖɳɗʦʣʧʤcɟɲkɡgŋqɢɴɠ")


def select_articulators(ipa_phone: str, available: Collection[str], override: str | None) -> list[Articulator]:
    """Return the articulators of `ipa_phone`: none for a phone such as [h], and two for a double articulation.

    `override` is `SENSOR` or `-SENSOR`, or two of those joined by `+`.
    """
    if override:
        names = override.split("+")
        if len(names) > 2 or len({name.removeprefix("-") for name in names} - {""}) < len(names):
            raise SagittalError(f"an articulator must be one sensor or two different ones, as tt+td; got {override!r}")
        return [Articulator(name.removeprefix("-"), not name.startswith("-")) for name in names]
    letters = _extract_letters(ipa_phone)
    first = _BY_LETTER.get(letters[:1])
    second = Articulator(LIPS) if letters.startswith(_LABIAL_VELARS) else _SECOND_BY_LETTER.get(letters[:1])
    return [
        articulator._replace(name=_SUBSTITUTES[articulator.name])
        if articulator.name not in available and _SUBSTITUTES.get(articulator.name) in available
        else articulator
        for articulator in (first, second)
        if articulator
    ]


def is_stop(ipa_phone: str) -> bool:
    """Return whether `ipa_phone` has a complete oral closure, as plosives, affricates and nasals do."""
    return _extract_letters(ipa_phone)[:1] in _STOP_LETTERS


def _extract_letters(ipa_phone: str) -> str:
    """Return the letters of `ipa_phone` without diacritics, except where they make another IPA letter, as in [ç]."""
    letters = (letter for letter in unicodedata.normalize("NFC", ipa_phone) if unicodedata.category(letter) != "Lm")
    return "".join(c if c in _BY_LETTER else unicodedata.normalize("NFD", c)[0] for c in letters if c.isalpha())
