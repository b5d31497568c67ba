from contextlib import ExitStack, closing

import pytest

from jmsframework import BrokerLimits, BrokerService
from tests.broker.raw import RawClient


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def dial(cleanup):
    """`dial(url)` gives a `RawClient` that has not logged in."""
    return lambda url, **options: cleanup.enter_context(closing(RawClient(url, **options)))


@pytest.fixture
def client(dial, broker_url):
    return dial(broker_url).log_in()


@pytest.fixture
def limited(cleanup, name):
    """`limited(**limits)` starts a broker in memory, and gives it and its TCP URL."""

    def start(**limits):
        broker = cleanup.enter_context(BrokerService(name, persistent=False, limits=BrokerLimits(**limits)))
        return broker, broker.add_connector("tcp://127.0.0.1:0")

    return start
