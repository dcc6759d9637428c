"""The words of an English text and their pronunciations in ARPAbet, including numbers and unknown words."""

import re
import unicodedata
from collections.abc import Callable
from itertools import count, islice, product, takewhile
from typing import NamedTuple

from ..core.errors import SagittalError, require

Lookup = Callable[[str], str | None]
"""Returns the space-separated phones of a dictionary entry. The n-th variant of a word is the entry `word(n)`."""

MAX_PRONUNCIATIONS = 6
MAX_CARDINAL_DIGITS = 15
MAX_WORD_LENGTH = 100
MIN_STEM_LENGTH = 4  # shorter dictionary entries are mostly abbreviations
MAX_STEM_LENGTH = 20
ANNOTATION = re.compile(r"\[[^][]*\]|<[^<>]*>|\{[^{}]*\}")
NUMBER = r"(?P<currency>[$£€])?(?P<digits>\d+(?:,\d{3}(?!\d))*(?:\.\d+)?)(?P<suffix>(?:st|nd|rd|th|'?s)\b)?"
TOKEN = re.compile(rf"{NUMBER}|[^\W\d_]+(?:'[^\W\d_]+)*|[%&+=@°]", re.IGNORECASE)
SYMBOLS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}
CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
ABBREVIATIONS = {"dr": "doctor", "st": "saint", "vs": "versus", "kg": "kilograms", "km": "kilometers"}
LATIN_LETTERS = str.maketrans({"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "ð": "th", "þ": "th", "ı": "i"})
# `#` is the end of the word.
GRAPHEME_PHONES = {
    grapheme: phones.replace("+", " ").strip("-")
    for grapheme, phones in re.findall(
        r"(\S+) (\S+)",
        """
        a AE  b B  c K  d D  e EH  f F  g G  h HH  i IH  j JH  k K  l L  m M  n N  o AA  p P  q K  r R  s S  t T  u AH
        v V  w W  x K+S  y IH  z Z  ' -  # -  ch CH  tch CH  sh SH  th TH  ph F  wh W  ck K  ng NG  qu K+W  dge JH
        ce S+EH  ci S+IH  cy S+IY  ai EY  ay EY  au AO  aw AO  ea IY  ee IY  ei EY  ey IY  ew UW  ie IY  oa OW  oi OY
        oy OY  oo UW  ou AW  ow OW  igh AY  ar AA+R  er ER  ir ER  or AO+R  ur ER  tion SH+AH+N  ous AH+S  a# AH  e# -
        i# IY  o# OW  u# UW  y# IY  s# Z  's# Z  ed# D  le# AH+L  ce# S  ge# JH
        """,
    )
}


class Word(NamedTuple):
    """A word as it is written, with each of its `pronunciations` as space-separated phones."""

    text: str
    pronunciations: list[str]
    is_guessed: bool


def pronounce_text(text: str, lookup: Lookup) -> list[Word]:
    """Return the words of `text`, without punctuation and annotations such as `[laughs]`."""
    text = ANNOTATION.sub(" ", unicodedata.normalize("NFKC", text).replace("’", "'").replace("\N{SOFT HYPHEN}", ""))
    words = []
    for token in TOKEN.finditer(text):
        if len(token[0]) > MAX_WORD_LENGTH:
            raise SagittalError(f"the word that starts with {token[0][:20]!r} has over {MAX_WORD_LENGTH} characters")
        readings = _read_number(token) if token["digits"] else _read_word(token[0], lookup)
        spellings = [re.findall(r"[a-z'.]+", reading) for reading in readings]
        variants = (
            " ".join(parts)
            for spelling in spellings
            for parts in islice(product(*(_pronounce_word(part, lookup) for part in spelling)), MAX_PRONUNCIATIONS)
        )
        is_guessed = not token["digits"] and not all(map(lookup, spellings[0]))
        words.append(Word(token[0], list(dict.fromkeys(variants)), is_guessed))
    return words


def _read_word(token: str, lookup: Lookup) -> list[str]:
    """Return the lower-case ASCII readings of `token`. An unknown word in capitals may also be spelled out."""
    decomposed = unicodedata.normalize("NFD", SYMBOLS.get(token, token).lower().translate(LATIN_LETTERS))
    word = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    if not word.isascii():
        raise SagittalError(f"{token!r} is not in the Latin alphabet; only English can be aligned")
    if word in ABBREVIATIONS:
        return [ABBREVIATIONS[word], word]
    is_initialism = token.isupper() and token.isalpha() and not lookup(word)
    return [word, " ".join(f"{letter}." for letter in word)] if is_initialism else [word]


def _read_number(token: re.Match[str]) -> list[str]:
    """Return the readings of `token`, a match of `NUMBER`: as a quantity, as a year, and digit by digit."""
    num2words = require("num2words", "align", "aligning a number").num2words
    integer, _, fraction = token["digits"].replace(",", "").partition(".")
    suffix = (token["suffix"] or "").lower()

    def read_digits(digits: str) -> str:
        return " ".join(num2words(int(digit)) for digit in digits)

    readings = [read_digits(integer), read_digits(integer).replace("zero", "oh")]
    if len(integer) <= MAX_CARDINAL_DIGITS:
        quantity = num2words(int(integer), to="ordinal" if suffix in ("st", "nd", "rd", "th") else "cardinal")
        readings += [
            quantity,
            quantity.replace(" and ", " "),
            re.sub("^one (?=hundred|thousand|million)", "a ", quantity),
        ]
        readings += [num2words(int(integer), to="year")] if len(integer) == 4 else []
    if unit := CURRENCIES.get(token["currency"]):
        unit += "" if int(integer) == 1 else "s"
        cents = num2words(int(fraction)) if len(fraction) == 2 and int(fraction) else ""
        endings = [f" {unit} {cents}", f" {cents}", f" {unit} and {cents} cents"] if cents else []
    else:
        endings = []
    ending = "'s" if suffix.lstrip("'") == "s" else f" point {read_digits(fraction)}" if fraction.strip("0") else ""
    return [reading + end for reading in readings for end in endings or [f"{ending} {unit or ''}"]]


def _pronounce_word(word: str, lookup: Lookup) -> list[str]:
    """Return the dictionary's variants of `word`, or else one guess."""
    variants = (lookup(word if index == 1 else f"{word}({index})") for index in count(1))
    return [str(phones) for phones in takewhile(bool, variants)] or [_guess_phones(word, lookup)]


def _guess_phones(word: str, lookup: Lookup) -> str:
    """Split `word` into the fewest dictionary words and graphemes, and concatenate their phones."""
    spelling = word.replace(".", "") + "#"
    best_splits: list[list[str]] = [[]]
    for end in range(1, len(spelling) + 1):
        splits = []
        for start in range(max(end - MAX_STEM_LENGTH, 0), end):
            substring = spelling[start:end]
            phones = GRAPHEME_PHONES.get(substring, lookup(substring) if len(substring) >= MIN_STEM_LENGTH else None)
            if phones is not None:
                splits.append([*best_splits[start], phones])
        best_splits.append(min(splits, key=len))
    guess = re.sub(r"\b(\w+)( \1\b)+", r"\1", " ".join(filter(None, best_splits[-1])))  # doubled letters
    return re.sub(r"\b(P|T|K|F|TH) Z$", r"\1 S", guess) or "AH"
