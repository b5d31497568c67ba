"""Turns what the scan found into things that can be called: makes the classes, and binds the parameters."""

import inspect
from collections.abc import Callable
from typing import Any

from jmsframework.application.components import BoundHook
from jmsframework.application.scan_result import naming
from jmsframework.application.scanning import Found
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.managers import ManagerStack
from jmsframework.concurrency.waiting import Wait, suspend
from jmsframework.listener.binding import Binder
from jmsframework.listener.config import ListenerConfig
from jmsframework.listener.handler import Handler
from jmsframework.messaging.context import MessagingContext
from jmsframework.messaging.conversion import with_type_ids
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import ConfigurationError
from jmsframework.scheduling.config import JobConfig
from jmsframework.scheduling.tick import bind_job


class Wiring:
    def __init__(self, binder: Binder, context: MessagingContext, loop: AppLoop, wait: Wait) -> None:
        self._binder = binder
        self._context = context
        self._loop = loop
        self._wait = wait
        self._instances: dict[type, object] = {}

    async def handler(self, config: ListenerConfig, found: Found) -> Handler:
        converter = with_type_ids(config.converter or self._context.converter, self._context.type_ids)
        with naming(f"Listener {config.id!r}"):
            function = await self._function_of(found)
            binding = self._binder.bind_handler(function, converter, batch=config.batch_size is not None)
            if binding.per_call and config.ack is AckMode.CLIENT:
                raise ConfigurationError(
                    f'With ack="client" it would acknowledge before its resource {min(binding.per_call)!r} commits, '
                    'and a failed commit would lose the message. Use ack="transacted" or "auto".'
                )
        return Handler(config, function, binding, converter)

    async def job(self, config: JobConfig, found: Found) -> Handler:
        with naming(f"Job {config.listener.id!r}"):
            function = await self._function_of(found)
            binding = bind_job(self._binder, function, config.zone)
        return Handler(config.listener, function, binding, self._context.converter)

    async def hook(self, found: Found) -> BoundHook:
        with naming(f"The hook {found.label!r}"):
            function = await self._function_of(found)
            binding = self._binder.bind_services(function)

        async def call(wait: Wait) -> None:
            async with ManagerStack(self._loop, wait) as stack:
                resources = await binding.open_resources(stack, self._loop, wait)
                result = function(**await binding.services(self._loop, wait), **resources)
                if inspect.isawaitable(result):
                    await wait(self._loop.run(lambda: result))

        async def run_hook(wait: Wait) -> None:
            if binding.per_call and inspect.iscoroutinefunction(function):
                await wait(self._loop.run(lambda: call(suspend)))  # its resources open on the thread that uses them
            else:
                await call(wait)

        return run_hook

    async def _function_of(self, found: Found) -> Callable[..., Any]:
        owner = found.owner
        if found.function is None and isinstance(owner, type):
            if owner not in self._instances:
                self._instances[owner] = await self._make(owner)
            owner = self._instances[owner]
        function: Callable[..., Any] = found.function or getattr(owner, found.name)
        return function

    async def _make(self, kind: type) -> object:
        injector = self._binder.injector
        with naming(f"The class {kind.__name__}"):
            supplier = injector and injector.for_class(kind)
        if supplier:
            return await supplier.get(self._loop, self._wait)
        with naming(f"The class {kind.__name__}, which no provider makes,"):
            binding = self._binder.bind_services(kind)
            if binding.per_call:
                raise ConfigurationError(
                    f"Its constructor would keep {min(binding.per_call)!r}, which is opened anew for each message. "
                    "Move that parameter to the handler."
                )
        return kind(**await binding.services(self._loop, self._wait))
