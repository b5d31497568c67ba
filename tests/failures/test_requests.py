"""Requests whose responder fails, and replies on a named queue."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jmsframework import JmsApplication, JmsTemplate, RemoteError, Retry, RetryAfter, jms_listener
from tests.support.brokers import bodies
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")


class CardDeclined(Exception):
    pass


@pytest.mark.parametrize("reply_to", [None, "{}.replies"])
def test_the_requester_hears_when_the_responder_gives_up(settings, name, reply_to):
    @jms_listener(name, retry=Retry(max_redeliveries=1, initial_delay=0.01, delayed=[0.05]))
    def pay(amount: int) -> str:
        raise CardDeclined("no funds")

    options = {"timeout": 20, "reply_to": reply_to and reply_to.format(name)}
    with JmsApplication(pay, settings=settings) as app:
        with pytest.raises(RemoteError) as declined:
            app.template.send_and_receive(name, 5, str, **options)
        with pytest.raises(RemoteError, match="ConversionError"):
            app.template.send_and_receive(name, "five", str, **options)

    assert (declined.value.error_type, declined.value.text) == ("CardDeclined", "no funds")


@pytest.mark.parametrize("error", [CardDeclined(), RetryAfter(600)], ids=["retry", "RetryAfter"])
def test_a_request_is_not_retried_past_its_callers_deadline(settings, name, error):
    calls = []

    @jms_listener(name, retry=Retry(initial_delay=600))
    def pay(text: str) -> str:
        calls.append(text)
        raise error

    with JmsApplication(pay, settings=settings) as app:
        with pytest.raises(RemoteError, match=type(error).__name__):
            app.template.send_and_receive(name, "x", timeout=20)
        (dead,) = dead_letters(app.template, name)

    assert calls == ["x"]
    assert "would not wait for another try" in dead.properties["dlqDeliveryFailureCause"]


@pytest.mark.brokers("activemq-tcp")
def test_a_java_requester_gets_no_reply_for_a_failure(java, settings, broker_url, name):
    @jms_listener(name, retry=Retry(max_redeliveries=0))
    def shout(text: str) -> str:
        if text == "bad":
            raise CardDeclined
        return text.upper()

    with JmsApplication(shout, settings=settings) as app, java.connect(broker_url) as peer:
        for text in ("bad", "good"):
            peer.send(name, "text", text, reply_to=f"queue://{name}.replies")

        assert peer.receive(f"{name}.replies").body == "GOOD"
        assert bodies(app.template, f"{name}.replies") == []


def test_requesters_that_share_a_named_reply_queue_each_get_their_own_replies(settings, broker_url, name):
    @jms_listener(name, concurrency=8)
    def square(number: int) -> int:
        time.sleep(number % 3 / 1000)
        return number * number

    def ask(numbers):
        with JmsTemplate.from_url(broker_url) as own:
            return [own.send_and_receive(name, n, int, reply_to=f"{name}.replies", timeout=20) for n in numbers]

    shares = [range(start, 40, 4) for start in range(4)]
    with JmsApplication(square, settings=settings) as app, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, shares)) == [[n * n for n in share] for share in shares]
        wait_until(lambda: bodies(app.template, f"{name}.replies") == [])


@pytest.mark.brokers("vm", "activemq-tcp")
def test_replies_that_nobody_waits_for_do_not_clog_a_named_queue(settings, template, name):
    with template.transaction():
        for number in range(250):
            template.send(f"{name}.replies", "late", correlation_id=f"ID:gone:{number}@1700000000")

    with JmsApplication(jms_listener(name)(lambda text: text.upper()), settings=settings):
        assert template.send_and_receive(name, "x", str, reply_to=f"{name}.replies", timeout=20) == "X"
