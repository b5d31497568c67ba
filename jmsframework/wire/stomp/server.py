"""The broker's end: a client's frames become the commands that an OpenWire client would send."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from jmsframework.model.destination import Destination
from jmsframework.model.errors import IllegalStateError, JmsError, ProtocolError, TransactionRolledBackError
from jmsframework.wire.codec import WireOptions
from jmsframework.wire.commands import (
    ALL_DELIVERED,
    AckType,
    Command,
    ConnectionFault,
    ConnectionInfo,
    DestinationInfo,
    DestinationOperation,
    ExceptionResponse,
    MessageDispatch,
    ProducerInfo,
    RemoveInfo,
    RemoveSubscriptionInfo,
    Response,
    SessionInfo,
    Throwable,
    TransactionInfo,
    TransactionStep,
)
from jmsframework.wire.faults import PLAIN_THROWABLE, to_throwable
from jmsframework.wire.ids import ConnectionId, ConsumerId, LocalTransactionId, MessageId, ProducerId, SessionId
from jmsframework.wire.stomp.destinations import DestinationNames
from jmsframework.wire.stomp.frames import Frame, Version, encode_frame
from jmsframework.wire.stomp.peer import StompPeer, read_heart_beat
from jmsframework.wire.stomp.server_messages import (
    read_destination,
    read_send,
    refuse_transformation,
    required_header,
    write_message,
)
from jmsframework.wire.stomp.subscriptions import Delivery, Subscription, durable_name, read_subscribe, reopen

_SESSION = 1
_LARGEST_COMMAND_ID = 2**31 - 1
_SHORTEST_HEART_BEAT_MS = 100
_HEART_BEAT_GRACE_SECONDS = 1.0

#: Called with whether the broker carried a command out.
_Outcome = Callable[[bool], None]


@dataclass(slots=True)
class _Transaction:
    id: LocalTransactionId
    acknowledged: list[Delivery] = field(default_factory=list)
    #: The error of a refused send. The commit fails too, since the client may not have seen it.
    failure: JmsError | None = None


class StompServerCodec(StompPeer):
    """Speaks 1.0, 1.1 and 1.2.

    A frame that cannot be read ends the connection. As in ActiveMQ, one that is only refused does not.
    """

    def __init__(self, options: WireOptions) -> None:
        super().__init__(options, is_server=True)
        self._id = ConnectionId(f"ID:stomp-{uuid.uuid4().hex[:20]}")
        self._client_id = self._id.value
        self._producer_id = ProducerId(self._id.value, _SESSION, 1)
        self._numbers, self._message_numbers = count(1), count(1)
        self._names = DestinationNames(self._create_temporary)
        #: For each command that the broker has yet to answer: the client's receipt, and what follows.
        self._questions: dict[int, tuple[str | None, _Outcome | None]] = {}
        self._subscriptions: dict[int, Subscription] = {}
        self._transactions: dict[str, _Transaction] = {}
        self._leaving = False

    def send(self, command: Command) -> None:
        if self.finished:
            return
        match command:
            case MessageDispatch():
                if subscription := self._subscriptions.get(command.consumer_id.value):
                    self._dispatch(subscription, command)
            case Response():
                self._answer(command)
            case ConnectionFault():
                self._write_error(command.exception)

    def receive(self, data: bytes) -> None:
        try:
            super().receive(data)
        except ProtocolError as error:
            self._write_error(to_throwable(error))
            self.finished = True
            raise

    def _take(self, frame: Frame) -> None:
        if self._leaving:
            return
        if not self.negotiated:
            self._connect(frame)
            return
        try:
            self._translate(frame)
        except ProtocolError:
            raise
        except JmsError as error:
            self._write_error(to_throwable(error), frame.headers.get("receipt"))

    def _translate(self, frame: Frame) -> None:
        match frame.command:
            case "SEND":
                self._send_message(frame)
            case "ACK" | "NACK":
                self._acknowledge(frame)
            case "SUBSCRIBE":
                self._subscribe(frame)
            case "UNSUBSCRIBE":
                self._unsubscribe(frame)
            case "BEGIN":
                self._begin(frame)
            case "COMMIT" | "ABORT":
                self._end_transaction(frame)
            case "DISCONNECT":
                self._disconnect(frame)
            case "CONNECT" | "STOMP":
                raise IllegalStateError("This connection is logged in already.")
            case _:
                raise ProtocolError(f"{frame.command[:20]!r} is not a STOMP command.")

    def _connect(self, frame: Frame) -> None:
        if frame.command not in ("CONNECT", "STOMP"):
            raise ProtocolError("The first frame must be CONNECT.")
        headers = frame.headers
        accepted = {each.strip() for each in headers.get("accept-version", Version.V1_0).split(",")}
        version = max((each for each in Version if each in accepted), default=None)
        if version is None:
            raise ProtocolError(f"This broker speaks STOMP {', '.join(Version)}. Put one in accept-version.")
        writes_ms, reads_ms = (each and max(each, _SHORTEST_HEART_BEAT_MS) for each in read_heart_beat(frame))
        self._agree(version)
        # Clients differ in how late they are, and in how much lateness they forgive.
        self.keep_alive_interval = reads_ms / 2000
        self.silence_limit = writes_ms and 2 * writes_ms / 1000 + _HEART_BEAT_GRACE_SECONDS
        self._client_id = headers.get("client-id") or self._client_id
        welcome = {
            "version": version.value,
            "server": "jmsframework",
            "session": self._client_id,
            "heart-beat": f"{reads_ms},{writes_ms}",
            "max-frame-size": str(self.options.max_frame_size),
        }
        if request := headers.get("request-id") or headers.get("receipt"):
            welcome |= {"response-id": request, "receipt-id": request}

        def logged_in(accepted: bool) -> None:
            if accepted:
                self.outgoing.append(encode_frame(Frame("CONNECTED", welcome), Version.V1_0))
            else:
                self.finished = True

        login = ConnectionInfo(
            connection_id=self._id,
            client_id=self._client_id,
            user_name=headers.get("login"),
            password=headers.get("passcode"),
        )
        self._forward(login, outcome=logged_in)
        # Open these before the login is answered, because clients send their next frames without waiting.
        self._forward(SessionInfo(session_id=SessionId(self._id.value, _SESSION)))
        self._forward(ProducerInfo(producer_id=self._producer_id))

    def _disconnect(self, frame: Frame) -> None:
        def left(_: bool) -> None:
            self.finished = True

        self._leaving = True
        self._subscriptions.clear()
        self._forward(RemoveInfo(object_id=self._id, last_delivered_sequence_id=ALL_DELIVERED), frame, left)

    def _send_message(self, frame: Frame) -> None:
        transaction = self._transaction_of(frame)
        try:
            message = read_send(frame, MessageId(self._producer_id, next(self._message_numbers)), self._names)
        except JmsError as error:
            if transaction and "receipt" not in frame.headers:
                transaction.failure = error
            raise
        message.transaction_id = transaction.id if transaction else None
        self._forward(message, frame)

    def _subscribe(self, frame: Frame) -> None:
        refuse_transformation(frame)
        if self.version is not Version.V1_0:
            required_header(frame, "id")
        number = next(self._numbers)
        destination = read_destination(frame, self._names)
        subscription = read_subscribe(frame, ConsumerId(self._id.value, _SESSION, number), destination)
        self._subscriptions[number] = subscription

        def subscribed(accepted: bool) -> None:
            early, subscription.early = subscription.early or [], None
            if not accepted:
                self._subscriptions.pop(number, None)
            for dispatch in early:
                self.send(dispatch)

        self._forward(subscription.info, frame, subscribed)

    def _unsubscribe(self, frame: Frame) -> None:
        if durable := durable_name(frame):
            self._forward(
                RemoveSubscriptionInfo(connection_id=self._id, subscription_name=durable, client_id=self._client_id),
                frame,
            )
            return
        if self.version is Version.V1_0 and "id" not in frame.headers:
            destination = read_destination(frame, self._names)
            named = [each for each in self._subscriptions.values() if each.info.destination == destination]
        else:
            name = required_header(frame, "id")
            named = [each for each in self._subscriptions.values() if each.id == name]
        if not named:
            raise IllegalStateError("No subscription matched. Give the id that its SUBSCRIBE had.")
        consumer_id = named[-1].info.consumer_id
        del self._subscriptions[consumer_id.value]
        self._forward(RemoveInfo(object_id=consumer_id, last_delivered_sequence_id=ALL_DELIVERED), frame)

    def _acknowledge(self, frame: Frame) -> None:
        transaction, refuses = self._transaction_of(frame), frame.command == "NACK"
        if refuses and transaction:
            raise IllegalStateError("A NACK cannot be part of a transaction. Send it without one.")
        if self.version is Version.V1_2:
            token, name = required_header(frame, "id"), None
        else:
            token, name = required_header(frame, "message-id"), frame.headers.get("subscription")
        owners = (each for each in self._subscriptions.values() if token in each.open and name in (None, each.id))
        subscription = next(owners, None)
        if subscription is None:
            raise IllegalStateError(f"Unexpected {frame.command}: the message {token!r:.200} awaits none.")
        deliveries = subscription.take(token, cumulative=subscription.ack_mode == "client" and not refuses)
        if transaction:
            transaction.acknowledged += deliveries
        for delivery in deliveries:
            ack = delivery.ack(
                AckType.POISON if refuses else AckType.INDIVIDUAL, transaction.id if transaction else None
            )
            self._forward(ack, frame if delivery is deliveries[-1] else None)

    def _begin(self, frame: Frame) -> None:
        name = required_header(frame, "transaction")
        if name in self._transactions:
            raise IllegalStateError(f"The transaction {name!r:.200} has begun already.")
        transaction = self._transactions[name] = _Transaction(LocalTransactionId(self._id, next(self._numbers)))
        self._forward(self._step(transaction, TransactionStep.BEGIN), frame)

    def _end_transaction(self, frame: Frame) -> None:
        name = required_header(frame, "transaction")
        transaction = self._open_transaction(name)
        del self._transactions[name]
        if frame.command == "ABORT":
            self._roll_back(transaction, frame)
            return
        if transaction.failure is not None:
            self._roll_back(transaction)
            raise TransactionRolledBackError(f"The transaction was rolled back. {transaction.failure}")

        def ended(committed: bool) -> None:
            if not committed:
                reopen(transaction.acknowledged)

        self._forward(self._step(transaction, TransactionStep.COMMIT), frame, ended)

    def _roll_back(self, transaction: _Transaction, frame: Frame | None = None) -> None:
        reopen(transaction.acknowledged)
        self._forward(self._step(transaction, TransactionStep.ROLLBACK), frame)

    def _transaction_of(self, frame: Frame) -> _Transaction | None:
        name = frame.headers.get("transaction")
        return None if name is None else self._open_transaction(name)

    def _open_transaction(self, name: str) -> _Transaction:
        if name not in self._transactions:
            raise IllegalStateError(f"Invalid transaction id: {name!r:.200}. Send BEGIN first.")
        return self._transactions[name]

    def _step(self, transaction: _Transaction, step: TransactionStep) -> TransactionInfo:
        return TransactionInfo(connection_id=self._id, transaction_id=transaction.id, type=step)

    def _create_temporary(self, named: Destination) -> Destination:
        destination = type(named)(f"{self._id.value}:{next(self._numbers)}")
        self._forward(
            DestinationInfo(connection_id=self._id, destination=destination, operation_type=DestinationOperation.ADD)
        )
        return destination

    def _forward(self, command: Command, frame: Frame | None = None, outcome: _Outcome | None = None) -> None:
        """Hand a command to the broker. If `frame` wants a receipt, the broker's answer gives it."""
        command.command_id = next(self._numbers) % _LARGEST_COMMAND_ID
        receipt = frame.headers.get("receipt") if frame else None
        if receipt is not None or outcome:
            command.response_required = True
            self._questions[command.command_id] = receipt, outcome
        self.incoming.append(command)

    def _answer(self, response: Response) -> None:
        receipt, outcome = self._questions.pop(response.correlation_id, (None, None))
        if isinstance(response, ExceptionResponse):
            self._write_error(response.exception, receipt)
        elif receipt is not None:
            self._write(Frame("RECEIPT", {"receipt-id": receipt}))
        if outcome:
            outcome(not isinstance(response, ExceptionResponse))

    def _dispatch(self, subscription: Subscription, dispatch: MessageDispatch) -> None:
        if subscription.early is not None:
            subscription.early.append(dispatch)
            return
        if (message := dispatch.message) is None:
            destination = self._names.write(subscription.info.destination)
            frame = Frame("MESSAGE", {"browser": "end", "message-id": "0", "destination": destination})
        else:
            number = next(self._numbers)
            token = str(number if self.version is Version.V1_2 else message.message_id)
            delivery = Delivery(subscription, token, number, message.message_id, dispatch.destination)
            try:
                frame = write_message(message, dispatch.redelivery_counter > 0, self._names)
            except JmsError as error:
                self._set_aside(delivery, error)
                return
            if subscription.ack_mode not in ("client", "client-individual"):
                self._forward(delivery.ack(AckType.INDIVIDUAL))
            else:
                subscription.open[token] = delivery
                if self.version is Version.V1_2:
                    frame.headers["ack"] = token
        if subscription.id is not None:
            frame.headers["subscription"] = subscription.id
        self._write(frame)

    def _set_aside(self, delivery: Delivery, error: JmsError) -> None:
        """A damaged message has no frame. It goes to the dead letter queue, so that it blocks nothing."""
        ack = delivery.ack(AckType.INDIVIDUAL if delivery.subscription.info.browser else AckType.POISON)
        ack.poison_cause = Throwable(PLAIN_THROWABLE, str(error))
        self._forward(ack)

    def _write_error(self, cause: Throwable | None, receipt: str | None = None) -> None:
        cause = cause or Throwable(PLAIN_THROWABLE, None)
        # The body starts as a stack trace of ActiveMQ's does, which is where clients look for the kind of error.
        body = f"{cause.class_name}: {cause.message}".encode(errors="replace")
        headers = {"message": cause.message or "", "content-type": "text/plain", "content-length": str(len(body))}
        if receipt is not None:
            headers["receipt-id"] = receipt
        self._write(Frame("ERROR", headers, body))

    def _write(self, frame: Frame) -> None:
        self.outgoing.append(encode_frame(frame, self.version))
