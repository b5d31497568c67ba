"""Runs users' context managers, plain or async, around a call that is made on a thread or in a task."""

import contextvars
import inspect
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import Future, first_of
from jmsframework.concurrency.waiting import Wait, block, suspend
from jmsframework.model.errors import IllegalStateError

_UNSET = object()


class ManagerStack(AsyncExitStack):
    """Each manager sees the block's exception, and none can swallow it: failed work must never look done."""

    def __init__(self, loop: AppLoop, wait: Wait) -> None:
        super().__init__()
        self._loop = loop
        self._is_on_thread = wait is block

    async def enter(self, manager: Any) -> Any:
        if not hasattr(manager, "__aenter__") or (self._is_on_thread and hasattr(manager, "__enter__")):
            return self._enter_plain(manager)
        if self._is_on_thread:
            return self._enter_plain(_OnLoop(manager, self._loop))

        async def leave(*failure: Any) -> None:
            await manager.__aexit__(*failure)

        value = await manager.__aenter__()
        self.push_async_exit(leave)
        return value

    async def settle(self, value: Any) -> Any:
        """The value itself or, if it is a coroutine, its result."""
        if not inspect.iscoroutine(value):
            return value
        return await (block(self._loop.run(lambda: value)) if self._is_on_thread else value)

    def _enter_plain(self, manager: Any) -> Any:
        def leave(*failure: Any) -> None:
            manager.__exit__(*failure)

        value = manager.__enter__()
        self.push(leave)
        return value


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
