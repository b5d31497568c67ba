import pytest

from jmsframework import JmsApplication, JmsTemplate, Settings, TextMessage, jms_listener
from tests.interop.samples import AWKWARD, ORDER, Order
from tests.jms.steps import take
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("tcp")

TYPE_IDS = {"spring.jms.converter.type-id-property": "_type", "spring.jms.converter.type-id-mappings.Order": "order"}


@pytest.fixture
def spring(java, broker_url):
    with java.spring(broker_url) as service:
        yield service


@pytest.fixture
def typed_settings(broker_url):
    return Settings.of({"spring.activemq.broker-url": broker_url, **TYPE_IDS})


def test_java_asks_and_a_python_message_listener_answers(peer, session, name):
    producer = session.create_producer(None)

    def answer(request):
        producer.send(request.reply_to, TextMessage(request.body * 2, correlation_id=request.correlation_id))

    session.create_consumer(name).set_message_listener(answer)
    reply = peer.request(name, "text", AWKWARD, correlation_id="c-1")

    assert (reply.body, reply.correlation_id) == (AWKWARD * 2, "c-1")


def test_python_asks_and_java_answers(peer, session, template, name):
    peer.respond(name)
    replies = session.create_temporary_queue()
    request = TextMessage(AWKWARD, reply_to=replies)

    session.create_producer(name).send(request)
    [reply] = take(session.create_consumer(replies), 1)

    assert (reply.body, reply.correlation_id) == (AWKWARD, request.message_id)
    assert template.send_and_receive(name, ORDER, Order, timeout=TIMEOUT) == ORDER


@pytest.mark.parametrize("as_bytes", [False, True])
def test_what_springs_jackson_converter_writes_converts_to_a_model(spring, template, name, as_bytes):
    spring.convert_and_send(name, ORDER.model_dump(), as_bytes=as_bytes)

    assert template.receive_and_convert(name, Order, timeout=TIMEOUT) == ORDER


def test_springs_jackson_converter_reads_what_the_template_sends_with_a_type_id(spring, typed_settings, name):
    with JmsTemplate.from_settings(typed_settings) as template:
        template.send(name, ORDER)

    assert spring.receive_and_convert(name) == ORDER.model_dump()


def test_springs_template_asks_and_a_jms_listener_answers(spring, typed_settings, name):
    @jms_listener(name)
    def discount(order: Order) -> Order:
        return order.model_copy(update={"total": 10.0})

    with JmsApplication(discount, settings=typed_settings):
        reply = spring.send_and_receive(name, ORDER.model_dump())

    assert Order.model_validate_json(reply.body).total == 10.0
    assert reply.properties["_type"] == ["string", "order"]


def test_springs_listener_container_rolls_back_a_failure_and_then_answers(java, broker_url, typed_settings, name):
    redelivers_at_once = f"{broker_url}?jms.redeliveryPolicy.initialRedeliveryDelay=0"
    with java.spring(redelivers_at_once) as spring, JmsTemplate.from_settings(typed_settings) as template:
        listener = spring.listen(name, failures=1)

        assert template.send_and_receive(name, ORDER, Order, timeout=TIMEOUT) == ORDER
        assert listener.calls == [ORDER.model_dump()] * 2
        wait_until(lambda: not list(template.browse(name)))


def test_springs_jackson_converter_reads_results_that_are_plain_data(spring, typed_settings, name):
    results = [AWKWARD, [ORDER], ("a", "b"), {"a"}, {"a": 1}, 2**40, 1.5, True]

    @jms_listener(name, send_to=f"{name}.results")
    def answer(index: int):
        return results[index]

    with JmsApplication(answer, settings=typed_settings) as app:
        app.template.send_all(name, range(len(results)))
        read = [spring.receive_and_convert(f"{name}.results") for _ in results]

    assert read == [AWKWARD, [ORDER.model_dump()], ["a", "b"], ["a"], {"a": 1}, 2**40, 1.5, True]


@pytest.mark.parametrize("charset", ["UTF-8", "GBK", "UTF-16"])
def test_plain_data_from_springs_jackson_converter_arrives_in_its_charset(spring, typed_settings, name, charset):
    settings = typed_settings.with_overrides({"spring.jms.converter.encoding-property": "_encoding"})
    with JmsTemplate.from_settings(settings) as template:
        for value in ('茅台 "53"', ["茅台"], {"name": "茅台"}):
            spring.send_plain(name, value, charset=charset)

            assert template.receive_and_convert(name, type(value), timeout=TIMEOUT) == value
