"""The interface shared by live and file sessions, and their launch options."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from textual.app import App

from sagittal import DEFAULT_MODEL, LookaheadLimit, SagittalError

from ..screens.dialogs import ChoiceDialog
from ..state.player import Player
from ..text import sanitize_text
from .engine_process import EngineProcess

LOOKAHEAD_CHOICES = ("15", "25", "45", "60", "100", "250")
NOTHING = "nothing"
RECORDINGS_DIRECTORY = Path("recordings")


@dataclass(frozen=True)
class LaunchOptions:
    """The command-line options, which apply to every file and stream that the dashboard opens."""

    command: Sequence[str] = ("sagittal",)
    """The argument list that runs `sagittal`, for the engine and for plots."""
    model: str = DEFAULT_MODEL
    lookahead: LookaheadLimit = None
    posts: Sequence[str] = ()
    sinks: Sequence[str] = ()
    channel: int | None = None
    microphone: str = "mic"

    def with_traces(self, traces: Sequence[str]) -> "LaunchOptions":
        """Add the pitch stage if `traces` needs it, unless there are sinks: it adds 10 ms of lookahead."""
        needs_pitch = "pitch" in traces and "pitch" not in self.posts and not self.sinks
        return replace(self, posts=[*self.posts, "pitch"]) if needs_pitch else self

    def create_engine(
        self, source: str, extra_arguments: Sequence[str] = (), audio_fd: int | None = None
    ) -> EngineProcess:
        values = [("model", self.model), ("lookahead", self.lookahead), ("channel", self.channel)]
        values += [*(("post", name) for name in self.posts), *(("sink", url) for url in self.sinks)]
        flags = [f"--{flag}={value}" for flag, value in values if value is not None]
        return EngineProcess([*self.command, "serve", *flags, *extra_arguments], source, audio_fd)


def show_notification(app: App[Any], text: object, is_error: bool = False) -> None:
    app.notify(sanitize_text(text), severity="error" if is_error else "information", markup=False)


class DashboardSession:
    """Methods report failure by raising `SagittalError`, which the dashboard displays."""

    def __init__(self, app: App[Any], player: Player, options: LaunchOptions) -> None:
        self.app, self.player, self.view, self.options = app, player, player.view, options
        self.model = options.model
        """The name or path of the current model."""

    async def close(self) -> None:
        raise NotImplementedError

    async def choose_model(self) -> None:
        raise NotImplementedError

    async def choose_comparison(self) -> None:
        raise NotImplementedError

    async def choose_lookahead(self) -> None:
        raise NotImplementedError

    async def record(self) -> None:
        raise NotImplementedError

    def prepare_plot_arguments(self, start: int, stop: int) -> AbstractContextManager[list[str]]:
        """Yield the `sagittal plot` arguments that select the frames [`start`, `stop`)."""
        raise NotImplementedError

    def tick(self) -> None:
        """Called before each frame is drawn."""

    async def ask_for_model(self, prompt: str, names: Iterable[str], current: str) -> str | None:
        """Ask for one of `names` or a model file. A path is made absolute, since the engine's directory may differ."""
        names = list(names)
        files = sorted(path.name for path in Path().glob("*.model"))
        answer = await self.app.push_screen_wait(ChoiceDialog(prompt, [*names, *files], "a model file", current))
        if not answer or answer == current:
            return None
        return answer if answer in names else resolve_if_file(answer)

    async def ask_for_lookahead(self, default: str, current: LookaheadLimit) -> float | str | None:
        """Ask for a lookahead. Return it in milliseconds, or `default`, or None if cancelled."""
        in_use = f"{current:g}" if isinstance(current, int | float) else default
        answer = await self.app.push_screen_wait(
            ChoiceDialog("Lookahead, in ms", [default, *LOOKAHEAD_CHOICES], "a number", in_use)
        )
        try:
            return answer if answer in (None, default) else float(str(answer).removesuffix("ms"))
        except ValueError:
            raise SagittalError(f"lookahead must be a number of milliseconds, got {answer!r}") from None


def resolve_if_file(text: str) -> str:
    """Return `text` as an absolute path if it names a file; otherwise unchanged, for the engine to validate."""
    try:
        path = Path(text).expanduser()
        return str(path.absolute()) if path.is_file() else text
    except (OSError, RuntimeError):
        return text
