"""ARKit's mouth blendshapes, scaled to the ranges that a face capture has during speech."""

from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, NonNegativeFloat

from sagittal import (
    Array,
    Graph,
    GraphColumns,
    GraphStage,
    Options,
    Post,
    Request,
    StoredStage,
    Value,
    option,
    unknown_name,
)

BLENDSHAPES = (
    "jawOpen",
    "jawForward",
    "mouthClose",
    "mouthPucker",
    "mouthFunnel",
    "mouthStretchLeft",
    "mouthStretchRight",
    "mouthUpperUpLeft",
    "mouthUpperUpRight",
    "mouthLowerDownLeft",
    "mouthLowerDownRight",
    "mouthRollLower",
    "tongueOut",
)
OPENING_SHAPES = [
    name for name in BLENDSHAPES if name.startswith(("mouthFunnel", "mouthUpper", "mouthLower", "tongue"))
]
SUBSTITUTE_CHANNELS = {"li_y": "ll_y", "ul_x": "ll_x"}  # for a model without the jaw or upper lip sensor


def _check_shape_name(name: str) -> str:
    if name not in BLENDSHAPES:
        raise unknown_name("blendshape", name, BLENDSHAPES)
    return name


class BlendshapeOptions(Options):
    gain: float = option(1.0, "Multiplies every shape.", ge=0)
    gains: dict[Annotated[str, AfterValidator(_check_shape_name)], NonNegativeFloat] = option(
        {}, "Multiplies one shape, as in gains.jawOpen=1.5."
    )


class Blendshapes(GraphStage, Post):
    """Adds ARKit's mouth blendshapes, which are 0 at rest and 1 at most."""

    name = "blendshapes"
    version = 2
    Options = BlendshapeOptions
    options: BlendshapeOptions
    # Slopes are weights per standard deviation, and thresholds are standard deviations from rest.
    constants: ClassVar[dict[str, Any]] = {
        "mapping_version": 2,
        "jaw_slope": 0.12,
        "jaw_forward_slope": 0.04,
        "pucker_slope": 0.25,
        "funnel_slope": 0.25,
        "stretch_slope": 0.11,
        "upper_lip_slope": 0.22,
        "lower_lip_slope": 0.26,
        "roll_slope": 0.3,
        "teeth_slope": 0.25,
        "tongue_slope": 0.7,
        "rounding_threshold": 0.8,
        "upper_lip_threshold": 0.3,
        "roll_threshold": 0.4,
        "tongue_threshold": 0.3,
        "dental_threshold": 0.8,
    }

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        return replace(stored, constants={"mapping_version": 1})

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        values = graph["values"]
        if self.constants["mapping_version"] == 1:
            weights = self._define_version_1_weights(graph, values)
        else:
            dental = graph.add_node("Relu", graph.add_affine(self._compute_dental_deficit, values))
            parting = graph.add_node("Clip", graph.add_affine(self._compute_lip_parting, values), 0, 1)
            roll = graph.add_node("Relu", graph.add_affine(self._compute_lip_roll, values))
            weights = graph.add_affine(self._compute_speech_weights, values, dental, roll)
            weights *= graph.add_affine(_compute_parting_factors, parting)
        gains = {name: self.options.gain * self.options.gains.get(name, 1) for name in BLENDSHAPES}
        gains["mouthClose"] *= self.options.gains.get("jawOpen", 1)  # it must still cancel jawOpen
        clipped = graph.add_node("Clip", weights * list(gains.values()), 0, 1)
        return {BLENDSHAPES: graph.add_node("Abs", clipped)}  # so that no weight is written as -0

    def _compute_z_scores(self, values: Array) -> dict[str, float]:
        """Return each channel's standard deviations from rest, or 0 for a channel that the model lacks."""
        deviations = (values - self.anatomy.rest) / np.maximum(self.anatomy.travel, 1e-3)
        z_scores = defaultdict(float, zip(self.channels, deviations))
        for channel, substitute in SUBSTITUTE_CHANNELS.items():
            z_scores.setdefault(channel, z_scores[substitute])
        return z_scores

    def _compute_lip_parting(self, values: Array) -> float:
        """Return 0 where the lip gap is 20% of the gap at rest, and 1 where it is 60%."""
        anatomy = self.anatomy
        if not ((upper := anatomy.columns("ul")) and (lower := anatomy.columns("ll"))):
            return 1
        gap = values[upper[1]] - values[lower[1]] - anatomy.lips_touch_at()
        rest_gap = anatomy.rest[upper[1]] - anatomy.rest[lower[1]] - anatomy.lips_touch_at()
        return float((gap / max(rest_gap, anatomy.travel[lower[1]] / 2, 1e-3) - 0.2) / 0.4)

    def _compute_dental_deficit(self, values: Array) -> float:
        """The tip is also forward in s and in front vowels, but there the jaw or the tongue body is raised."""
        z_scores, constants = self._compute_z_scores(values), self.constants
        return float(
            z_scores["tb_y"] + z_scores["li_y"] + constants["dental_threshold"] - constants["tongue_threshold"]
        )

    def _compute_lip_roll(self, values: Array) -> float:
        """In f and v the lower lip is both raised and retracted."""
        z_scores = self._compute_z_scores(values)
        return float(z_scores["ll_y"] - z_scores["ll_x"] - self.constants["roll_threshold"])

    def _compute_speech_weights(self, values: Array, dental_deficit: Array, roll: Array) -> tuple[float, ...]:
        """Return the weights in the order of `BLENDSHAPES`, before `_compute_parting_factors` applies."""
        z_scores, constants = self._compute_z_scores(values), self.constants
        jaw_height = z_scores["li_y"]
        jaw = -constants["jaw_slope"] * jaw_height
        # A raised jaw carries the lips forward, as in s, without rounding them.
        rounding = z_scores["ul_x"] - 0.2 * jaw_height - constants["rounding_threshold"]
        stretch = -constants["stretch_slope"] * z_scores["ul_x"]
        upper_up = constants["upper_lip_slope"] * (z_scores["ul_y"] - constants["upper_lip_threshold"])
        upper_up += constants["teeth_slope"] * roll[0]  # f and v show the upper teeth
        # jawOpen already lowers the lip, so this is only its movement relative to the jaw.
        lower_down = constants["lower_lip_slope"] * (0.7 * jaw_height - z_scores["ll_y"])
        return (
            jaw,
            constants["jaw_forward_slope"] * z_scores["li_x"],
            jaw,
            constants["pucker_slope"] * rounding,
            constants["funnel_slope"] * rounding,
            *(stretch, stretch),  # left and right are symmetric
            *(upper_up, upper_up),
            *(lower_down, lower_down),
            constants["roll_slope"] * roll[0],
            constants["tongue_slope"] * (z_scores["tt_x"] - constants["tongue_threshold"] - dental_deficit[0]),
        )

    def _define_version_1_weights(self, graph: Graph, values: Value) -> Value:
        """Return the weights of models stored with version 1, which reach 1 at three standard deviations."""

        def scale(*channels: str) -> list[Value]:
            return [
                graph.add_affine(lambda row, name=name: self._compute_z_scores(row)[name] / 3, values)
                for name in channels
            ]

        jaw_y, jaw_x, lower_y, lower_x, upper_y, protrusion, tip_x = scale(
            "li_y", "li_x", "ll_y", "ll_x", "ul_y", "ul_x", "tt_x"
        )
        jaw = graph.add_node("Clip", 0 - jaw_y, 0, 1)
        return graph.concatenate(
            jaw,
            jaw_x / 2,
            graph.add_node("Min", jaw + lower_y, jaw),
            protrusion * (1 - jaw),
            protrusion * jaw * 2,
            *[0 - protrusion] * 2,
            *[upper_y / 2] * 2,
            *[0 - lower_y - jaw] * 2,
            graph.add_node("Min", 0 - lower_x, lower_y) * 2,
            tip_x - 0.6,
        )


def _compute_parting_factors(parting: Array) -> tuple[Array | float, ...]:
    """Shapes that open the lips scale with `parting`. ARKit's mouthClose only cancels jawOpen."""
    factors = dict.fromkeys(OPENING_SHAPES, parting) | {"mouthClose": 1 - parting}
    return tuple(factors.get(name, 1) for name in BLENDSHAPES)
