"""Conversion tables from ARPAbet and SAMPA to the International Phonetic Alphabet."""

import re

ARPABET_TO_IPA = dict(
    re.findall(
        r"(\S+) (\S+)",
        """
        AA ɑ  AE æ  AH ʌ  AH0 ə  AO ɔ  AW aʊ  AX ə  AY aɪ  B b  CH tʃ  D d  DH ð  EH ɛ  ER ɝ  ER0 ɚ  EY eɪ  F f  G ɡ
        HH h  IH ɪ  IY i  JH dʒ  K k  L l  M m  N n  NG ŋ  OW oʊ  OY ɔɪ  P p  R ɹ  S s  SH ʃ  T t  TH θ  UH ʊ  UW u
        V v  W w  Y j  Z z  ZH ʒ
        """,
    )
)
ARPABET_VOWELS = frozenset(
    {name for name in ARPABET_TO_IPA if name[0] in "AEIOU" and name.isalpha()} | {"AXR", "IX", "UX"}
)
ARPABET_APPROXIMATIONS = {"r": "ɹ", "ɜ": "ɝ", "ɚ": "ɝ", "ə": "ʌ", "əʊ": "oʊ", "ɒ": "ɑ", "e": "ɛ"}
"""For English phones that an ARPAbet set may lack, the nearest that it has; both in IPA."""

# The symbols of SAMPA and X-SAMPA that differ from IPA.
SAMPA_TO_IPA = dict(
    re.findall(
        r"(\S+) (\S+)",
        r"""
        A ɑ  B β  C ç  D ð  E ɛ  F ɱ  G ɣ  H ɥ  I ɪ  J ɲ  K ɬ  L ʎ  M ɯ  N ŋ  O ɔ  P ʋ  Q ɒ  R ʁ  S ʃ  T θ  U ʊ  V ʌ
        W ʍ  X χ  Y ʏ  Z ʒ  g ɡ  @ ə  { æ  } ʉ  & ɶ  1 ɨ  2 ø  3 ɜ  4 ɾ  5 ɫ  6 ɐ  7 ɤ  8 ɵ  9 œ  ? ʔ  : ː  ' ʲ
        @` ɚ  3` ɝ  t` ʈ  d` ɖ  n` ɳ  s` ʂ  z` ʐ  l` ɭ  r` ɽ  r\` ɻ  r\ ɹ  s\ ɕ  z\ ʑ  p\ ɸ  j\ ʝ  h\ ɦ  l\ ɺ  v\ ʋ
        B\ ʙ  G\ ɢ  J\ ɟ  K\ ɮ  M\ ɰ  N\ ɴ  R\ ʀ  X\ ħ  ?\ ʕ  @\ ɘ  3\ ɞ  _h ʰ  _w ʷ  _j ʲ
        """,
    )
) | {"~": "\N{COMBINING TILDE}", "=": "\N{COMBINING VERTICAL LINE BELOW}"}
SAMPA_SYMBOL = re.compile("|".join(map(re.escape, sorted(SAMPA_TO_IPA, key=len, reverse=True))))


def sampa_to_ipa(phone: str) -> str:
    """Convert the SAMPA `phone` symbol by symbol. A noise label in angle brackets, such as `<usb>`, is unchanged."""
    return phone if phone.startswith("<") else SAMPA_SYMBOL.sub(lambda match: SAMPA_TO_IPA[match[0]], phone)
