"""Tells whether Django's tests are running, and what they have done to a connection.

Django has no public sign of either. `mail.outbox` will not do: the locmem backend sets it on a live site too.
"""

import os
import sys
import threading
from typing import Any

from django.conf import settings

IN_MEMORY_URL = "vm://django-tests?broker.persistent=false"

#: By alias. Tests run on the main thread, whose connections other threads have no other way to find.
main_connections: dict[str, Any] = {}


def is_test_run() -> bool:
    if "PYTEST_VERSION" in os.environ and "pytest_django" in sys.modules:  # from before tests are collected
        return True
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def test_broker_url() -> str:
    """Where a test's connections go while it has no test kit."""
    return getattr(settings, "JMS_TEST_BROKER_URL", None) or IN_MEMORY_URL


def note_connection(connection: Any, **_: object) -> None:
    if threading.current_thread() is threading.main_thread() and is_test_run():
        main_connections.setdefault(connection.alias, connection)


def is_in_test_transaction(connection: Any) -> bool:
    """The one that TestCase rolls back, and whose rows no other connection sees."""
    return any(map(_is_test_block, list(connection.atomic_blocks)))


def is_in_own_transaction(connection: Any) -> bool:
    return not all(map(_is_test_block, list(connection.atomic_blocks)))


def _is_test_block(block: object) -> bool:
    return getattr(block, "_from_testcase", False)
