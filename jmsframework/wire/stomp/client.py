"""The client's end: its commands become frames, and the broker's frames become commands."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, repeat

from jmsframework.model.destination import Destination
from jmsframework.model.errors import MessageTooLargeError, ProtocolError, UnsupportedError
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.commands import (
    AckType,
    BrokerInfo,
    Command,
    ConnectionFault,
    ConnectionInfo,
    ConsumerInfo,
    DestinationInfo,
    DestinationOperation,
    ExceptionResponse,
    MessageAck,
    MessageDispatch,
    MessagePull,
    ProducerAck,
    ProducerInfo,
    RemoveInfo,
    RemoveSubscriptionInfo,
    Response,
    Throwable,
    TransactionInfo,
    TransactionStep,
    WireMessage,
)
from jmsframework.wire.ids import ConnectionId, ConsumerId, LocalTransactionId, ProducerId, TransactionId
from jmsframework.wire.stomp.client_messages import check_headers, read_delivery, unsupported, write_send
from jmsframework.wire.stomp.destinations import DestinationNames
from jmsframework.wire.stomp.frames import (
    FRAME_TOO_LARGE,
    MAX_HEADER_BYTES,
    Frame,
    Version,
    encode_frame,
    encode_head,
    parse_number,
)
from jmsframework.wire.stomp.peer import StompPeer, read_heart_beat
from jmsframework.wire.stomp.text import takes_java_form

_LOGIN = "login"
_STEPS = {TransactionStep.BEGIN: "BEGIN", TransactionStep.COMMIT: "COMMIT", TransactionStep.ROLLBACK: "ABORT"}
_ACK_COMMANDS = {
    AckType.STANDARD: "ACK",
    AckType.INDIVIDUAL: "ACK",
    AckType.POISON: "NACK",
    AckType.EXPIRED: "NACK",
}
_JAVA_CLASS = re.compile(r"(?:\w{1,100}\.){1,20}[\w$]{1,100}(?:Exception|Error)\b")
_TOO_LARGE = (FRAME_TOO_LARGE, "The maximum data length was exceeded")
_ABOVE_BROKERS_LIMIT = Throwable(
    "org.apache.activemq.MaxFrameSizeExceededException",
    "The message is above the broker's frame limit. Split it, or raise the broker's wireFormat.maxFrameSize.",
)


@dataclass(slots=True)
class _Subscription:
    info: ConsumerInfo
    delivered: int = 0
    #: The headers that acknowledge each open delivery, by its number.
    open: dict[int, dict[str, str]] = field(default_factory=dict)


@dataclass(slots=True)
class _Question:
    """A frame that awaits its receipt."""

    command: Command
    size: int
    on_receipt: Callable[[Command], None]


class StompClientCodec(StompPeer):
    """Speaks 1.2, or 1.1. Nothing may be sent until the ConnectionInfo has its Response."""

    def __init__(self, options: WireOptions) -> None:
        super().__init__(options, is_server=False)
        self._names = DestinationNames()
        self._numbers = count(1)
        self._questions: dict[str, _Question] = {}
        self._subscriptions: dict[str, _Subscription] = {}
        self._acked_in: dict[str, list[tuple[_Subscription, int]]] = {}
        self._without_window: set[ProducerId] = set()
        self._is_activemq = False
        self._takes_java_form = False

    def send(self, command: Command) -> None:
        match command:
            case WireMessage():
                self._send_message(command)
            case MessageAck():
                self._acknowledge(command)
            case TransactionInfo():
                self._step(command)
            case ConnectionInfo():
                self._connect(command)
            case ConsumerInfo():
                self._subscribe(command)
            case DestinationInfo():
                self._change_destination(command)
            case RemoveInfo(object_id=ConsumerId(value=value)) if str(value) in self._subscriptions:
                del self._subscriptions[str(value)]
                self._ask(Frame("UNSUBSCRIBE", {"id": str(value)}), command)
            case RemoveInfo(object_id=ConnectionId()):
                self._ask(Frame("DISCONNECT", {}), command)
            case RemoveSubscriptionInfo(subscription_name=str(name)):
                self._ask(Frame("UNSUBSCRIBE", {"id": "durable", "activemq.subscriptionName": name}), command)
            case ProducerInfo(window_size=0):
                self._without_window.add(command.producer_id)
            case MessagePull():
                raise unsupported("a pull, which prefetch 0 needs")
            case _:  # sessions, producers and changes of prefetch do not exist in STOMP
                self._succeed(command)

    def receive(self, data: bytes) -> None:
        super().receive(data)
        # ActiveMQ's STOMP sockets use Nagle's algorithm, so its next frame waits until TCP has acknowledged
        # this one. Left alone that takes 40 ms; a heart-beat carries the acknowledgement at once.
        if self._is_activemq and not self.outgoing:
            self.keep_alive()

    def _connect(self, info: ConnectionInfo) -> None:
        # ActiveMQ drops a client whose heart-beat is late, so we send three times as often as we promise.
        inactivity = self.options.max_inactivity_ms
        # ActiveMQ ignores the host. With this one RabbitMQ gets as far as naming itself, and can be refused by name.
        headers = {"accept-version": "1.1,1.2", "host": "/", "heart-beat": f"{inactivity},{inactivity // 3}"}
        # A generated client id is not sent. After a half-dead link, the broker would refuse it as still in use.
        client_id = None if info.client_id == info.connection_id.value else info.client_id
        login = {"client-id": client_id, "login": info.user_name, "passcode": info.password}
        self._tell(Frame("CONNECT", headers | {name: text for name, text in login.items() if text is not None}))
        self._questions[_LOGIN] = _Question(info, 0, self._succeed)

    def _send_message(self, message: WireMessage) -> None:
        frame = write_send(message, self._names, java_form=self._takes_java_form)
        if message.transaction_id is not None:
            frame.headers["transaction"] = _transaction_name(message.transaction_id)
        # If the queue is full, ActiveMQ sets a message with a receipt aside and reads on, so a later receipt proves
        # nothing about it. With none it stops reading the link, as for an OpenWire producer with no window.
        if message.producer_id in self._without_window:
            self._tell(frame)
        else:
            self._ask(frame, message)

    def _subscribe(self, info: ConsumerInfo) -> None:
        name = str(info.consumer_id.value)
        options = {
            "id": name,
            "destination": self._names.write(info.destination),
            "ack": "client-individual",
            # The broker adds this prefix itself, since every STOMP property is a string.
            "selector": (info.selector or "").removeprefix("convert_string_expressions:"),
            "browser": info.browser and "true",
            "activemq.prefetchSize": info.prefetch_size,
            "activemq.subscriptionName": info.subscription_name,
            "activemq.exclusive": info.exclusive and "true",
            "activemq.noLocal": info.no_local and "true",
            "activemq.retroactive": info.retroactive and "true",
            "activemq.priority": info.priority,
        }
        self._ask(Frame("SUBSCRIBE", {key: str(value) for key, value in options.items() if value}), info)
        self._subscriptions[name] = _Subscription(info)

    def _change_destination(self, info: DestinationInfo) -> None:
        destination, adds = info.destination, info.operation_type is DestinationOperation.ADD
        if destination.is_temporary:
            # The broker creates a temporary destination when a frame first names it, and drops it with the connection.
            if adds:
                self._names.own(destination, destination.name)
            else:
                self._names.disown(destination)
            self._succeed(info)
        elif adds:
            self._declare(destination, info)
        else:
            raise unsupported("the removal of a queue or topic")

    def _declare(self, destination: Destination, command: Command) -> None:
        name = {"id": f"declare-{next(self._numbers)}"}
        takes_nothing = {"destination": self._names.write(destination), "selector": "FALSE", "ack": "client"}
        self._ask(
            Frame("SUBSCRIBE", name | takes_nothing), command, lambda _: self._ask(Frame("UNSUBSCRIBE", name), command)
        )

    def _acknowledge(self, ack: MessageAck) -> None:
        subscription = self._subscriptions.get(str(ack.consumer_id.value))
        verb = _ACK_COMMANDS.get(ack.ack_type)
        frames = []
        if subscription and verb and ack.last_message_id:
            for number in _covered(ack, ack.last_message_id.broker_sequence_id, subscription):
                if ack.transaction_id is None:
                    frames.append(Frame(verb, subscription.open.pop(number)))
                else:
                    transaction = _transaction_name(ack.transaction_id)
                    frames.append(Frame(verb, subscription.open[number] | {"transaction": transaction}))
                    self._acked_in.setdefault(transaction, []).append((subscription, number))
        last = frames.pop() if frames and ack.response_required else None
        self.outgoing += map(encode_frame, frames, repeat(self.version))
        if last:
            self._ask(last, ack)
        else:
            self._succeed(ack)

    def _step(self, info: TransactionInfo) -> None:
        if info.type not in _STEPS:
            raise unsupported("a two-phase transaction")
        name = _transaction_name(info.transaction_id)
        frame, acked = Frame(_STEPS[info.type], {"transaction": name}), self._acked_in.pop(name, [])
        if acked and info.type is TransactionStep.COMMIT:
            self._commit_acks(frame, info, acked)
        elif info.response_required:
            self._ask(frame, info)
        else:
            self._tell(frame)

    def _commit_acks(self, commit: Frame, command: Command, acked: list[tuple[_Subscription, int]]) -> None:
        # ActiveMQ keeps each message that was acked singly in a transaction on a list, which every later
        # commit searches and only an ABORT empties. That ABORT reopens the delivery in its STOMP layer, so a
        # second, plain ACK closes it; the queue ignores that one, as the message is gone by then.
        if self._is_activemq:
            self._tell(Frame("BEGIN", {"transaction": "sweep"}))
            self._tell(Frame("ABORT", {"transaction": "sweep"}))

        def committed(_: Command) -> None:
            for subscription, number in acked:
                headers = subscription.open.pop(number, None)
                is_live = self._subscriptions.get(str(subscription.info.consumer_id.value)) is subscription
                if self._is_activemq and headers and is_live:
                    self.outgoing.append(encode_frame(Frame("ACK", headers), self.version))
            self._succeed(command)

        self._ask(commit, command, committed)

    def _ask(self, frame: Frame, command: Command, on_receipt: Callable[[Command], None] | None = None) -> None:
        receipt = frame.headers["receipt"] = str(next(self._numbers))
        self._questions[receipt] = _Question(command, self._tell(frame), on_receipt or self._succeed)

    def _tell(self, frame: Frame) -> int:
        """Write a frame and give its size. Raises past a limit: the broker would hang up at each resend of it."""
        head = encode_head(frame, self.version)
        check_headers(frame, head)
        size = len(head) + len(frame.body) + len(b"\n\n\0\n")
        if size > self.max_frame_size:
            raise MessageTooLargeError(
                f"The message takes {size} bytes as a STOMP frame, above the limit of {self.max_frame_size}. "
                "Split it, or raise wireFormat.maxFrameSize at both ends."
            )
        self.outgoing += head, b"\n\n", frame.body, b"\0\n"
        return size

    def _succeed(self, command: Command) -> None:
        if command.response_required:
            self.incoming.append(Response(correlation_id=command.command_id))
        elif isinstance(command, WireMessage) and command.transaction_id is not None:
            self.incoming.append(ProducerAck(producer_id=command.producer_id, size=command.size))

    def _take(self, frame: Frame) -> None:
        match frame.command:
            case "MESSAGE" if self.negotiated:
                self._deliver(frame)
            case "RECEIPT" if self.negotiated:
                if question := self._questions.pop(frame.headers.get("receipt-id", ""), None):
                    question.on_receipt(question.command)
            case "ERROR":
                self._fail(frame)
            case "CONNECTED" if not self.negotiated:
                self._connected(frame)
            case _:
                raise ProtocolError(f"The peer sent {frame.command[:20]!r}, which no STOMP broker sends here.")

    def _connected(self, frame: Frame) -> None:
        version = frame.headers.get("version", Version.V1_0)
        if version not in (Version.V1_1, Version.V1_2):
            raise UnsupportedError("The broker speaks neither STOMP 1.1 nor 1.2. Use a tcp:// URL, or upgrade it.")
        writes_ms, reads_ms = read_heart_beat(frame)
        self._agree(Version(version))
        if inactivity_ms := self.options.max_inactivity_ms:
            self.keep_alive_interval = inactivity_ms / 3000 if reads_ms else 0
            self.silence_limit = max(inactivity_ms, 3 * writes_ms) / 1000 if writes_ms else 0
        self.max_frame_size = min(self.max_frame_size, parse_number(frame.headers.get("max-frame-size")) or 2**63)
        server = frame.headers.get("server", "")
        self._is_activemq = self._parser.text_may_hold_nul = server.startswith("ActiveMQ/")
        self._takes_java_form = takes_java_form(server)
        self.peer_version = server.partition("/")[2] or None
        self.incoming.append(BrokerInfo(stomp_server=server))
        if login := self._questions.pop(_LOGIN, None):
            self._succeed(login.command)

    def _deliver(self, frame: Frame) -> None:
        headers = frame.headers
        subscription = self._subscriptions.get(headers.get("subscription", ""))
        if subscription is None:  # the message was on its way when we unsubscribed
            return
        info = subscription.info
        message = None
        if not (info.browser and headers.get("browser") == "end" and headers.get("message-id") == "0"):
            number = subscription.delivered = subscription.delivered + 1
            subscription.open[number] = (
                {"id": headers.get("ack", "")}
                if self.version is Version.V1_2
                else {"message-id": headers.get("message-id", ""), "subscription": headers["subscription"]}
            )
            message = read_delivery(frame, number, info.destination, self._names)
        dispatch = MessageDispatch(consumer_id=info.consumer_id, destination=info.destination, message=message)
        if headers.get("redelivered") == "true":
            dispatch.redelivery_counter = 1
        self.incoming.append(dispatch)

    def _fail(self, frame: Frame) -> None:
        cause = _read_cause(frame)
        receipt = frame.headers.get("receipt-id", "") if self.negotiated else _LOGIN
        if not receipt and self._questions and (cause.message or "").startswith(_TOO_LARGE):
            # The error names no receipt. Our largest unanswered frame is at least as large as the refused one.
            self._refuse(max(self._questions, key=lambda each: self._questions[each].size), _ABOVE_BROKERS_LIMIT)
            raise ProtocolError("a frame was above the broker's limit")
        self._refuse(receipt, cause)

    def _refuse(self, receipt: str, cause: Throwable) -> None:
        question = self._questions.pop(receipt, None)
        command = question.command if question else None
        if isinstance(command, ConsumerInfo):
            self._subscriptions.pop(str(command.consumer_id.value), None)
        if command is not None and command.response_required:
            self.incoming.append(ExceptionResponse(correlation_id=command.command_id, exception=cause))
        else:
            self.incoming.append(ConnectionFault(exception=cause))


def _transaction_name(transaction: TransactionId | None) -> str:
    if not isinstance(transaction, LocalTransactionId):
        raise unsupported("an XA transaction")
    return str(transaction.value)


def _covered(ack: MessageAck, last: int, subscription: _Subscription) -> list[int]:
    if ack.ack_type is AckType.INDIVIDUAL:
        first = last
    elif ack.first_message_id is not None:
        first = ack.first_message_id.broker_sequence_id
    else:
        first = next(iter(subscription.open), last)
    return [number for number in range(first, last + 1) if number in subscription.open]


def _read_cause(error: Frame) -> Throwable:
    """ActiveMQ's body is a stack trace, except for a security failure, where it only repeats the message."""
    detail = error.body[:MAX_HEADER_BYTES].decode(errors="replace").strip()
    summary = error.headers.get("message", "").strip()
    if java_class := _JAVA_CLASS.match(detail):
        return Throwable(java_class[0], summary)
    if detail and detail == summary:
        return Throwable("java.lang.SecurityException", summary)
    return Throwable("javax.jms.JMSException", f"{summary} {detail}".strip())
