"""The canvas colours, blended with the theme's background to suit light and dark themes."""

from enum import IntEnum
from functools import lru_cache
from typing import Any

from rich.style import Style
from textual.app import App
from textual.color import Color

SHADE_COUNT = 4
HEAT_STEPS = 10


class ColourId(IntEnum):
    """The index of a palette colour. Where two share a cell, the higher one is shown."""

    NONE = 0
    FAINT = 1
    MUTED = 2
    SKIN = 3
    VELUM = 4
    BONE = 5
    TRAIL = 6
    TARGET = 7
    SECOND = 8
    REFERENCE = 9
    ATTEMPT = 10
    TONGUE = 11
    LIPS = 12
    TEXT = 13


DARK_COLOURS = {
    ColourId.SKIN: "#d9a988",
    ColourId.VELUM: "#c39cf5",
    ColourId.BONE: "#f4f1e8",
    ColourId.TRAIL: "#ffd98a",
    ColourId.TARGET: "#f5e663",
    ColourId.SECOND: "#7ee0a0",
    ColourId.REFERENCE: "#62c8f5",
    ColourId.TONGUE: "#ff7d95",
    ColourId.LIPS: "#ffab6b",
    ColourId.ATTEMPT: "#5fe6dc",
}
LIGHT_COLOURS = {
    ColourId.SKIN: "#96603c",
    ColourId.VELUM: "#7a3fc4",
    ColourId.BONE: "#4d4d55",
    ColourId.TRAIL: "#a66a00",
    ColourId.TARGET: "#857400",
    ColourId.SECOND: "#137a3c",
    ColourId.REFERENCE: "#0a6aa6",
    ColourId.TONGUE: "#cf2850",
    ColourId.LIPS: "#c25408",
    ColourId.ATTEMPT: "#007a80",
}
DARK_HEAT_MAP = ("#3b1a63", "#a3307e", "#f2705d", "#fdf0b0")
LIGHT_HEAT_MAP = ("#f2c98f", "#e0705a", "#8c2981", "#1d1147")
TINT_OPACITY = {ColourId.NONE: 0.0, ColourId.SKIN: 0.16, ColourId.BONE: 0.3}


def encode_tint(colour: int, shade: int) -> int:
    """Return the background index for `colour` at an opacity of `shade` / `SHADE_COUNT`."""
    return colour * (SHADE_COUNT + 1) + shade


class Palette:
    """The styles for one `background`. Unless `coloured`, cells are not tinted."""

    def __init__(self, background: Color, coloured: bool) -> None:
        self.coloured = coloured
        dark, text = background.brightness < 0.5, background.get_contrast_text(1)
        greys = {ColourId.NONE: 0.9, ColourId.FAINT: 0.22, ColourId.MUTED: 0.58, ColourId.TEXT: 0.92}
        self.colours = {colour: background.blend(text, fraction) for colour, fraction in greys.items()}
        self.colours |= {
            colour: Color.parse(code) for colour, code in (DARK_COLOURS if dark else LIGHT_COLOURS).items()
        }
        self._backgrounds = {
            encode_tint(colour, shade): background.blend(rgb, TINT_OPACITY.get(colour, 0.3) * shade / SHADE_COUNT)
            for colour, rgb in self.colours.items()
            for shade in range(SHADE_COUNT + 1)
        }
        stops = [background, *map(Color.parse, DARK_HEAT_MAP if dark else LIGHT_HEAT_MAP)]
        positions = [step * (len(stops) - 1) / (HEAT_STEPS - 0.999) for step in range(HEAT_STEPS)]
        heat = [stops[int(position)].blend(stops[int(position) + 1], position % 1).rich_color for position in positions]
        self.heat = [Style(color=upper, bgcolor=lower) for upper in heat for lower in heat]
        self._styles: dict[int, Style] = {}

    def get_style(self, key: int) -> Style:
        """Return the style for `key`, which is background index << 4 | colour index."""
        if key not in self._styles:
            background = self._backgrounds[key >> 4 if self.coloured else 0]
            self._styles[key] = Style(color=self.colours[ColourId(key & 15)].rich_color, bgcolor=background.rich_color)
        return self._styles[key]


def get_trace_colour(name: str) -> ColourId:
    """Return the colour of the articulator that trace `name` belongs to."""
    prefix = name.partition("_")[0]
    groups = {
        ColourId.LIPS: ("ul", "ll", "lip"),
        ColourId.VELUM: ("v", "velum"),
        ColourId.SKIN: ("li", "jaw"),
        ColourId.TRAIL: ("pitch",),
    }
    return next((colour for colour, members in groups.items() if prefix in members), ColourId.TONGUE)


def list_themes(app: App[Any]) -> list[str]:
    """Return the themes with a known background. ANSI themes use the terminal's, which cannot be blended."""
    return sorted(name for name in app.available_themes if "ansi" not in name)


def get_palette(app: App[Any]) -> Palette:
    return _create_palette(app.theme_variables["background"], not app.no_color)


@lru_cache(maxsize=4)
def _create_palette(background: str, coloured: bool) -> Palette:
    return Palette(Color.parse(background), coloured)
