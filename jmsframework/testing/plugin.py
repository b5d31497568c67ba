"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from jmsframework.testing.kit import JmsTestKit


@pytest.fixture
def jms() -> Iterator[JmsTestKit]:
    """This test's own in-memory broker. `jms.start(...)` runs an application on it."""
    with JmsTestKit() as kit:
        yield kit
