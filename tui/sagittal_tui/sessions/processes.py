"""Runs `sagittal` subprocesses that do not share the dashboard's terminal."""

import asyncio
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress

STOP_TIMEOUT_S = 5.0


async def start_process(command: Sequence[str], stdin: int | None = None, env: dict[str, str] | None = None) -> Process:
    return await asyncio.create_subprocess_exec(
        *command, stdin=DEVNULL if stdin is None else stdin, stdout=DEVNULL, stderr=PIPE, env=env
    )


async def wait_for_error(process: Process) -> str:
    """Wait for `process` to exit. Return its error message, or "" on success."""
    assert process.stderr is not None
    last_line = b""
    async for line in process.stderr:
        last_line = line
    status = await process.wait()
    if status in (1, 2):
        return last_line.decode(errors="replace").strip().removeprefix("sagittal: ")
    return f"the program stopped (status {status})" if status else ""


async def stop_process(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
        process.kill()
