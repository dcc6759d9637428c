"""A live session: subscribes to an engine and turns key actions into `control` messages."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from textual.app import App

from sagittal import Anatomy, SagittalError
from sagittal.live import AsyncClient, Message

from ..audio.recording import write_wav
from ..screens.dialogs import ChoiceDialog
from ..state.history import LiveHistory
from ..state.player import Player
from ..state.view import LiveState
from .engine_process import EngineProcess
from .session import NOTHING, RECORDINGS_DIRECTORY, DashboardSession, LaunchOptions, resolve_if_file, show_notification

EXTRAS = ("spectrum", "decoder", "status", "reference", "comparison", "audio")
DEFAULT_LOOKAHEAD = "the model's own"


class LiveSession(DashboardSession):
    """`source` is a client of an external server, or an engine process that this session starts and stops."""

    client: AsyncClient

    def __init__(
        self, app: App[Any], player: Player, options: LaunchOptions, source: AsyncClient | EngineProcess
    ) -> None:
        super().__init__(app, player, options)
        self.engine = source if isinstance(source, EngineProcess) else None
        self._source = source
        self.stream = self.view.stream = LiveState()
        self._lookahead = options.lookahead
        self._tasks: list[asyncio.Task[str]] = []
        player.go_live()

    @property
    def can_restart(self) -> bool:
        """Whether the engine is this dashboard's own, on the microphone, with no recording or sink."""
        on_microphone = self.engine is not None and self.engine.source == self.options.microphone
        return on_microphone and not self.options.sinks and not self.stream.status.get("recording")

    async def run(self) -> str:
        """Receive messages until the stream ends. Return the error message, or "" after a normal end."""
        self._tasks = [asyncio.create_task(self._receive_messages())]
        if self.engine:
            self._tasks.append(asyncio.create_task(self.engine.run()))
        done = (await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop()
        if done.cancelled():
            return ""
        self.stream.ended = not done.result()
        return done.result()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self.engine:
            await self.engine.close()

    async def _receive_messages(self) -> str:
        try:
            source = self._source
            self.client = await source.create_client() if isinstance(source, EngineProcess) else source
            async for message in self.client.subscribe(EXTRAS, reconnect=True):
                self._handle_message(message)
        except (SagittalError, ValueError, KeyError) as error:
            self.stream.connected = False
            return str(error)
        return ""

    def _handle_message(self, message: Message) -> None:
        stream, history = self.stream, self.stream.history
        match message["type"]:
            case "frame" if history:
                history.add(message)
            case "audio" if history:
                history.add_audio(message["time"], np.frombuffer(message["data"], "<i2"), stream.hello["sample_rate"])
            case "comparison" if history:
                history.add_second_frame(message)
            case "hello":
                self._handle_hello(message)
            case "status":
                stream.status = message
            case "gap":
                self.view.dropped += message["dropped"]
            case "disconnected":
                stream.connected, stream.status = False, {}

    def _handle_hello(self, hello: Message) -> None:
        stream = self.stream
        is_same_stream = all(hello.get(key) == stream.hello.get(key) for key in ("model", "source", "rest"))
        if not (stream.history and stream.connected and is_same_stream):
            stream.history = LiveHistory(Anatomy.model_validate(hello))
        stream.history.configure_overlays(hello)
        stream.hello, stream.connected = hello, True
        if Path(self.model).name != hello["model"]:
            self.model = hello["model"]
        if self.view.cursor is None:
            self.view.frames = stream.history

    async def _send_control(self, **changes: Any) -> Message:
        if not self.stream.connected:
            raise SagittalError("no engine is connected")
        return await self.client.control(**changes)

    async def reconfigure_engine(self, **changes: Any) -> None:
        """Send `changes` as a `control` message, and return to the live position."""
        await self._send_control(**changes)
        self.player.go_live()

    async def ask_for_source(self) -> str | None:
        choices = (await self._send_control(choices=True))["sources"]
        name = self.stream.hello["source"]
        current = next((source for source in choices if name in (source, source.partition(":")[2])), None)
        answer = await self.app.push_screen_wait(ChoiceDialog("Listen to", choices, "an audio file", current))
        return answer if not answer or answer in choices else resolve_if_file(answer)

    async def choose_model(self) -> None:
        choices = (await self._send_control(choices=True))["models"]
        if model := await self.ask_for_model("Model", choices, self.stream.hello["model"]):
            await self.reconfigure_engine(model=model)
            self.model = model

    async def choose_comparison(self) -> None:
        choices = (await self._send_control(choices=True))["models"]
        current = (self.stream.hello.get("comparison") or {}).get("model", NOTHING)
        if model := await self.ask_for_model("Compare with", [NOTHING, *choices], current):
            await self.reconfigure_engine(compare=None if model == NOTHING else model)

    async def choose_lookahead(self) -> None:
        if (answer := await self.ask_for_lookahead(DEFAULT_LOOKAHEAD, self._lookahead)) is not None:
            lookahead = None if isinstance(answer, str) else answer
            await self.reconfigure_engine(lookahead_ms=lookahead)
            self._lookahead = lookahead

    async def record(self) -> None:
        active_directory, directory = self.stream.status.get("recording"), str(RECORDINGS_DIRECTORY.absolute())
        await self._send_control(record=None if active_directory else directory)
        self.stream.status["recording"] = None if active_directory else directory
        show_notification(
            self.app, f"Saved in {active_directory}" if active_directory else f"Recording into {directory}"
        )

    @contextmanager
    def prepare_plot_arguments(self, start: int, stop: int) -> Iterator[list[str]]:
        if not (frames := self.view.frames) or not frames.sample_rate:
            raise SagittalError("this server sends no sound; `p` saves a screenshot")
        with tempfile.TemporaryDirectory() as directory:
            write_wav(path := Path(directory, "live.wav"), frames.read_audio(start, stop), frames.sample_rate)
            yield [str(path)]
