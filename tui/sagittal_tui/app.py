"""The Textual application: screen layout, the draw loop and key dispatch."""

import gc
import time
from collections.abc import Awaitable
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.widgets import Static

from sagittal import SagittalError

from . import keys
from .actions import Actions, SessionSource
from .sessions.engine_process import EngineProcess
from .sessions.session import LaunchOptions, show_notification
from .state.player import Player
from .state.preferences import Preferences
from .state.view import ViewState
from .terminal import guard_terminal
from .widgets import readouts
from .widgets.overview import Overview
from .widgets.palette import ColourId, get_palette, list_themes
from .widgets.panels import Panels

DRAW_RATE_HZ = 32  # late ticks are skipped, so this gives 30 frames per second
READOUT_RATE_HZ = 5
DRAW_INTERVAL_FACTOR = 2  # Textual's compositing takes about as long as the drawing
DIALOG_DRAW_INTERVAL_S = 0.2


class Dashboard(App[None]):
    """The terminal dashboard.

    Args:
        source: A client of a running server, an engine process to start, or files to play.
        options: The command-line options, which apply to every session.
        preferences: The theme, layout and targets; by default they are not saved.
    """

    CSS_PATH = "app.tcss"
    TITLE = "Sagittal"
    ENABLE_COMMAND_PALETTE = False  # Ctrl-P lists `keys.KEYS` instead
    ALLOW_SELECT = False
    VERTICAL_BREAKPOINTS: ClassVar = [(0, "-short"), (30, "-tall")]  # type: ignore[misc]
    BINDINGS: ClassVar = [Binding(key.keys, f"press({index})", show=False) for index, key in enumerate(keys.KEYS)]

    def __init__(
        self, source: SessionSource, options: LaunchOptions | None = None, preferences: Preferences | None = None
    ) -> None:
        super().__init__()
        self.view = ViewState(preferences or Preferences())
        self.player = Player(self.view)
        self.panels, self.overview = Panels(self.player), Overview(self.player)
        self._source, self._options = source, options or LaunchOptions()
        self._readouts = {name: Static(id=name) for name in ("title", "details", "health", "footer")}
        self._readouts["footer"].auto_links = False  # clickable entries keep their colours
        self._readout_texts: dict[str, Text] = {}
        self._readout_state: object = None
        self._next_draw_time = 0.0

    def compose(self) -> ComposeResult:
        title, details, health, footer = self._readouts.values()
        yield from (title, self.panels, details, health, self.overview, footer)

    def on_mount(self) -> None:
        if self.view.preferences.theme in list_themes(self):
            self.theme = self.view.preferences.theme
        self.actions = Actions(self, self.player, self.panels, self._options, self._source)
        self.set_interval(1 / DRAW_RATE_HZ, self._tick)
        self.set_interval(1 / READOUT_RATE_HZ, self.update_readouts)
        self.update_readouts()
        if isinstance(self._source, EngineProcess) and self._source.source == "-":
            guard_terminal(self)
        gc.freeze()  # drawing triggers frequent collections, which would traverse every imported module
        self.run_worker(self._run_reporting_errors(self.actions.run()))

    async def on_unmount(self) -> None:
        self.player.close()
        await self.actions.session.close()

    def _tick(self) -> None:
        """Advance playback and redraw. Drawing is throttled on a slow machine and behind a dialog to keep keys fast."""
        self.player.tick()
        self.actions.session.tick()
        if (start_time := time.monotonic()) >= self._next_draw_time:
            self.draw()
            delay = DRAW_INTERVAL_FACTOR * (time.monotonic() - start_time)
            self._next_draw_time = start_time + (
                max(4 * delay, DIALOG_DRAW_INTERVAL_S) if len(self.screen_stack) > 1 else delay
            )

    def draw(self) -> None:
        view = self.view
        self.panels.redraw()
        self.overview.redraw()
        if self._readout_state != (state := (view.cursor if view.paused else None, view.selection, view.playing)):
            self._readout_state = state  # when paused, the readouts must match the drawn frame immediately
            self.update_readouts()

    def update_readouts(self) -> None:
        view, palette = self.view, get_palette(self)
        entries = keys.LIVE_FOOTER if view.stream else keys.FILE_FOOTER
        if view.frames and "attempt" in view.frames.overlays:
            entries = keys.COMPARISON_FOOTER | {key: label for key, label in entries.items() if key != "r"}
        texts = {
            "title": readouts.render_title(view, palette),
            "details": readouts.render_details(
                view, palette, self.panels.timeline.get_lane_names() if view.ready else []
            ),
            "health": readouts.render_health(view, palette),
            "footer": keys.render_footer(entries, self.size.width - 2, palette.colours[ColourId.LIPS].hex),
        }
        self._readouts["details"].display = bool(texts["details"])
        self._readouts["health"].display, self.overview.display = bool(view.stream), not view.stream
        for name, text in texts.items():
            if text != (previous := self._readout_texts.get(name)):
                self._readouts[name].update(
                    text, layout=not previous or previous.plain.count("\n") != text.plain.count("\n")
                )
        self._readout_texts = texts

    def action_press(self, index: int) -> None:
        key = keys.KEYS[index]
        if key.needs_frames and not self.view.ready:
            return
        try:
            if action := key.run(self.actions):
                self.run_worker(self._run_reporting_errors(action))
        except SagittalError as error:
            show_notification(self, error, is_error=True)

    async def _run_reporting_errors(self, action: Awaitable[None]) -> None:
        try:
            await action
        except SagittalError as error:
            show_notification(self, error, is_error=True)
