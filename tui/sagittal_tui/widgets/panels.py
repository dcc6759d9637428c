"""The layout and visibility of the four panels."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from ..state.player import Player
from .drawing import CanvasWidget
from .lips import LipsView
from .timeline import Timeline
from .tract import TractView
from .vowels import VowelView

TITLES = {"tract": "¹Vocal tract", "lips": "²Lips", "vowels": "³Vowels", "timeline": "⁴Sound and movement"}
"""The superscript is the key that toggles the panel."""


class Panels(Horizontal):
    """The head is over the lips and the vowel chart, and the timeline is beside them."""

    def __init__(self, player: Player) -> None:
        super().__init__()
        self.preferences = player.view.preferences
        self.tract, self.timeline = TractView(player.view), Timeline(player)
        self.widgets: dict[str, CanvasWidget] = {
            "tract": self.tract,
            "lips": LipsView(player.view),
            "vowels": VowelView(player.view),
            "timeline": self.timeline,
        }
        self._boxes = {name: Vertical(widget, id=name, classes="box") for name, widget in self.widgets.items()}
        for name, box in self._boxes.items():
            box.border_title = TITLES[name]
        self._lower_row = Horizontal(self._boxes["lips"], self._boxes["vowels"], id="below")
        self._left_column = Vertical(self._boxes["tract"], self._lower_row, id="mouth")
        self.head_only = False
        self._update_layout()

    def compose(self) -> ComposeResult:
        yield from (self._left_column, self._boxes["timeline"])

    def get_visible_names(self) -> list[str]:
        return (
            ["tract"] if self.head_only else [name for name in TITLES if name in self.preferences.panels] or ["tract"]
        )

    def redraw(self) -> None:
        for name in self.get_visible_names():
            self.widgets[name].redraw()

    def toggle(self, name: str) -> None:
        """Show or hide panel `name`. The last visible panel cannot be hidden."""
        panels, self.head_only = sorted(set(self.get_visible_names()) ^ {name}), False
        try:
            self.preferences.update_fields(panels=panels or [name])
        finally:
            self._update_layout()

    def toggle_head_only(self) -> None:
        self.head_only = not self.head_only
        self._update_layout()

    def _update_layout(self) -> None:
        visible = self.get_visible_names()
        for name, box in self._boxes.items():
            box.display = name in visible
        self._lower_row.display = "lips" in visible or "vowels" in visible
        self._left_column.display = visible != ["timeline"]
