"""A message, a transaction or a backlog that is too large concerns nobody else."""

import threading

import pytest

from jmsframework import (
    BrokerService,
    JmsTemplate,
    Message,
    MessageTooLargeError,
    Retry,
    TransactionRolledBackError,
    jms_listener,
)
from jmsframework.broker.limits import BrokerLimits
from tests.support.activemq import MIB
from tests.support.brokers import application_at, bodies, collector, template_at
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, wait_until

SMALL_FRAMES = "?wireFormat.maxFrameSize=100000"


@pytest.mark.brokers("tcp")
def test_the_largest_message_that_can_be_sent_is_received_and_a_larger_one_fails_alone(broker_url, template, name):
    listener, texts = collector(name)
    app = application_at(broker_url + SMALL_FRAMES, listener)
    template.send(name, "x" * 300_000)
    for largest in range(100_000, 0, -10):
        try:
            app.template.send(name, "x" * largest)
            break
        except MessageTooLargeError:
            pass
    template.send(name, "small")

    with app:
        wait_until(lambda: len(texts) == 2)
        assert app.reconnects == 0

    assert [len(text) for text in texts] == [largest, len("small")]
    assert 99_000 < largest < 100_000
    [letter] = dead_letters(template, name)
    assert len(letter.body) == 300_000
    assert "Raise wireFormat.maxFrameSize" in letter.properties["dlqDeliveryFailureCause"]


@pytest.mark.brokers("embedded-tcp")
def test_a_result_that_is_too_large_fails_alone_among_those_that_share_a_commit(broker_url, template, name):
    calls = []

    @jms_listener(name, concurrency=4, send_to="out", retry=Retry(max_redeliveries=0))
    async def grow(size: int):
        calls.append(size)
        return "x" * size

    sizes = [*range(1, 20), 110_000, *range(20, 40)]
    template.send_all(name, sizes)
    with application_at(broker_url + SMALL_FRAMES, grow):
        [letter] = dead_letters(template, name)
        wait_until(lambda: len(calls) >= len(sizes))

    assert letter.body == "110000"
    assert sorted(calls) == sorted(sizes)
    assert sorted(map(len, bodies(template, "out"))) == list(range(1, 40))


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("given_in", ["settings", "url"])
def test_a_transaction_past_its_limit_is_refused_whole_and_reads_no_further(broker_url, name, given_in):
    payloads = (bytes(10_000) for _ in range(1000))
    in_url = given_in == "url"
    url, keys = (
        (f"{broker_url}?jms.maxTransactionSize={MIB}", {}) if in_url else (broker_url, {"max_transaction_size": "1MB"})
    )

    with template_at(url, **keys) as limited:
        with pytest.raises(TransactionRolledBackError, match=r"limit of 1024 KiB.*max-transaction-size"):
            limited.send_all(name, payloads)
        assert len(list(payloads)) > 850

        with pytest.raises(TransactionRolledBackError), limited.transaction():
            limited.send(name, "its companion")
            with pytest.raises(TransactionRolledBackError):
                limited.send(name, bytes(MIB))
        limited.send(name, "y" * MIB)  # the limit is not for lone sends

        assert bodies(limited, name) == ["y" * MIB]


@pytest.mark.brokers("vm")
def test_a_handler_that_catches_the_refusal_of_its_transaction_commits_none_of_it(broker_url, template, name):
    @jms_listener(name, retry=Retry(max_redeliveries=0))
    def handle(text: str, jms: JmsTemplate):
        jms.send("out", "the first half")
        with pytest.raises(TransactionRolledBackError):
            jms.send("out", bytes(MIB))

    with application_at(broker_url, handle, max_transaction_size="1MB"):
        template.send(name, "order")
        [letter] = dead_letters(template, name)

    assert "max-transaction-size" in letter.properties["dlqDeliveryFailureCause"]
    assert bodies(template, "out") == []


@pytest.mark.brokers("embedded-tcp")
def test_a_slow_topic_listener_stops_reading_at_256_mib_says_so_and_catches_up(broker_url, template, name, caplog):
    may_go_on, sizes, topic = threading.Event(), [], f"topic://{name}"

    @jms_listener(topic)
    def slow(body: bytes):
        assert may_go_on.wait(TIMEOUT)
        sizes.append(len(body))

    healthy, texts = collector(name)
    with application_at(broker_url, slow, healthy) as app:
        try:
            for _ in range(48):
                template.send(topic, bytes(8 * MIB), persistent=False)
            wait_until(lambda: "MiB of messages, and takes more only as it finishes them" in caplog.text)
            template.send(name, "passes")
            wait_until(lambda: texts)
            stats = app.listeners["slow"].stats()
        finally:
            may_go_on.set()
        wait_until(lambda: len(sizes) == 48)

    assert 200 < 8 * (stats.in_flight + stats.buffered) <= 256


def test_many_workers_take_only_as_many_large_messages_as_fit_in_256_mib(name, stack, caplog):
    may_go_on, handled = threading.Event(), []

    @jms_listener(name, concurrency=10)
    def slow(message: Message):
        assert may_go_on.wait(TIMEOUT)
        handled.append(message.message_id)

    broker = stack.enter_context(BrokerService(name, persistent=False, limits=BrokerLimits(memory_bytes=1024 * MIB)))
    app, large = application_at(broker.add_connector("tcp://127.0.0.1:0"), slow), bytes(90_000_000)
    local = stack.enter_context(JmsTemplate.from_url(f"vm://{name}"))
    ids = [local.send(name, large) for _ in range(4)]
    with app:
        try:
            wait_until(lambda: "takes more only as it finishes them" in caplog.text)
            stats = app.listeners["slow"].stats()
        finally:
            may_go_on.set()
        wait_until(lambda: len(handled) == 4)

    assert stats.in_flight + stats.buffered == 2
    assert sorted(handled) == sorted(ids)
