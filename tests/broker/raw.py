"""An OpenWire client with no will of its own, for saying to a broker exactly what a test wants said."""

import itertools
import socket
import uuid
from dataclasses import replace
from urllib.parse import urlsplit

from jmsframework.model.destination import parse_destination
from jmsframework.wire import commands as wire
from jmsframework.wire.bodies import decode_body, encode_body
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.faults import to_error
from jmsframework.wire.ids import ConnectionId, ConsumerId, LocalTransactionId, MessageId, ProducerId, SessionId
from jmsframework.wire.openwire import OpenWireCodec
from jmsframework.wire.primitives import encode_properties
from tests.support.waiting import TIMEOUT


class RawClient:
    def __init__(self, url, *, connection_id=None, **wire_options):
        address = urlsplit(url)
        self.id = ConnectionId(connection_id or f"ID:raw-{uuid.uuid4().hex}")
        self.producer = ProducerId(self.id.value, 1, 1)
        #: What has arrived and was not yet taken.
        self.inbox = []
        self.socket = socket.create_connection((address.hostname, address.port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._codec = OpenWireCodec(WireOptions(max_inactivity_ms=0, **wire_options))
        self._numbers = itertools.count(1)

    def log_in(self, *, client_id=None, user=None, password=None, window=0):
        client_id = client_id or self.id.value
        self.ask(wire.ConnectionInfo(connection_id=self.id, client_id=client_id, user_name=user, password=password))
        self.tell(wire.SessionInfo(session_id=SessionId(self.id.value, 1)))
        self.ask(wire.ProducerInfo(producer_id=self.producer, window_size=window))
        return self

    def close(self):
        self.socket.close()

    def tell(self, command, *, response_required=False):
        """Write a command, and give its id."""
        command = replace(command, command_id=next(self._numbers), response_required=response_required)
        self._codec.send(command)
        self.socket.sendall(b"".join(self._codec.outgoing))
        self._codec.outgoing.clear()
        return command.command_id

    def ask(self, command):
        self.answer_to(self.tell(command, response_required=True))

    def answer_to(self, command_id):
        answer = self.take(wire.Response, lambda response: response.correlation_id == command_id)
        if isinstance(answer, wire.ExceptionResponse):
            raise to_error(answer.exception)

    def take(self, kind, wanted=lambda _: True):
        while True:
            for position, command in enumerate(self.inbox):
                if isinstance(command, kind) and wanted(command):
                    return self.inbox.pop(position)
            data = self.socket.recv(1 << 20)
            if not data:
                raise ConnectionResetError("The broker closed the link.")
            self._codec.receive(data)
            self.inbox += self._codec.incoming
            self._codec.incoming.clear()

    def message(self, destination, text, *, properties=None, **fields):
        return wire.WireMessage(
            kind=wire.BodyKind.TEXT,
            producer_id=self.producer,
            destination=parse_destination(destination),
            message_id=MessageId(self.producer, next(self._numbers)),
            content=encode_body(wire.BodyKind.TEXT, text),
            marshalled_properties=encode_properties(properties or {}),
            **{"persistent": True, "priority": 4} | fields,
        )

    def send(self, destination, *texts, **fields):
        for text in texts:
            self.ask(self.message(destination, text, **fields))

    def subscribe(self, destination, prefetch=100, **fields):
        consumer_id = ConsumerId(self.id.value, 1, next(self._numbers))
        destination = parse_destination(destination)
        self.ask(wire.ConsumerInfo(consumer_id=consumer_id, destination=destination, prefetch_size=prefetch, **fields))
        return RawConsumer(self, consumer_id, destination)

    def begin(self):
        transaction = LocalTransactionId(self.id, next(self._numbers))
        self.tell(self.step(transaction, wire.TransactionStep.BEGIN))
        return transaction

    def commit(self, transaction):
        self.ask(self.step(transaction, wire.TransactionStep.COMMIT))

    def roll_back(self, transaction):
        self.ask(self.step(transaction, wire.TransactionStep.ROLLBACK))

    def step(self, transaction, step):
        return wire.TransactionInfo(connection_id=self.id, transaction_id=transaction, type=step)


class RawConsumer:
    def __init__(self, client, consumer_id, destination):
        self.id = consumer_id
        self._client = client
        self._destination = destination

    def next(self):
        return self._client.take(wire.MessageDispatch, lambda dispatch: dispatch.consumer_id == self.id)

    def take(self, count):
        return [self.next() for _ in range(count)]

    def texts(self, count):
        return [text_of(dispatch) for dispatch in self.take(count)]

    def pull(self, timeout_ms):
        self._client.tell(wire.MessagePull(consumer_id=self.id, destination=self._destination, timeout_ms=timeout_ms))

    def ack(self, *dispatches, kind=wire.AckType.STANDARD, **fields):
        self._client.ask(
            wire.MessageAck(
                consumer_id=self.id,
                destination=dispatches[-1].destination,
                ack_type=kind,
                first_message_id=dispatches[0].message.message_id,
                last_message_id=dispatches[-1].message.message_id,
                **{"message_count": len(dispatches)} | fields,
            )
        )

    def close(self, last_seen=None):
        last = last_seen.message.message_id.broker_sequence_id if last_seen else wire.NONE_DELIVERED
        self._client.ask(wire.RemoveInfo(object_id=self.id, last_delivered_sequence_id=last))


def text_of(dispatch):
    message = dispatch.message
    return message and decode_body(message.kind, message.content, message.compressed)
