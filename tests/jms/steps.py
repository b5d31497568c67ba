"""The steps that the contract tests repeat."""

from jmsframework import TextMessage
from tests.support.waiting import TIMEOUT

END = "the end"


def send(session, destination, *texts, **overrides):
    with session.create_producer(destination) as producer:
        for text in texts:
            producer.send(TextMessage(text), **overrides)


def take(consumer, count):
    messages = [consumer.receive(TIMEOUT) for _ in range(count)]
    assert None not in messages
    return messages


def bodies(messages):
    return [message.body for message in messages]


def counted(messages):
    return [(message.body, message.delivery_count) for message in messages]


def rest(connection, destination, consumer=None):
    """All that is still to come from a destination. A last message marks the end, so no time-out has to."""
    with connection.create_session() as session:
        consumer = consumer or session.create_consumer(destination)
        send(session, destination, END)
        messages = []
        while (message := take(consumer, 1)[0]).body != END:
            messages.append(message)
        return messages
