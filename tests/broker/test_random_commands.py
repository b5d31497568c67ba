"""Commands in no sensible order get answers or refusals, and the broker's books still balance."""

import logging
import random
import time
from contextlib import suppress

import pytest

from jmsframework import BrokerLimits, BrokerService, JmsError, Queue, TemporaryQueue, Topic
from jmsframework.wire import commands as wire
from jmsframework.wire.ids import SessionId
from tests.broker.raw import RawConsumer
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

DESTINATIONS = [
    *map(Queue, ["a", "a.b", "a.>", "a,a.b", "a,topic://t", "Consumer.A.VirtualTopic.x", "ActiveMQ.DLQ"]),
    *map(Topic, ["t", ">", "VirtualTopic.x"]),
    TemporaryQueue("ID:x:1"),
]
SELECTORS = [None, None, "n = 1", "n <> 1"]


def act(chance, client, consumers, transactions):
    pick, destination = chance.choice, chance.choice(DESTINATIONS)
    transaction = pick([None, None, *transactions[-2:]])
    dispatches = [each for each in client.inbox if isinstance(each, wire.MessageDispatch) and each.message]
    match pick(["send"] * 5 + ["ack"] * 4 + ["subscribe", "subscribe", "close", "pull", "begin", "end", "declare"]):
        case "send":
            message = client.message(
                destination,
                "x",
                properties=pick([{}, {"n": 1}, {"n": 2}, {"AMQ_SCHEDULED_DELAY": 1}]),
                transaction_id=transaction,
                persistent=pick([True, False]),
                priority=pick([-5, 4, 4, 100]),
                group_id=pick([None, None, "g", "h"]),
                group_sequence=pick([0, 0, -1]),
                expiration=pick([0, 0, 0, int(time.time() * 1000) + 2]),
            )
            client.tell(message, response_required=pick([True, False]))
        case "ack" if dispatches:
            last = pick(dispatches[-8:])
            run = [each for each in dispatches if each.consumer_id == last.consumer_id][-pick([1, 2, 3]) :]
            consumer = RawConsumer(client, last.consumer_id, last.destination)
            consumer.ack(*run, kind=pick(list(wire.AckType)), transaction_id=transaction)
        case "subscribe":
            kind = pick([{}, {}, {"browser": True}, {"exclusive": True}, {"subscription_name": "s"}, {"priority": 1}])
            consumers.append(client.subscribe(destination, pick([0, 1, 5]), selector=pick(SELECTORS), **kind))
        case "close" if consumers:
            consumers.pop(chance.randrange(len(consumers))).close()
        case "pull" if consumers:
            pick(consumers).pull(pick([-1, 0, 1]))
        case "begin":
            transactions.append(client.begin())
        case "end" if transactions:
            step = pick([wire.TransactionStep.COMMIT, wire.TransactionStep.ROLLBACK])
            client.tell(client.step(transactions.pop(), step))
        case "declare":
            operation = pick(list(wire.DestinationOperation))
            client.ask(wire.DestinationInfo(connection_id=client.id, destination=destination, operation_type=operation))
        case _:
            client.ask(wire.SessionInfo(session_id=SessionId(client.id.value, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_commands_breaks_the_broker(seed, name, tmp_path, dial, caplog):
    chance = random.Random(seed)
    limits = BrokerLimits(memory_bytes=40_000, topic_backlog_bytes=5000)
    broker = BrokerService(name, persistent=seed % 3 > 0, data_dir=tmp_path, limits=limits)
    url = broker.add_connector(f"tcp://{HOST}:{free_port()}")
    for _ in range(3):
        with broker:
            actors = [(dial(url).log_in(client_id=client_id), [], []) for client_id in "ab"]
            for _ in range(400):
                with suppress(JmsError):
                    act(chance, *chance.choice(actors))
            for client, *_ in actors:
                client.close()
            wait_until(lambda: broker.statistics().connections == 0)

            snapshot = broker.statistics()
            for each in (*snapshot.queues.values(), *snapshot.subscriptions.values()):
                assert each.consumers == 0 and each.memory_bytes <= 2048 * (each.waiting + each.in_flight)
            wait_until(lambda: not any(each.in_flight for each in broker.statistics().queues.values()))

    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []
