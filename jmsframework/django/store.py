"""Gives the outbox's relay a connection to one of Django's databases."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from django.db import Error, connections

from jmsframework.django.lending import Loan
from jmsframework.django.tables import DjangoOutboxTable
from jmsframework.django.test_runs import is_test_run
from jmsframework.outbox.store import OutboxTable

T = TypeVar("T")


class DjangoOutboxStore:
    """Django has a connection for each thread, so the relay has one thread, and keeps its connection while it works.

    It commits each statement. A transaction around a poll would take SQLite's write lock in IMMEDIATE mode.
    """

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._thread: ThreadPoolExecutor | None = None

    async def run(self, work: Callable[[OutboxTable], T]) -> T:
        self._thread = self._thread or ThreadPoolExecutor(1, "jms-outbox")
        return await asyncio.wrap_future(self._thread.submit(self._run_on_own_thread, work))

    def run_blocking(self, work: Callable[[OutboxTable], T]) -> T:
        """On the caller's connection, like any other query of the caller's."""
        return work(DjangoOutboxTable(self._alias))

    def run_in_background(self, work: Callable[[OutboxTable], T]) -> T:
        try:
            return self.run_blocking(work)
        finally:
            self._close()

    @property
    def allows_background(self) -> bool:
        return not is_test_run()

    def prepare_for_relay(self) -> None:
        """Each of Django's databases can give it a connection."""

    async def release(self) -> None:
        if thread := self._thread:
            self._thread = None
            thread.submit(self._close)
            thread.shutdown(wait=False)

    async def lacks_table(self) -> bool:
        """False if the database cannot be asked."""
        return await self.run(lambda _: self._lacks_table())

    def _lacks_table(self) -> bool:
        with suppress(Error):
            return "jms_outbox" not in connections[self._alias].introspection.table_names()
        return False

    def _run_on_own_thread(self, work: Callable[[OutboxTable], T]) -> T:
        loan = Loan(is_patient=False)
        try:
            with loan.installed():
                if not connections.settings[self._alias]["AUTOCOMMIT"] and not loan.is_needed:
                    connections[self._alias].set_autocommit(True)
                return self.run_blocking(work)
        except Error as error:
            if not loan.is_needed and connections[self._alias].connection and self._lacks_table():
                error.add_note(f"Run: python manage.py migrate --database {self._alias}")
            self._close()
            raise
        finally:
            loan.end()

    def _close(self) -> None:
        with suppress(Error):
            connections.close_all()
