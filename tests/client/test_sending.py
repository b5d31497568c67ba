"""A send is on the broker's disk when it returns, or else it raises in time and says what became of it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pytest

from jmsframework import (
    AsyncJmsTemplate,
    JmsSecurityError,
    JmsTemplate,
    JmsTimeoutError,
    MessageTooLargeError,
    SendTimeoutError,
    TransactionRolledBackError,
)
from jmsframework.client.link.connection import WINDOW_BYTES
from tests.support.activemq import GUEST, MIB
from tests.support.brokers import FILLER, bodies, template_at, unless_timed_out
from tests.support.processes import python_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("network")


def test_what_a_process_sent_before_it_died_outlives_a_crash_of_the_broker(own_broker):
    script = """
        import asyncio, os, sys
        from jmsframework import AsyncJmsTemplate

        async def send(url):
            template, queue = AsyncJmsTemplate.from_url(url), url.partition(":")[0]
            await template.send(queue, "alone")
            await template.send_all(queue, ["first of two", "second of two"])
            await asyncio.gather(*(template.send(queue, "grouped") for _ in range(50)))

        async def main():
            await asyncio.gather(*map(send, sys.argv[1:]))
            os._exit(0)

        asyncio.run(main())
    """
    with python_script(script, own_broker.url, own_broker.stomp_url) as sender:
        assert sender.wait() == 0, sender.output
    own_broker.restart()

    with template_at(own_broker.url) as template:
        expected = ["alone", "first of two", "second of two", *["grouped"] * 50]
        assert bodies(template, "tcp") == bodies(template, "stomp") == expected


def test_no_call_hangs_on_a_frozen_broker(own_broker, stack):
    templates = [
        stack.enter_context(template_at(url, send_timeout="600ms", close_timeout="200ms"))
        for url in (own_broker.url, own_broker.stomp_url)
    ]
    for template in templates:
        wait_until(lambda template=template: unless_timed_out(template.send, "queue", "before"))
        # The first send to a destination is confirmed anyway, and the flood must be stopped by its window.
        wait_until(lambda template=template: unless_timed_out(partial(template.send, persistent=False), "flood", ""))
        wait_until(lambda template=template: unless_timed_out(bodies, template, "queue"))  # opens the link for receives
    own_broker.freeze()

    def flood(template):
        for _ in range(2 * WINDOW_BYTES // len(FILLER)):
            template.send("flood", FILLER, persistent=False)

    calls = {
        (SendTimeoutError, "frozen.* may have arrived"): lambda template: template.send("queue", "alone"),
        (SendTimeoutError, "frozen"): flood,
        (TransactionRolledBackError, "nothing of it took effect"): lambda template: template.send_all("queue", ["tx"]),
        (JmsTimeoutError, "consumer.*frozen"): lambda template: template.receive("queue", timeout=0),
        (JmsTimeoutError, "frozen"): lambda template: bodies(template, "queue"),
        (JmsTimeoutError, "in time"): lambda template: template.send_and_receive("requests", "?", timeout=0.3),
    }
    with ThreadPoolExecutor(2 * len(calls)) as threads:
        outcomes = [(expected, threads.submit(call, each)) for each in templates for expected, call in calls.items()]
        for (error, text), outcome in outcomes:
            with pytest.raises(error, match=text):
                outcome.result(timeout=10)
        threads.submit(templates.pop().close).result(timeout=10)

    own_broker.thaw()
    wait_until(lambda: unless_timed_out(templates[0].send, "queue", "after"))
    with template_at(own_broker.url) as template:
        assert "tx" not in bodies(template, "queue")


@pytest.mark.brokers("embedded-tcp")
def test_with_default_settings_a_send_to_a_frozen_broker_raises_within_thirty_seconds(link, name, stack):
    templates = [stack.enter_context(each) for each in (JmsTemplate.from_url(link.url), template_at(link.url))]
    for template in templates:
        template.send(name, "connects")
    link.stall()

    with ThreadPoolExecutor() as threads:
        sends = [threads.submit(template.send, name, "stuck") for template in templates]
        done, _ = wait(sends, timeout=30)
        link.resume()

    assert [type(send.exception()) for send in done] == [SendTimeoutError] * 2


@pytest.mark.parametrize("reached_the_broker", [False, True])
def test_an_unanswered_send_is_repeated_under_its_id(link, template, name, broker_id, reached_the_broker):
    with template_at(link.url) as sender:
        cut = link.cut_on(b"unanswered", deliver=reached_the_broker)
        message_id = sender.send(name, "unanswered")

    assert cut.is_set()
    stored = [message.message_id for message in template.browse(name)]
    if broker_id.endswith("stomp") and reached_the_broker:
        assert len(stored) in (1, 2)  # there the broker gives the ids, and so cannot know a repeat
    else:
        assert stored == [message_id]


@pytest.mark.brokers("embedded-tcp")
def test_sends_that_wait_behind_an_unanswered_one_time_out_too(link, name):
    with (
        template_at(link.url, send_timeout="300ms", close_timeout="100ms") as sender,
        ThreadPoolExecutor(20) as threads,
    ):
        wait_until(lambda: unless_timed_out(sender.send, name, "first"))
        link.stall()
        for send in [threads.submit(sender.send, name, "stuck") for _ in range(20)]:
            assert isinstance(send.exception(timeout=10), SendTimeoutError)


@pytest.mark.brokers("tcp")
async def test_sends_that_wait_behind_an_unanswered_one_follow_it_on_the_next_link(link, template, name):
    async with AsyncJmsTemplate.from_url(link.url) as sender:
        first = await sender.send(name, "first")
        link.stall()
        sends = [asyncio.create_task(sender.send(name, "unanswered"))]
        confirmed, _ = await asyncio.wait(sends, timeout=0.05)
        sends += [asyncio.create_task(sender.send(name, str(number))) for number in range(20)]
        await asyncio.sleep(0)
        link.cut()
        ids = await asyncio.gather(*sends)

    assert not confirmed
    assert [message.message_id for message in template.browse(name)] == [first, *ids]


@pytest.mark.parametrize("reached_the_broker", [False, True])
@pytest.mark.brokers("tcp")
async def test_a_group_whose_commit_is_unanswered_is_stored_once_in_order(link, template, name, reached_the_broker):
    async with AsyncJmsTemplate.from_url(link.url) as sender:
        ids = await sender.send_all(name, ["lets the queue's", "acks be counted"])
        cut = link.cut_on_commit(deliver=reached_the_broker)
        # A busy broker may miss a group's time, and its sends then go alone.
        while not cut.is_set() and len(ids) < 300:
            ids += await asyncio.gather(*(sender.send(name, str(number)) for number in range(40)))

    assert cut.is_set()
    assert [message.message_id for message in template.browse(name)] == ids


async def test_a_held_send_that_later_ones_overtook_is_not_dropped_when_repeated(small_url, proxy, name):
    """ActiveMQ would confirm and drop it, had the reconnect set `failoverReconnect`."""
    link, small = proxy(small_url), f"small.{name}"
    async with AsyncJmsTemplate.from_url(link.url) as sender:
        await sender.send(small, FILLER)
        waiting = []
        for text in ("held by the broker", "not yet written"):
            waiting.append(asyncio.create_task(sender.send(small, text)))
            await asyncio.sleep(0)
            await sender.send(name, "overtakes")
        assert not any(send.done() for send in waiting)
        link.cut()
        await sender.send(name, "on the new link")

        assert await sender.receive_and_convert(small) == FILLER
        await asyncio.gather(*waiting)
        assert {message.body async for message in sender.browse(small)} == {"held by the broker", "not yet written"}


async def test_one_refused_message_does_not_fail_its_group(broker_url, template, name):
    texts = [str(number) for number in range(20)]
    async with AsyncJmsTemplate.from_url(f"{broker_url}?wireFormat.maxFrameSize=8192") as sender:
        first = await sender.send(name, "first")
        sends = [sender.send(name, text) for text in (*texts[:10], "x" * 10_000, *texts[10:])]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)

    assert isinstance(outcomes.pop(10), MessageTooLargeError)
    stored = [(message.message_id, message.body) for message in template.browse(name)]
    assert stored == [(first, "first"), *zip(outcomes, texts, strict=True)]


async def test_a_group_that_a_full_queue_holds_waits_and_then_arrives_once(small_url, name):
    small, texts = f"small.{name}", [f"{number:02}" for number in range(12)]
    async with AsyncJmsTemplate.from_url(small_url) as jms:
        await jms.send(small, FILLER)
        sends = [asyncio.create_task(jms.send(small, text)) for text in texts]
        confirmed, _ = await asyncio.wait(sends, timeout=0.2)
        assert not confirmed

        assert await jms.receive_and_convert(small) == FILLER
        ids = await asyncio.gather(*sends)
        stored = {message.message_id: message.body async for message in jms.browse(small)}
        assert stored == dict(zip(ids, texts, strict=True))


@pytest.mark.parametrize("scheme", ["url", "stomp_url"])
def test_a_refused_send_raises_and_is_not_repeated(secured_activemq, proxy, name, scheme):
    link = proxy(getattr(secured_activemq, scheme))
    with template_at(link.url, user=GUEST.name, password=GUEST.password) as template:
        for persistent in (True, False):
            with pytest.raises(JmsSecurityError, match="not authorized to write"):
                template.send(f"readonly.{name}", "forbidden", persistent=persistent)
        with pytest.raises(TransactionRolledBackError, match="not authorized to write"), template.transaction():
            template.send(f"public.{name}", "allowed, but in bad company")
            template.send(f"readonly.{name}", "forbidden")
        with pytest.raises(MessageTooLargeError):
            template.send(f"public.{name}", b"x" * (MIB + 1))
        template.send(f"public.{name}", "allowed")

        assert link.connections <= (1 if scheme == "url" else 2)  # a STOMP broker hangs up on a large frame
        assert bodies(template, f"public.{name}") == ["allowed"]


@pytest.mark.brokers("tcp")
def test_a_time_out_says_whether_the_message_may_have_arrived(link, template, name):
    def time_out(text):
        with pytest.raises(SendTimeoutError) as raised:
            sender.send(name, text)
        return raised.value

    with template_at(f"{link.url}?timeout=100") as sender:
        assert bodies(sender, name) == []  # connects, for which a send would have only the 100 ms
        sender.send(name, "first")
        link.refuse()
        link.cut_on(b"written", deliver=True)
        with pytest.raises(SendTimeoutError, match="may have arrived") as written:
            sender.send(name, "written")
        # Until a try to reconnect has failed, the cause is still the loss of the link.
        wait_until(lambda: "refused" in str(time_out("never written")))
        with pytest.raises(SendTimeoutError, match=r"refused.*was not sent") as never_written:
            sender.send(name, "never written")
        wait_until(lambda: "written" in bodies(template, name))  # a new link would evict the old one, read or not
        link.accept()
        wait_until(lambda: sender.pool_stats().reconnects)

    assert (written.value.may_have_arrived, never_written.value.may_have_arrived) == (True, False)
    assert bodies(template, name) == ["first", "written"]


async def test_a_cancelled_send_arrives_at_most_once_and_frees_its_session(link, template, name):
    async with AsyncJmsTemplate.from_url(link.url) as sender:
        await sender.send(name, "first")
        link.stall()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sender.send(name, "cancelled"), 0.05)
        assert sender.pool_stats().sessions_in_use == 0
        link.resume()
        await sender.send(name, "last")

    assert bodies(template, name) == ["first", "cancelled", "last"]


@pytest.mark.brokers("embedded-tcp")
async def test_a_cancelled_request_can_be_made_again_under_its_correlation_id(broker_url, name):
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        for attempt in range(2):
            request = asyncio.create_task(jms.send_and_receive(name, "?", str, correlation_id="order-7"))
            received = await jms.receive(name, timeout=5)
            if attempt == 0:
                request.cancel()
        await jms.send(received.reply_to, "!", correlation_id="order-7")
        assert await request == "!"


@pytest.mark.brokers("embedded-tcp")
async def test_a_request_keeps_its_own_timeout_behind_a_patient_one(link, name):
    async with AsyncJmsTemplate.from_url(link.url) as jms:
        await jms.send(name, "connects")
        link.stall()
        patient = asyncio.create_task(jms.send_and_receive(name, "?", timeout=60))
        await asyncio.sleep(0)
        hasty = asyncio.create_task(jms.send_and_receive(name, "?", timeout=0.05))
        await asyncio.wait([hasty], timeout=5)
        link.resume()
        patient.cancel()
        assert hasty.done()
        assert isinstance(hasty.exception(), JmsTimeoutError)


@pytest.mark.brokers("embedded-tcp")
@pytest.mark.parametrize(
    ("option", "persistent", "waits"),
    [
        ("", True, True),
        ("", False, False),
        ("jms.useAsyncSend=true", True, False),
        ("jms.alwaysSyncSend=true", False, True),
    ],
)
def test_which_sends_wait_for_the_broker(link, name, option, persistent, waits):
    with template_at(f"{link.url}?{option}") as sender, ThreadPoolExecutor() as threads:
        sender.send(name, "first", persistent=persistent)
        assert bodies(sender, name) == ["first"]  # the window opens just after the first send has returned
        link.stall()
        send = threads.submit(sender.send, name, "second", persistent=persistent)
        if waits:
            time.sleep(0.1)
        else:
            send.result(timeout=10)
        assert send.done() is not waits
        link.resume()
