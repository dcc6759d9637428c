"""Runs the engine in a subprocess, so that drawing cannot delay it."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from sagittal.live import Address, AsyncClient, default_server

from .processes import start_process, stop_process, wait_for_error

POLL_INTERVAL_S = 0.1


class EngineProcess:
    """Runs `command`, a `sagittal serve` command line, on `source`.

    The engine listens on the default address, where `tap` finds it, unless that is in use. For the source `-`,
    `audio_fd` becomes its standard input.
    """

    def __init__(self, command: Sequence[str], source: str, audio_fd: int | None = None) -> None:
        self._command, self.source, self._audio_fd = list(command), source, audio_fd
        self._cleanup = ExitStack()
        self._address_directory = None
        if default_server().is_listening():
            self._address_directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._process: asyncio.subprocess.Process | None = None

    async def create_client(self) -> AsyncClient:
        """Wait until the engine listens, since without Unix sockets its port is unknown until then."""
        while not (address := await asyncio.to_thread(self._find_address)):
            await asyncio.sleep(POLL_INTERVAL_S)
        return AsyncClient(str(address), wait=float("inf"))

    def _find_address(self) -> Address | None:
        address = default_server(self._address_directory)
        return address if address.is_listening() else None

    async def run(self) -> str:
        """Run the engine until it exits. Return its error message, or "" at the end of its audio."""
        pacing_flag = "--loop" if self._audio_fd is None else "--real-time"
        command = [*self._command, pacing_flag, f"--parent={os.getpid()}", "--", self.source]
        variables = {"SAGITTAL_ADDRESS_DIRECTORY": str(self._address_directory)} if self._address_directory else {}
        self._process = await start_process(command, self._audio_fd, os.environ | variables)
        return await wait_for_error(self._process)

    async def close(self) -> None:
        if self._process:
            await stop_process(self._process)
        self._cleanup.close()
