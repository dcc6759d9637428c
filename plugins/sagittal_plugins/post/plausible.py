"""Anatomical constraints: rest in silence, the tongue below the palate, and the lower lip below the upper."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sagittal import (
    FRAME_RATE,
    TONGUE,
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
)

from .interpolation import fit_ramps

HOLD_FRAMES, SETTLE_FRAMES = 12, 25
MIN_PHONE_FRAMES = 3
WARM_UP_LEVEL_DB = -45
MAX_PHONE_INDEX = 2**12  # so that `_debounce_phones` is exact in float32

CLOSURE_PHONES = {"ll": ("P", "B", "M"), "tt": ("T", "D", "N"), "td": ("K", "G", "NG")}
ONSET_PRESS_SHARE = 0.7  # the share of `press` that applies at once; the remainder lags by one frame


class PlausibleOptions(Options):
    closed_lips: float = option(0.0, "The vertical distance in mm between the lip sensors at contact.", ge=0)
    press: float = option(
        0.0, "The mm added to the closing movement of a stop or nasal in `phone`.", per_channel=True, ge=0
    )
    warm_up: float = option(
        0.0,
        f"The seconds at a stream's start in which speech can begin only above {WARM_UP_LEVEL_DB} dBFS.",
        ge=0,
        le=60,
    )


class Plausible(GraphStage, Post):
    """Returns to rest in silence, soft-limits the tongue and the lips at contact, and debounces `phone`."""

    name = "plausible"
    Options = PlausibleOptions
    options: PlausibleOptions
    version = 2
    constants: ClassVar[dict[str, Any]] = {
        # The output gap in mm for an input gap of 0. Negative input gaps approach 0 asymptotically.
        "softness": 0.6,
        "wake_frames": 1.5,
        # Hangover frames added per speech frame: `speech` bridges a stop's closure, but ends soon after a clap.
        "hold_per_frame": 2,
        "steady_phones": True,
    }

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        version_1_constants = {"softness": 0, "wake_frames": 3, "hold_per_frame": HOLD_FRAMES, "steady_phones": False}
        return replace(stored, constants=version_1_constants)

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        gate = self._define_warm_up_gate(graph)
        speech, gain = self._track_activity(graph, gate(graph["speech"]))
        values = gain * (graph["values"] - self.anatomy.rest) + self.anatomy.rest
        columns: GraphColumns = {"speech": speech}
        press = None
        if self.constants["steady_phones"] and "phone" in graph:
            phone, previous_phone = _debounce_phones(graph, gate(graph["phone"]))
            columns |= {"phone": phone, "ipa": phone}
            if self._get_max_press().any():
                press = self._define_press(graph, phone, previous_phone)
        return {"values": self._apply_bounds(graph, values, gain, press)} | columns

    def _define_warm_up_gate(self, graph: Graph) -> Callable[[Value], Value]:
        """Return a function that zeroes a column until `warm_up` has passed or a frame exceeds `WARM_UP_LEVEL_DB`.

        Levelled features are relative to the loudest sound so far, so until there is speech, noise is at full scale.
        """
        frame_count = round(self.options.warm_up * FRAME_RATE)
        if not frame_count or "level" not in graph:
            return lambda column: column

        def count_down(units: Array, is_loud: Array) -> tuple[Array, ...]:
            remaining = units[0] - 1 - frame_count * is_loud
            return remaining, remaining - 1

        is_loud = graph.add_node("Sign", graph.add_node("Relu", graph["level"] - WARM_UP_LEVEL_DB))
        units = graph.add_recurrence(count_down, [frame_count + 1, 0], is_loud)
        is_open = graph.add_affine(lambda units: 1 - units[0] + units[1], units)
        return lambda column: column * is_open

    def _track_activity(self, graph: Graph, raw_speech: Value) -> tuple[Value, Value]:
        """Return `speech` with a hangover, and the movement's gain, which fades between 0 and 1."""
        hold_step, wake_step, settle_step = (
            self.constants["hold_per_frame"],
            1 / self.constants["wake_frames"],
            1 / SETTLE_FRAMES,
        )

        def update_hold(units: Array, detected: Array) -> tuple[Array, ...]:
            hold = units[0] - units[1] + (hold_step + 1) * detected - 1
            return hold, hold - HOLD_FRAMES, hold - 1

        def update_fade(units: Array, speech: Array) -> tuple[Array, ...]:
            fade = units[0] - units[1] + (wake_step + settle_step) * speech - settle_step
            return fade, fade - 1

        speech = graph.add_recurrence(update_hold, [0, 0, 0], raw_speech) @ [[1], [0], [-1]]
        fade = graph.add_recurrence(update_fade, [0, 0], speech) @ [[1], [-1]]
        return speech, graph.add_node("Pow", fade, [2, 3]) @ [[3], [-2]]

    def _get_max_press(self) -> Array:
        presses = [self.options.for_channel(channel).press for channel in self.channels]
        return np.where(self._find_bounded_channels(), presses, 0)

    def _define_press(self, graph: Graph, phone: Value, previous_phone: Value) -> Value:
        """Return how many mm `phone` and `previous_phone` add to each channel."""
        max_press = self._get_max_press()

        def get_press(name: str) -> Array:
            channels = [f"{sensor}_y" for sensor, phones in CLOSURE_PHONES.items() if name in phones]
            return np.where(np.isin(self.channels, channels), max_press, 0)

        onset_press = graph.look_up_phones(phone, lambda name: ONSET_PRESS_SHARE * get_press(name))
        return onset_press + graph.look_up_phones(
            previous_phone, lambda name: (1 - ONSET_PRESS_SHARE) * get_press(name)
        )

    def _get_bounds(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Return (index of the channel that sets the bound, index of the bounded one) for the tongue, and the lips."""
        anatomy = self.anatomy
        upper, lower = anatomy.columns("ul"), anatomy.columns("ll")
        tongue = [(pair[0], pair[1]) for sensor in TONGUE if (pair := anatomy.columns(sensor)) and anatomy.palate]
        return tongue, [(upper[1], lower[1])] if upper and lower else []

    def _find_bounded_channels(self) -> Array:
        return np.isin(range(len(self.channels)), [index for pairs in self._get_bounds() for _, index in pairs])

    def _apply_bounds(self, graph: Graph, values: Value, gain: Value, press: Value | None) -> Value:
        """Replace each gap g below a bound, less `press`, by g/2 + √((g/2)² + (softness × `gain`)²)."""
        tongue, lips = self._get_bounds()
        palate_x, palate_y = np.array(self.anatomy.palate or [(0, 0)]).T
        slopes = fit_ramps(palate_x, palate_y)

        def compute_half_gaps(values: Array, ramps: Array, press: Array | float = 0) -> Array:
            gaps = np.zeros(len(values))
            for (_, index), sensor_ramps in zip(tongue, ramps.reshape(-1, len(slopes))):
                gaps[index] = palate_y[0] + sensor_ramps @ slopes - values[index]
            for upper, lower in lips:
                gaps[lower] = values[upper] - self.options.closed_lips - values[lower]
            return (gaps - press) / 2

        offsets = graph.add_affine(lambda values: tuple(values[x] - palate_x for x, _ in tongue) or palate_x, values)
        presses = [press] if press else []
        half_gap = graph.add_affine(compute_half_gaps, values, graph.add_node("Relu", offsets), *presses)
        softness = gain * (self.constants["softness"] * self._find_bounded_channels())
        correction = half_gap - graph.add_node("Sqrt", half_gap * half_gap + softness * softness)
        return graph.add_node("Sum", values, correction, *presses)


def _debounce_phones(graph: Graph, raw_phone: Value) -> tuple[Value, Value]:
    """Hold each phone for at least `MIN_PHONE_FRAMES`. Return each frame's phone, and the previous frame's."""

    def update(units: Array, raw_phone: Array) -> tuple[Array, ...]:
        previous, rise, fall, rise_over_1, fall_over_1, timer = units
        phone = previous + rise - fall
        has_changed = rise - rise_over_1 + fall - fall_over_1
        locked_frames = timer + (MIN_PHONE_FRAMES - 1) * has_changed
        rise, fall = (sign * (raw_phone - phone) - MAX_PHONE_INDEX * locked_frames for sign in (1, -1))
        return phone, rise, fall, rise - 1, fall - 1, locked_frames - 1

    units = graph.add_recurrence(update, np.zeros(6), raw_phone)
    return graph.add_affine(lambda units: units[0] + units[1] - units[2], units), graph.add_slice(units, 0, 1)
