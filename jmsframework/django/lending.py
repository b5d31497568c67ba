"""Lets handlers and the relay use a test's own database connection, one at a time, while the test waits.

No other connection would see the rows of a TestCase, or be rolled back with it. And SQLite in memory fails a
statement at once if another connection is writing.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, ClassVar

from django.conf import settings
from django.db import DatabaseError, connections

from jmsframework import IllegalStateError
from jmsframework.concurrency.affinity import this_thread
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import running_loop
from jmsframework.django.test_runs import is_in_own_transaction, is_in_test_transaction, is_test_run, main_connections

_PATIENCE_SECONDS = 30.0
_WARN_AFTER_SECONDS = 3.0
_RUN_FREELY = (
    "To have handlers run alongside the test, make it transactional (TransactionTestCase, or "
    "django_db(transaction=True)), on a database that is not SQLite in memory."
)

logger = get_logger("jmsframework.django")


class Lender:
    """The test's side. The test has the turn, except while it waits in a call of ours."""

    current: ClassVar["Lender | None"] = None

    def __init__(self) -> None:
        self.connections: dict[str, Any] = {each.alias: each for each in connections.all()}
        #: The databases that the test has not asked for.
        self.forbidden = {alias for alias, each in self.connections.items() if is_test_run() and _is_forbidden(each)}
        self.turn = threading.Lock()
        self.is_over = False
        self._has_turn = self.turn.acquire()
        self._thread = threading.current_thread()

    def lends(self, alias: str) -> bool:
        connection = self.connections[alias]
        return is_in_test_transaction(connection) or (connection.vendor == "sqlite" and connection.is_in_memory_db())

    @contextmanager
    def as_the_test(self) -> Iterator[None]:
        """For the test's thread, and for one on which an async test waits."""
        with ExitStack() as undo:
            undo.callback(setattr, this_thread, "around_wait", this_thread.around_wait)
            this_thread.around_wait = self._lend
            if threading.current_thread() is not self._thread:
                undo.callback(connections.close_all)
                undo.enter_context(_replacing({at: each for at, each in self.connections.items() if self.lends(at)}))
            yield

    @contextmanager
    def _lend(self) -> Iterator[None]:
        lent = [each for alias, each in self.connections.items() if self.lends(alias)]
        # Inside an atomic block of its own, the test has rows that nobody may see yet.
        if not self._has_turn or any(is_in_own_transaction(each) or each.needs_rollback for each in lent):
            yield
            return
        self._has_turn = False
        self.turn.release()
        try:
            yield
        finally:
            self._has_turn = self.turn.acquire(timeout=_PATIENCE_SECONDS)
        if not self._has_turn:
            raise IllegalStateError(
                f"A handler has kept the test's database connection for {_PATIENCE_SECONDS:g}s. {_RUN_FREELY}"
            )


@contextmanager
def lending() -> Iterator[Lender | None]:
    """For the test kit. On an event loop, Django does not show the test's connections."""
    if not settings.configured or running_loop() is not None:
        yield None
        return
    if Lender.current is not None:  # a kit within a kit
        yield Lender.current
        return
    lender = Lender.current = Lender()
    for each in lender.connections.values():
        each.inc_thread_sharing()
    try:
        with lender.as_the_test():
            yield lender
    finally:
        Lender.current, lender.is_over = None, True
        for each in lender.connections.values():
            each.dec_thread_sharing()


class Loan:
    """The side of one handler call, or one step of the relay. It takes the turn at its first use of the database.

    Outside tests it does nothing.
    """

    def __init__(self, *, is_patient: bool = True) -> None:
        lender = self._lender = Lender.current
        self._is_patient = is_patient
        if lender:
            self._lent = {alias: each for alias, each in lender.connections.items() if lender.lends(alias)}
        else:
            self._lent = {at: each for at, each in list(main_connections.items()) if is_in_test_transaction(each)}
        self.is_needed = bool(self._lent)
        self._undo: ExitStack | None = None

    def installed(self) -> AbstractContextManager[None]:
        """For each thread that works on the call."""
        return _replacing({alias: _OnFirstUse(self, each) for alias, each in self._lent.items()})

    def take_turn(self) -> None:
        if self._undo is not None:
            return
        if (lender := self._lender) is None:
            raise IllegalStateError(
                "This test runs in a transaction, so a handler's connection would not see its rows, and would leave "
                "its own behind. Use the fixture `jms`, or call self.enterContext(JmsTestKit()) in setUp. "
                + _RUN_FREELY
            )
        self._wait_for_turn(lender)
        undo = self._undo = ExitStack()
        undo.callback(lender.turn.release)
        for alias, each in self._lent.items():
            if each.in_atomic_block and alias not in lender.forbidden:
                undo.callback(_end_savepoint, each, each.savepoint())

    def end(self) -> None:
        if self._undo is not None:
            self._undo.close()

    def _wait_for_turn(self, lender: Lender) -> None:
        began, has_warned = time.monotonic(), False
        while not lender.turn.acquire(timeout=0.1):
            waited = time.monotonic() - began
            if lender.is_over or (waited > _PATIENCE_SECONDS and not self._is_patient):
                raise IllegalStateError("The test has not lent its database connection.")
            if waited > _WARN_AFTER_SECONDS and self._is_patient and not has_warned:
                has_warned = True
                logger.warning(
                    "A handler waits for the test's database connection, which it gets during jms.wait_until_idle(), "
                    "outside any atomic block. %s",
                    _RUN_FREELY,
                )


class _OnFirstUse:
    """Stands in for the test's connection, so that a handler which needs no database never waits for it."""

    def __init__(self, loan: Loan, connection: object) -> None:
        vars(self).update(_loan=loan, _connection=connection)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._borrow(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._borrow(), name, value)

    def _borrow(self) -> object:
        vars(self)["_loan"].take_turn()
        return vars(self)["_connection"]


@contextmanager
def _replacing(replacements: dict[str, Any]) -> Iterator[None]:
    """Gives this thread other connections."""
    own = {each.alias: each for each in connections.all(initialized_only=True)} if replacements else {}
    for alias, each in replacements.items():
        connections[alias] = each
    try:
        yield
    finally:
        for alias in replacements:
            if alias in own:
                connections[alias] = own[alias]
            else:
                del connections[alias]


def _end_savepoint(connection: Any, savepoint: str) -> None:
    """A handler's failed statement must not break the transaction of the test."""
    if not connection.needs_rollback:
        with suppress(DatabaseError):
            connection.savepoint_commit(savepoint)
            return
    connection.set_rollback(False)
    connection.savepoint_rollback(savepoint)


def _is_forbidden(connection: Any) -> bool:
    try:
        connection.cursor().close()
    except (AssertionError, RuntimeError):  # Django's refusal, and pytest-django's
        return True
    return False
