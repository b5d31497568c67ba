from contextlib import ExitStack

import pytest

from jmsframework import ConnectionFactory, Queue, Topic


@pytest.fixture
def connect(broker_url):
    """`connect(*url_options)` gives a started connection that redelivers at once, until the test ends."""
    with ExitStack() as stack:

        def connect(*options, url=broker_url, start=True, client_id=None):
            query = "&".join(["jms.redeliveryPolicy.initialRedeliveryDelay=0", *options])
            factory = ConnectionFactory(f"{url}?{query}")
            connection = stack.enter_context(factory.create_connection(client_id=client_id))
            if start:
                connection.start()
            return connection

        yield connect


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture
def session(connection):
    return connection.create_session()


@pytest.fixture
def queue(name):
    return Queue(name)


@pytest.fixture
def topic(name):
    return Topic(name)
