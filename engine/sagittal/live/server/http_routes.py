"""Answers plain HTTP requests: health, metrics and the page."""

import logging
from http import HTTPStatus

from websockets.http11 import Request, Response

from ..metrics import ServerMetrics
from ..protocol.address import Address
from ..protocol.auth import Access
from ..transport.websocket import make_response
from .page import serve_file

log = logging.getLogger("sagittal")


def route_request(
    request: Request, address: Address, access: Access, metrics: ServerMetrics, draining: bool
) -> Response | None:
    """Return the response to `request`, which arrived at `address`, or None if it is a WebSocket handshake."""
    path = request.path.partition("?")[0]
    if path == "/health":
        if draining or not metrics.get_total("workers"):
            return make_response(HTTPStatus.SERVICE_UNAVAILABLE, "draining\n" if draining else "starting\n")
        return make_response(HTTPStatus.OK, "ok\n")
    if path == "/metrics":
        if access.accepts_token("".join(request.headers.get_all("Authorization")).partition(" ")[2]):
            return make_response(HTTPStatus.OK, metrics.format_prometheus())
        metrics.count_error("unauthorized")
        log.warning("a request for the metrics: unauthorized: the token is missing or wrong")
        body = "Metrics need the token, as `Authorization: Bearer TOKEN`.\n"
        return make_response(HTTPStatus.UNAUTHORIZED, body, {"WWW-Authenticate": "Bearer"})
    if not address.websocket:
        return make_response(HTTPStatus.NOT_FOUND, "This address has only /health and /metrics.\n")
    return None if "Upgrade" in request.headers else serve_file(path, access.demo)
