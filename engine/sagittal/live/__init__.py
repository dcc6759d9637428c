"""The engine as a service: the server, and clients of its protocol."""

from .client.async_client import AsyncClient
from .client.session import AsyncSession
from .client.sync_client import Client, Session
from .config import Limits
from .protocol.address import Address, default_server, private_address
from .protocol.auth import TOKEN_VARIABLE, Access, token_file
from .protocol.messages import Message, ProtocolError, frames, track_of
from .server.page import build_site
from .server.server import Server
from .server.worker_pool import WorkerPool

__all__ = [
    "TOKEN_VARIABLE",
    "Access",
    "Address",
    "AsyncClient",
    "AsyncSession",
    "Client",
    "Limits",
    "Message",
    "ProtocolError",
    "Server",
    "Session",
    "WorkerPool",
    "build_site",
    "default_server",
    "frames",
    "private_address",
    "token_file",
    "track_of",
]
