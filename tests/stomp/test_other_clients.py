"""The same stomp.py and stompman programs run on ActiveMQ and on our broker."""

import asyncio
from queue import SimpleQueue

import pytest
import stomp
import stompman

from tests.stomp.raw import address
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.brokers("stomp")


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.frames = SimpleQueue()
        self.on_message = self.on_error = self.on_receipt = self.frames.put

    def next(self):
        return self.frames.get(timeout=TIMEOUT)


@pytest.mark.parametrize("connection_class", [stomp.Connection10, stomp.Connection11, stomp.Connection12])
def test_stomp_py_sends_in_a_transaction_and_acknowledges(broker_url, name, openwire, connection_class):
    connection, inbox = connection_class([address(broker_url)]), Inbox()
    connection.set_listener("inbox", inbox)
    connection.connect(wait=True)
    connection.subscribe(f"/queue/{name}", id="1", ack="client-individual")

    for body, end in [("dropped", connection.abort), ("你好 😀", connection.commit)]:
        transaction = connection.begin()
        connection.send(f"/queue/{name}", body, "text/plain", {"url": "a:b"}, transaction=transaction)
        end(transaction)
    message = inbox.next()
    names_it = {
        stomp.Connection10: [message.headers["message-id"]],
        stomp.Connection11: [message.headers["message-id"], "1"],
        stomp.Connection12: [message.headers.get("ack")],
    }
    connection.ack(*names_it[connection_class], receipt="acked")
    receipt = inbox.next()
    connection.disconnect()

    assert (message.body, message.headers["url"]) == ("你好 😀", "a:b")
    assert message.headers["content-type"] == "text/plain"
    assert receipt.headers == {"receipt-id": "acked"}
    assert list(openwire.browse(name)) == []


async def test_stompman_sends_and_receives(broker_url, name, openwire):
    received = asyncio.Queue()
    # By default it gives up on a broker, and ActiveMQ on it, after a second or two.
    client = stompman.Client(
        [stompman.ConnectionParameters(*address(broker_url), "", "")],
        heartbeat=stompman.Heartbeat(30_000, 30_000),
        connect_timeout=TIMEOUT,
        connection_confirmation_timeout=TIMEOUT,
    )

    async with client:
        subscription = await client.subscribe(f"/queue/{name}", received.put, on_suppressed_exception=lambda *_: None)
        async with client.begin() as transaction:
            await transaction.send(b"a\0b", f"/queue/{name}")
        openwire.send(name, "from OpenWire", properties={"n": 1})
        frames = [await asyncio.wait_for(received.get(), TIMEOUT) for _ in range(2)]
        await subscription.unsubscribe()

    assert {(frame.body, frame.headers.get("n")) for frame in frames} == {(b"a\0b", None), (b"from OpenWire", "1")}
