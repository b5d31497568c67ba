"""Runs users' context managers, plain or async, around a call that is made on a thread or in a task."""

import contextvars
import inspect
from contextlib import ExitStack
from typing import Any, Self

from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import Future, first_of
from jmsframework.concurrency.waiting import Wait, block, suspend
from jmsframework.model.errors import IllegalStateError

_UNSET = object()


class ManagerStack:
    """Unlike in an AsyncExitStack, no manager can swallow the block's exception: failed work must never look done."""

    def __init__(self, loop: AppLoop, wait: Wait) -> None:
        self._loop = loop
        self._is_on_thread = wait is block
        #: Each with whether it was entered as an async one.
        self._entered: list[tuple[Any, bool]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        latest = error
        for manager, is_async in reversed(self._entered):
            failure = (None, None, None) if latest is None else (type(latest), latest, latest.__traceback__)
            try:
                if is_async:
                    await manager.__aexit__(*failure)
                else:
                    manager.__exit__(*failure)
            except BaseException as raised:
                latest = raised
        if latest is not None and latest is not error:
            raise latest

    async def enter(self, manager: Any) -> Any:
        is_async = hasattr(manager, "__aenter__")
        if is_async and self._is_on_thread:
            manager, is_async = manager if hasattr(manager, "__enter__") else _OnLoop(manager, self._loop), False
        value = await manager.__aenter__() if is_async else manager.__enter__()
        self._entered.append((manager, is_async))
        return value

    async def settle(self, value: Any) -> Any:
        """The value itself or, if it is a coroutine, its result."""
        if not inspect.iscoroutine(value):
            return value
        return await (block(self._loop.run(lambda: value)) if self._is_on_thread else value)


def is_manager(value: object) -> bool:
    return hasattr(value, "__enter__") or hasattr(value, "__aenter__")


class _OnLoop:
    """An async manager as a plain one. One task enters and leaves it, as cancel scopes and context variables need."""

    def __init__(self, manager: Any, loop: AppLoop) -> None:
        self._manager = manager
        self._loop = loop
        self._entered: Future[tuple[Any, contextvars.Context]] = Future()
        self._failure: Future[BaseException | None] = Future()
        self._variables = ExitStack()

    def __enter__(self) -> Any:
        if self._loop.is_current:
            raise IllegalStateError(
                "A blocking call on the application's event loop cannot wait for an async interceptor, "
                "which needs that loop. Use AsyncJmsTemplate here."
            )
        self._left = self._loop.run(self._hold, contextvars.copy_context())
        try:
            first_of(self._entered, self._left).wait()
        except BaseException as error:  # such as Ctrl-C
            self._failure.succeed(error)
            raise
        if not self._entered.done:
            self._left.result()
        value, context = self._entered.result()
        for variable, its_value in context.items():
            if variable.get(_UNSET) is not its_value:
                self._variables.callback(variable.reset, variable.set(its_value))
        return value

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._variables.close()
        self._failure.succeed(error)
        self._left.result()

    async def _hold(self) -> None:
        async with self._manager as value:
            self._entered.succeed((value, contextvars.copy_context()))
            if (error := await suspend(self._failure)) is not None:
                raise error
