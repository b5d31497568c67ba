"""Our client on a stomp:// URL: what the translation adds to the behaviour that all transports share."""

import threading
import time
from enum import Enum
from typing import Annotated

import pytest

from jmsframework import (
    BrokerService,
    Header,
    InvalidDestinationError,
    InvalidSelectorError,
    JmsApplication,
    JmsSecurityError,
    JmsTemplate,
    MapMessage,
    Message,
    MessageFormatError,
    MessageTooLargeError,
    ObjectMessage,
    Queue,
    Retry,
    Settings,
    StreamMessage,
    TemporaryQueue,
    TextMessage,
    TlsOptions,
    TransactionRolledBackError,
    UnsupportedError,
    WrongProtocolError,
    jms_listener,
)
from tests.stomp.raw import RawClient
from tests.support.activemq import ADMIN, AWKWARD, GUEST, MIB
from tests.support.brokers import unless_timed_out
from tests.support.dead_letters import dead_letters
from tests.support.ports import free_port
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("stomp")

HARD_TEXT = "你好 😀 \0 \r\n\nSEND\n"
HARD_VALUE = " a:b\\c\nd\r😀\0 "


@pytest.mark.parametrize("options", ["", "?jms.useCompression=true"])
def test_bodies_and_properties_arrive_whole_a_byte_at_a_time(broker_url, proxy, name, options):
    bodies = ["", HARD_TEXT, b"", bytes(range(256))]
    with JmsTemplate.from_url(proxy(broker_url, one_byte_at_a_time=True).url + options) as template:
        template.send_all(name, bodies, properties={"hard": HARD_VALUE, "n": 7, "yes": True})
        received = list(template.browse(name))

    assert [message.body for message in received] == bodies
    assert received[0].properties == {"hard": HARD_VALUE, "n": "7", "yes": "true"}


def test_headers_arrive_and_the_id_is_the_one_that_send_gave(template, name):
    sent = TextMessage("x", type="order", group_sequence=2)
    options = {"priority": 7, "time_to_live": 60, "correlation_id": "c", "reply_to": Queue("r"), "group": "g"}

    message_id = template.send(name, sent, **options)

    message = template.receive(name, timeout=10)
    assert (message.message_id, message.destination, message.reply_to) == (message_id, Queue(name), Queue("r"))
    assert (message.type, message.correlation_id, message.group, message.group_sequence) == ("order", "c", "g", 2)
    assert (message.priority, message.persistent, message.expiration - message.timestamp) == (7, True, 60_000)
    assert (message.redelivered, message.properties) == (False, {})


def test_the_broker_fills_in_the_defaults_that_a_send_leaves_out(template, openwire, name):
    template.send(name, "default")
    template.send(name, "lowest", priority=0)

    received = {each.body: (each.priority, each.expiration or 0) for each in openwire.browse(name)}

    assert received == {"default": (4, 0), "lowest": (0, 0)}


def test_the_limit_on_size_is_for_each_header_and_not_for_all_together(template, name):
    properties = {"a": "x" * 10_000, "b": "한" * 3000}

    template.send(name, "x", properties=properties)

    assert template.receive(name, timeout=10).properties == properties


def test_a_priority_from_an_enum_goes_as_its_number(template, name):
    template.send(name, "a", priority=Enum("Priority", {"HIGH": 7}, type=int).HIGH)

    assert template.receive(name, timeout=5).priority == 7


def test_a_forwarded_copy_does_not_pose_as_the_original(template, openwire, name):
    original_id = template.send(name, "x", group="g")
    original = openwire.receive(name, timeout=10)

    forwarded_id = openwire.send(f"{name}.next", "y", properties=original.properties)

    forwarded = template.receive(f"{name}.next", timeout=10)
    assert (forwarded.message_id, forwarded.group) == (forwarded_id, None)
    assert forwarded_id != original_id


def test_text_and_bytes_cross_to_java_and_back(template, java, openwire_url, name):
    with java.connect(openwire_url) as jms:
        template.send_all(name, [HARD_TEXT, b"\0\xff"], properties={"hard": "a:b\\c\n好"}, group="g")
        text, data = jms.receive(name), jms.receive(name)
        jms.send(name, "text", HARD_TEXT)

    assert (text.kind, text.body, data.kind, data.body) == ("text", HARD_TEXT, "bytes", b"\0\xff")
    assert (text.properties["hard"], text.group, text.persistent) == (["string", "a:b\\c\n好"], "g", True)
    assert template.receive(name, timeout=10).body == HARD_TEXT


def test_emoji_and_nul_in_a_property_cross_to_openwire_and_back(template, openwire, name):
    for sender, receiver in [(template, openwire), (openwire, template)]:
        sender.send(name, "x", properties={"😀": HARD_VALUE}, correlation_id=HARD_VALUE)

        message = receiver.receive(name, timeout=10)

        assert (message.properties["😀"], message.correlation_id) == (HARD_VALUE, HARD_VALUE)


def test_another_clients_text_keeps_its_content_type_and_can_be_forwarded_to_java(
    broker_url, template, openwire, java, openwire_url, name
):
    with RawClient(broker_url) as other:
        for body in ("😀".encode(), b""):
            other.do("SEND", f"destination:/queue/{name}", "content-type:text/plain;charset=utf-8", body=body)
    emoji, empty = template.browse(name)

    openwire.send(f"{name}.next", emoji)

    assert (empty.body, empty.properties) == ("", {"content-type": "text/plain;charset=utf-8"})
    with java.connect(openwire_url) as jms:
        assert jms.receive(f"{name}.next").body == "😀"


@pytest.mark.parametrize(
    "sent", [MapMessage({"a": 1}), StreamMessage([1]), ObjectMessage("a"), TextMessage(None)], ids=range(4)
)
def test_a_body_that_the_broker_leaves_out_is_not_taken_for_an_empty_text(template, openwire, name, sent):
    openwire.send(name, sent, properties={"n": "1"})

    [message] = template.browse(name)

    assert message.properties == {"n": "1"}
    with pytest.raises(MessageFormatError, match="tcp://"):
        _ = message.body


@pytest.mark.parametrize(("persistent", "kept"), [(True, {"a": 1}), (False, "")])
def test_a_map_never_reaches_a_listener_for_text_and_is_dead_lettered(settings, openwire, name, persistent, kept):
    handled = []

    @jms_listener(name)
    def handle(body: str):
        handled.append(body)

    with JmsApplication(handle, settings=settings):
        openwire.send(name, MapMessage({"a": 1}), persistent=persistent)
        [letter] = dead_letters(openwire, name)

    assert (handled, letter.body) == ([], kept)


def test_java_answers_a_request_also_after_a_reconnect(broker_url, proxy, java, openwire_url, name):
    link = proxy(broker_url)
    with java.connect(openwire_url) as jms, JmsTemplate.from_url(link.url) as template:
        jms.respond(name)
        assert template.send_and_receive(name, "first", str, timeout=10) == "first"

        link.cut()
        template.send(f"{name}.reconnected", "")

        assert template.send_and_receive(name, "second", str, timeout=10) == "second"


@pytest.mark.brokers("embedded-stomp")
@pytest.mark.parametrize(
    "message",
    [
        MapMessage({"a": 1}),
        StreamMessage([1]),
        ObjectMessage("a"),
        Message(),
        TextMessage(None),
        *(
            TextMessage("", properties=properties)
            for properties in [
                {"destination": "/queue/other"},
                {"type": "order"},
                {"a\nreceipt": "1"},
                {"list": [1]},
                {"nul": "\0\0"},
                {"half": "\ud83d"},
                {"long": "a" * 11_000},
                {f"p{number}": "" for number in range(1000)},
            ]
        ),
    ],
    ids=range(13),
)
def test_what_stomp_cannot_carry_raises_and_names_the_cure(template, name, message):
    with pytest.raises(UnsupportedError, match="tcp://"):
        template.send(name, message)

    assert list(template.browse(name)) == []


def test_a_failing_listener_is_retried_and_its_dead_letter_fits_a_frame(settings, openwire, name):
    totals = []

    @jms_listener(name, selector="total > 10", retry=Retry(max_redeliveries=2, initial_delay=0.01))
    def refuse(body: str, total: Annotated[int, Header()]):
        totals.append(total)
        raise ValueError("拒" * 5000)

    awkward = {"total": 50, "timestamp": "noon", "receipt": "r", "long": "a" * 20_000}
    with JmsApplication(refuse, settings=settings):
        openwire.send(name, "order", properties=awkward)
        [letter] = dead_letters(openwire, name)

    assert (totals, letter.body) == ([50] * 3, "order")
    assert "ValueError: 拒" in letter.properties["dlqDeliveryFailureCause"]
    assert (letter.properties["original-timestamp"], letter.properties["original-receipt"]) == ("noon", "r")


def test_a_transacted_relay_moves_each_message_once(settings, openwire, name, caplog):
    @jms_listener(name, concurrency=4, send_to=f"{name}.out")
    def relay(body: str):
        return body

    numbers = [str(number) for number in range(40)]
    openwire.send_all(name, numbers)
    with JmsApplication(relay, settings=settings):
        wait_until(lambda: len(list(openwire.browse(f"{name}.out"))) >= len(numbers))

    assert sorted((message.body for message in openwire.browse(f"{name}.out")), key=int) == numbers
    assert list(openwire.browse(name)) == []
    assert "refused" not in caplog.text


@pytest.mark.parametrize(("options", "held"), [("", 10), ("?consumer.prefetchSize=200", 200)])
def test_a_listener_holds_its_prefetch_and_gets_a_backlog_in_order_and_unmarked(
    settings, openwire, name, options, held
):
    handled, may_go_on = [], threading.Event()

    @jms_listener(name + options, id="it")
    def handle(message: Message):
        may_go_on.wait(TIMEOUT)
        handled.append((message.body, message.redelivered))

    bodies = [str(number) for number in range(500)]
    openwire.send_all(name, bodies)
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: app.listeners["it"].stats().buffered == held - 1)
        assert openwire.receive(name, timeout=10).body == bodies.pop(held)
        may_go_on.set()
        wait_until(lambda: len(handled) == len(bodies))

    assert handled == [(body, False) for body in bodies]


def test_a_group_runs_in_order_at_any_concurrency(settings, template, name):
    handled = []

    @jms_listener(name, concurrency=5)
    def handle(number: int):
        time.sleep(0.01 * (5 - number))
        handled.append(number)

    template.send_all(name, range(5), group="g")
    with JmsApplication(handle, settings=settings):
        wait_until(lambda: len(handled) == 5)

    assert handled == [0, 1, 2, 3, 4]


def test_a_delayed_message_waits(template, name):
    sent_at = time.monotonic()
    template.send(name, "later", delay=0.3)

    assert template.receive(name, timeout=10).body == "later"
    assert time.monotonic() - sent_at > 0.25


@pytest.mark.brokers("activemq-stomp")
def test_heart_beats_keep_an_idle_link_and_their_absence_ends_it(broker_url, proxy, name):
    link = proxy(broker_url)
    # Heart-beats come at a third of the limit, so either end may be 3s late. ActiveMQ takes twice the limit to notice.
    with JmsTemplate.from_url(f"{link.url}?wireFormat.maxInactivityDuration=4500") as template:
        assert template.receive(name, timeout=9.5) is None
        assert link.connections == 1

        link.swallow()

        wait_until(lambda: link.connections > 1)


def test_a_declared_queue_exists_before_its_first_consumer_and_loses_nothing(broker_url, openwire, name):
    queue, topic = f"Consumer.audit.VirtualTopic.{name}", f"topic://VirtualTopic.{name}"
    settings = Settings.of({"spring.activemq.broker-url": broker_url, "spring.jms.declare-queues": [queue]})

    for body in ("first", "second"):
        with JmsTemplate.from_settings(settings) as template:
            template.send(topic, body)

    assert [(each.body, each.redelivered) for each in openwire.browse(queue)] == [("first", False), ("second", False)]


def test_refusals_raise_their_own_errors(settings, template, name):
    @jms_listener(f"topic://{name}", subscription="s")
    def listen(body: str): ...

    with pytest.raises(InvalidSelectorError):
        template.receive(name, selector="total >")
    with pytest.raises(InvalidDestinationError):
        template.send(TemporaryQueue("ID:gone:1"), "x")
    with JmsApplication(listen, settings=settings), JmsApplication(listen, settings=settings) as replica:
        assert replica.listeners["listen"].state == "standing by"


def test_a_port_with_the_other_protocol_is_named(broker_url, openwire_url, name):
    for url, advice in [
        (openwire_url.replace("tcp:", "stomp:"), "speaks OpenWire.*tcp://"),
        (broker_url.replace("stomp:", "tcp:"), "speaks STOMP.*stomp://"),
    ]:
        with JmsTemplate.from_url(url) as template, pytest.raises(WrongProtocolError, match=advice):
            template.send(name, "x")


def test_an_openwire_port_that_hangs_up_before_its_greeting_is_named_too(openwire_url, proxy, name):
    link = proxy(openwire_url)
    link.turn_away_next()

    template = JmsTemplate.from_url(link.url.replace("tcp:", "stomp:"))
    with template, pytest.raises(WrongProtocolError, match="speaks OpenWire"):
        template.send(name, "x")


def test_tls_and_failover_work_on_both_brokers(secured_activemq, certificates, name):
    tls = TlsOptions(cert_file=certificates.good.certificate, key_file=certificates.good.key)
    with BrokerService(name, persistent=False, users={ADMIN.name: ADMIN.password}, tls=tls) as broker:
        for url in (secured_activemq.stomp_ssl_url, broker.add_connector("stomp+ssl://127.0.0.1:0")):
            keys = {
                "broker-url": f"failover:(stomp://127.0.0.1:{free_port()},{url})?randomize=false",
                "user": ADMIN.name,
                "password": ADMIN.password,
                "ssl.ca-file": str(certificates.ca),
            }
            settings = Settings.of({f"spring.activemq.{key}": value for key, value in keys.items()})
            with JmsTemplate.from_settings(settings) as template:
                template.send(name, "secret")
                assert template.receive(name, timeout=10).body == "secret"


def test_logins_and_permissions_on_activemq(secured_activemq, name):
    url = secured_activemq.stomp_url
    with JmsTemplate.from_url(url, AWKWARD.name, AWKWARD.password) as template:
        template.send(name, "allowed")
        assert template.receive(name, timeout=10).body == "allowed"
    with JmsTemplate.from_url(url, GUEST.name, "wrong") as template, pytest.raises(JmsSecurityError):
        template.send(name, "x")
    with JmsTemplate.from_url(url, GUEST.name, GUEST.password) as template:
        with pytest.raises(JmsSecurityError):
            template.send(name, "x")
        with pytest.raises(JmsSecurityError):
            template.receive(name)
        with pytest.raises(TransactionRolledBackError):
            template.send_all(name, ["x"])


@pytest.mark.parametrize("payload", [bytes(MIB + 1), "a" * (8 * MIB)], ids=["bytes", "text"])
def test_a_message_above_activemqs_frame_limit_raises(secured_activemq, name, payload):
    with JmsTemplate.from_url(secured_activemq.stomp_url, GUEST.name, GUEST.password) as template:
        with pytest.raises(MessageTooLargeError):
            template.send(f"public.{name}", payload)

        template.send(f"public.{name}", "small")
        assert [message.body for message in template.browse(f"public.{name}")] == ["small"]


def test_our_broker_tells_its_frame_limit_and_checks_logins(name):
    with BrokerService(name, persistent=False, users={AWKWARD.name: AWKWARD.password}) as broker:
        url = broker.add_connector("stomp://127.0.0.1:0?wireFormat.maxFrameSize=2000").partition("?")[0]
        with JmsTemplate.from_url(url, AWKWARD.name, "wrong") as template, pytest.raises(JmsSecurityError):
            template.send(name, "x")
        with (
            JmsTemplate.from_url(url, AWKWARD.name, AWKWARD.password) as template,
            pytest.raises(MessageTooLargeError, match="limit of 2000"),
        ):
            template.send(name, bytes(2000))


def test_a_full_queue_holds_its_sender_but_not_the_consumer_on_the_same_link(activemq, name):
    queue, count = f"small.{name}", 30
    with JmsTemplate.from_url(activemq.stomp_url) as template:

        def send():
            for _ in range(count):
                template.send(queue, bytes(20_000), persistent=False)

        sender = threading.Thread(target=send)
        sender.start()
        received = [template.receive(queue, timeout=10) for _ in range(count)]
        sender.join()

    assert all(received)


def test_a_commit_never_goes_ahead_of_a_message_that_a_full_queue_holds(activemq, name):
    queue = f"small.{name}"
    with JmsTemplate.from_url(f"{activemq.stomp_url}?jms.sendTimeout=500") as hasty:
        wait_until(lambda: unless_timed_out(hasty.send, f"{name}.other", "connects"))
        with pytest.raises(TransactionRolledBackError), hasty.transaction():
            hasty.send_all(queue, [bytes(40_000)] * 4, persistent=False)
            hasty.send(name, "after the held one")

    with JmsTemplate.from_url(activemq.stomp_url) as template:
        assert list(template.browse(name)) == []
