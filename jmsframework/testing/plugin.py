"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from jmsframework.testing.kit import JmsTestKit


@pytest.fixture
def jms(request: pytest.FixtureRequest) -> Iterator[JmsTestKit]:
    """This test's own in-memory broker. `jms.start(...)` runs an application on it."""
    for name in ("transactional_db", "db"):  # pytest-django must clean up after the last handler has finished
        if name in request.fixturenames and request.config.pluginmanager.has_plugin("django"):
            request.getfixturevalue(name)
    with JmsTestKit() as kit:
        yield kit
