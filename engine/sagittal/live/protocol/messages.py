"""The protocol's messages and limits. docs/protocol.md is the specification."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ...anatomy.head import Head
from ...audio.channel_selection import MAX_AUDIO_CHANNELS
from ...audio.framing import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from ...audio.pcm import ENCODINGS
from ...core.constants import FRAME_RATE, Array
from ...core.errors import SagittalError, format_validation_error
from ...core.nesting import exceeds_depth
from ...inference.extras import list_extras, validate_extras
from ...inference.model import Model
from ...tracks.frames import map_columns
from ...tracks.retiming import MAX_FRAME_RATE, MIN_FRAME_RATE
from ...tracks.track import Track

PROTOCOL = 1
MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING_DEPTH = 8
MAX_LIST_LENGTH = 4096
HANDSHAKE_TIMEOUT_S = 5.0
STALL_TIMEOUT_S = 10.0
"""How long a client may leave a message half sent, or frames of its own audio unread."""
ENGINE_EXTRAS: dict[str, tuple[str, ...]] = {
    "spectrum": ("spectrum", "peak"),
    "reference": ("reference",),
    "decoder": (),
}
"""The protocol's own extras for frames, and the keys that the engine adds for each. Stages declare further ones."""
MESSAGE_EXTRAS = ("status", "comparison", "audio", "draining")
"""The extras that each request the messages of that type."""

Message = dict[str, Any]
"""One message of the protocol, as a dictionary whose `type` says what else it holds. docs/protocol.md lists them."""
Name = Annotated[str, Field(max_length=100)]
_RIG_CACHE: WeakKeyDictionary[Model, Message] = WeakKeyDictionary()  # a rig costs more than the rest of a connection


class ProtocolError(SagittalError):
    """A stream failed or was refused. `code` is the protocol's error code, such as `busy`; `message` explains it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def as_message(self) -> Message:
        return {"type": "error", "code": self.code, "message": str(self)}


class Subscribe(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    extras: list[Name] = Field([], max_length=32)

    @field_validator("extras")
    @classmethod
    def _check_extras(cls, extras: list[str]) -> list[str]:
        try:
            validate_extras(extras, {*list_extras(), *ENGINE_EXTRAS, *MESSAGE_EXTRAS})
        except SagittalError as error:
            raise ValueError(str(error)) from error
        return extras


class Start(Subscribe):
    sample_rate: int = Field(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)
    encoding: str = "s16le"
    audio_channels: int = Field(1, ge=1, le=MAX_AUDIO_CHANNELS)
    channel: int | None = Field(None, ge=1)
    lookahead_ms: float | None = Field(None, ge=0)
    model: Name | None = None
    post: list[Name] = Field([], max_length=16)
    frame_rate: float = Field(FRAME_RATE, ge=MIN_FRAME_RATE, le=MAX_FRAME_RATE)
    sinks: bool = True
    phones: bool = False

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        if encoding not in ENCODINGS:
            raise ValueError(f"must be one of {', '.join(ENCODINGS)}")
        return encoding


class TimedPhones(BaseModel):
    """The optional key of an `audio` message."""

    model_config = ConfigDict(allow_inf_nan=False)

    phones: list[tuple[float, float, Annotated[str, Field(max_length=16)]]] = Field(max_length=MAX_LIST_LENGTH)

    @field_validator("phones")
    @classmethod
    def _check_times(cls, phones: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
        if any(end < start or not name.isprintable() for start, end, name in phones):
            raise ValueError("each must be [start, end, name], with end >= start and a printable name")
        return phones


class Control(BaseModel):
    """Only the keys that are present change anything. Nil restores the default or disables the feature."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    model: str | None = None
    source: str | None = None
    lookahead_ms: float | None = Field(None, ge=0)
    compare: str | None = None
    record: str | None = None


MessageType = TypeVar("MessageType", bound=BaseModel)


def parse_message(message_class: type[MessageType], message: Message) -> MessageType:
    if message_class is not Control:  # only there does nil differ from an absent key
        message = {key: value for key, value in message.items() if value is not None}
    try:
        return message_class.model_validate(message)
    except ValidationError as error:
        raise ProtocolError("bad_message", f"{message['type']}: {format_validation_error(error)}") from error


def check_message_size(byte_count: int) -> None:
    if byte_count > MAX_MESSAGE_BYTES:
        raise ProtocolError("too_large", f"a message must be at most {MAX_MESSAGE_BYTES} bytes")


def make_decode_error(error: Exception) -> ProtocolError:
    return ProtocolError("bad_message", f"cannot decode the message ({type(error).__name__})")


def validate_message(message: object) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("bad_message", "every message is a map with a `type`")
    if len(message) == 2 and type(message.get("data")) is bytes:  # audio, which is nearly all that a server gets
        return message
    if exceeds_depth(message, MAX_NESTING_DEPTH):
        raise ProtocolError("bad_message", f"a message may nest {MAX_NESTING_DEPTH} deep at most")
    return message


def describe_model(model: Model, lookahead_ms: float) -> Message:
    """Return the keys of `hello` that describe `model`."""
    return {
        "model": model.name,
        "method": model.method.name,
        "any_voice": model.any_voice,
        "post": [stage.name for stage in model.post_stages],
        "lookahead_ms": round(lookahead_ms, 3),
        **model.anatomy.model_dump(mode="json"),
    }


def build_hello(model: Model, lookahead_ms: float) -> Message:
    common = {"type": "hello", "protocol": PROTOCOL, "unit": "mm", "frame_rate": FRAME_RATE}
    if model not in _RIG_CACHE:
        _RIG_CACHE[model] = Head(model.anatomy).rig()
    return common | describe_model(model, lookahead_ms) | {"head": _RIG_CACHE[model]}


def get_extra_columns(model: Model) -> dict[str, tuple[str, ...]]:
    """Map each extra that `model` supports to the columns that it adds."""
    extras = dict(ENGINE_EXTRAS)
    for stage in model.stages:
        for name, columns in stage.extras.items():
            extras[name] = (*extras.get(name, ()), *columns)
    return extras


def drop_extras(track: Track, extras: dict[str, tuple[str, ...]], keep: Iterable[str] = ()) -> Track:
    dropped = {column for name in extras.keys() - set(keep) for column in extras[name]}
    return replace(track, extras={name: column for name, column in track.extras.items() if name not in dropped})


def frames(track: Track, extras: Collection[str] = (), kind: str = "frame") -> list[Message]:
    """Convert `track` to messages whose `type` is `kind`. The spectrum is omitted unless `extras` names it."""
    if not len(track):
        return []
    messages = [{"type": kind, "seq": seq, "time": seq / track.frame_rate} for seq in track.seq.tolist()]
    columns = map_columns(_round_extra, drop_extras(track, ENGINE_EXTRAS, extras).extras)
    for name, column in (("values", round_column(track.values)), *columns.items()):
        for message, value in zip(messages, column.tolist()):
            message[name] = value
    return messages


def round_column(column: Array) -> Array:
    """Round to three decimals in double precision, so that the values print compactly."""
    thousandths = np.multiply(column, 1000, dtype=float)
    return np.divide(np.rint(thousandths, out=thousandths), 1000, out=thousandths)


def _round_extra(column: Array) -> Array:
    if column.dtype.kind == "f":
        column = round_column(column)
        if not np.isfinite(column).all():  # JSON has no NaN
            column = np.where(np.isfinite(column), column, np.array(None))
    return column


def track_of(channels: Sequence[str], messages: Sequence[Message], frame_rate: float = FRAME_RATE) -> Track:
    """Convert `frame` `messages` to a track. `channels` and `frame_rate` come from the preceding `hello`."""
    columns = {key: np.array([m[key] for m in messages]) for key in (messages[0] if messages else ("time", "values"))}
    columns = {key: column.astype(float) if column.dtype == object else column for key, column in columns.items()}
    extras = {key: column for key, column in columns.items() if key not in ("type", "seq", "time", "values")}
    values = columns["values"].reshape(-1, len(channels))
    return Track(tuple(channels), columns["time"], values, extras, estimated=True, frame_rate=frame_rate)
