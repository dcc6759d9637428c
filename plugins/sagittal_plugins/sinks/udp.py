"""The base of the OSC and VMC sinks: URL parsing, the socket and OSC bundles."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar
from urllib.parse import parse_qsl, urlsplit

from sagittal import SagittalError, Sink, unknown_name

BUNDLE_HEADER = b"#bundle\0" + (1).to_bytes(8)  # the time tag 1 means "immediately"
MAX_BUNDLE_MESSAGES = 24  # so that a bundle fits one Ethernet frame


class UdpSink(Sink):
    """Sends OSC messages to `NAME://HOST:PORT`, synchronised with the audio. `?rate=N` sets the frame rate."""

    animates = True
    default_port: ClassVar[int | None] = None
    setting_names: ClassVar[tuple[str, ...]] = ("rate",)

    def __init__(self, url: str) -> None:
        super().__init__(url)
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port or self.default_port
            if not host or not port:
                raise ValueError("no host or port")
            # Prefer IPv4: most receivers listen only there, and UDP reports no delivery failure.
            address_info = min(
                socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM), key=lambda info: info[0] != socket.AF_INET
            )
        except (ValueError, OSError) as error:
            raise SagittalError(f"{url}: {error}; use {self.name}://HOST:PORT") from error
        self.settings = dict(parse_qsl(parts.query))
        if unknown := self.settings.keys() - self.setting_names:
            raise unknown_name(f"{self.name} setting", min(unknown), self.setting_names)
        try:
            self.frame_rate = float(self.settings.get("rate", self.frame_rate))
        except ValueError:
            raise SagittalError(
                f"{url}: rate must be frames per second, such as 30, got {self.settings['rate']!r}"
            ) from None
        self._socket, self._address = socket.socket(address_info[0], socket.SOCK_DGRAM), address_info[4]

    def send(self, messages: Sequence[bytes]) -> None:
        for offset in range(0, len(messages), MAX_BUNDLE_MESSAGES):
            elements = (
                len(message).to_bytes(4) + message for message in messages[offset : offset + MAX_BUNDLE_MESSAGES]
            )
            with suppress(OSError):  # the receiver or its network may be temporarily unreachable
                self._socket.sendto(BUNDLE_HEADER + b"".join(elements), self._address)

    def close(self) -> None:
        self._socket.close()


def encode_osc_message(address: str, *arguments: float | str) -> bytes:
    from pythonosc.osc_message_builder import build_msg

    return build_msg(address, [int(value) if isinstance(value, bool) else value for value in arguments]).dgram
