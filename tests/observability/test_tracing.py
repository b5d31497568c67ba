import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from pydantic import TypeAdapter
from sqlalchemy import create_engine

from jmsframework import JmsApplication, JmsTemplate, Retry, jms_listener
from jmsframework.observability import Metrics, Tracing
from jmsframework.sql import Outbox
from tests.support.waiting import wait_until


class Traces:
    def __init__(self):
        self._exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracing = Tracing(provider)
        self.span = provider.get_tracer("test").start_as_current_span

    def named(self, start):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(start)]

    def ancestry(self, span):
        parents = [each for each in self.named("") if span.parent and each.context.span_id == span.parent.span_id]
        return [*(self.ancestry(parents[0]) if parents else []), span.name]


@pytest.fixture
def traces():
    return Traces()


@pytest.mark.brokers("vm", "embedded-stomp")
def test_a_trace_and_its_baggage_run_through_plain_and_async_handlers(settings, broker_url, traces):
    tenants = []

    @jms_listener("a", send_to="b")
    def first(text: str):
        return text

    @jms_listener("b")
    async def second(text: str):
        with traces.span("work"):
            tenants.append(baggage.get_baggage("tenant"))

    with (
        JmsApplication(first, second, traces.tracing, settings=settings),
        JmsTemplate.from_url(broker_url, interceptors=[traces.tracing]) as template,
    ):
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        with traces.span("request"):
            message_id = template.send("a", "hello", correlation_id="c1")
        context.detach(token)
        wait_until(lambda: tenants)

    assert traces.ancestry(*traces.named("work")) == ["request", "send a", "process a", "send b", "process b", "work"]
    assert tenants == ["acme"]
    [send], [process] = traces.named("send a"), traces.named("process a")
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert dict(send.attributes) == {
        "messaging.system": "activemq",
        "messaging.destination.name": "a",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.message.id": message_id,
        "messaging.message.conversation_id": "c1",
    }


def test_one_event_is_one_trace_through_the_outbox_and_three_consumers(jms, traces, tmp_path):
    @jms_listener("Consumer.points.VirtualTopic.logins")
    @jms_listener("Consumer.audit.VirtualTopic.logins")
    def plain(event: dict): ...

    @jms_listener("Consumer.sms.VirtualTopic.logins")
    async def awaited(event: dict): ...

    engine = create_engine(f"sqlite:///{tmp_path}/app.db")
    outbox, metrics = Outbox(engine), Metrics()
    jms.start(plain, awaited, outbox, metrics, traces.tracing)
    for user in ("ada", "bob"):
        with traces.span("login"), engine.begin() as db:
            outbox.send(db, "topic://VirtualTopic.logins", {"user": user})
    jms.wait_until_idle()

    for login in traces.named("login"):
        consumed = [span for span in traces.named("process") if span.context.trace_id == login.context.trace_id]
        assert [traces.ancestry(span)[:-1] for span in consumed] == 3 * [["login", "create VirtualTopic.logins"]]
    assert [traces.ancestry(span)[:-1] for span in traces.named("send")] == 2 * [
        ["login", "create VirtualTopic.logins"]
    ]
    assert len(traces.named("")) == 12
    labels = {"destination": "topic://VirtualTopic.logins"}
    assert metrics.registry.get_sample_value("jms_messages_sent_total", labels) == 2


def test_a_batch_links_to_each_send(jms, traces):
    @jms_listener("rows", batch_size=3, batch_wait=30)
    def store(rows: list[int]): ...

    jms.start(store, traces.tracing).template.send_all("rows", [1, 2, 3])
    jms.wait_until_idle()

    [batch] = traces.named("process rows")
    assert (batch.parent, batch.attributes["messaging.batch.message_count"]) == (None, 3)
    assert [link.context.span_id for link in batch.links] == [span.context.span_id for span in traces.named("send")]


def test_each_failed_try_is_an_error_span_without_the_payload(jms, traces):
    @jms_listener("cards", retry=Retry(1))
    def check(card: str):
        TypeAdapter(int).validate_python(card)

    jms.start(check, traces.tracing).template.send("cards", "s3cret")
    jms.wait_until_idle(skip_delays=True, tolerate=ValueError)

    tries = traces.named("process")
    assert [span.attributes["jms.message.delivery_count"] for span in tries] == [1, 2]
    for span in tries:
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "ValidationError")
        assert "in check" in span.events[0].attributes["exception.stacktrace"]
        assert "s3cret" not in span.to_json()


@pytest.mark.parametrize("properties", [{}, {"traceparent": "nonsense"}, {"traceparent": 7}])
def test_a_message_with_no_usable_trace_starts_its_own(jms, traces, properties):
    @jms_listener("orders")
    def bill(text: str): ...

    with traces.span("start-up"):
        jms.start(bill, traces.tracing)
    jms.send("orders", "hello", properties=properties)
    jms.wait_until_idle()

    assert [span.parent for span in traces.named("process")] == [None]


def test_a_temporary_destination_stays_out_of_the_span_name(jms, traces):
    @jms_listener("echo")
    def echo(text: str):
        return text

    jms.start(echo, traces.tracing).template.send_and_receive("echo", "hello")
    jms.wait_until_idle()

    temporary = {span.name: span.attributes.get("messaging.destination.temporary") for span in traces.named("send")}
    assert temporary == {"send": True, "send echo": None}
