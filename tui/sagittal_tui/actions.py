"""Key actions other than playback: choosing the source, traces, theme and targets."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from textual.app import App

import sagittal
from sagittal import SagittalError
from sagittal.live import AsyncClient

from .screens.browser import FileBrowser
from .screens.dialogs import ChoiceDialog, EngineErrorDialog, TracesDialog
from .sessions.engine_process import EngineProcess
from .sessions.file_session import FileSession, OpenedFiles
from .sessions.live_session import LiveSession
from .sessions.session import DashboardSession, LaunchOptions, show_notification
from .state.player import Player
from .state.targets import Target, make_phone_targets
from .text import format_time, parse_time
from .widgets.palette import list_themes
from .widgets.panels import Panels

SessionSource = AsyncClient | EngineProcess | OpenedFiles
SAVE_TARGET = "Save this posture as a target…"
DELETE_TARGET = "Delete a saved target…"


class Actions:
    """Owns the current session, which is a live stream or an open file."""

    session: DashboardSession

    def __init__(
        self, app: App[Any], player: Player, panels: Panels, options: LaunchOptions, source: SessionSource
    ) -> None:
        self.app, self.player, self.panels, self.view = app, player, panels, player.view
        self._server = source if isinstance(source, AsyncClient) else None
        self._directory = source.file.path.parent if isinstance(source, OpenedFiles) else Path()
        self._create_session(source, options)

    def _create_session(self, source: SessionSource, options: LaunchOptions) -> None:
        if isinstance(source, OpenedFiles):
            self.session = FileSession(self.app, self.player, options, source)
        else:
            self.session = LiveSession(self.app, self.player, options, source)

    async def run(self) -> None:
        """Run the session. If its engine fails, show the error and offer another source."""
        if isinstance(session := self.session, FileSession):
            await session.run()
        elif isinstance(session, LiveSession) and (error := await session.run()):
            match await self.app.push_screen_wait(EngineErrorDialog(error)):
                case "demo":
                    await self.listen_to("demo")
                case "open":
                    await self.browse_files()
                case "quit":
                    self.app.exit()

    async def _switch_session(self, source: SessionSource, options: LaunchOptions) -> None:
        """Replace the session. The old one closes first, so a file never plays into the dashboard's microphone."""
        self.player.stop_playback()
        await self.session.close()
        self._create_session(source, options)
        await self.run()

    def _get_next_options(self) -> LaunchOptions:
        """Return the next session's options, with the current model unless an external server owns it."""
        session = self.session
        is_external = isinstance(session, LiveSession) and not session.engine
        return session.options if is_external else replace(session.options, model=session.model)

    async def open_file(self, path: Path) -> None:
        opened = await asyncio.to_thread(OpenedFiles, options := self._get_next_options(), path)
        self._directory = opened.file.path.parent
        await self._switch_session(opened, options)

    async def browse_files(self) -> None:
        if path := await self.app.push_screen_wait(FileBrowser("Open a file", self._directory)):
            await self.open_file(Path(path))

    async def listen_to(self, source: str) -> None:
        """Switch to `source`. A file opens in the player unless the engine has sinks or is an external server."""
        session = self.session
        assert isinstance(session, LiveSession)
        has_consumers = session.stream.connected and (session.options.sinks or not session.engine)
        if (path := await asyncio.to_thread(resolve_audio_file, source)) and not has_consumers:
            await self.open_file(path)
        else:
            await session.reconfigure_engine(source=source)
            if session.engine and not path:
                session.options = replace(session.options, microphone=source)
                session.engine.source = source

    async def choose_input(self) -> None:
        session = self.session
        if isinstance(session, LiveSession) and session.stream.connected:
            if source := await session.ask_for_source():
                await self.listen_to(source)
        else:
            await self._open_microphone()

    async def _open_microphone(self) -> None:
        options = self._get_next_options().with_traces(self.view.preferences.traces)
        self.player.stop_playback()
        await self.session.close()  # frees the default address for the new engine
        await self._switch_session(self._server or options.create_engine(options.microphone), options)

    def swap_recordings(self) -> None:
        if isinstance(self.session, FileSession):
            self.session.swap()

    async def go_to_time(self) -> None:
        assert self.view.frames is not None
        prompt = f"Go to a time, up to {format_time(self.view.frames.newest + 1)}"
        if answer := await self.app.push_screen_wait(ChoiceDialog(prompt, [], "seconds, or minutes:seconds")):
            self.player.seek(parse_time(answer))

    async def choose_traces(self) -> None:
        assert self.view.frames is not None
        visible, names = self.panels.timeline.get_lane_names(), self.view.frames.trace_names
        selected = await self.app.push_screen_wait(TracesDialog(list(dict.fromkeys([*names, "pitch"])), visible))
        if selected is None or selected == visible:
            return
        self.view.preferences.update_fields(traces=selected)
        if "pitch" in selected and "pitch" not in names:
            if not (isinstance(self.session, LiveSession) and self.session.can_restart):
                raise SagittalError("this stream has no pitch; start it with --post pitch")
            await self._open_microphone()

    async def choose_theme(self) -> None:
        if theme := await self.app.push_screen_wait(
            ChoiceDialog("Theme", list_themes(self.app), current=self.app.theme)
        ):
            self.app.theme = theme
            self.view.preferences.update_fields(theme=theme)

    def freeze_target(self) -> None:
        self.view.target = None if self.view.target else self._capture_target("target")

    async def choose_target(self) -> None:
        """Pick, save or delete a target. Saved targets are listed before the model's phone targets."""
        view, preferences = self.view, self.view.preferences
        assert view.frames is not None
        posture = self._capture_target("")
        saved = {target.name: target for target in preferences.load_targets()}
        targets = saved | make_phone_targets(view.frames.anatomy)
        choices = [SAVE_TARGET, *targets, DELETE_TARGET] if saved else [SAVE_TARGET, *targets]
        answer = await self.app.push_screen_wait(ChoiceDialog("Target", choices))
        if answer == SAVE_TARGET:
            if not posture:
                raise SagittalError("the frame at the cursor has no positions to save")
            if name := await self.app.push_screen_wait(ChoiceDialog("Save the target as", list(saved), "a name")):
                view.target = saved[name] = posture.model_copy(update={"name": name})
                preferences.update_fields(targets=list(saved.values()))
                show_notification(self.app, f"Saved the target {name}")
        elif answer == DELETE_TARGET:
            if name := await self.app.push_screen_wait(ChoiceDialog("Delete the target", list(saved))):
                preferences.update_fields(targets=[target for target in saved.values() if target.name != name])
        elif answer:
            view.target = targets[answer]

    def _capture_target(self, name: str) -> Target | None:
        frames, seq = self.view.frames, self.view.seq
        assert frames is not None
        values = frames.get_row("values", seq)
        spreads = frames.get_row("spread", seq) if frames.has_column("spread") else None
        return Target.from_values(name, frames.anatomy, values, spreads) if np.isfinite(values).all() else None


def resolve_audio_file(source: str) -> Path | None:
    """Return the audio file of a `source` such as `demo` or `talk.wav`, or None for a live one such as `mic`."""
    name, sources = source.partition(":")[0], sagittal.installed().sources
    if source == "-" or (name in sources and not issubclass(sources[name], sagittal.Recording)):
        return None
    if name not in sources:
        return Path(source)
    recording = sagittal.open_source(source)
    assert isinstance(recording, sagittal.Recording)
    return recording.path
