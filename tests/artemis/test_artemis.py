"""Each rule of the Artemis dialect: on a stand-in, or with `--broker-url` on a real Artemis."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jmsframework import (
    DEAD_LETTER_QUEUE,
    InvalidDestinationError,
    InvalidSelectorError,
    JmsApplication,
    JmsError,
    MapMessage,
    Queue,
    ResourceAllocationError,
    Retry,
    TextMessage,
    Tick,
    UnsupportedError,
    jms_listener,
    scheduled,
)
from jmsframework.admin.dead_letters import DeadLetters
from jmsframework.admin.statistics import read_statistics
from tests.artemis.peer import ArtemisPeer, captured_message
from tests.support.brokers import FILLER, application_at, bodies, collector, settings_at, template_at
from tests.support.dead_letters import dead_letters
from tests.support.processes import python
from tests.support.waiting import wait_until


@pytest.fixture
def artemis(pytestconfig):
    if urls := pytestconfig.getoption("--broker-url"):
        yield urls[0]
        return
    with ArtemisPeer() as peer:
        yield peer.url


@pytest.fixture
def template(artemis):
    with template_at(artemis) as template:
        yield template


def test_a_message_from_artemiss_own_client_arrives_whole():
    with ArtemisPeer() as peer, template_at(peer.url) as template:
        peer.queues["orders"].append(captured_message("text from the core client"))
        message = template.receive("orders")

    assert (message.body, message.properties) == ("héllo 😀", {"total": 7})
    assert (message.type, message.correlation_id, message.group) == ("order", "c1", "g")
    assert (message.destination, message.reply_to) == (Queue("orders"), Queue("answers"))


def test_a_text_that_another_client_compressed_arrives_whole():
    with ArtemisPeer() as peer, template_at(peer.url) as template:
        peer.queues["orders"].append(captured_message("compressed text"))

        assert template.receive("orders").body == "tea " * 50


def test_concurrent_sends_that_are_repeated_on_a_new_link_are_stored_once(artemis, template, proxy, name):
    link, texts = proxy(artemis), [f"order {number}." for number in range(90)]
    with template_at(link.url) as sender, ThreadPoolExecutor(8) as threads:
        cut = link.cut_on(b"order 40.", deliver=True)
        list(threads.map(lambda text: sender.send(name, text), texts))

    assert cut.is_set()
    assert sorted(bodies(template, name)) == sorted(texts)


def test_a_link_that_ends_behind_a_handlers_commit_doubles_none_of_its_sends(artemis, template, proxy, name):
    link = proxy(artemis)

    @jms_listener(name, send_to=f"{name}.out")
    def relay(text: str):
        return text

    with application_at(link.url, relay) as app:
        link.cut_on_commit(deliver=True)
        template.send(name, "in doubt")
        wait_until(lambda: app.reconnects)
        template.send(name, "next")
        wait_until(lambda: "next" in bodies(template, f"{name}.out"))

    assert sorted(bodies(template, f"{name}.out")) == ["in doubt", "next"]


def test_a_half_dead_link_is_replaced(artemis, template, proxy, name):
    link = proxy(artemis)
    with template_at(link.url, send_timeout="15s") as sender:
        sender.send(name, "before")
        link.strand_broker()
        sender.send(name, "after")

    assert bodies(template, name) == ["before", "after"]


def test_more_lost_links_than_artemis_allows_deliveries_dead_letter_nothing(artemis, template, proxy, name):
    link, cuts, done = proxy(artemis), iter(range(12)), set()

    @jms_listener(f"{name}?consumer.prefetchSize=10")
    def handle(text: str):
        if text == "unlucky" and next(cuts, None) is not None:
            link.cut()
        else:
            done.add(text)

    template.send_all(name, texts := ["first", "unlucky", "third"])
    with application_at(f"failover:({link.url})?initialReconnectDelay=10&useExponentialBackOff=false", handle):
        wait_until(lambda: done == set(texts))


def test_a_prefetch_that_keeps_changing_stays_bounded(artemis, template, name):
    tried, release = [], threading.Event()

    # Each message that awaits its retry makes the prefetch one larger.
    @jms_listener(name, concurrency=2, retry=Retry(initial_delay=600))
    def handle(text: str):
        tried.append(text)
        if len(tried) > 40:
            release.wait()
        time.sleep(0.03)
        if int(text) < 40 and int(text) % 2:
            raise ValueError(text)

    template.send_all(name, map(str, range(400)))
    with application_at(artemis, handle):
        try:
            wait_until(lambda: len(tried) == 42)
            ahead = 400 - len(bodies(template, name)) - len(tried)
        finally:
            release.set()
        wait_until(lambda: len(tried) == 400, timeout=60)

    assert ahead < 40


def test_a_send_that_a_full_address_holds_outlasts_another_callers_rollback(artemis, template, name):
    queue = f"small.{name}"
    template.send(queue, FILLER)
    with template_at(artemis) as sender, ThreadPoolExecutor() as threads:
        held = threads.submit(sender.send, queue, "held")
        with pytest.raises(TimeoutError):
            held.result(0.5)
        with pytest.raises(ZeroDivisionError), sender.transaction():
            sender.send(name, "rolled back")
            assert threads.submit(template.receive, queue).result().body == FILLER
            held.result(20)
            raise ZeroDivisionError

    assert (bodies(template, queue), bodies(template, name)) == (["held"], [])


def test_a_held_send_whose_transaction_failed_is_never_delivered(artemis, template, name):
    queue = f"small.{name}"
    template.send(queue, FILLER)
    with template_at(artemis, send_timeout="2s") as sender:
        with pytest.raises(JmsError, match="rolled back"):
            sender.send_all(queue, ["held"])
        sender.send(name, "outside any transaction")
        assert template.receive(queue).body == FILLER
        template.send(queue, "last")

        assert bodies(template, queue) == ["last"]


@pytest.mark.parametrize("send", ["send", "send_all"])
def test_a_refusal_that_artemis_keeps_to_itself_reaches_the_sender(template, name, send):
    queue = f"failing.{name}"
    template.send(queue, FILLER)

    with pytest.raises(JmsError, match="Queue is full") as refused:
        getattr(template, send)(queue, ["refused"])

    assert isinstance(refused.value.__cause__ or refused.value, ResourceAllocationError)
    template.send(name, "others go on")


@pytest.mark.parametrize("source", ["{}", "Consumer.a.VirtualTopic.{}"])
def test_a_dead_letter_has_its_cause_and_goes_back_to_its_own_queue(artemis, template, name, source):
    queue = source.format(name)

    @jms_listener(queue, retry=Retry(max_redeliveries=0))
    def handle(text: str):
        raise ValueError("card declined")

    with application_at(artemis, handle):
        template.send(queue if queue == name else f"topic://VirtualTopic.{name}", "order")
        (letter,) = dead_letters(template, name)
    letters = DeadLetters(template)
    list(letters.replay([each for each in letters.read() if each.id == letter.message_id]))

    assert "card declined" in letter.properties["dlqDeliveryFailureCause"]
    assert bodies(template, queue) == ["order"]
    assert letter.message_id not in [each.message_id for each in template.browse("DLQ")]


def test_a_listener_on_the_dead_letter_queue_does_not_send_its_failures_there_again():
    @jms_listener("DLQ", retry=Retry(max_redeliveries=0))
    def handle(text: str):
        tries.append(text)
        if text == "bad":
            raise ValueError(text)

    tries = []
    with ArtemisPeer() as peer, template_at(peer.url) as template:
        bad, _ = template.send(DEAD_LETTER_QUEUE, "bad"), template.send(DEAD_LETTER_QUEUE, "good")
        with application_at(peer.url, handle):
            wait_until(lambda: "good" in tries)

        assert [message.message_id for message in template.browse("DLQ")] == [bad]


def test_each_queue_of_a_virtual_topic_gets_its_events_even_before_it_has_a_consumer(artemis, name):
    active, declared = (f"Consumer.{each}.VirtualTopic.{name}" for each in "ab")
    listener, seen = collector(active)
    settings = settings_at(artemis).with_overrides({"spring.jms.declare-queues": [declared]})

    with JmsApplication(listener, settings=settings) as app:
        app.template.send(f"topic://VirtualTopic.{name}", "event")
        wait_until(lambda: seen == ["event"])
        waiting = app.template.receive(declared)

    assert (waiting.body, waiting.destination) == ("event", Queue(declared))
    assert waiting.original_destination.name == f"VirtualTopic.{name}"


def test_a_parked_message_comes_back_once(artemis, template, name):
    tries = []

    @jms_listener(name, retry=Retry(max_redeliveries=0, delayed=[1]))
    def handle(text: str):
        tries.append(time.monotonic())
        if len(tries) == 1:
            raise ValueError(text)

    with application_at(artemis, handle):
        template.send(name, "order")
        wait_until(lambda: len(tries) == 2)

    assert tries[1] - tries[0] > 0.9
    assert not [each for each in read_statistics(template).destinations if name in each.destination.name and each.depth]


def test_each_tick_of_a_job_runs_once_among_two_processes(artemis, name):
    ticks = []

    def replica():
        @scheduled(every=0.25, id=name)
        def job(tick: Tick):
            ticks.append(tick.due)

        return application_at(artemis, job)

    with replica(), replica():
        wait_until(lambda: len(ticks) >= 6)

    assert len(set(ticks)) == len(ticks)


def test_statistics_come_from_the_management_address(template, name):
    virtual = f"Consumer.a.VirtualTopic.{name}"
    template.send_all(name, ["one", "two"])
    template.send(virtual, "event")

    statistics = read_statistics(template)

    depths = {each.destination: each.depth for each in statistics.destinations if name in each.destination.name}
    assert depths == {Queue(name): 2, Queue(virtual): 1}
    assert statistics.notice is None


def test_a_queue_that_a_topic_of_its_name_hides_is_refused_where_artemis_would_drop_the_send(artemis, template, name):
    with application_at(artemis, collector(f"topic://{name}")[0]):
        with pytest.raises(InvalidDestinationError, match="a topic or another queue has that address"):
            template.send(name, "would vanish")
        with pytest.raises(InvalidDestinationError, match="a topic or another queue has that address"):
            template.receive(name, timeout=0)


def test_text_that_javas_form_of_utf8_writes_otherwise_arrives_as_it_was_sent(artemis, name):
    text = "订单 😀 a\0b"
    with template_at(f"{artemis}?jms.useCompression=true") as template:
        template.send(name, TextMessage(text, properties={text: text}))
        template.send(name, MapMessage({text: text}))
        first, second = template.receive(name), template.receive(name)

    assert (first.body, first.properties, second.body) == (text, {text: text}, {text: text})


def test_the_doctor_finds_artemis_and_its_statistics(artemis):
    with python("-m", "jmsframework", "doctor", "--url", artemis) as doctor:
        doctor.expect(r"^ok +broker: ActiveMQ Artemis")
        doctor.expect(r"^ok +statistics")


def test_a_bad_selector_has_its_own_error(template, name):
    with pytest.raises(InvalidSelectorError, match="cannot read the selector"):
        template.receive(name, selector="a ==", timeout=0)


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("{}.*", "Name each queue"),
        ("{}?consumer.exclusive=true", "exclusive in broker.xml"),
        ("{0},Consumer.a.VirtualTopic.{0}", "a consumer of its own"),
    ],
)
def test_a_consumer_that_artemis_would_serve_wrongly_is_refused(template, name, source, cure):
    with pytest.raises(UnsupportedError, match=cure):
        template.receive(source.format(name), timeout=0)


@pytest.mark.parametrize(
    ("message", "cure"),
    [
        (TextMessage("x", properties={"AMQ_SCHEDULED_REPEAT": 3}), "Use @scheduled"),
        (TextMessage("x", properties={"key": b"\0"}), "Put it in the body"),
        (MapMessage({"lines": [1, 2]}), "as JSON"),
    ],
)
def test_a_message_that_artemis_would_change_is_refused(template, name, message, cure):
    with pytest.raises(UnsupportedError, match=cure):
        template.send(name, message)

    assert bodies(template, name) == []
