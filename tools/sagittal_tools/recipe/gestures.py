"""Each phone's target posture, and the weight with which the phone constrains each degree of freedom.

The table supplies what USC-TIMIT lacks: the velum, contact, and other languages. Nine English vowels are measured
means. The other rows are model-written from general phonetics, on the scale of those vowels. The targets of closures
lie a little past contact, as they do in speech.
"""

import numpy as np

from sagittal import Array

from .phones import NASAL_VOWELS, NASALS, OBSTRUENTS

FREEDOMS = ("jaw", "protrusion", "tuck", "ul_y", "ll_y", "front", "tip", "tt_y", "tb_y", "td_y", "velum")
"""`tuck` draws the lower lip back alone, and `tip` moves the tongue tip forward alone."""
# One channel a line. The jaw turns on a hinge, so all that rides on it moves back as it opens.
_COUPLINGS: list[dict[str, float]] = [
    {"protrusion": 0.7},
    {"ul_y": 1},
    {"protrusion": 0.9, "jaw": 0.35, "tuck": -1},
    {"ll_y": 1},
    {"jaw": 0.35, "protrusion": 0.05},
    {"jaw": 1},
    {"front": 1, "tip": 1},
    {"tt_y": 1},
    {"front": 1},
    {"tb_y": 1},
    {"front": 0.87},
    {"td_y": 1},
    {"velum": -0.6},
    {"velum": 1},
]
TO_CHANNELS = np.array([[coupling.get(freedom, 0) for coupling in _COUPLINGS] for freedom in FREEDOMS], np.float32)

MEASURED_VOWELS = {  # ul, ll, li, tt, tb and td, each as x and y
    "IY": (-0.7, 0.5, 0.2, 0.3, 1.0, 2.0, 4.2, 2.6, 4.7, 6.3, 3.7, 6.0),
    "IH": (-0.7, 0.4, 0.0, 0.7, 0.6, 1.6, 2.6, 2.4, 2.3, 2.2, 2.3, 0.8),
    "EH": (-1.0, 0.3, -1.0, -1.9, -0.2, -1.0, 1.1, 0.0, 0.8, -1.4, 1.0, -2.4),
    "AE": (-1.3, 0.2, -2.3, -4.6, -1.0, -3.5, 1.0, -3.4, 1.1, -3.1, 1.1, -2.3),
    "AH": (0.0, 0.0, 0.3, 0.6, -0.1, 0.2, 0.4, -1.0, -0.4, -4.0, -0.5, -3.4),
    "AA": (0.4, -0.2, -0.5, -2.1, -1.0, -2.5, -3.4, -1.7, -3.6, -3.3, -3.1, -3.3),
    "AO": (1.2, -0.8, 0.5, 0.7, -0.8, -1.5, -5.2, -1.4, -4.7, -1.2, -4.0, -0.8),
    "UH": (0.8, 0.1, 0.8, 1.9, 0.3, 1.8, -1.9, 0.8, -1.6, 1.2, -1.6, 1.3),
    "UW": (1.3, -0.6, 2.1, 4.5, 1.2, 2.9, 1.2, 1.7, 1.3, 3.3, 1.1, 4.0),
}
"""Mean positions at the middles of stressed vowels, in mm from the mean of the nine, over the eight American speakers
of the Haskins rate-comparison corpus (Tiede and others, 2017), from Jaekoo Kang's per-speaker means."""

# fmt: off
_VOWEL = (1, 1, 0.5, 0.6, 0.8, 1, 0.5, 0.7, 1, 1)
_WEAK = (0.3,) * 10
_TABLE = {  # targets in mm from the mean vowel, then weights
    #                 jaw  prot  tuck  ul_y  ll_y front   tip  tt_y  tb_y  td_y
    "SIL":         (( 1.7,    0,    0, -0.3,  2.4,    1,    0,    2,  1.3,    0), (0.05,) * 10),
    "i":           (( 2.5, -1.2,    0,  0.6,  0.8,  5.2,    0,    3,    7,  6.3), _VOWEL),
    "e":           (( 0.8, -1.2,    0,  0.5, -0.8,    4,    0,  1.5,  4.2,  3.3), _VOWEL),
    "a":           ((-3.5, -0.5,    0,  0.3, -4.3,    0,    0, -3.2, -4.3, -3.8), _VOWEL),
    "o":           (( 0.3,  2.8,    0, -0.8,  2.8, -7.5, -0.7, -1.5, -1.3,  2.3), _VOWEL),
    "u":           (( 2.5,  3.3,    0,   -1,  4.5,   -9,   -1, -0.3,    2,  5.5), _VOWEL),
    "y":           (( 2.7,    3,    0, -0.7,  4.3,  3.5,    0,  2.6,  5.3,  4.5), _VOWEL),
    "ʏ":           (( 1.8,  1.8,    0, -0.4,  2.7,  1.5,    0,  1.8,  2.2,  1.3), _VOWEL),
    "ø":           (( 1.5,  2.6,    0, -0.6,  3.2,  2.2,    0,  1.5,    3,  2.2), _VOWEL),
    "œ":           ((-0.5,  1.7,    0, -0.2,  0.8,  0.5,    0,    0, -0.7, -1.3), _VOWEL),
    "ɨ":           (( 2.3, -0.7,    0,  0.4,    1,  0.7,    0,  2.3,  3.8,    4), _VOWEL),
    "ɯ":           (( 2.2, -0.5,    0,  0.3,    1,   -3,    0,  0.5,  2.2,    5), _VOWEL),
    "ɤ":           (( 0.3, -0.5,    0,  0.3, -0.3, -3.7,    0, -0.8, -0.8,  1.5), _VOWEL),
    "ə":           (( 1.2,    0,    0,    0,  1.5,  0.3,    0,    2,    0, -0.5), _WEAK),
    "ER":          (( 1.5,  1.5,    0,  0.2,  2.5, -2.5,   -3,    6,    3, -1.5), _VOWEL),
    "R":           (( 2.2,  2.2,    0,    0,  3.8,   -3, -3.5,    7,  3.5, -1.5), _VOWEL),
    "W":           (( 2.2,  3.8,    0, -1.4,    6, -5.5,   -1, -0.5,    0,  4.5), _VOWEL),
    "Y":           ((   3,    0,    0,  0.3,    2,    5,    0,  3.5,  8.5,    7), _VOWEL),
    "P B M":       ((   2,  0.5,    0, -3.3,   10,    0,    0,    1,    0,    0),
                    ( 0.5,  0.5,  0.5,    3,    3, 0.02,  0.1,  0.1, 0.03, 0.03)),
    "F V":         (( 3.5, -0.7,  5.5,  1.3,  9.7,    0,    0,    1,    0,    0),
                    ( 1.5,  1.5,    3,  1.5,    3, 0.03,  0.1,  0.1, 0.05, 0.05)),
    "T D N":       (( 3.7,    0,    0,    0,    4,  2.8,  1.5,   12,    4,  0.5),
                    (   1, 0.05,  0.1,  0.1,  0.3,  0.4,    1,    3,  0.2,  0.1)),
    "S Z":         (( 5.2,    0,    0,  0.3,    5,  3.5,  1.7,  7.5,    1,   -1),
                    (   3,  0.2,  0.2,  0.3,  0.8,  1.2,    1,    3,  0.8,  0.5)),
    "TH DH":       ((   2,    0,    0,    0,  2.3,    5,    4,  6.5,    0,   -1),
                    (   1, 0.05,  0.1,  0.1,  0.3,    3,    3,    2,  0.5,  0.3)),
    "SH ZH CH JH": (( 5.2,    2,    0,  1.2,  3.3,    2, -0.5, 10.5,  8.5,  3.5),
                    (   3,  0.8,  0.3,  0.8,  0.8,  1.2,    1,    3,  1.2,  0.5)),
    "K G NG":      (( 1.3,    0,    0,    0,  1.7, -0.5,   -1,    1,  7.5,   12),
                    ( 0.3, 0.05,  0.1,  0.1,  0.1,  0.2,  0.2,  0.3,  0.7,    3)),
    "x":           (( 1.3,    0,    0,    0,  1.5, -2.5,   -1,    0,    3,  7.5),
                    ( 0.3, 0.05,  0.1,  0.1,  0.1,  0.4,  0.2,  0.3,  0.4,    2)),
    "ç":           ((   3,    0,    0,  0.3,    2,  4.5,    0,    4,    9,  7.5),
                    (   1, 0.05,  0.1,  0.1,  0.2,    1,  0.3,  0.5,    2,    1)),
    "L":           (( 0.8,    0,    0,    0,  0.8,    0,    3,    9,   -2, -2.5),
                    ( 0.4, 0.05,  0.1,  0.1,  0.2,  0.6,    1,    2,  0.8,  0.6)),
    "l":           (( 1.3,    0,    0,    0,  1.3,    1,    1,   10,  1.5,   -1),
                    ( 0.4, 0.05,  0.1,  0.1,  0.2,  0.3,    1,    2,  0.3,  0.3)),
    "DARK_L":      (( 0.5,  0.7,    0,    0,  1.5, -4.5,  1.5,    4, -3.5,   -1),
                    ( 0.4,  0.1,  0.1,  0.1,  0.2,    1,  0.5,    1,    1,  0.8)),
    # An h takes its neighbours' posture, and one language's r may be made with the tip or the uvula.
    "HH r":        ((   1,    0,    0,    0,    1,    0,    0,    2,    1,    1), (0.02,) * 10),
}
# fmt: on
DIPHTHONGS = {"AW": ("a", "UH"), "AY": ("AA", "IH"), "EY": ("e", "IY"), "OW": ("AO", "o"), "OY": ("AO", "IH")}

NASAL_VELUM = (-6.0, 2.0)
NASAL_VOWEL_VELUM = (-8.5, 3.0)
"""The velum is lower in a nasal vowel than in a nasal consonant, since the open mouth competes for the airflow."""
NASALIZED_VELUM = (-5.0, 1.5)
"""A vowel before a nasal consonant anticipates the velum's opening. This teaches how a nasal vowel sounds."""
OPEN_VELUM = NASAL_VOWEL_VELUM[0] * TO_CHANNELS[-1, -2:]


def _get_velum_gesture(phone: str) -> tuple[float, float]:
    if phone in NASALS:
        return NASAL_VELUM
    if phone in NASAL_VOWELS:
        return NASAL_VOWEL_VELUM
    if phone in OBSTRUENTS:
        return 1.5, 2.0
    return (-1.5, 0.05) if phone == "SIL" else (0.8, 0.3)


def _build_gestures() -> dict[str, Array]:
    rows = {phone: np.array(row, float) for phones, row in _TABLE.items() for phone in phones.split()}
    for vowel, posture in MEASURED_VOWELS.items():
        targets = np.linalg.lstsq(TO_CHANNELS[:-1, :-2].T, posture)[0]
        rows[vowel] = np.array([targets, _WEAK if vowel == "AH" else _VOWEL])  # most AH are unstressed
    rows |= {nasal: rows[oral] for nasal, oral in NASAL_VOWELS.items()}
    return {phone: np.column_stack([row, _get_velum_gesture(phone)]) for phone, row in rows.items()}


GESTURES = _build_gestures()
"""For each phone, its targets and its weights, as (2, FREEDOMS)."""


def get_posture(phone: str) -> Array:
    """Return the target of `phone` for each channel, in mm from the mean vowel."""
    return np.asarray(GESTURES[phone][0] @ TO_CHANNELS)
