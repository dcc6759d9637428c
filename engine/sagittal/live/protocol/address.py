"""Server addresses, and the directory that only the user can open."""

import ipaddress
import os
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from ...core.errors import SagittalError

NETWORK_SCHEMES = ("tcp", "tls", "ws", "wss", "http", "https")
HAS_UNIX_SOCKETS = hasattr(socket, "AF_UNIX") and os.name == "posix"
ADDRESS_DIRECTORY_VARIABLE = "SAGITTAL_ADDRESS_DIRECTORY"
"""The environment variable that moves the default address to another directory, for a second private server."""


@dataclass(frozen=True)
class Address:
    """A server's address. `parse` reads a URL such as `unix://PATH` or `tcp://HOST:PORT`, and `str` writes it."""

    scheme: str
    host: str
    """The path, for a Unix socket."""
    port: int = 0

    @classmethod
    def parse(cls, url: str) -> "Address":
        scheme, _, rest = url.partition("://")
        if scheme == "unix" and rest and HAS_UNIX_SOCKETS:
            return cls(scheme, rest)
        try:
            parts = urlsplit(url)
            if parts.scheme in NETWORK_SCHEMES and parts.hostname and parts.port is not None:
                return cls(parts.scheme, parts.hostname, parts.port)
        except ValueError:
            pass
        raise SagittalError(f"{url}: not an address; use unix://PATH, or tcp, tls, ws or wss with ://HOST:PORT")

    def __str__(self) -> str:
        if self.scheme == "unix":
            return f"unix://{self.host}"
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def reports_only(self) -> bool:
        """Whether the address serves only health and metrics, and no streams."""
        return self.scheme in ("http", "https")

    @property
    def encrypted(self) -> bool:
        return self.scheme in ("tls", "wss", "https")

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def is_listening(self) -> bool:
        """Return whether this Unix or IPv4 address accepts a connection."""
        is_unix = self.scheme == "unix"
        with socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET) as probe:
            probe.settimeout(0.5)
            return probe.connect_ex(self.host if is_unix else (self.host, self.port)) == 0


def get_private_directory() -> Path:
    """Return the directory of the default socket and the generated token, which only the user may access."""
    if os.name != "posix":
        return platformdirs.user_runtime_path("sagittal", appauthor=False, ensure_exists=True)
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR", "")
    is_usable = runtime_directory and os.access(runtime_directory, os.W_OK)
    directory = (
        Path(runtime_directory, "sagittal") if is_usable else Path(tempfile.gettempdir(), f"sagittal-{os.getuid()}")
    )
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise SagittalError(f"{directory}: other users can access this directory; remove it, or set XDG_RUNTIME_DIR")
    return directory


def _get_address_directory() -> Path:
    return Path(os.environ.get(ADDRESS_DIRECTORY_VARIABLE) or get_private_directory())


def private_address(folder: Path | None = None) -> Address:
    """Return a server's default address: a Unix socket in `folder` or, without those, a free loopback port."""
    if HAS_UNIX_SOCKETS:
        return Address("unix", str((folder or _get_address_directory()) / "sagittal.sock"))
    return Address("tcp", "127.0.0.1")


def get_address_file(directory: Path | None = None) -> Path:
    """Return the file in which a server without Unix sockets publishes its port to local clients."""
    return (directory or _get_address_directory()) / "address"


def default_server(directory: Path | None = None) -> Address:
    """Return the address of the user's own server, which a client uses when it is given none.

    Args:
        directory: The server's `SAGITTAL_ADDRESS_DIRECTORY`, if it differs from this process's.
    """
    if not HAS_UNIX_SOCKETS and get_address_file(directory).exists():
        return Address.parse(get_address_file(directory).read_text())
    return private_address(directory)
