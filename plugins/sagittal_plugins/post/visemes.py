"""Smoothly varying weights of visemes, the mouth shapes of avatars."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sagittal import (
    FRAME_MS,
    SILENCE,
    Array,
    Graph,
    GraphColumns,
    GraphStage,
    Lookahead,
    Options,
    Post,
    Request,
    StoredStage,
    Value,
    option,
)

VISEME_PHONES = {
    "sil": SILENCE,
    "PP": "P B M",
    "FF": "F V",
    "TH": "TH DH",
    "DD": "T D",
    "kk": "K G NG",
    "CH": "CH JH SH ZH",
    "SS": "S Z",
    "nn": "N L",
    "RR": "R ER",
    "aa": "AA AE AH AW AY",
    "E": "EH EY",
    "ih": "IH IY Y",
    "oh": "AO OW OY",
    "ou": "UH UW W",
}
"""OVRLipSync's fifteen visemes, in its order. HH has none, because it takes the shape of the next vowel."""
VISEMES = tuple(VISEME_PHONES)
PHONE_VISEME_INDICES = {
    phone: VISEMES.index(viseme) for viseme, phones in VISEME_PHONES.items() for phone in phones.split()
}
SILENT, CLOSED = VISEMES.index("sil"), VISEMES.index("PP")

VOWEL_SHARES = {
    "aa": {"aa": 1.0, "DD": 0.1, "kk": 0.25, "nn": 0.15, "TH": 0.15},
    "ih": {"ih": 0.9, "FF": 0.15, "TH": 0.2, "DD": 0.3, "kk": 0.2, "CH": 0.3, "SS": 0.5, "nn": 0.2},
    "ou": {"ou": 1.0, "CH": 0.4, "RR": 0.5},
    "ee": {"E": 0.9},
    "oh": {"oh": 1.0, "RR": 0.15},
}
"""How each of VRM's five vowels is mixed from the visemes. A plain avatar has no other shapes for the consonants."""
VISEME_COLUMNS = tuple(f"viseme_{viseme}" for viseme in VISEMES)
VOWEL_COLUMNS = tuple(f"vrm_{vowel}" for vowel in VOWEL_SHARES)

POSTURE_CHANNELS = ("ll_y", "ll_x", "tt_y", "td_y")
POSTURES = {
    "aa": (-1.3, -0.3, -1.0, -0.8),
    "E": (-0.4, -0.6, -0.4, 0.0),
    "ih": (0.2, -0.6, 0.0, 0.6),
    "oh": (-0.6, 1.0, -1.0, -0.3),
    "ou": (0.5, 1.5, -0.5, 0.6),
    "DD": (0.3, 0.0, 1.5, 0.0),
    "kk": (-0.1, 0.0, -0.3, 1.8),
}
"""For frames without a known phone: model-written postures, in standard deviations from rest."""

MIN_CLOSURE_FRAMES = 6  # longer than 1/24 s, so resampling to any video frame rate preserves a closure
CLOSURE_SIGMA = 1.3  # frames; closures have a faster transition than other visemes
CLOSURE_GAIN = 1.25  # so that the shortest closure is still complete after smoothing
PAST_FRAMES = 8
LEAD_FRAMES = 1  # compensates for the delay of the model's phone recognition
# Lip openings, in standard deviations of the lips' movement.
CLOSED_OPENING, FULL_OPENING = 0.3, 3.5
MIN_AA_GAIN = 0.35
LARGE = 1e9  # exceeds any score or opening, and unlike infinity can be multiplied by 0
ONE_HOT = np.eye(len(VISEMES))


class VisemeOptions(Options):
    blend_ms: float = option(60.0, "The approximate duration of a transition between visemes.", ge=20, le=100)


class Visemes(GraphStage, Post):
    """Adds OVRLipSync's fifteen visemes as weights that sum to 1, and the five vowels of a VRM avatar."""

    name = "visemes"
    Options = VisemeOptions
    options: VisemeOptions
    lookahead = Lookahead(0, 2, PAST_FRAMES)
    version = 2
    # A higher threshold finds few more closures, and many false ones.
    constants: ClassVar[dict[str, Any]] = {"consonant_closed_opening": 0.1}

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        return replace(stored, constants={"consonant_closed_opening": 0.8})

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        """Select a viseme per frame, extend short closures, and smooth. Silence pads both ends of the input."""
        opening = graph.add_affine(self._compute_opening, graph["values"])
        scores = graph.add_affine(self._score_postures, graph["values"])
        if "phone" in graph:
            scores += graph.look_up_phones(graph["phone"], _score_phone)
        visemes, speech = graph.add_node("Hardmax", scores), graph["speech"]
        is_narrow = graph.add_node("Less", opening, visemes @ self._get_closure_thresholds("phone" in graph)[:, None])
        closure_units = graph.add_recurrence(
            _extend_closure, np.zeros(4), graph.add_node("Cast", is_narrow, to=1) * speech
        )

        def rank_visemes(visemes: Array, speech: Array, units: Array) -> Array:
            """An extended closure outranks silence, which outranks the selected viseme."""
            is_closed = units[0] - units[1]
            return np.asarray(visemes + 2 * (1 - speech) * ONE_HOT[SILENT] + 4 * is_closed * ONE_HOT[CLOSED])

        targets = graph.add_node("Hardmax", graph.add_affine(rank_visemes, visemes, speech, closure_units))
        length = PAST_FRAMES + 1 + request.lookahead
        windows = graph.add_window(graph.concatenate(targets, opening), length, [*ONE_HOT[SILENT], 0])
        return _compute_weights(graph, windows @ self._make_smoothing_matrix(request.lookahead))

    def _compute_opening(self, values: Array) -> float:
        """Return the lips' opening in standard deviations. Without both lip sensors it is constant."""
        anatomy = self.anatomy
        if not ((upper := anatomy.columns("ul")) and (lower := anatomy.columns("ll"))):
            return FULL_OPENING / 2
        travel = max(np.hypot(anatomy.travel[upper[1]], anatomy.travel[lower[1]]), 1e-3)
        return float((values[upper[1]] - values[lower[1]] - anatomy.lips_touch_at()) / travel)

    def _score_postures(self, values: Array) -> Array:
        """Return each viseme's negative squared distance from `values`, without the term that they all share."""
        z_scores = dict(zip(self.channels, (values - self.anatomy.rest) / np.maximum(self.anatomy.travel, 1e-3)))
        scores = np.full(len(VISEMES), -LARGE)
        for viseme, posture in POSTURES.items():
            pairs = [(z_scores[name], target) for name, target in zip(POSTURE_CHANNELS, posture) if name in z_scores]
            scores[VISEMES.index(viseme)] = sum(target * (2 * z_score - target) for z_score, target in pairs)
        return scores

    def _get_closure_thresholds(self, has_phones: bool) -> Array:
        """Return the opening below which each viseme becomes a closure. Without phones, only this detects closures."""
        threshold = CLOSED_OPENING if self.anatomy.closed_lips is None else self.constants["consonant_closed_opening"]
        threshold = threshold if has_phones else max(threshold, CLOSED_OPENING)
        is_consonant = np.isin(VISEMES, ["TH", "DD", "kk", "CH", "SS", "nn", "RR"])
        thresholds = np.where(is_consonant, threshold, min(threshold, CLOSED_OPENING))
        thresholds[CLOSED] = LARGE
        thresholds[np.isin(VISEMES, ["sil", "FF", "ou"])] = -LARGE  # a narrow opening here is not a closure
        return thresholds

    def _make_smoothing_matrix(self, lookahead: int) -> Array:
        """Return the matrix that applies a Gaussian, truncated at `lookahead`, to a window of visemes and openings."""
        transition_frames = self.options.blend_ms / FRAME_MS
        sigmas = np.full(len(VISEMES) + 1, transition_frames / 3)  # a transition spans about three sigmas
        sigmas[CLOSED] = min(CLOSURE_SIGMA, sigmas[CLOSED])
        offsets = np.arange(-PAST_FRAMES, lookahead + 1) - min(LEAD_FRAMES, lookahead)
        kernel = np.exp(-0.5 * (offsets[:, None] / sigmas) ** 2)
        return np.vstack([np.diag(weights) for weights in kernel / kernel.sum(axis=0)])


def _score_phone(phone: str) -> Array:
    """Return scores that override those of the postures, if `phone` has a viseme."""
    return np.asarray(2 * LARGE * (np.arange(len(VISEMES)) == PHONE_VISEME_INDICES.get(phone, -1)))


def _extend_closure(units: Array, is_closed: Array) -> tuple[Array, ...]:
    """Hold a closure for at least `MIN_CLOSURE_FRAMES`. The first unit minus the second is the extended closure."""
    count, count_over_1, is_onset, timer = units
    remaining_frames = timer + (MIN_CLOSURE_FRAMES - 1) * is_onset
    was_closed = count - count_over_1
    return is_closed + remaining_frames, is_closed + remaining_frames - 1, is_closed - was_closed, remaining_frames - 1


def _compute_weights(graph: Graph, smoothed: Value) -> GraphColumns:
    """Convert the `smoothed` visemes and opening to the output columns."""
    selection = np.eye(smoothed.width, len(VISEMES))
    is_open = 1 - ONE_HOT[CLOSED]
    closure = graph.add_node("Min", smoothed @ (CLOSURE_GAIN * selection[:, [CLOSED]]), 1)
    total = graph.add_node("Max", smoothed @ (selection @ is_open[:, None]), 1e-12)
    weights = smoothed @ (selection * is_open) * ((1 - closure) / total) + closure * ONE_HOT[CLOSED]
    shares = [[shares.get(viseme, 0) for shares in VOWEL_SHARES.values()] for viseme in VISEMES]
    # Only `aa` follows the opening: "but" is less open than "father".
    is_aa = np.array(list(VOWEL_SHARES)) == "aa"
    gains = graph.add_affine(lambda smoothed: np.where(is_aa, smoothed[-1] / FULL_OPENING, 1), smoothed)
    return {VISEME_COLUMNS: weights, VOWEL_COLUMNS: weights @ shares * graph.add_node("Clip", gains, MIN_AA_GAIN, 1)}
