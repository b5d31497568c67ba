"""A stand-in for Artemis, which no package registry has. It keeps only the habits that our dialect must allow for.

Its tests also run on a real Artemis, with `--broker-url`, which shows that the habits are Artemis's own.
"""

import json
import socket
import socketserver
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from jmsframework import Queue
from jmsframework.wire import commands as wire
from jmsframework.wire.bodies import encode_body
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.ids import ConsumerId, SessionId
from jmsframework.wire.openwire import OpenWireCodec
from jmsframework.wire.openwire.frames import decode_frame
from jmsframework.wire.primitives import decode_properties, encode_properties

#: As Artemis 2.44.0 wrote them.
FRAMES = {
    name: bytes.fromhex(text) for name, text in json.loads(Path(__file__).with_name("frames.json").read_text()).items()
}
SMALL_BYTES = 64 * 1024
MOST_DELIVERIES = 10


class RefusalError(Exception):
    """Takes the name of a Java exception, and its text."""


@dataclass(eq=False)
class Consumer:
    link: "Conversation"
    info: wire.ConsumerInfo
    queues: list
    credit: int
    takes_credit: bool
    delivered: list = field(default_factory=list)


class ArtemisPeer(socketserver.ThreadingTCPServer):
    """Addresses named `small.*` block when full, and `failing.*` refuse. It reads no selectors."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Conversation)
        self.url = f"tcp://127.0.0.1:{self.server_address[1]}"
        self.lock = threading.Lock()
        self.queues = defaultdict(deque)
        self.multicast = defaultdict(set)
        self.consumers, self.held, self.listings = [], [], 0
        self.client_ids, self.duplicate_ids, self.groups = set(), set(), {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def is_full(self, name):
        waiting = self.queues.get(name, ())
        delivered = (message for each in self.consumers for queue, message in each.delivered if queue == name)
        return sum(each.size for each in (*waiting, *delivered)) > SMALL_BYTES

    def route(self, message):
        properties = decode_properties(message.marshalled_properties)
        if duplicate_id := properties.get("_AMQ_DUPL_ID"):
            if duplicate_id in self.duplicate_ids:
                return
            self.duplicate_ids.add(duplicate_id)
        shown = {name: value for name, value in properties.items() if not name.startswith("_AMQ")}
        message = replace(message, marshalled_properties=encode_properties(shown | {"__AMQ_CID": "sender"}))
        address, _, queue = message.destination.name.partition("::")
        if address == "activemq.management":
            self.queues[message.reply_to.name].append(replace(message, content=self._list_queues()))
        elif message.destination.is_topic:
            for name in self.multicast[address] & {queue} if queue else self.multicast[address]:
                self.queues[name].append(replace(message, destination=Queue(address)))
        elif not (queue or self.multicast.get(address)):
            self.queues[address].append(message)

    def go_on(self):
        for held in [each for each in self.held if not self.is_full(each[2].destination.name)]:
            self.held.remove(held)
            held[0].accept(held[2])
        for consumer in self.consumers:
            for name in consumer.queues:
                while consumer.credit and (message := self._next_for(consumer, name)):
                    consumer.credit -= 1
                    consumer.delivered.append((name, message))
                    consumer.link.dispatch(consumer.info, message)

    def remove(self, consumer, *, was_lost=False):
        self.consumers.remove(consumer)
        self.groups = {group: owner for group, owner in self.groups.items() if owner is not consumer}
        for name, message in reversed(consumer.delivered):
            count = message.redelivery_counter + was_lost
            self.queues[name if count < MOST_DELIVERIES else "DLQ"].appendleft(
                replace(message, redelivery_counter=count)
            )

    def _next_for(self, consumer, name):
        waiting = self.queues[name]
        if not waiting or (
            waiting[0].group_id and self.groups.setdefault((name, waiting[0].group_id), consumer) is not consumer
        ):
            return None
        return waiting.popleft()

    def _list_queues(self):
        self.listings += 1
        if self.listings == 1:  # as when a queue goes while it is being listed
            return encode_body(wire.BodyKind.TEXT, json.dumps(['Cannot invoke it because "q" is null']))
        addresses = {queue: address for address, queues in self.multicast.items() for queue in queues}
        rows = [
            {
                "name": name,
                "address": addresses.get(name, name),
                "routingType": "MULTICAST" if name in addresses else "ANYCAST",
                "filter": "",
                "durable": "true",
                "consumerCount": str(sum(name in each.queues for each in self.consumers)),
                **dict.fromkeys(("messageCount", "messagesAdded"), str(len(waiting))),
                "messagesAcked": "0",
            }
            for name, waiting in self.queues.items()
            if not name.startswith("ID:")
        ]
        return encode_body(wire.BodyKind.TEXT, json.dumps([json.dumps({"data": rows, "count": len(rows)})]))


class Conversation(socketserver.BaseRequestHandler):
    def setup(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.codec = OpenWireCodec(WireOptions(max_inactivity_ms=0))
        self.client_id = None
        #: What each open transaction will do, and the transaction that each session saw last.
        self.transactions, self.last_seen = {}, {}
        self.consumers = {}

    def handle(self):
        self.codec.outgoing.append(FRAMES["greeting"])
        self._flush()
        with suppress(OSError):
            while data := self.request.recv(2**16):
                with self.server.lock:
                    self.codec.receive(data)
                    commands, self.codec.incoming = self.codec.incoming, []
                    for command in _without_acks_beside_their_commit(commands):
                        self._answer(command)
                        self.server.go_on()

    def finish(self):
        with self.server.lock:
            self.server.client_ids.discard(self.client_id)
            self.server.held = [each for each in self.server.held if each[0] is not self]
            for consumer in self.consumers.values():
                self.server.remove(consumer, was_lost=True)
            self.server.go_on()

    def accept(self, message):
        """A held send runs in whichever transaction its session saw last."""
        self._do(self.last_seen[message.producer_id.session_id], lambda: self.server.route(message))
        if message.response_required:
            self._write(wire.Response(correlation_id=message.command_id))
        else:
            self._write(wire.ProducerAck(producer_id=message.producer_id, size=message.size))

    def dispatch(self, info, message):
        count = message.redelivery_counter if message else 0
        self._write(
            wire.MessageDispatch(
                consumer_id=info.consumer_id, destination=None, message=message, redelivery_counter=count
            )
        )

    def _answer(self, command):
        try:
            self._take(command)
        except RefusalError as refusal:
            if command.response_required:  # otherwise it is only logged
                cause = wire.Throwable(*refusal.args)
                self._write(wire.ExceptionResponse(correlation_id=command.command_id, exception=cause))
        else:
            if command.response_required and not isinstance(command, wire.WireMessage):
                self._write(wire.Response(correlation_id=command.command_id))

    def _take(self, command):
        broker = self.server
        match command:
            case wire.ConnectionInfo(client_id=client_id):
                if client_id in broker.client_ids:
                    raise RefusalError("javax.jms.InvalidClientIDException", f"{client_id} already connected")
                self.client_id = client_id
                broker.client_ids.add(client_id)
            case wire.WireMessage(destination=destination):
                self.last_seen[command.producer_id.session_id] = command.transaction_id
                if destination.name.startswith("failing.") and broker.is_full(destination.name):
                    raise RefusalError("javax.jms.ResourceAllocationException", f"Queue is full {destination.name}")
                if destination.name.startswith("small.") and broker.is_full(destination.name):
                    broker.held.append((self, command.producer_id.session_id, command))
                else:
                    self.accept(command)
            case wire.DestinationInfo(destination=destination) | wire.ProducerInfo(destination=destination):
                if destination and destination.is_topic and "::" in destination.name:
                    address, _, queue = destination.name.partition("::")
                    broker.multicast[address].add(queue)
            case wire.TransactionInfo(type=wire.TransactionStep.BEGIN):
                self.transactions[command.transaction_id] = []
            case wire.TransactionInfo(type=step):
                for action in self.transactions.pop(command.transaction_id, ()):
                    if step is wire.TransactionStep.COMMIT:
                        action()
            case wire.ConsumerInfo():
                self._subscribe(command)
            case wire.ConsumerControl(prefetch=prefetch):
                consumer = self.consumers[command.consumer_id]
                consumer.credit, consumer.takes_credit = prefetch, prefetch > 0
            case wire.MessagePull() if consumer := self.consumers.get(command.consumer_id):
                consumer.credit += 1
                broker.go_on()
                if consumer.credit:
                    consumer.credit -= 1
                    self.dispatch(consumer.info, None)
            case wire.MessageAck() if consumer := self.consumers.get(command.consumer_id):
                self.last_seen[command.consumer_id.session_id] = command.transaction_id
                self._do(command.transaction_id, lambda: self._acknowledge(consumer, command))
            case wire.RemoveInfo(object_id=ConsumerId() as consumer_id) if consumer_id in self.consumers:
                broker.remove(self.consumers.pop(consumer_id))
            case wire.RemoveInfo(object_id=SessionId(value=session)):
                broker.held = [each for each in broker.held if each[:2] != (self, session)]
                self.transactions.pop(self.last_seen.get(session), None)

    def _subscribe(self, info):
        if info.selector == "a ==":
            refusal = bytearray(FRAMES["bad selector"])
            refusal[10:14] = info.command_id.to_bytes(4)  # its correlation id
            self.codec.outgoing.append(bytes(refusal))
            return
        queues = [name.rpartition("::")[2] for name in info.destination.name.split(",")]
        if info.destination.is_topic:
            queues = [str(info.consumer_id)]
            self.server.multicast[info.destination.name].add(queues[0])
        elif self.server.multicast.get(info.destination.name):
            text = f"AMQ229017: Queue {info.destination.name} does not exist"
            raise RefusalError("javax.jms.InvalidDestinationException", text)
        if info.browser:
            for message in (*self.server.queues[queues[0]], None):
                self.dispatch(info, message)
            return
        consumer = self.consumers[info.consumer_id] = Consumer(
            self, info, queues, info.prefetch_size, info.prefetch_size > 0
        )
        self.server.consumers.append(consumer)

    def _acknowledge(self, consumer, ack):
        ids = [message.message_id for _, message in consumer.delivered]
        first, last = ids.index(ack.first_message_id), ids.index(ack.last_message_id)
        if ack.ack_type is wire.AckType.POISON:  # with no word of where it came from
            self.server.queues["DLQ"].append(replace(consumer.delivered[first][1], destination=Queue("DLQ")))
        del consumer.delivered[first : last + 1]
        consumer.credit += ack.message_count * consumer.takes_credit

    def _do(self, transaction, action):
        if transaction is None:
            action()
        else:
            self.transactions.get(transaction, []).append(action)

    def _write(self, command):
        self.codec.send(command)
        self._flush()

    def _flush(self):
        data, self.codec.outgoing = b"".join(self.codec.outgoing), []
        with suppress(OSError):
            self.request.sendall(data)


def captured_message(name):
    return decode_frame(FRAMES[name]).message


def _without_acks_beside_their_commit(commands):
    """Artemis loses one rarely, and only as a link ends."""
    ended = {each.transaction_id for each in commands if getattr(each, "type", None) is wire.TransactionStep.COMMIT}
    return [each for each in commands if not (isinstance(each, wire.MessageAck) and each.transaction_id in ended)]
