"""The pytest plugin. It stands outside `jmsframework`, so that a test run without the fixture imports none of that."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jmsframework.testing import JmsTestKit


@pytest.fixture
def jms() -> Iterator["JmsTestKit"]:
    """This test's own in-memory broker. `jms.start(...)` runs an application on it."""
    from jmsframework.testing import JmsTestKit

    with JmsTestKit() as kit:
        yield kit
