"""Resolves `Provide[...]` against one application's own container, so that no wiring is needed or shared.

Imported only where a container or a marker is in use, since dependency-injector is slow to load.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache, partial
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from dependency_injector import containers, providers, resources, wiring

from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.waiting import Wait
from jmsframework.listener.resources import CallResources, nearest_resources
from jmsframework.model.errors import ConfigurationError


class Supplier:
    """Calls a provider from any worker."""

    def __init__(self, provider: providers.Provider[Any], first_call_lock: threading.RLock) -> None:
        self._provider = provider
        self._first_call_lock: threading.RLock | None = first_call_lock

    async def get(self, loop: AppLoop, wait: Wait) -> Any:
        # An async provider makes futures, which a worker thread has no loop for.
        if self._provider.is_async_mode_enabled() or (self._first_call_lock and _needs_loop(self._provider)):
            return await wait(loop.run(self._call))
        return self._call()

    def _call(self) -> Any:
        # `Singleton` is not thread-safe, so two workers must not make the first call together.
        with self._first_call_lock or nullcontext():
            value = self._provider()
        self._first_call_lock = None
        return value


class Injector:
    def __init__(self, container: Any, markers: Iterable[Any]) -> None:
        """`markers` are those of all handlers and hooks. They tell which resources must not be opened at the start."""
        self._container = container() if isinstance(container, type) else container
        if not isinstance(self._container, containers.Container):
            raise ConfigurationError(f"container must be a dependency-injector container, not {container!r}.")
        self._providers = wiring.ProvidersMap(self._container)
        self._first_call_lock = threading.RLock()
        self._filled: list[providers.Provider[Any]] = []
        closed = (self._resolve(marker) for marker in markers if is_closing(marker))
        supplier_of = cache(partial(Supplier, first_call_lock=self._first_call_lock))
        self.call_resources = CallResources(self._container, filter(None, closed), supplier_of)

    def provider_for(self, marker: Any) -> providers.Provider[Any]:
        if (provider := self._resolve(marker)) is None:
            known = ", ".join(self._container.providers)
            raise ConfigurationError(f"{marker!r} is not in the application's container, which has: {known}")
        if unset := next(_unset_dependencies(provider), None):
            raise ConfigurationError(f"{marker!r} needs {unset!r}, which nothing provides")
        if is_closing(marker) and not any(each in self.call_resources for each in nearest_resources(provider)):
            raise ConfigurationError(f"{marker!r} has nothing to close. Name a Resource, or leave Closing out")
        provider = provider.provider if type(marker).__name__ == "Provider" else provider
        self.call_resources.check(provider)
        return provider

    def supplier_of(self, provider: providers.Provider[Any]) -> Supplier:
        """For an object that may outlive a call."""
        if self.call_resources.are_needed_by(provider):
            raise ConfigurationError(
                "It would keep a resource that is opened anew for each message. Have the handler take that resource."
            )
        return Supplier(provider, self._first_call_lock)

    def for_class(self, kind: type) -> Supplier | None:
        """The container's provider of a class, if it has one."""
        makers = (providers.Factory, providers.BaseSingleton)
        for provider in self._all():
            if isinstance(provider, makers) and provider.provides is kind:
                return self.supplier_of(provider)
        return None

    def for_subclasses(self, bases: tuple[type, ...], present: Collection[type]) -> dict[str, Supplier]:
        """The named providers that declare an object of one of `bases`, by name.

        A Factory of a class in `present` is left out, since it would make a second object for the same job.
        """
        named = dict(_named_providers(self._container))
        selectors = (each for each in named.values() if isinstance(each, providers.Selector))
        choices = [choice for selector in selectors for choice in selector.providers.values()]
        return {
            name: self.supplier_of(provider)
            for name, provider in named.items()
            if provider not in choices
            and any(issubclass(kind, bases) for kind in _declared_classes(provider))
            and not (isinstance(provider, providers.Factory) and provider.provides in present)
        }

    def fill_dependencies(self, values: Mapping[type, object]) -> None:
        """Give each empty `providers.Dependency(instance_of=T)` the application's own T."""
        for provider in self._all():
            if (
                isinstance(provider, providers.Dependency)
                and not provider.is_defined
                and provider.instance_of in values
            ):
                provider.override(providers.Object(values[provider.instance_of]))
                self._filled.append(provider)

    def empty_dependencies(self) -> None:
        while self._filled:
            self._filled.pop().reset_override()

    async def open_resources(self, loop: AppLoop, wait: Wait) -> None:
        def open_all() -> Any:
            opening = [each for resource in self._shared_resources() if asyncio.isfuture(each := resource.init())]
            return asyncio.gather(*opening) if opening else None

        for resource in self._shared_resources():
            self.call_resources.check(resource)
        await self._on_resources(open_all, loop, wait)

    async def close_resources(self, loop: AppLoop, wait: Wait) -> None:
        await self._on_resources(self._container.shutdown_resources, loop, wait)

    async def _on_resources(self, action: Callable[[], Any], loop: AppLoop, wait: Wait) -> None:
        if any(map(_needs_loop, self._shared_resources())):
            await wait(loop.run(action))
        else:
            action()

    def _shared_resources(self) -> list[providers.Resource[Any]]:
        return [
            each for each in self._all() if isinstance(each, providers.Resource) and each not in self.call_resources
        ]

    def _resolve(self, marker: Any) -> providers.Provider[Any] | None:
        if is_closing(marker) and hasattr(type(marker.provider), "__IS_MARKER__"):
            marker = marker.provider
        provider = self._providers.resolve_provider(marker.provider, marker.modifier)
        return provider if isinstance(provider, providers.Provider) else None

    def _all(self) -> Iterator[providers.Provider[Any]]:
        yield from self._container.traverse()


def is_closing(marker: object) -> bool:
    return type(marker).__name__ == "Closing"


def _named_providers(container: Any, prefix: str = "") -> Iterator[tuple[str, providers.Provider[Any]]]:
    for name, provider in container.providers.items():
        if isinstance(provider, providers.Container | providers.DependenciesContainer):
            yield from _named_providers(provider, f"{prefix}{name}.")
        else:
            yield prefix + name, provider


def _declared_classes(provider: Any) -> list[type]:
    """What a provider may give, as far as that can be told without calling it."""
    if provider.last_overriding is not None:
        return _declared_classes(provider.last_overriding)
    if isinstance(provider, providers.Selector):
        return [kind for choice in provider.providers.values() for kind in _declared_classes(choice)]
    if isinstance(provider, providers.Dependency):
        return _declared_classes(provider.default) if provider.default else []
    if isinstance(provider, providers.Object):
        return [type(provider.provides)]
    if not isinstance(provider, providers.Factory | providers.BaseSingleton | providers.Resource | providers.Callable):
        return []
    made: Any = provider.provides
    if inspect.isroutine(made):
        try:
            made = get_type_hints(made).get("return")
        except (NameError, TypeError):  # an annotation that only a type checker can read
            return []
    # A resource's generator is an Iterator[T], and an optional object a T | None.
    is_wrapped = isinstance(provider, providers.Resource) or get_origin(made) in (Union, UnionType)
    return [kind for kind in (made, *(get_args(made) if is_wrapped else ())) if isinstance(kind, type)]


def _unset_dependencies(provider: object) -> Iterator[providers.Dependency[Any]]:
    """Only those that every call needs: `traverse` also yields what an override or a Selector passes by."""
    if isinstance(provider, providers.Provider) and provider.last_overriding is not None:
        yield from _unset_dependencies(provider.last_overriding)
    elif isinstance(provider, providers.Dependency) and not provider.is_defined:
        yield provider
    elif isinstance(provider, providers.Factory | providers.BaseSingleton | providers.Callable):
        for argument in (*provider.args, *provider.kwargs.values()):
            yield from _unset_dependencies(argument)


def _needs_loop(provider: providers.Provider[Any]) -> bool:
    return any(_is_async(each) for each in (provider, *provider.traverse()))


def _is_async(provider: providers.Provider[Any]) -> bool:
    made_by = getattr(provider, "provides", None)
    if isinstance(made_by, type):
        is_resource = isinstance(provider, providers.Resource)
        return is_resource and (issubclass(made_by, resources.AsyncResource) or hasattr(made_by, "__aenter__"))
    if inspect.isroutine(made_by):
        made_by = inspect.unwrap(made_by)
    return inspect.iscoroutinefunction(made_by) or inspect.isasyncgenfunction(made_by)
