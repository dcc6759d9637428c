"""The midsagittal head panel."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sagittal import HEAD_VIEW, Anatomy, Array, Head

from .style import FOREGROUND_COLOUR

FILL_COLOURS = {"tongue": "#ee8496", "velum": "#c9a8ee", "upper tooth": "#ffffff", "lower tooth": "#ffffff"}
SKIN_COLOUR = "#f1d9c6"
OUTLINE_COLOUR = "#6b4a3a"
DRAW_ORDER = ("skull", "jaw", "velum", "upper", "tongue", "upper tooth", "lower tooth")


class HeadPanel:
    """`set_posture` updates the `artists` of the head."""

    def __init__(self, panel: Axes, anatomy: Anatomy) -> None:
        self.head = Head(anatomy)
        self._shapes = {
            name: panel.fill(
                [0], [0], facecolor=FILL_COLOURS.get(name, SKIN_COLOUR), edgecolor=OUTLINE_COLOUR, linewidth=0.8
            )[0]
            for name in DRAW_ORDER
        }
        (self._dots,) = panel.plot([], [], "o", color=FOREGROUND_COLOUR, markersize=3.5)
        panel.set(xlim=HEAD_VIEW[::2], ylim=HEAD_VIEW[1::2], aspect="equal", xticks=[], yticks=[])
        self.artists: list[Artist] = [*self._shapes.values(), self._dots]

    def set_posture(self, values: Array) -> None:
        for name, outline in self.head.shapes(values).items():
            self._shapes[name].set_xy(outline)
        self._dots.set_data(*self.head.points(values).T)
