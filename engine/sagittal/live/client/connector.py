"""Opens a client's connection, and reads it to its end."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...core.errors import SagittalError
from ..protocol.address import Address, default_server
from ..protocol.auth import find_client_token
from ..protocol.messages import HANDSHAKE_TIMEOUT_S, Message, ProtocolError
from ..transport.connection import Connection

RETRY_INTERVAL_S = 0.05


class ClientTransport(Protocol):
    """A `Connection` or a `WebSocketClient`."""

    input_ended: bool

    async def receive(self) -> list[Message]: ...

    def write(self, messages: Sequence[Message]) -> None: ...

    async def send(self, messages: Sequence[Message]) -> None: ...

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Connector:
    address: Address | None
    token: str | None
    timeout: float
    ca_file: Path | None

    async def connect(self, request: Message) -> tuple[ClientTransport, list[Message]]:
        """Send `request` on a new connection, and return that with the first replies. Retry for `timeout` seconds."""
        deadline = time.monotonic() + self.timeout
        while True:
            address = self.address or default_server()
            try:
                return await self._send_request(address, request)
            except ssl.SSLError as error:
                raise SagittalError(
                    f"{address}: TLS failed ({error.reason}); give its certificate with --ca"
                ) from error
            except OSError as error:
                if time.monotonic() >= deadline:
                    raise SagittalError(f"{address}: {_describe_failure(error)}") from error
            await asyncio.sleep(RETRY_INTERVAL_S)

    async def _send_request(self, address: Address, request: Message) -> tuple[ClientTransport, list[Message]]:
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
            connection = await self._open_connection(address)
        try:
            token = self.token or find_client_token(address)
            await connection.send([request | {"token": token} if token else request])
            if received := await connection.receive():
                return connection, received
            raise ConnectionResetError
        except BaseException:
            await connection.close()
            raise

    async def _open_connection(self, address: Address) -> ClientTransport:
        if address.reports_only:
            raise SagittalError(f"{address}: streams do not go over http; use the server's ws, wss, tcp or tls address")
        if self.ca_file and not self.ca_file.is_file():
            raise SagittalError(f"{self.ca_file}: no such file")
        loop = asyncio.get_running_loop()
        if address.scheme == "unix":
            return (await loop.create_unix_connection(Connection, address.host))[1]
        ssl_context = ssl.create_default_context(cafile=self.ca_file) if address.encrypted else None
        if not address.websocket:
            return (await loop.create_connection(Connection, address.host, address.port, ssl=ssl_context))[1]
        from .websocket_connection import WebSocketClient

        return await WebSocketClient.open(address, ssl_context)


def _describe_failure(error: OSError) -> str:
    if isinstance(error, ConnectionResetError):
        return "the connection was closed with no answer; check that the server runs, and listens with this scheme"
    return f"no server there ({error.strerror or type(error).__name__}); start `sagittal serve`"


async def read_until_end(connection: ClientTransport, received: list[Message]) -> AsyncGenerator[list[Message], None]:
    """Yield `received` and all later messages up to `end`. Raise `ProtocolError` on `error` or a lost connection."""
    while received := received or await connection.receive():
        *preceding, last = received
        if last["type"] == "error":
            if preceding:
                yield preceding
            raise ProtocolError(last["code"], f"the server says: {last['message']}")
        yield received
        if last["type"] == "end":
            return
        received = []
    raise ProtocolError("disconnected", "the server disconnected without ending the stream")
