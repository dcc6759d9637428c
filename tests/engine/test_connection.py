import asyncio
import socket

import msgpack
from hypothesis import given
from hypothesis import strategies as st

from sagittal.live.protocol.messages import ProtocolError, Start, parse_message
from sagittal.live.transport.connection import Connection

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(list(Start.model_fields)), inner),
    max_leaves=8,
)
starts = st.dictionaries(st.sampled_from(list(Start.model_fields)), values).map(lambda m: m | {"type": "start"})


async def receive_all(chunks):
    server_socket, client_socket = socket.socketpair()
    connection, messages = Connection(), []
    await connection.attach_socket(server_socket, None)
    with client_socket:
        client_socket.sendall(b"".join(chunks))
    try:
        while batch := await connection.receive():
            messages += batch
    except ProtocolError as error:
        messages.append(error)
    await connection.close()
    return messages


@given(st.lists(st.binary(max_size=12) | (values | starts).map(msgpack.packb), max_size=4))
def test_any_bytes_give_messages_or_a_protocol_error_after_the_good_ones(chunks):
    first, *rest = asyncio.run(receive_all([msgpack.packb({"type": "first"}), *chunks]))
    assert first == {"type": "first"}
    assert not any(isinstance(message, Exception) for message in rest[:-1])
    for message in (message for message in rest if isinstance(message, dict)):
        try:
            assert 4000 <= parse_message(Start, message).sample_rate <= 768000
        except ProtocolError as error:
            assert error.code == "bad_message"
