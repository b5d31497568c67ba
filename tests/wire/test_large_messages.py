"""A dispatch near or above the frame limit, in both client codecs."""

import re
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pytest

from jmsframework.model.destination import Queue
from jmsframework.model.errors import MessageFormatError, ProtocolError
from jmsframework.wire.bodies import decode_body, encode_body
from jmsframework.wire.commands import BodyKind, MessageDispatch
from jmsframework.wire.primitives import decode_properties, encode_properties
from jmsframework.wire.stomp.destinations import DestinationNames
from jmsframework.wire.stomp.frames import Version, encode_frame
from jmsframework.wire.stomp.server_messages import write_message
from tests.support.processes import PROJECT_ROOT
from tests.wire.samples import COMMAND_FRAMES, connected, decode, encode, message
from tests.wire.stomp.ends import CONSUMER, subscribed_client

MIB = 1024 * 1024
both_protocols = pytest.mark.parametrize("protocol", ["openwire", "stomp"])


def client(protocol, limit):
    return connected(max_frame_size=limit) if protocol == "openwire" else subscribed_client(max_frame_size=limit)


def dispatched(protocol, body, **properties):
    kind = BodyKind.TEXT if isinstance(body, str) else BodyKind.BYTES
    sent = message(
        kind=kind,
        content=encode_body(kind, body),
        marshalled_properties=encode_properties(properties),
        persistent=True,
    )
    if protocol == "openwire":
        return encode(MessageDispatch(consumer_id=CONSUMER, destination=sent.destination, message=sent))
    frame = write_message(sent, False, DestinationNames())
    frame.headers |= {"subscription": "1", "ack": "a"}
    return encode_frame(frame, Version.V1_2)


def feed(codec, data, step=256 * 1024):
    for start in range(0, len(data), step):
        codec.receive(data[start : start + step])
    return codec.incoming


def body_of(dispatch):
    return decode_body(dispatch.message.kind, dispatch.message.content, dispatch.message.compressed)


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@both_protocols
@pytest.mark.parametrize("step", [1, 4096, 10 * MIB])
def test_what_a_broker_adds_to_a_message_at_the_limit_is_accepted(protocol, step):
    data = dispatched(protocol, bytes(2000), cause="x" * 20_000)

    [dispatch] = feed(client(protocol, 2000), data, step)

    assert (body_of(dispatch), dispatch.message.unreadable) == (bytes(2000), None)


@both_protocols
@pytest.mark.parametrize("step", [1021, 10 * MIB])
@pytest.mark.parametrize(
    ("body", "filler"),
    [(bytes(3 * MIB), ""), ("x" * 100_000, ""), ("x", "é" * MIB), (b"", "x" * 2 * MIB)],
    ids=["bytes", "text", "properties", "no body"],
)
def test_a_message_above_the_limit_comes_without_its_body_and_its_neighbours_whole(protocol, step, body, filler):
    large, small = dispatched(protocol, body, n="1", filler=filler), dispatched(protocol, "small")

    before, skipped, after = feed(client(protocol, 2000), small + large + small, step)

    assert (body_of(before), body_of(after), after.message.unreadable) == ("small", "small", None)
    wire = skipped.message
    assert (skipped.consumer_id, str(wire.message_id)) == (CONSUMER, "ID:test-1:2:3:1")
    assert (wire.destination, wire.persistent, wire.content) == (Queue("orders"), True, None)
    assert decode_properties(wire.marshalled_properties).get("n") == (None if filler else "1")
    size = re.fullmatch(r"The message takes (\d+) bytes.* limit is 2000.*maxFrameSize.*", wire.unreadable)[1]
    assert len(large) - 4 <= int(size) <= len(large)
    with pytest.raises(MessageFormatError, match="without its body"):
        body_of(skipped)


@both_protocols
@pytest.mark.parametrize(("limit", "most"), [(32 * MIB, 26 * MIB), (2000, 4 * MIB)], ids=["kept", "skipped"])
def test_a_large_body_is_held_once_at_most(protocol, limit, most):
    codec, data = client(protocol, limit), dispatched(protocol, bytes(20 * MIB))

    assert peak_memory(lambda: feed(codec, data)) < most


@pytest.mark.parametrize("name", COMMAND_FRAMES)
def test_a_dispatch_that_is_read_in_parts_equals_one_that_is_read_whole(name):
    command = decode(COMMAND_FRAMES[name])
    sent = command.message if isinstance(command, MessageDispatch) else command
    if not hasattr(sent, "content"):
        sent = message(data_structure=command)
    sent = replace(sent, command_id=0, response_required=False)
    dispatch = MessageDispatch(consumer_id=CONSUMER, destination=None, message=sent, redelivery_counter=3)

    assert feed(connected(max_frame_size=10), encode(dispatch), 7) == [dispatch]


@pytest.mark.parametrize("kept", [30, 1000, -2])
def test_a_large_dispatch_that_ends_early_is_refused(kept):
    fields = dispatched("openwire", bytes(2000))[4:kept]

    with pytest.raises(ProtocolError, match="not valid"):
        connected(max_frame_size=10).receive(len(fields).to_bytes(4) + fields)


SHORT_OF_MEMORY = """
import resource, sys
from pathlib import Path
from tests.wire.test_large_messages import MIB, body_of, client, dispatched, feed

codec = client(sys.argv[1], 100 * MIB)
data = dispatched(sys.argv[1], bytes(80 * MIB)) + dispatched(sys.argv[1], "small")
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 30 * MIB, resource.RLIM_INFINITY))
large, small = feed(codec, data)
print(large.message.unreadable, body_of(small))
"""


@both_protocols
@pytest.mark.usefixtures("plain_python")
def test_a_message_that_does_not_fit_in_memory_fails_alone(protocol):
    command = [sys.executable, "-c", SHORT_OF_MEMORY, protocol]

    result = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True, timeout=60, check=False)

    assert re.search("ran out of memory.* small", result.stdout), result.stderr
