"""Looks after Django's database connections around each handler call, as Django does around a request.

This works in any process that has Django's settings, whether or not the app is installed.
"""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.conf import settings
from django.db import connections

from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import running_loop
from jmsframework.django.lending import Loan

P = ParamSpec("P")
T = TypeVar("T")

logger = get_logger("jmsframework.django")

#: Threads that have run the queries of an async handler, each with its connections. The latest is used first.
_spare_threads: list[ThreadPoolExecutor] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_threads.clear)


def begin_call() -> Callable[[], None] | None:
    """On a worker's thread or in its task. Gives what to call there once the message is done with."""
    return _Call().end if settings.configured else None


def end_thread() -> None:
    if settings.configured:
        _close_all()


def end_listener() -> None:
    with suppress(IndexError):
        while True:
            _retire(_spare_threads.pop())


class _Call(Executor):
    """It is also the executor of the call's `sync_to_async`, through which Django runs the queries of async code.

    By default those of the whole process share one thread, and so one slow query would hold up every handler.
    """

    def __init__(self) -> None:
        self._loan = Loan()
        self._is_over = False
        self._on_own_thread = None if running_loop() else self._enter_thread()
        self._borrowed: tuple[ThreadPoolExecutor, Future[ExitStack]] | None = None
        self._submitted: list[Future[Any]] = []
        # By hand, since `async with` fits no blocking worker, and would start a thread for each call.
        context = ThreadSensitiveContext()
        SyncToAsync.context_to_thread_executor[context] = self
        self._token = SyncToAsync.thread_sensitive_context.set(context)

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._is_over:  # a task that the handler started and left running
            thread = ThreadPoolExecutor(1, "jms-django")
            result = thread.submit(function, *args, **kwargs)
            _retire(thread)
            return result
        if self._borrowed is None:
            try:
                thread = _spare_threads.pop()
            except IndexError:
                thread = ThreadPoolExecutor(1, "jms-django")
            self._borrowed = thread, thread.submit(self._enter_thread)
        result = self._borrowed[0].submit(function, *args, **kwargs)
        self._submitted = [each for each in self._submitted if not each.done()] + [result]
        return result

    def end(self) -> None:
        self._is_over = True
        with suppress(ValueError):  # a task whose loop was closed ends in another context
            SyncToAsync.thread_sensitive_context.reset(self._token)
        if self._on_own_thread is not None:
            self._on_own_thread.close()
        if self._borrowed is None:
            self._loan.end()
            return
        thread, entered = self._borrowed
        with suppress(RuntimeError):  # the interpreter is shutting down
            thread.submit(lambda: entered.result().close())
            thread.submit(self._loan.end)
        if all(each.done() for each in self._submitted):
            _spare_threads.append(thread)
        else:  # the handler was cancelled in a query, which must not hold up the next message
            _retire(thread)

    def _enter_thread(self) -> ExitStack:
        _tidy()
        undo = ExitStack()
        undo.callback(_tidy)
        if self._loan.is_needed:
            undo.enter_context(self._loan.installed())
        return undo


def _tidy() -> None:
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.connection is None:
            continue
        try:
            connection.close_if_unusable_or_obsolete()
        except Exception:
            logger.warning("The connection to the database %r did not close cleanly", connection.alias, exc_info=True)
        if connection.in_atomic_block:  # a block that was never left would refuse every later query
            del connections[connection.alias]
        # Whatever CONN_HEALTH_CHECKS says: a connection that died while it was idle must not cost a message a try.
        connection.health_check_enabled = True


def _close_all() -> None:
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):
            connection.close()


def _retire(thread: ThreadPoolExecutor) -> None:
    with suppress(RuntimeError):  # the interpreter is shutting down
        thread.submit(_close_all)
    thread.shutdown(wait=False)
