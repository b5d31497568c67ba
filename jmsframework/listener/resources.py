"""The container's resources of which each call of a handler or hook gets a new one.

A `Resource` provider keeps one object for all callers, and hides the caller's exception from its generator. So these
providers are never called: their functions are, with the arguments that the providers name.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from dependency_injector import providers

from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.managers import ManagerStack, is_manager
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.errors import ConfigurationError

Provider = providers.Provider[Any]

# The kinds that can pass such a resource on, since they keep nothing from one call to the next.
_MAKERS = (providers.Factory, providers.Callable, providers.BaseResource)
_CHOOSERS = (providers.Selector, providers.Dependency)


class _Supplier(Protocol):
    async def get(self, loop: AppLoop, wait: Wait) -> Any: ...


class CallResources:
    """Knows which providers these are, and opens them."""

    def __init__(
        self, container: Any, closed: Iterable[Provider], supplier_of: Callable[[Provider], _Supplier]
    ) -> None:
        """`closed` is what the `Closing` markers name."""
        named = [*closed, *container.traverse(types=[providers.ContextLocalResource])]
        self._resources = {resource for provider in named for resource in nearest_resources(provider)}
        self._supplier_of = supplier_of
        self._dependents: dict[Provider, bool] = {}

    def __contains__(self, provider: object) -> bool:
        return provider in self._resources

    def are_needed_by(self, provider: Provider) -> bool:
        if provider not in self._dependents:
            self._dependents[provider] = not self._resources.isdisjoint(_walk(provider, _sources))
        return self._dependents[provider]

    def check(self, provider: Provider) -> None:
        """Raise if a provider would keep one call's resource for the next, or cannot be given it."""
        for each in filter(self.are_needed_by, _walk(provider, _sources)):
            is_kept = isinstance(each, providers.BaseResource) and each not in self
            if each.last_overriding is None and (is_kept or not isinstance(each, _MAKERS + _CHOOSERS)):
                resource = next(source for source in _walk(each, _sources) if source in self)
                raise ConfigurationError(
                    f"{_describe(each)} needs {_describe(resource)}, which is opened anew for each message. "
                    "Only a Factory, a Callable or another such resource can take it"
                )

    async def open(
        self, wanted: Mapping[str, Provider], stack: ManagerStack, loop: AppLoop, wait: Wait
    ) -> dict[str, Any]:
        """The values for one call. Whatever needs the same resource in that call gets the same object."""
        opened: dict[Provider, Any] = {}

        async def value_of(provider: Any) -> Any:
            if not isinstance(provider, providers.Provider):
                return provider
            if not self.are_needed_by(provider):
                return await self._supplier_of(provider).get(loop, wait)
            if provider.last_overriding is not None:
                self._admit(provider)
                return await value_of(provider.last_overriding)
            if isinstance(provider, providers.Selector):
                choose: Any = provider.selector
                return await value_of(provider.providers[choose()])
            if isinstance(provider, providers.Dependency):
                return await value_of(provider.default)
            if not isinstance(provider, providers.BaseResource):
                return await make(provider)
            if provider not in opened:
                made = await make(provider)
                opened[provider] = await stack.enter(made) if is_manager(made) else made
            return opened[provider]

        async def make(provider: Any) -> Any:
            arguments = [await value_of(each) for each in provider.args]
            keywords = {name: await value_of(each) for name, each in provider.kwargs.items()}
            made = await stack.settle(provider.provides(*arguments, **keywords))
            for name, each in provider.attributes.items() if isinstance(provider, providers.Factory) else ():
                setattr(made, name, await value_of(each))
            return made

        return {name: await value_of(provider) for name, provider in wanted.items()}

    def _admit(self, overridden: Provider) -> None:
        """A test may put another resource in the place of one while the application runs."""
        if overridden in self and isinstance(overridden.last_overriding, providers.BaseResource):
            self._resources.add(overridden.last_overriding)


def nearest_resources(provider: Provider) -> Iterator[Provider]:
    """The provider itself, or those that it is made from. What these need in turn, such as an engine, stays shared."""

    def sources(each: Provider) -> Iterable[Provider]:
        if isinstance(each, providers.BaseResource):
            return [other for other in each.overridden if isinstance(other, providers.BaseResource)]
        return [] if isinstance(each, providers.BaseSingleton) else each.related

    return (each for each in _walk(provider, sources) if isinstance(each, providers.BaseResource))


def _walk(provider: Provider, sources: Callable[[Provider], Iterable[Provider]]) -> list[Provider]:
    """The provider and all that it leads to, each once: providers can form a circle."""
    found = [provider]
    for each in found:
        found += [source for source in dict.fromkeys(sources(each)) if source not in found]
    return found


def _sources(provider: Provider) -> Iterable[Provider]:
    """The providers that a call of this one may call."""
    if provider.last_overriding is not None:
        return [provider.last_overriding]
    if isinstance(provider, providers.Container | providers.DependenciesContainer):
        return []  # they give a container, and call nothing
    return provider.related


def _describe(provider: Provider) -> str:
    name = getattr(getattr(provider, "provides", None), "__qualname__", None)
    return f"the {type(provider).__name__} of {name}" if isinstance(name, str) else f"a {type(provider).__name__}"
