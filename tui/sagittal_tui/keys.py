"""The table of keys, from which the bindings, footer, help screen and command list are built."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rich.style import Style
from rich.text import Text

from sagittal import FRAME_RATE

from .actions import Actions
from .screens.dialogs import ChoiceDialog, HelpDialog
from .sessions.export import save_screenshot, save_selection

MAX_JUMP_FRAMES = 1 << 40
KEY_LABELS = {
    "question_mark": "?", "left_square_bracket": "[", "right_square_bracket": "]", "plus": "+", "minus": "-",
    "left": "←", "right": "→", "up": "↑", "down": "↓", "shift+left": "shift ←", "shift+right": "shift →",
    "ctrl+p": "^p", "escape": "esc", "pageup": "page up", "pagedown": "page down",
}  # fmt: skip


@dataclass(frozen=True)
class KeyBinding:
    keys: str
    """Comma-separated Textual key names. The first is displayed."""
    description: str
    run: Callable[[Actions], Awaitable[None] | None]
    live_description: str | None = None
    """Replaces `description` in a live stream; empty if the key has no effect there."""
    needs_frames: bool = True

    @property
    def label(self) -> str:
        first = self.keys.partition(",")[0]
        return KEY_LABELS.get(first, first)

    def get_description(self, is_live: bool) -> str:
        return self.live_description if is_live and self.live_description is not None else self.description


def show_help(actions: Actions) -> None:
    is_live = bool(actions.view.stream)
    sections = {
        title: [(key.label, key.get_description(is_live)) for key in keys if key.get_description(is_live)]
        for title, keys in SECTIONS.items()
    }
    actions.app.push_screen(HelpDialog(sections | {"The mouse": MOUSE_HELP}))


async def choose_command(actions: Actions) -> None:
    is_live = bool(actions.view.stream)
    keys = {
        key.get_description(is_live): key
        for key in KEYS
        if key.get_description(is_live) and key.run is not choose_command
    }
    if answer := await actions.app.push_screen_wait(
        ChoiceDialog("Command", {text: key.label for text, key in keys.items()})
    ):
        await actions.app.run_action(f"press({KEYS.index(keys[answer])})")


SECTIONS = {
    "Play": [
        KeyBinding("space", "Play or pause", lambda a: a.player.toggle(), "Pause, or go back to live"),
        KeyBinding(
            "enter", "Play the selection", lambda a: a.player.replay(), "Replay from the cursor, or the selection"
        ),
        KeyBinding(
            "s",
            "Slow: half, quarter or full speed",
            lambda a: a.player.cycle_speed(),
            "Slow replay; again for other speeds",
        ),
        KeyBinding("L", "Loop the selection, or everything", lambda a: a.player.toggle_loop()),
        KeyBinding("M", "Mute, or turn the sound on", lambda a: a.player.toggle_mute()),
    ],
    "Move": [
        KeyBinding("left", "Back one frame (10 ms)", lambda a: a.player.step(-1)),
        KeyBinding("right", "Forward one frame", lambda a: a.player.step(1)),
        KeyBinding("up,ctrl+left", "Back one phone", lambda a: a.player.seek_phone(-1)),
        KeyBinding("down,ctrl+right", "Forward one phone", lambda a: a.player.seek_phone(1)),
        KeyBinding("shift+left", "Back one second", lambda a: a.player.jump(-FRAME_RATE)),
        KeyBinding("shift+right", "Forward one second", lambda a: a.player.jump(FRAME_RATE)),
        KeyBinding("pageup", "Back ten seconds", lambda a: a.player.jump(-10 * FRAME_RATE)),
        KeyBinding("pagedown", "Forward ten seconds", lambda a: a.player.jump(10 * FRAME_RATE)),
        KeyBinding("home", "Go to the start", lambda a: a.player.jump(-MAX_JUMP_FRAMES)),
        KeyBinding("end", "Go to the end", lambda a: a.player.jump(MAX_JUMP_FRAMES)),
        KeyBinding("g", "Go to a time", Actions.go_to_time),
    ],
    "Select and zoom": [
        KeyBinding("left_square_bracket", "Begin the selection here", lambda a: a.player.select_edge(end=False)),
        KeyBinding("right_square_bracket", "End the selection here", lambda a: a.player.select_edge(end=True)),
        KeyBinding("x", "Select this phone", lambda a: a.player.select_phone()),
        KeyBinding("escape", "Clear the selection", lambda a: a.player.deselect()),
        KeyBinding("plus,equals_sign", "Zoom in", lambda a: a.player.zoom(2)),
        KeyBinding("minus", "Zoom out", lambda a: a.player.zoom(0.5)),
        KeyBinding("z", "Zoom to the selection or the whole, and back", lambda a: a.player.zoom_to_fit()),
    ],
    "Compare": [
        KeyBinding(
            "r", "Record an attempt, or stop", lambda a: a.session.record(), "Record into ./recordings, or stop"
        ),
        KeyBinding(
            "v", "Compare with a recording or a model", lambda a: a.session.choose_comparison(), "Compare two models"
        ),
        KeyBinding("a", "Show and hear the other recording", Actions.swap_recordings, ""),
        KeyBinding("t", "Freeze this posture as a target, or clear it", Actions.freeze_target),
        KeyBinding("T", "Pick a phone's target or a saved one, or save one", Actions.choose_target),
    ],
    "Show": [
        KeyBinding("1", "Show or hide the vocal tract", lambda a: a.panels.toggle("tract"), needs_frames=False),
        KeyBinding("2", "Show or hide the lips from the front", lambda a: a.panels.toggle("lips"), needs_frames=False),
        KeyBinding("3", "Show or hide the vowel chart", lambda a: a.panels.toggle("vowels"), needs_frames=False),
        KeyBinding("4", "Show or hide the sound and traces", lambda a: a.panels.toggle("timeline"), needs_frames=False),
        KeyBinding("f", "Full-screen head, and back", lambda a: a.panels.toggle_head_only(), needs_frames=False),
        KeyBinding("c", "Pick the traces", Actions.choose_traces),
        KeyBinding("C", "Pick the colour theme", Actions.choose_theme, needs_frames=False),
    ],
    "Open and save": [
        KeyBinding("o", "Open a file", Actions.browse_files, needs_frames=False),
        KeyBinding("i", "Listen live", Actions.choose_input, "Pick the microphone", needs_frames=False),
        KeyBinding("m", "Pick the model", lambda a: a.session.choose_model(), needs_frames=False),
        KeyBinding("l", "Change the lookahead", lambda a: a.session.choose_lookahead(), needs_frames=False),
        KeyBinding(
            "e",
            "Save the selection as a picture or clip",
            lambda a: save_selection(a.session, a.panels.timeline.get_lane_names()),
        ),
        KeyBinding("p", "Save a screenshot", lambda a: save_screenshot(a.session), needs_frames=False),
        KeyBinding("ctrl+p", "Find a command by name", choose_command, needs_frames=False),
        KeyBinding("question_mark", "Show the keys", show_help, needs_frames=False),
        KeyBinding("q,ctrl+c", "Quit", lambda a: a.app.exit(), needs_frames=False),
    ],
}
KEYS = [key for keys in SECTIONS.values() for key in keys]
MOUSE_HELP = [
    ("click", "Go there, in the traces or the overview"),
    ("drag", "Select; a double click selects a phone"),
    ("wheel", "Scroll; with Ctrl, zoom"),
]
LIVE_FOOTER = {
    "?": "Help", "q": "Quit", "space": "Pause", "←→": "Step", "s": "Slow", "r": "Record", "t": "Target", "c": "Traces",
    "i": "Input", "m": "Model", "v": "Versus", "l": "Lookahead",
}  # fmt: skip
FILE_FOOTER = {
    "?": "Help", "q": "Quit", "space": "Play", "←→": "Step", "↑↓": "Phone", "+-": "Zoom", "s": "Slow", "r": "Record",
    "o": "Open", "L": "Loop", "T": "Target", "e": "Save",
}  # fmt: skip
COMPARISON_FOOTER = {"?": "Help", "q": "Quit", "space": "Play", "a": "Other voice", "r": "Record again"}


def render_footer(entries: dict[str, str], width: int, key_colour: str) -> Text:
    """Render as many whole `entries` as fit in `width` cells. Clicking one presses its key."""
    text = Text(no_wrap=True)
    for key_label, label in entries.items():
        entry = Text.assemble((key_label, f"bold {key_colour}"), f" {label}")
        if len(text) + len(entry) > width:
            break
        index = next(index for index, key in enumerate(KEYS) if key.label in (key_label, key_label[0]))
        entry.stylize(Style(meta={"@click": f"app.press({index})"}))
        text.append(entry).append("  ")
    return text
