"""Modal dialogs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, TypeVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Label, OptionList, Static

from sagittal import plain_name

from ..text import sanitize_text

Result = TypeVar("Result")
IN_USE = "in use"


class Dialog(ModalScreen[Result]):
    """A modal screen that Escape dismisses with the result None."""

    BINDINGS: ClassVar = [Binding("escape", "dismiss", "Close")]

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        """Dismiss only once: a second queued Enter would close the screen beneath."""
        return super().dismiss(result) if self in self.app.screen_stack else AwaitComplete.nothing()


class ChoiceDialog(Dialog[str]):
    """Selects one of `choices`, filtered by typed text. If `choices` is a mapping, its values are shown as notes.

    If `input_hint` is given, the typed text is also accepted as the result. `current` is marked as in use.
    """

    BINDINGS: ClassVar = [
        Binding(key, f"move('{action}')", show=False)
        for key, action in (
            ("up", "cursor_up"),
            ("down", "cursor_down"),
            ("pageup", "page_up"),
            ("pagedown", "page_down"),
        )
    ]

    def __init__(
        self, prompt: str, choices: Sequence[str] | Mapping[str, str], input_hint: str = "", current: str | None = None
    ) -> None:
        super().__init__()
        self.choices = dict(choices) if isinstance(choices, Mapping) else dict.fromkeys(choices, "")
        if current is not None:
            self.choices[current] = IN_USE
        self.input_hint, self.current = input_hint, current
        self.label, self.list = Label(sanitize_text(prompt), markup=False), OptionList(compact=True)
        self.input = Input(placeholder=f"Type {input_hint}" if input_hint else "Type to narrow the list", compact=True)
        self.list.can_focus = False
        self._matches: list[str] = []

    def compose(self) -> ComposeResult:
        with Vertical():
            yield from (self.label, self.input, self.list)

    def on_mount(self) -> None:
        self.apply_filter("")

    def find_matches(self, text: str) -> list[str]:
        """Rank the choices by how `text` matches: whole word, prefix, substring, then substring of the note."""

        def rank(choice: str) -> int:
            name, query = choice.casefold(), text.casefold()
            criteria = (query in name.replace("/", " ").split(), name.startswith(query), query in name)
            return (*criteria, query in self.choices[choice].casefold(), True).index(True)

        matches = sorted((choice for choice in self.choices if rank(choice) < 4), key=rank)
        return list(dict.fromkeys([text, *matches])) if self.input_hint and text else matches

    def apply_filter(self, text: str) -> None:
        self._matches = self.find_matches(text.strip())
        width = min(max(map(len, self._matches), default=0), 24)
        rows = (
            Text.assemble(f"{sanitize_text(choice):{width}}  ", (self.choices.get(choice, ""), "dim"))
            for choice in self._matches
        )
        self.list.set_options(rows)
        if self._matches:
            self.list.highlighted = self._matches.index(self.current) if self.current and not text.strip() else 0

    def select_choice(self, choice: str) -> None:
        self.dismiss(choice)

    async def action_move(self, action: str) -> None:
        await self.list.run_action(action)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.apply_filter(event.value)

    def on_input_submitted(self) -> None:
        if self.list.highlighted is not None:
            self.select_choice(self._matches[self.list.highlighted])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.select_choice(self._matches[event.option_index])


class TracesDialog(Dialog[list[str]]):
    BINDINGS: ClassVar = [Binding("enter", "done", priority=True), Binding("space", "toggle_trace")]

    def __init__(self, names: Sequence[str], visible: Sequence[str]) -> None:
        super().__init__()
        self.names, self.selected = [*visible, *(name for name in names if name not in visible)], list(visible)
        self.list = OptionList(*map(self._format_row, self.names), compact=True)

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Label("Traces: Space picks, Enter is done")
            yield self.list

    def _format_row(self, name: str) -> Text:
        box, style = ("[✓]", "bold") if name in self.selected else ("[ ]", "")
        return Text.assemble((f"{box} {sanitize_text(plain_name(name)):26}", style), (sanitize_text(name), "dim"))

    def action_toggle_trace(self) -> None:
        if (index := self.list.highlighted) is not None:
            name = self.names[index]
            self.selected = (
                [trace for trace in self.selected if trace != name] if name in self.selected else [*self.selected, name]
            )
            self.list.replace_option_prompt_at_index(index, self._format_row(name))

    def on_option_list_option_selected(self) -> None:
        self.action_toggle_trace()

    def action_done(self) -> None:
        self.dismiss(self.selected)


class EngineErrorDialog(Dialog[str]):
    """Shows why the engine is not running. Returns the next action: `demo`, `open` or `quit`."""

    BINDINGS: ClassVar = [
        Binding(keys, f"dismiss('{answer}')") for keys, answer in (("d,enter", "demo"), ("o", "open"), ("q", "quit"))
    ]

    def __init__(self, message: str) -> None:
        super().__init__()
        self.message = message

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Label("Nothing to listen to")
            yield Static(Text(sanitize_text(self.message)))
            yield Static("\nPress [b]d[/] to play the demo, [b]o[/] to open a file, or [b]q[/] to quit.")


class HelpDialog(Dialog[None]):
    BINDINGS: ClassVar = [Binding("question_mark,q", "dismiss", "Close")]

    def __init__(self, sections: Mapping[str, Iterable[tuple[str, str]]]) -> None:
        super().__init__()
        self.sections = sections

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        for title, keys in self.sections.items():
            table.add_row("", Text(title, "bold underline"))
            for key, description in keys:
                table.add_row(Text(key, "bold", justify="right"), Text(description))
            table.add_row()
        with VerticalScroll():
            yield Label("The mouth is inferred from sound and drawn in a generic head.\nIt is not a measurement.")
            yield Static(
                "● estimate  ✱ contact  ◎ target  ◆ other recording\n◇ second model  ○ track beside the file\n"
            )
            yield Static(table)
