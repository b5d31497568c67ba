"""Marks functions and methods that run when the application starts or stops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from jmsframework.listener.declaration import add_mark

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Hook:
    phase: Literal["startup", "shutdown"]
    order: int


class _HookDecorator:
    def __init__(self, phase: Literal["startup", "shutdown"], doc: str) -> None:
        self._phase = phase
        self.__doc__ = doc

    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, /, *, order: int = 0) -> Callable[[F], F]: ...
    def __call__(self, function: F | None = None, /, *, order: int = 0) -> F | Callable[[F], F]:
        def mark(function: F) -> F:
            return add_mark(function, Hook(self._phase, order))

        return mark if function is None else mark(function)


on_startup = _HookDecorator(
    "startup",
    "Run a function after resources are open and queues declared, before any listener starts. "
    "The lowest `order` goes first.",
)
on_shutdown = _HookDecorator(
    "shutdown",
    "Run a function after the listeners have drained, while the templates still work. The lowest `order` goes last.",
)
