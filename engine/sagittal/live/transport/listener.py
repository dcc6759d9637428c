"""Listens on the server's addresses, and passes on each accepted socket."""

import asyncio
import errno
import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...core.atomic_write import replacing
from ...core.errors import SagittalError
from ..protocol.address import Address, default_server, get_address_file, private_address
from ..protocol.auth import Access

log = logging.getLogger("sagittal")
BACKLOG = 1024
ACCEPT_RETRY_S = 0.2

OnConnection = Callable[[int, socket.socket], None]
"""Takes an address index and a socket that was accepted at that address."""


@dataclass(frozen=True)
class ListenConfig:
    """The addresses to listen on. With no `urls`, the user's private address."""

    urls: Sequence[str]
    access: Access

    @property
    def addresses(self) -> list[Address]:
        return [Address.parse(url) for url in self.urls] or [private_address()]

    def is_private(self, address: Address) -> bool:
        """Return whether only the user can connect to `address`."""
        return address.scheme == "unix" or not self.urls


class Listeners:
    """Listens from the start, so that a client can connect while the models are warming up."""

    def __init__(self, listening: ListenConfig, on_connection: OnConnection) -> None:
        self.addresses: list[Address] = []
        """With the bound ports."""
        self._acceptors: list[tuple[Address, ExitStack]] = []
        try:
            for index, address in enumerate(listening.addresses):
                self._acceptors.append((address, stack := ExitStack()))
                self.addresses.append(_open_listener(stack, address, listening, partial(on_connection, index)))
        except BaseException:
            self.close()
            raise

    def refuse_streams(self) -> None:
        """Close the addresses that accept streams. Sockets in their backlogs are still passed on."""
        for address, stack in self._acceptors:
            if not address.reports_only:
                stack.close()

    def close(self) -> None:
        for _, stack in self._acceptors:
            stack.close()


def _open_listener(
    stack: ExitStack, address: Address, listening: ListenConfig, on_socket: Callable[[socket.socket], None]
) -> Address:
    if address.scheme != "unix":
        listening.access.ensure_token()
    if address.encrypted:
        listening.access.create_ssl_context()  # reports an invalid certificate now
    try:
        listeners = [_bind_unix(stack, Path(address.host))] if address.scheme == "unix" else _bind_tcp(stack, address)
    except OSError as error:
        raise SagittalError(f"{address}: cannot listen there ({error.strerror or error}); try another") from error
    if address.scheme != "unix":
        address = replace(address, port=listeners[0].getsockname()[1])
        if listening.is_private(address):
            if (previous := default_server()) != address and previous.is_listening():
                raise SagittalError(f"{previous}: a server is already running there; stop it, or use --listen")
            with replacing(get_address_file()) as temporary_path:  # clients poll this file
                temporary_path.write_text(str(address))
            stack.callback(get_address_file().unlink, missing_ok=True)
    loop = asyncio.get_running_loop()
    stop_sender, stop_receiver = map(stack.enter_context, socket.socketpair())
    thread = threading.Thread(
        target=_accept_sockets, args=(listeners, stop_receiver, loop, on_socket), name="sagittal-accept", daemon=True
    )
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop_sender.close)
    return address


def _accept_sockets(
    listeners: list[socket.socket],
    stop_receiver: socket.socket,
    loop: asyncio.AbstractEventLoop,
    on_socket: Callable[[socket.socket], None],
) -> None:
    """Accept until stopped. Unlike asyncio's server, this drains the backlog and yields raw sockets for workers."""
    with selectors.DefaultSelector() as selector:
        for readable in (*listeners, stop_receiver):
            readable.setblocking(False)
            selector.register(readable, selectors.EVENT_READ)
        stopping = False
        while not stopping:
            stopping = any(key.fileobj is stop_receiver for key, _ in selector.select())
            for listener in listeners:
                try:
                    for _ in range(BACKLOG):
                        loop.call_soon_threadsafe(on_socket, listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:
                    log.error("cannot accept a connection: %s", error.strerror)
                    time.sleep(ACCEPT_RETRY_S)
                if stopping:
                    listener.close()


def _bind_tcp(stack: ExitStack, address: Address) -> list[socket.socket]:
    """Bind every IP address of `address.host`, such as IPv4 and IPv6 for localhost, to the same port."""
    address_infos = socket.getaddrinfo(address.host, None, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    listeners, port = [], address.port
    for family, socket_address in dict.fromkeys(
        (family, socket_address) for family, *_, socket_address in address_infos
    ):
        try:
            listener = socket.create_server(
                (socket_address[0], port, *socket_address[2:]), family=family, backlog=BACKLOG
            )
        except OSError as error:
            if len(address_infos) > 1 and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):  # IPv6 is disabled
                continue
            raise
        listeners.append(stack.enter_context(listener))
        port = listener.getsockname()[1]
    if not listeners:
        raise OSError(f"{address.host} is not an address of this machine")
    return listeners


def _bind_unix(stack: ExitStack, path: Path) -> socket.socket:
    """Bind `path`. A stale socket file is replaced, but never a live one or any other file."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
            else:
                raise SagittalError(f"unix://{path}: a server is already running there; stop it, or use --listen")
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    stack.callback(path.unlink, missing_ok=True)
    path.chmod(0o600)  # before `listen`, so that no other user can connect in between
    listener.listen(BACKLOG)
    return listener
