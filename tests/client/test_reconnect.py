"""A lost connection comes back by itself, with all that was on it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from jmsframework import BrokerService, JmsConnectionError, JmsSecurityError, Message, jms_listener
from tests.support.activemq import START_TIMEOUT
from tests.support.brokers import application_at, bodies, collector, queue_statistics, template_at
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("network")


def footprint():
    return threading.active_count(), psutil.Process().num_fds()


@pytest.mark.timeout(360)  # six starts of a JVM
def test_five_crashes_lose_nothing_and_leave_one_consumer_and_no_more_threads_or_sockets(own_broker, stack):
    apps, seen = {}, {}
    for queue, url in {"openwire": own_broker.url, "stomp": own_broker.stomp_url}.items():
        listener, seen[queue] = collector(queue)
        # A held send has to outlast the broker's start.
        app = application_at(f"{url}?maxReconnectDelay=50", listener, send_timeout=f"{START_TIMEOUT}s")
        apps[queue] = stack.enter_context(app)
        apps[queue].template.send(queue, "warm")
    wait_until(lambda: all(seen.values()))
    before = footprint()

    for crash in range(5):
        own_broker.kill()
        wait_until(lambda: not any(app.health() for app in apps.values()), timeout=5)
        with ThreadPoolExecutor() as threads:
            held = [threads.submit(app.template.send, queue, f"during {crash}") for queue, app in apps.items()]
            own_broker.start()
        assert all(send.result() for send in held)
        wait_until(lambda: all(app.health() for app in apps.values()))
        for queue, app in apps.items():
            app.template.send(queue, f"after {crash}")

    expected = {"warm", *(f"{when} {crash}" for when in ("during", "after") for crash in range(5))}
    wait_until(lambda: all(set(texts) == expected for texts in seen.values()))
    assert [queue_statistics(apps["openwire"].template, queue)["consumerCount"] for queue in apps] == [1, 1]
    wait_until(lambda: all(now <= then for now, then in zip(footprint(), before, strict=True)), timeout=5)


def test_a_link_that_swallows_bytes_is_noticed_and_replaced(link, template, name, caplog):
    listener, seen = collector(name)

    def silence_is_noticed():
        if "the peer was silent for 0.45s" in caplog.text:
            return True
        if app.health():
            link.swallow()  # the broker may have dropped the first link before the swallow, if we were late
        return False

    with application_at(f"{link.url}?wireFormat.maxInactivityDuration=450", listener) as app:
        link.swallow()
        template.send(name, "dispatched into the void")
        wait_until(silence_is_noticed)
        wait_until(lambda: seen)


def test_sends_go_on_while_the_broker_still_believes_in_the_old_link(link, template, name):
    with template_at(link.url, send_timeout="15s") as sender:  # the broker would notice after 30s
        sender.send(name, "before")
        link.strand_broker()
        sender.send(name, "after")

    assert bodies(template, name) == ["before", "after"]


@pytest.mark.brokers("tcp")
def test_a_new_link_takes_the_client_id_and_the_messages_from_its_half_dead_one(link, template, name):
    listener, seen = collector(f"topic://{name}", subscription="audit")
    with application_at(link.url, listener, client_id=name):
        link.swallow()
        template.send(f"topic://{name}", "dispatched into the void")
        link.strand_broker()
        wait_until(lambda: seen, timeout=10)


def test_queue_topic_and_durable_consumers_come_back_with_their_selectors(link, template, name):
    topic, wanted = f"topic://{name}", {"selector": "wanted = 'yes'"}
    on_queue, from_queue = collector(name, **wanted)
    on_topic, from_topic = collector(topic, **wanted)
    durable, from_durable = collector(topic, subscription="audit", **wanted)

    def publish(text):
        for destination in (name, topic):
            template.send(destination, "unwanted")
            template.send(destination, text, properties={"wanted": "yes"})

    with application_at(link.url, on_queue, on_topic, durable, client_id=name) as app:
        link.refuse()
        link.reset()
        wait_until(lambda: not app.health(), timeout=5)
        publish("while away")
        link.accept()
        wait_until(app.health)
        publish("when back")
        wait_until(lambda: all("when back" in seen for seen in (from_queue, from_topic, from_durable)))

    assert from_queue == from_durable == ["while away", "when back"]
    assert from_topic == ["when back"]


def test_the_reply_queue_comes_back(link, broker_url, name):
    @jms_listener(name)
    def echo(text: str):
        return text.upper()

    with application_at(broker_url, echo), template_at(link.url) as requester:
        assert requester.send_and_receive(name, "before", str) == "BEFORE"
        link.cut()
        wait_until(lambda: requester.pool_stats().reconnects)
        assert requester.send_and_receive(name, "after", str) == "AFTER"


def test_a_waiting_receive_outlasts_a_cut_and_a_browse_does_not_end_as_if_complete(link, template, name):
    template.send_all(f"{name}.long", map(str, range(300)))
    with template_at(link.url) as client, ThreadPoolExecutor() as threads:
        received = threads.submit(client.receive, name)
        browse = client.browse(f"{name}.long")
        next(browse)
        link.cut()
        with pytest.raises(JmsConnectionError, match="Browse again"):
            list(browse)
        template.send(name, "late")
        assert received.result().body == "late"


def test_an_application_whose_broker_is_down_starts_down_and_keeps_trying(link, template, name):
    listener, seen = collector(name)
    template.send(name, "waiting")
    link.refuse()
    with application_at(link.url, listener) as app:
        assert app.health().status == "DOWN"
        assert f"{link.url}: Connection refused" in app.health().problem
        link.accept()
        wait_until(lambda: seen and app.health())


def test_a_login_that_is_refused_after_a_good_one_is_reported_and_tried_again(name, caplog):
    listener, seen = collector(name)

    def broker_with(password):
        broker = BrokerService(name, persistent=False, users={"shop": password})
        broker.add_connector(url)
        return broker

    url = f"tcp://{HOST}:{free_port()}"
    app = application_at(url, listener, user="shop", password="right")
    with broker_with("right"):
        app.start()
    with broker_with("not yet"):
        wait_until(lambda: "refused the user 'shop'" in app.health().problem)
        with pytest.raises(JmsSecurityError):
            app.template.send(name, "refused")
    with broker_with("right"):
        wait_until(app.health)
        app.template.send(name, "after")
        wait_until(lambda: seen == ["after"])
        app.stop()

    assert caplog.text.count("It accepted that login before") == 1


def test_a_busy_handler_does_not_cost_the_link(activemq, embedded_broker, name, stack, caplog):
    urls = [activemq.url, activemq.stomp_url]
    urls += [embedded_broker.add_connector(f"{scheme}://127.0.0.1:0") for scheme in ("tcp", "stomp")]
    inactivity, counts = 4.5, []  # keep-alives come at a third of it, so a peer may be 3s late

    def keep_busy(message, pause):
        end = time.monotonic() + 2.5 * inactivity
        while time.monotonic() < end:
            pause()
        counts.append(message.delivery_count)

    def start(url, queue):
        @jms_listener(f"{queue}.sleeps")
        def sleeps(message: Message):
            keep_busy(message, lambda: time.sleep(0.5))

        @jms_listener(f"{queue}.blocks")
        async def blocks_its_loop(message: Message):
            keep_busy(message, lambda: time.sleep(0.5))

        @jms_listener(f"{queue}.spins")
        def spins(message: Message):
            keep_busy(message, lambda: None)

        url += f"?wireFormat.maxInactivityDuration={inactivity * 1000:.0f}"
        return stack.enter_context(application_at(url, sleeps, blocks_its_loop, spins))

    apps = {f"{name}.{number}": start(url, f"{name}.{number}") for number, url in enumerate(urls)}
    work = [(app, f"{queue}.{kind}") for kind in ("sleeps", "blocks") for queue, app in apps.items()]
    work.append((apps[f"{name}.0"], f"{name}.0.spins"))  # one will do, as all four links share the interpreter
    for app, queue in work:
        app.template.send(queue, "work")

    wait_until(lambda: len(counts) >= len(work))
    assert counts == [1] * len(work)
    assert "Reconnecting" not in caplog.text
