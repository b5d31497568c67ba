"""What is on disk: across restarts, crashes, forks, a full disk and damage."""

import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from jmsframework import BrokerError, BrokerService, JmsError, JmsTemplate, Queue, StoreError, Topic
from jmsframework.wire import commands as wire
from tests.broker.raw import text_of
from tests.support.ports import HOST, free_port
from tests.support.processes import python_script
from tests.support.waiting import TIMEOUT, wait_until

SERVE = """
    import os, resource, sys, time
    from contextlib import suppress
    from jmsframework import BrokerService, StoreError

    with BrokerService(sys.argv[1], data_dir=sys.argv[2]) as broker:
        print(broker.add_connector("tcp://127.0.0.1:0"))
        for line in sys.stdin:
            match line.split():
                case ["limit-files-to", size]:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), resource.RLIM_INFINITY))
                case ["fork-and-exit"]:
                    if not os.fork():
                        with suppress(StoreError):
                            broker.start()
                        sys.exit()
                    os.wait()
                case ["fork-and-stay"]:
                    if not os.fork():
                        print("forked")
                        time.sleep(60)
            print("done")
"""


@pytest.fixture
def serve(cleanup, name, tmp_path):
    """Starts a broker in a process of its own, and gives that and its URL."""

    def start():
        process = cleanup.enter_context(python_script(SERVE, name, tmp_path))
        return process, process.expect("^tcp://.*")[0]

    return start


@pytest.fixture
def service(name, tmp_path):
    """A broker on the same data, in this process. It is not started."""
    broker = BrokerService(name, data_dir=tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def file(name, tmp_path):
    return tmp_path / name / "messages.db"


def order(process, line):
    process.write_line(line)
    process.expect("^done")


def send(service, *bodies):
    with service, JmsTemplate.from_url(f"vm://{service.name}") as jms:
        jms.send_all("q", bodies)


def waiting(service, queue="q"):
    with service, JmsTemplate.from_url(f"vm://{service.name}") as jms:
        return [message.body for message in jms.browse(queue)]


def test_restart_keeps_persistent_messages_declared_queues_and_durable_subscriptions(service, dial):
    url = service.add_connector(f"tcp://{HOST}:{free_port()}")
    with service:
        client = dial(url).log_in(client_id="shop")
        declared, add = Queue("Consumer.A.VirtualTopic.x"), wire.DestinationOperation.ADD
        client.ask(wire.DestinationInfo(connection_id=client.id, destination=declared, operation_type=add))
        client.subscribe("topic://VirtualTopic.>", subscription_name="s", selector="n > 1").close()
        client.send("q", "consumed", "seen", "unseen")
        client.send("q", "fleeting", persistent=False)
        consumer = client.subscribe("q")
        consumed, seen = consumer.take(2)
        consumer.ack(consumed)
        consumer.close(last_seen=seen)

    with service:
        client = dial(url).log_in(client_id="shop")
        for number in (1, 2):
            client.send("topic://VirtualTopic.x", str(number), properties={"n": number})

        left = client.subscribe("q", browser=True).take(3)
        assert [(text_of(each), each.redelivery_counter) for each in left] == [("seen", 1), ("unseen", 0), (None, 0)]
        assert client.subscribe(declared).texts(2) == ["1", "2"]
        assert client.subscribe("topic://VirtualTopic.>", subscription_name="s", selector="n > 1").texts(1) == ["2"]


def test_deleted_queue_and_subscription_stay_deleted(service, dial, file):
    url = service.add_connector("tcp://127.0.0.1:0")
    with service:
        client = dial(url).log_in()
        client.subscribe("topic://t", subscription_name="s").close()
        client.send(Queue("q,topic://t"), "gone")
        remove = wire.DestinationOperation.REMOVE
        client.ask(wire.DestinationInfo(connection_id=client.id, destination=Queue("q"), operation_type=remove))
        client.ask(wire.RemoveSubscriptionInfo(connection_id=client.id, subscription_name="s", client_id=None))

    with closing(sqlite3.connect(file)) as sql:
        assert [sql.execute(f"SELECT * FROM {table}").fetchall() for table in ("backlogs", "entries", "frames")] == [
            []
        ] * 3


def test_backlog_of_several_pages_is_read_back_in_order_and_its_space_is_reused(service, file):
    bodies = [f"{number:1000}" for number in range(700)]
    send(service, *bodies)
    full_size = file.stat().st_size

    with service, JmsTemplate.from_url(f"vm://{service.name}") as jms:
        assert [jms.receive("q", timeout=0).body for _ in bodies] == bodies
    send(service, *bodies)

    assert file.stat().st_size < 1.1 * full_size


def test_message_of_50_mb_survives_a_restart(service):
    body = bytes(range(250)) * 200_000

    send(service, body, b"behind it")

    assert waiting(service) == [body, b"behind it"]


def test_kill_keeps_every_confirmed_send_and_whole_transactions_only(serve, service, dial):
    process, url = serve()
    confirmed = []

    def keep_sending(sender, size):
        with suppress(OSError):
            client = dial(url).log_in()
            for number in range(100_000):
                transaction = client.begin() if size > 1 else None
                client.send("q", *[f"{sender}-{number}"] * size, transaction_id=transaction)
                if transaction:
                    client.commit(transaction)
                confirmed.append(f"{sender}-{number}")

    senders = {"single": 1, "other": 1, "batch": 5}
    threads = [threading.Thread(target=keep_sending, args=each) for each in senders.items()]
    for thread in threads:
        thread.start()
    wait_until(lambda: "batch-10" in confirmed)
    process.kill()
    for thread in threads:
        thread.join(TIMEOUT)

    stored = waiting(service)
    assert set(confirmed) <= set(stored)
    assert all(stored.count(body) == senders[body.partition("-")[0]] for body in stored)


def test_deliveries_are_counted_across_crashes_but_not_those_that_went_back_unseen(serve, service, dial):
    counts = []
    for run in range(3):
        process, url = serve()
        client = dial(url).log_in()
        if run == 0:
            client.send("q", "killer")
        unseen = client.subscribe("q")
        unseen.next()
        unseen.close()
        counts.append(client.subscribe("q").next().redelivery_counter)
        process.kill()

    assert counts == [0, 0, 1]  # counting starts once there has been a crash


def test_second_service_on_a_store_is_refused(serve, service):
    serve()

    with pytest.raises(StoreError, match="BrokerService serves"):
        service.start()


def test_forked_child_neither_harms_the_store_nor_keeps_it_locked(serve, service, dial):
    process, url = serve()
    client = dial(url).log_in()
    client.send("q", "before")
    order(process, "fork-and-exit")
    dial(url).log_in().send("q", "after")
    with pytest.raises(StoreError, match="BrokerService serves"):
        service.start()
    process.write_line("fork-and-stay")
    process.expect("forked")
    parent = psutil.Process(process.pid)
    (child,) = parent.children()

    parent.kill()
    wait_until(lambda: not process.running)

    assert waiting(service) == ["before", "after"]
    assert child.is_running()


def test_full_disk_fails_the_send_and_harms_nothing(serve, service, dial):
    process, url = serve()
    client = dial(url).log_in()
    client.send("q", "consumed", "kept")
    refused = client.message("q", "x" * 500_000)
    order(process, "limit-files-to 1")

    for _ in range(2):
        with pytest.raises(BrokerError, match="cannot write to its store"):
            client.ask(refused)
    consumer, transaction = client.subscribe("q", prefetch=2), client.begin()
    consumed, kept = consumer.take(2)
    consumer.ack(consumed)
    consumer.ack(kept, transaction_id=transaction)
    with pytest.raises(JmsError, match="rolled back"):
        client.commit(transaction)

    order(process, f"limit-files-to {2**40}")
    # A retry that began under the limit would fail the send behind it. A logout is answered once that is over.
    bystander = dial(url).log_in()
    bystander.ask(wire.RemoveInfo(object_id=bystander.id))
    client.ask(refused)
    process.kill()
    assert waiting(service) == ["kept", "x" * 500_000]


def run_sql(file, script):
    with closing(sqlite3.connect(file)) as sql:
        sql.executescript(script)


def overwrite(file, start):
    data = file.read_bytes()
    file.write_bytes(data[:start] + b"\xff" * 4096 + data[start + 4096 :])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda file: overwrite(file, 0), "is damaged"),
        (lambda file: overwrite(file, 4096 * 10), "is damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:20_480]), "is damaged"),
        (lambda file: run_sql(file, "UPDATE backlogs SET definition = '{'"), "is damaged"),
        (lambda file: run_sql(file, "PRAGMA user_version = 2"), "has format 2"),
        (lambda file: run_sql(file, "PRAGMA application_id = 0"), "is not a message store"),
    ],
    ids=["header", "page", "cut short", "definition", "newer", "foreign"],
)
def test_file_that_cannot_be_trusted_is_refused_and_left_untouched(service, file, spoil, reason):
    send(service, *["x" * 1000] * 100)
    spoil(file)
    before = {each: each.read_bytes() for each in file.parent.iterdir()}

    for _ in range(2):
        with pytest.raises(StoreError, match=reason):
            service.start()

    assert {each: each.read_bytes() for each in file.parent.iterdir()} == before


def test_file_that_is_refused_after_a_crash_keeps_its_log_too(serve, service, dial, file):
    send(service, *["x" * 1000] * 100)
    process, url = serve()
    dial(url).log_in().send("q", "only in the log")
    process.kill()
    overwrite(file, 4096 * 10)
    before = {each: each.read_bytes() for each in file.parent.glob("messages.*")}

    with pytest.raises(StoreError, match="is damaged"):
        service.start()

    assert {each: each.read_bytes() for each in file.parent.glob("messages.*")} == before


def test_message_with_a_flipped_byte_is_reported_and_never_delivered(service, file, caplog):
    send(service, "pay 100", "sound")
    file.write_bytes(file.read_bytes().replace(b"pay 100", b"pay 900"))

    assert waiting(service) == ["sound"]
    assert "of queue://q is damaged" in caplog.text


def test_damage_among_the_bodies_of_a_large_file_costs_only_those_messages(service, file, caplog):
    bodies = [f"message {number:03} {'x' * 1000}" for number in range(100)]
    send(service, *bodies)
    overwrite(file, file.read_bytes().index(b"message 050") // 4096 * 4096)
    with file.open("r+b") as padded:
        padded.truncate(200_000_000)

    left = waiting(service)

    assert left == [body for body in bodies if body in left] and 95 <= len(left) < 100
    assert caplog.text.count("is damaged") == 100 - len(left)


def test_store_in_format_1_opens(service, file, dial):
    file.parent.mkdir()
    run_sql(file, Path(__file__).with_name("store_format_1.sql").read_text())
    url = service.add_connector("tcp://127.0.0.1:0")

    with service:
        client = dial(url).log_in(client_id="shop")
        orders = client.subscribe("orders", selector="region = 'eu'").take(2)
        news = client.subscribe(Topic("news"), subscription_name="daily")
        service.fast_forward(10**11)

        assert [(text_of(each), each.redelivery_counter) for each in orders] == [("urgent", 2), ("订单", 0)]
        assert (news.texts(1), client.subscribe("reminders").texts(1)) == (["headline"], ["later"])
