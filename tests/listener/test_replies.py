import asyncio
import threading

import pytest

from jmsframework import JmsApplication, JmsTemplate, JmsTimeoutError, jms_listener
from tests.support.waiting import wait_until


async def test_many_requests_in_flight_each_get_their_own_reply(settings, name):
    @jms_listener(name, concurrency=10)
    async def square(number: int) -> int:
        await asyncio.sleep((number % 5) / 1000)
        return number * number

    async with JmsApplication(square, settings=settings) as app:
        requests = (app.async_template.send_and_receive(name, number, int, timeout=20) for number in range(100))

        assert await asyncio.gather(*requests) == [number * number for number in range(100)]


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_waiting_request_leaves_the_last_session_to_its_reply(settings, name):
    one_session = settings.with_overrides({"spring.activemq.pool.max-sessions-per-connection": 1})

    with JmsApplication(jms_listener(name)(lambda text: text.upper()), settings=one_session) as app:
        assert app.template.send_and_receive(name, "x", str, timeout=10) == "X"


def test_a_result_goes_to_the_reply_to_or_else_to_send_to_with_springs_correlation(settings, name):
    @jms_listener(name, send_to=f"{name}.default")
    def shout(text: str) -> str:
        return text.upper()

    with JmsApplication(shout, settings=settings) as app:
        request_id = app.template.send(name, "a")
        app.template.send(name, "b", reply_to=f"{name}.own", correlation_id="mine")
        default = app.template.receive(f"{name}.default", timeout=10)
        own = app.template.receive(f"{name}.own", timeout=10)

    assert (default.body, default.correlation_id) == ("A", request_id)
    assert (own.body, own.correlation_id) == ("B", "mine")


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_request_from_a_transacted_handler_does_not_wait_for_the_commit(settings, name):
    @jms_listener(f"{name}.inner")
    def inner(text: str) -> str:
        return f"inner({text})"

    @jms_listener(name)
    def outer(text: str, jms: JmsTemplate) -> str:
        jms.send(f"{name}.log", "in the transaction")
        return f"outer({jms.send_and_receive(f'{name}.inner', text, str, timeout=10)})"

    with JmsApplication(inner, outer, settings=settings) as app:
        assert app.template.send_and_receive(name, "x", timeout=20).body == "outer(inner(x))"


def test_a_request_whose_sender_has_left_is_handled_once(settings, broker_url, name):
    calls, go = [], threading.Event()

    @jms_listener(name)
    def slow(text: str) -> str:
        if text == "warm":
            return "in time"
        calls.append(text)
        go.wait(30)
        return "too late"

    with JmsApplication(slow, settings=settings) as app:
        # With its reply queue made and its send unconfirmed, the second request waits for nothing but the reply.
        with JmsTemplate.from_url(f"{broker_url}?jms.useAsyncSend=true") as requester:
            requester.send_and_receive(name, "warm")
            with pytest.raises(JmsTimeoutError, match="No reply"):
                requester.send_and_receive(name, "x", timeout=0.1)
            wait_until(lambda: calls)
        go.set()
        wait_until(lambda: app.listeners["slow"].stats().handled >= 2)

        assert (calls, app.listeners["slow"].stats().failed) == (["x"], 0)


@pytest.mark.brokers("vm")
def test_a_result_with_nowhere_to_go_does_not_repeat_the_work(settings, name, caplog):
    @jms_listener(name)
    def handle(text: str) -> str:
        return "unwanted"

    with JmsApplication(handle, settings=settings) as app:
        app.template.send_all(name, ["a", "b"])
        wait_until(lambda: app.listeners["handle"].stats().handled == 2)

    assert caplog.text.count("dropped its result") == 1
