"""ActiveMQ's Java client and Spring JMS, driven from Python. The other half is in tests/java.

    with java.connect(broker_url) as jms:
        jms.send("orders", "map", {"count": ["short", -3]}, priority=7)
        assert jms.receive("orders").body == {"count": ["short", -3]}

A destination is a queue's name, or starts with `queue://`, `topic://` or `temp-queue://`. Times are
seconds. A *value* is None or a list `[type, content]`, where the type is boolean, byte, short, int,
long, float, double, char, string, bytes, list (of values), map (of values) or order (the fields of
Order.java). When sending, a bare str, bool, int, float, bytes or dict will do for a value too.

| Kind of message | Body                         |
|-----------------|------------------------------|
| text            | str                          |
| bytes           | bytes                        |
| map             | dict of values               |
| stream          | list of values               |
| object          | one value, serialized        |
| plain           | None, as any other's may be  |
"""

import base64
import itertools
import json
import threading
from dataclasses import dataclass

from tests.support import jvm
from tests.support.processes import PROJECT_ROOT, Process
from tests.support.waiting import TIMEOUT

RECEIVE_TIMEOUT = 20
_HEADERS = {"properties", "correlation_id", "reply_to", "type", "group", "group_sequence"}
_SEND_OPTIONS = {"persistent", "priority", "time_to_live"}


class JavaError(Exception):
    """What Java threw. Its text starts with the class's name, for `pytest.raises(match=...)`."""

    def __init__(self, java_class, message, causes):
        super().__init__("\n  caused by ".join([f"{java_class}: {message}", *causes]))
        self.java_class = java_class


@dataclass(frozen=True, kw_only=True)
class JavaMessage:
    """A message as Java sees it. Timestamp and expiration are epoch milliseconds."""

    kind: str
    body: object
    properties: dict
    compressed: bool
    message_id: str
    correlation_id: str | None
    destination: str
    original_destination: str | None
    reply_to: str | None
    type: str | None
    priority: int
    persistent: bool
    timestamp: int
    expiration: int
    redelivered: bool
    delivery_count: int
    group: str | None
    group_sequence: int


class Java:
    """One JVM, which serves any number of connections, one call at a time."""

    def __init__(self):
        jars = [*jvm.activemq_jars(), *jvm.spring_jars()]
        classes = jvm.compile_java(PROJECT_ROOT / "tests" / "java", jars)
        self._process = Process("java", *jvm.QUICK_START, "-cp", jvm.class_path([classes, *jars]), "peer.Peer")
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.close()

    @property
    def log(self):
        """What Java has logged so far."""
        return "\n".join(line for line in self._process.lines if not line.startswith('{"id":'))

    def connect(self, url, *, user=None, password=None, client_id=None, ack="auto", compress=False):
        """Connect with a URL that Java takes, such as `failover:(...)` or one with `?jms.` options.

        `ack` is auto, client, dups_ok, individual or transacted.
        """
        login = {"user": user, "password": password, "client_id": client_id}
        return JavaConnection(self, self.call(0, "connect", url=url, ack=ack, compress=compress, **login))

    def spring(self, url, *, user=None, password=None):
        return Spring(self, self.call(0, "spring", url=url, user=user, password=password))

    def call(self, target, method, /, **arguments):
        with self._lock:
            call_id = next(self._ids)
            call = {"id": call_id, "target": target, "method": method, "arguments": arguments}
            self._process.write_line(json.dumps(call, default=_encode_bytes))
            line = self._process.expect(f'^{{"id":{call_id},', TIMEOUT + arguments.get("timeout", 0)).string
        answer = json.loads(line, object_hook=_decode_bytes)
        if "error" in answer:
            raise JavaError(**answer["error"])
        return answer["result"]


class _Remote:
    def __init__(self, java, target):
        self._java = java
        self._target = target

    def _call(self, method, /, **arguments):
        return self._java.call(self._target, method, **arguments)


class _Closeable(_Remote):
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._call("close")


class JavaConnection(_Closeable):
    """A started connection with one session."""

    def send(self, destination, kind, body=None, **headers):
        """Send a message and return its id.

        The headers are properties (a dict of values), correlation_id, reply_to, type, group,
        group_sequence, persistent, priority and time_to_live.
        """
        _check_names(headers, _HEADERS | _SEND_OPTIONS)
        return self._call("send", destination=destination, kind=kind, body=body, **headers)

    def subscribe(self, destination, *, selector=None, durable=None, no_local=False):
        """Open a consumer. `durable` names a durable subscription, which needs a client id."""
        options = {"selector": selector, "durable": durable, "no_local": no_local}
        return JavaConsumer(self._java, self._call("subscribe", destination=destination, **options))

    def unsubscribe(self, durable):
        self._call("unsubscribe", durable=durable)

    def receive(self, destination, *, selector=None, timeout=RECEIVE_TIMEOUT):
        """One message or None, through a consumer of its own. To settle it later, use `subscribe`."""
        with self.subscribe(destination, selector=selector) as consumer:
            return consumer.receive(timeout)

    def browse(self, destination, *, selector=None):
        return [_message(found) for found in self._call("browse", destination=destination, selector=selector)]

    def temporary_queue(self):
        return self._call("temporary")

    def request(self, destination, kind, body=None, *, timeout=RECEIVE_TIMEOUT, **headers):
        """Send with a new temporary queue to reply to, and return the reply or None."""
        replies = self.temporary_queue()
        with self.subscribe(replies) as consumer:
            self.send(destination, kind, body, reply_to=replies, **headers)
            return consumer.receive(timeout)

    def respond(self, destination, kind=None, body=None, **headers):
        """Answer requests until closed: with this message or, given none, a copy of the request.

        The reply's correlation id is the request's, or else the request's message id.
        """
        _check_names(headers, _HEADERS)
        self._call("respond", destination=destination, kind=kind, body=body, **headers)

    def acknowledge(self):
        """Call `acknowledge` on the message that was received last."""
        self._call("acknowledge")

    def recover(self):
        self._call("recover")

    def commit(self):
        self._call("commit")

    def rollback(self):
        self._call("rollback")


class JavaConsumer(_Closeable):
    def receive(self, timeout=RECEIVE_TIMEOUT):
        """The next message, or None. A time-out of 0 does not wait."""
        return _message(self._call("receive", timeout=timeout))


class Spring(_Closeable):
    """A JmsTemplate and listener containers, with a MappingJackson2MessageConverter.

    An order is a dict of id, customer, total and items. As JSON it has the property `_type` = "order",
    without which Spring refuses to convert it.
    """

    def convert_and_send(self, destination, order, *, as_bytes=False):
        """Send JSON as a TextMessage or, as the converter does when left alone, a BytesMessage."""
        self._call("convertAndSend", destination=destination, order=order, as_bytes=as_bytes)

    def send_plain(self, destination, value, *, charset="UTF-8"):
        """Send a string, number, list or dict as JSON in a BytesMessage, with its charset in `_encoding`."""
        self._call("sendPlain", destination=destination, value=value, charset=charset)

    def receive_and_convert(self, destination, *, timeout=RECEIVE_TIMEOUT):
        """An order or plain data, or None."""
        return self._call("receiveAndConvert", destination=destination, timeout=timeout)

    def send_and_receive(self, destination, order, *, timeout=RECEIVE_TIMEOUT):
        """The reply as a `JavaMessage`, or None."""
        return _message(self._call("sendAndReceive", destination=destination, order=order, timeout=timeout))

    def listen(self, destination, *, send_to=None, failures=0):
        """Start a transacted DefaultMessageListenerContainer, whose first `failures` calls throw.

        It answers with the order that it got, to JMSReplyTo or else `send_to`, if there is either.
        """
        options = {"send_to": send_to, "failures": failures}
        return SpringListener(self._java, self._call("listen", destination=destination, **options))


class SpringListener(_Remote):
    @property
    def calls(self):
        """The order of each call so far, the failed ones included."""
        return self._call("calls")


def _check_names(headers, known):
    if unknown := headers.keys() - known:
        raise TypeError(f"Unknown headers {sorted(unknown)}; there are {sorted(known)}.")


def _message(description):
    return description and JavaMessage(**description)


def _encode_bytes(content):
    return {"base64": base64.b64encode(content).decode()}


def _decode_bytes(fields):
    return base64.b64decode(fields["base64"]) if fields.keys() == {"base64"} else fields
