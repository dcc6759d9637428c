"""The page and the JavaScript client, served by a WebSocket listener or copied into a static site.

This directory is also the root of the npm package.
"""

import json
from functools import cache
from http import HTTPStatus
from pathlib import Path

from websockets.http11 import Response

from ....anatomy.head import POSTURE, Head
from ....anatomy.sensors import Anatomy
from ....core.errors import SagittalError
from ...transport.websocket import make_response

PAGE_DIRECTORY = Path(__file__).parent
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
}
RUNTIME_FILES = {
    "onnxruntime.js": "ort.wasm.bundle.min.mjs",  # renamed, because some servers have no content type for .mjs
    "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm",
}
HEADERS = {
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Access-Control-Allow-Origin": "*",  # any page may import the client; connecting requires --allow-origin
}


def serve_file(path: str, demo_file: Path | None) -> Response:
    """Return the response for `path`, such as `/sagittal.js`. None of these files needs the token."""
    if path == "/generic-head":
        return make_response(HTTPStatus.OK, _encode_generic_head(), HEADERS | {"Content-Type": "application/json"})
    files = {f"/{name}": file for name, file in _list_page_files().items()}
    file = (files | {"/": PAGE_DIRECTORY / "index.html", "/demo": demo_file}).get(path)
    if file is None:
        return make_response(HTTPStatus.NOT_FOUND, "Not found.\n", HEADERS)
    content_type = CONTENT_TYPES.get(file.suffix, "application/octet-stream")
    return make_response(HTTPStatus.OK, file.read_bytes(), HEADERS | {"Content-Type": content_type})


def _list_page_files() -> dict[str, Path]:
    return {file.name: file for file in PAGE_DIRECTORY.iterdir() if file.suffix in CONTENT_TYPES}


@cache
def _encode_generic_head() -> bytes:
    """Return the keys of `hello` with which the page draws a head before it has the token. No model is involved."""
    channels = tuple(f"{sensor}_{axis}" for sensor in POSTURE for axis in "xy")
    rest = tuple(value for point in POSTURE.values() for value in point)
    anatomy = Anatomy(channels=channels, rest=rest, travel=(1.0,) * len(rest))
    return json.dumps(anatomy.model_dump(mode="json") | {"head": Head(anatomy).rig()}).encode()


def build_site(onnx_model: bytes, demo_file: Path) -> dict[str, bytes]:
    """Return the files, by name, of a static site in which the page runs `onnx_model` itself.

    onnxruntime-web is copied from the nearest `node_modules` at or above the working directory.

    Args:
        onnx_model: The result of `export_onnx`.
        demo_file: The FLAC file that the page's demo button plays.
    """
    runtime_directory = _find_runtime_directory()
    paths = _list_page_files()
    paths |= {name: runtime_directory / source_name for name, source_name in RUNTIME_FILES.items()}
    files = {name: path.read_bytes() for name, path in (paths | {"demo.flac": demo_file}).items()}
    files["index.html"] = files["index.html"].replace(b'data-mode="server"', b'data-mode="static"')
    return files | {"model.onnx": onnx_model}


def _find_runtime_directory() -> Path:
    for parent in (Path.cwd(), *Path.cwd().parents):
        directory = parent / "node_modules/onnxruntime-web/dist"
        if all((directory / name).is_file() for name in RUNTIME_FILES.values()):
            return directory
    raise SagittalError(
        "a static site includes onnxruntime-web; run `npm install onnxruntime-web` in this directory first"
    )
