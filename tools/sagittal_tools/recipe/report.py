"""What a built-in model does in each phone of held-out speech, and on sounds that are not speech."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from sagittal import SAMPLE_RATE, Array, Head, LookaheadLimit, Model, Track, tract_variables
from sagittal_plugins.augmentation import mix_at_snr

from . import vocoder
from .alignment import LabelledAudio
from .clip import Clip, to_int16
from .gestures import MEASURED_VOWELS
from .head import CLOSED_LIPS_MM
from .phones import AS_ARPABET, CLOSURES, NASAL_VOWELS, NASALS, PHONE_NAMES, VOWELS, find_runs, get_phone_indices

CONTACT_MM = 1.0
STRESSED_FRAMES = 9
"""The alignments do not mark stress, so vowels of this length stand in for stressed ones."""
MAX_LABIODENTALS, MAX_SYNTHESIZED = 200, 40
MUSIC_SNR_DB = 5


def measure_phones(model: Model, speech: Sequence[LabelledAudio], lookahead: LookaheadLimit) -> dict[str, float]:
    """Return the shares of the model-labelled phones in which the mouth does what it should, and distances in mm."""
    track = Track.join([model.invert(item.audio, SAMPLE_RATE, lookahead=lookahead) for item in speech])
    phones = np.concatenate([item.phones for item in speech])
    gaps, (starts, stops) = _compute_gaps(model, track), find_runs(phones)

    def find_spans(names: Sequence[str], min_length: int = 0) -> list[tuple[int, int]]:
        is_match = np.isin(phones[starts], get_phone_indices(names)) & (stops - starts >= min_length)
        return list(zip(starts[is_match], stops[is_match]))

    def get_mean_posture(*names: str) -> Array:
        middles = [(start + stop) // 2 for start, stop in find_spans(names, STRESSED_FRAMES)]
        return track.values[middles].mean(axis=0) if middles else np.full(len(track.channels), np.nan)

    figures = {}
    for place, closing in CLOSURES.items():
        others = [phone for other in CLOSURES.values() for phone in other if phone not in closing]
        for key, names in ((f"{place} close", closing), (f"{place} close in others", others)):
            figures[key] = _compute_mean([gaps[place][a:b].min() <= CONTACT_MM for a, b in find_spans(names)])
    if labiodentals := find_spans(("F", "V"))[:MAX_LABIODENTALS]:
        measure = partial(_measure_lip_to_teeth, Head(model.anatomy))
        figures["lip to teeth"] = float(np.median([min(map(measure, track.values[a:b])) for a, b in labiodentals]))
    is_open = np.min(list(gaps.values()), axis=0) > CONTACT_MM
    vowels = find_spans(VOWELS)
    figures["vowels open at the middle"] = _compute_mean([is_open[(a + b) // 2] for a, b in vowels])
    thirds = [is_open[a + (b - a) // 3 : b - (b - a) // 3] for a, b in vowels]
    figures["vowels open in the middle third"] = _compute_mean([third.all() for third in thirds])
    u_from_a = dict(zip(track.channels, get_mean_posture("u", "UW") - get_mean_posture("a", "AA")))
    figures |= {"u above a": u_from_a["td_y"], "u behind a": -u_from_a["td_x"]}
    oral_posture = get_mean_posture(*set(VOWELS) - set(NASAL_VOWELS))
    for key, nasals in (("velum opening in nasal vowels", tuple(NASAL_VOWELS)), ("velum opening in nasals", NASALS)):
        figures[key] = (oral_posture - get_mean_posture(*nasals))[track.channels.index("v_y")]
    figures["tb_x with td_x"] = np.corrcoef(track["tb_x"][phones > 0], track["td_x"][phones > 0])[0, 1]
    expected = np.array(list(MEASURED_VOWELS.values()))
    estimated = np.array([get_mean_posture(vowel)[: expected.shape[1]] for vowel in MEASURED_VOWELS])
    estimated -= estimated.mean(axis=0)
    figures["vowel shape"] = np.corrcoef(expected.ravel(), estimated.ravel())[0, 1]
    figures["vowel size"] = estimated.std() / expected.std()
    figures["phones right"] = _compute_mean((track["phone"] == np.array(PHONE_NAMES)[AS_ARPABET[phones]])[phones > 0])
    figures["speech detected"] = _compute_mean(track["speech"][phones > 0])
    return {name: round(float(value), 3) for name, value in figures.items() if np.isfinite(value)}


def measure_speech_detection(
    model: Model,
    speech: Sequence[LabelledAudio],
    singing: Sequence[LabelledAudio],
    music: Mapping[str, Sequence[Array]],
    lookahead: LookaheadLimit,
) -> dict[str, float]:
    """Return the share of frames with `speech` on: in each kind of `music`, in whisper, and in voices over music."""
    rng = np.random.default_rng(0)
    spoken, sung = (
        [Clip.from_phones(item.audio, item.phones) for item in items]
        for items in (speech[:: len(speech) // MAX_SYNTHESIZED + 1], singing)
    )
    accompaniments = [piece for pieces in zip(*music.values()) for piece in pieces]

    def add_music(clips: Sequence[Clip]) -> list[Clip]:
        pairs = zip(clips, cycle(accompaniments))
        return [replace(clip, audio=to_int16(mix_at_snr(clip.audio, piece, MUSIC_SNR_DB))) for clip, piece in pairs]

    conditions = {
        "whisper": [vocoder.convert_to_whisper(clip, rng) for clip in spoken],
        "speech over music": add_music(spoken),
        "singing": sung,
        "singing over music": add_music(sung),
    }
    detect = partial(model.invert, sample_rate=SAMPLE_RATE, lookahead=lookahead)
    flags = {name: [detect(c.audio)["speech"][c.phones > 0] for c in clips] for name, clips in conditions.items()}
    flags |= {name: [detect(piece)["speech"] for piece in pieces] for name, pieces in music.items()}
    return {name: round(_compute_mean(np.concatenate(frames)), 3) for name, frames in flags.items() if frames}


def _compute_gaps(model: Model, track: Track) -> dict[str, Array]:
    tract = tract_variables(model.anatomy, track.values)
    lips = track["ul_y"] - track["ll_y"] - CLOSED_LIPS_MM
    return {"lips": lips, "tip": tract["tt_degree"], "body": tract["tb_degree"], "dorsum": tract["td_degree"]}


def _measure_lip_to_teeth(head: Head, positions: Array) -> float:
    """Return the distance in mm between the drawn lower lip and upper tooth."""
    shapes = head.shapes(positions)
    return float(cdist(shapes["jaw"], shapes["upper tooth"]).min())


def _compute_mean(values: ArrayLike) -> float:
    return float(np.mean(np.asarray(values))) if np.size(values) else np.nan
