"""Authentication. Frames reveal what is being said, so by default only the same user can connect."""

import hmac
import os
import secrets
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import SagittalError
from .address import Address, get_private_directory

TOKEN_VARIABLE = "SAGITTAL_TOKEN"
"""The environment variable in which servers and clients look for the token."""


def token_file() -> Path:
    """Return the path of the token that a server generates if it is given none. Local clients read it."""
    return get_private_directory() / "token"


def find_client_token(address: Address) -> str | None:
    """Return the token for `address`. The generated token is sent only to loopback addresses."""
    if address.scheme == "unix":
        return None
    if token := os.environ.get(TOKEN_VARIABLE):
        return token
    return token_file().read_text().strip() if address.loopback and token_file().exists() else None


def _load_or_generate_token() -> str:
    path = token_file()
    if not path.exists():
        # A temporary file is readable only by its owner.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary_file:
            temporary_file.write(secrets.token_urlsafe(32))
        Path(temporary_file.name).replace(path)
    return path.read_text().strip()


@dataclass
class Access:
    """Who may connect to a `Server` over the network, and the PEM files with which `tls` and `wss` encrypt."""

    token: str | None = field(default=None, repr=False)
    """By default `SAGITTAL_TOKEN`, or else one generated into a file that only the user can read."""
    origins: Sequence[str] = ()
    """Web origins that may connect, besides the server's own."""
    certificate: Path | None = None
    """The PEM certificate for `tls`, `wss` and `https`."""
    key: Path | None = None
    """The PEM private key, if `certificate` does not include it."""
    demo: Path | None = None
    """An audio file for the served page to play. Like the page, it is given to anyone, without the token."""

    def ensure_token(self) -> None:
        self.token = self.token or os.environ.get(TOKEN_VARIABLE) or _load_or_generate_token()

    def accepts_token(self, token: object) -> bool:
        if not self.token or not isinstance(token, str):
            return False
        return hmac.compare_digest(token.encode(errors="replace"), self.token.encode(errors="replace"))

    def allows_origin(self, origin: str, server_origin: str) -> bool:
        return origin.lower() in [allowed.lower().rstrip("/") for allowed in (server_origin, *self.origins)]

    def create_ssl_context(self) -> ssl.SSLContext:
        if self.certificate is None:
            raise SagittalError(
                "tls://, wss:// and https:// need a certificate; give --tls-cert, and --tls-key for a separate key"
            )
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            raise SagittalError(f"{self.certificate}: not a PEM certificate with its key ({error})") from error
        return context
