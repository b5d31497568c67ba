"""OpenTelemetry spans, by the messaging conventions, with the trace carried in message properties."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from jmsframework import Destination, Interceptor, Message, MessageFormatError
from jmsframework.model.causes import describe
from jmsframework.observability.logs import remember_failure

# A JMS property name has no dash. This is how OpenTelemetry's Java agent spells one.
_DASH = "__dash__"


class Tracing(Interceptor):
    """Give it to an application as a source, or to a template as an interceptor.

    It uses the global propagator, and the global tracer provider unless it is given one.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("jmsframework", tracer_provider=tracer_provider)

    @contextmanager
    def sending(self, destination: Destination, message: Message) -> Iterator[None]:
        # An outbox's relay is in no span, and goes on with the trace that was stored in the message.
        parent = context.get_current()
        if not trace.get_current_span(parent).get_span_context().is_valid:
            parent = _carried_by(message, parent)
        earlier_id = message.message_id
        attributes = {"messaging.message.conversation_id": message.correlation_id}
        with self._span("send", SpanKind.PRODUCER, destination, parent, attributes) as span:
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            message.properties.update({name.replace("-", _DASH): value for name, value in carrier.items()})
            yield
            if message.message_id is None or message.message_id == earlier_id:  # only put in an outbox
                span.update_name(_span_name("create", destination))
                span.set_attributes(_operation("create"))
            else:
                span.set_attribute("messaging.message.id", message.message_id)

    @contextmanager
    def handling(self, listener_id: str, messages: Sequence[Message]) -> Iterator[None]:
        # From an empty context: the worker's own has whichever span was open when the application started.
        origins = [_carried_by(message, Context()) for message in messages]
        senders = (trace.get_current_span(origin).get_span_context() for origin in origins)
        links = [Link(sender) for sender in senders if sender.is_valid]
        attributes: dict[str, Any] = {"jms.listener.id": listener_id}
        if len(messages) == 1:
            parent = origins[0]
            attributes["messaging.message.id"] = messages[0].message_id
            attributes["messaging.message.conversation_id"] = messages[0].correlation_id
            attributes["jms.message.delivery_count"] = messages[0].delivery_count
        else:
            parent = Context()
            attributes["messaging.batch.message_count"] = len(messages)
        destinations = {message.destination for message in messages}
        destination = destinations.pop() if len(destinations) == 1 else None
        with self._span("process", SpanKind.CONSUMER, destination, parent, attributes, links) as span:
            try:
                yield
            except BaseException:
                remember_failure(listener_id, messages, span)
                raise

    @contextmanager
    def _span(
        self,
        operation: str,
        kind: SpanKind,
        destination: Destination | None,
        parent: Context,
        attributes: dict[str, Any],
        links: Sequence[Link] = (),
    ) -> Iterator[Span]:
        attributes = {
            "messaging.system": "activemq",
            "messaging.destination.name": destination and destination.name,
            "messaging.destination.temporary": (destination and destination.is_temporary) or None,
            **_operation(operation),
            **attributes,
        }
        known = {name: value for name, value in attributes.items() if value is not None}
        span = self._tracer.start_span(_span_name(operation, destination), parent, kind, known, links)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield span
        except BaseException as error:
            _record(span, error)
            raise
        finally:
            context.detach(token)
            span.end()


def _operation(name: str) -> dict[str, str]:
    return {"messaging.operation.name": name, "messaging.operation.type": name}


def _span_name(operation: str, destination: Destination | None) -> str:
    return operation if destination is None or destination.is_temporary else f"{operation} {destination.name}"


def _carried_by(message: Message, base: Context) -> Context:
    with suppress(MessageFormatError):  # damaged properties must not fail a handler that does not read them
        texts = {name.replace(_DASH, "-"): value for name, value in message.properties.items() if type(value) is str}
        return propagate.extract(texts, base)
    return base


def _record(span: Span, error: BaseException) -> None:
    # Not `record_exception`: the text of a ValidationError quotes the payload, which may hold secrets.
    kind, cause = type(error).__qualname__, describe(error)
    stack = "".join(traceback.format_tb(error.__traceback__))
    span.set_status(StatusCode.ERROR, cause)
    span.set_attribute("error.type", kind)
    span.add_event("exception", {"exception.type": kind, "exception.message": cause, "exception.stacktrace": stack})
