import pytest

from tests.listener.conftest import handler_kind  # noqa: F401
from tests.support.activemq import ADMIN
from tests.support.brokers import settings_at


@pytest.fixture
def no_scheduler(secured_activemq):
    """Settings for an ActiveMQ whose scheduler is off, as it ships."""
    return settings_at(secured_activemq.url, user=ADMIN.name, password=ADMIN.password)
