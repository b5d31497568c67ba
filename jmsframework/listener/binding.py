"""Works out, at start-up, where each parameter of a handler, hook or constructor gets its value."""

import inspect
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

from pydantic import PydanticUndefinedAnnotation, PydanticUserError

from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.managers import ManagerStack
from jmsframework.concurrency.waiting import Wait
from jmsframework.listener.declaration import Header, Qualifier
from jmsframework.listener.headers import header_reader
from jmsframework.messaging.conversion import MessageConverter, is_message, name_of, payload_reader
from jmsframework.messaging.template import AsyncJmsTemplate, JmsTemplate
from jmsframework.model.errors import ConfigurationError
from jmsframework.model.message import Message

if TYPE_CHECKING:  # slow to import, and most applications have no container
    from jmsframework.listener.injection import Injector, Supplier
    from jmsframework.listener.resources import CallResources, Provider

_EMPTY = inspect.Parameter.empty


@dataclass(slots=True)
class Binding:
    #: What each message gives. A batch listener gets a list of each.
    readers: dict[str, Callable[[Message], Any]] = field(default_factory=dict)
    payload_type: Any = Message
    constants: dict[str, Any] = field(default_factory=dict)
    suppliers: dict[str, "Supplier"] = field(default_factory=dict)
    #: The parameters that need a resource which is opened for each call, and what opens those.
    per_call: dict[str, "Provider"] = field(default_factory=dict)
    call_resources: "CallResources | None" = None

    async def services(self, loop: AppLoop, wait: Wait) -> dict[str, Any]:
        return self.constants | {name: await supplier.get(loop, wait) for name, supplier in self.suppliers.items()}

    async def open_resources(self, stack: ManagerStack, loop: AppLoop, wait: Wait) -> dict[str, Any]:
        """The values of `per_call`, which last until the stack is left."""
        return await self.call_resources.open(self.per_call, stack, loop, wait) if self.call_resources else {}


@dataclass(frozen=True, slots=True)
class MessagePart:
    """A parameter that each message fills: with a header, or else with the payload or the Message itself."""

    parameter: inspect.Parameter
    #: The type that one message converts to, also for a batch listener.
    target: Any
    header: Header | None


@dataclass(frozen=True, slots=True)
class Binder:
    #: What a parameter gets by its annotation alone: the templates, the settings and the application.
    by_type: Mapping[type, object]
    injector: "Injector | None"
    #: Gives the template of a class for a broker's name.
    template_for: Callable[[Any, str], object]

    def bind_services(self, function: Callable[..., Any]) -> Binding:
        """For a job, a hook or a constructor, which has no message."""
        if _is_generator(function):
            raise ConfigurationError("It is a generator, whose body would never run. Use a Resource provider.")
        binding = Binding()
        for parameter in _parameters(function):
            with _blaming(parameter):
                if not self._bind_service(binding, parameter) and parameter.default is _EMPTY:
                    raise ConfigurationError("nothing provides it. Give it a default of Provide[...]")
        return binding

    def bind_handler(self, function: Callable[..., Any], converter: MessageConverter, *, batch: bool) -> Binding:
        if _is_generator(function):
            raise ConfigurationError("A generator cannot be a handler: its body would never run. Use return.")
        binding = Binding()
        for parameter in _parameters(function):
            with _blaming(parameter):
                self._bind_service(binding, parameter)
        for part in message_parts(function, batch=batch, service_types=self.by_type):
            parameter = part.parameter
            with _blaming(parameter):
                if part.header is None:
                    reader = payload_reader(converter, part.target)
                    if not is_message(part.target):
                        binding.payload_type = part.target
                else:
                    default = _EMPTY if parameter.default is part.header else parameter.default
                    reader = header_reader(part.header.name, parameter.name, part.target, default)
                binding.readers[parameter.name] = reader
        return binding

    def _bind_service(self, binding: Binding, parameter: inspect.Parameter) -> bool:
        marker = _marker_of(parameter)
        qualifier = next((each for each in _extras(parameter) if isinstance(each, Qualifier)), None)
        if qualifier is not None:
            kind = _service_type(parameter, (JmsTemplate, AsyncJmsTemplate))
            if kind is None or marker is not None:
                raise ConfigurationError("a Qualifier goes only with JmsTemplate or AsyncJmsTemplate, and no Provide")
            binding.constants[parameter.name] = self.template_for(kind, qualifier.name)
        elif marker is not None:
            if self.injector is None:
                raise ConfigurationError("it uses Provide[...], but the application has no container. Pass container=")
            provider, resources = self.injector.provider_for(marker), self.injector.call_resources
            if resources.are_needed_by(provider):
                binding.per_call[parameter.name], binding.call_resources = provider, resources
            else:
                binding.suppliers[parameter.name] = self.injector.supplier_of(provider)
        elif service_type := _service_type(parameter, self.by_type):
            binding.constants[parameter.name] = self.by_type[service_type]
        else:
            return False
        return True


def message_parts(
    function: Callable[..., Any], *, batch: bool, service_types: Collection[type]
) -> Iterator[MessagePart]:
    payload = None
    for parameter in _parameters(function):
        target = Any if parameter.annotation is _EMPTY else parameter.annotation
        if _marker_of(parameter) is not None or _service_type(parameter, service_types):
            continue
        with _blaming(parameter):
            extras = (Header() if each is Header else each for each in (parameter.default, *_extras(parameter)))
            header = next((each for each in extras if isinstance(each, Header)), None)
            if header is None and not is_message(_item_type(target) if batch and _is_list(target) else target):
                if payload is not None and parameter.default is not _EMPTY:
                    continue
                if payload is not None:
                    raise ConfigurationError(
                        f"{payload!r} is the payload already. Mark this one as Annotated[T, Header()], "
                        "or give it a default of Provide[...]"
                    )
                payload = parameter.name
            if batch:
                target = _item_type(target)
        yield MessagePart(parameter, target, header)


def markers_of(function: Callable[..., Any]) -> Iterator[Any]:
    """Its `Provide` and `Closing` markers. A mistake in a parameter is left for the binding to report."""
    with suppress(ConfigurationError):
        yield from filter(None, map(_marker_of, _parameters(function)))


def result_type(function: Callable[..., Any]) -> Any:
    """`Any` where it is not annotated, or only for type checkers."""
    annotation = inspect.signature(function).return_annotation
    try:
        return Any if annotation is _EMPTY else _evaluate(annotation, inspect.unwrap(function))
    except ConfigurationError:
        return Any


@contextmanager
def _blaming(parameter: inspect.Parameter) -> Iterator[None]:
    try:
        yield
    except ConfigurationError as error:
        raise ConfigurationError(
            f"The parameter {parameter.name!r} cannot be bound: {str(error).rstrip('.')}."
        ) from None
    except (PydanticUserError, PydanticUndefinedAnnotation, TypeError):
        raise ConfigurationError(
            f"The parameter {parameter.name!r} cannot be bound: a message does not convert to "
            f"{name_of(parameter.annotation)}. Use a pydantic model, a dataclass or plain data for the payload, "
            "and a default of Provide[...] for a service."
        ) from None


def _parameters(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """With annotations that were written as strings turned into types."""
    source = inspect.unwrap(function.__init__ if isinstance(function, type) else function)  # type: ignore[misc]
    source = source.func if isinstance(source, partial) else source
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        with _blaming(parameter):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise ConfigurationError("values are passed by name, so remove the / after it")
            # The type of an injected service is never needed, and is often imported only for type checkers.
            if parameter.annotation is not _EMPTY and not _is_marker(parameter.default):
                parameter = parameter.replace(annotation=_evaluate(parameter.annotation, source))
            _refuse_lookalikes(parameter)
        yield parameter


def _evaluate(annotation: Any, source: Any) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, getattr(source, "__globals__", {}), include_extras=True)["it"]
    except (NameError, AttributeError) as error:
        raise ConfigurationError(
            f"its annotation is unknown ({error}). Define or import that at module level"
        ) from None


def _refuse_lookalikes(parameter: inspect.Parameter) -> None:
    """These ask for a value, and as plain defaults they would be passed in its place."""
    if isinstance(parameter.default, Qualifier) or Qualifier in _extras(parameter):
        raise ConfigurationError('write a Qualifier as in Annotated[JmsTemplate, Qualifier("NAME")]')
    for value in (parameter.default, *_extras(parameter)):
        home, name = type(value).__module__, type(value).__name__
        if home == "dependency_injector.providers" or (home == "fastapi.params" and name in ("Depends", "Header")):
            raise ConfigurationError(
                f"{home}.{name} gives it no value here. Use Provide[...] for a service, "
                "and jmsframework's Header for a property"
            )


def _is_generator(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, types.UnionType):
        return annotation
    others = [each for each in get_args(annotation) if each is not types.NoneType]
    return others[0] if len(others) == 1 else annotation


def _service_type(parameter: inspect.Parameter, service_types: Collection[type]) -> type | None:
    kind = _without_none(parameter.annotation)
    kind = _without_none(get_args(kind)[0]) if get_origin(kind) is Annotated else kind
    return kind if isinstance(kind, type) and kind in service_types else None


def _extras(parameter: inspect.Parameter) -> tuple[Any, ...]:
    annotation = _without_none(parameter.annotation)
    return get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()


def _marker_of(parameter: inspect.Parameter) -> Any:
    return next(filter(_is_marker, (parameter.default, *_extras(parameter))), None)


def _is_marker(value: object) -> bool:
    return getattr(type(value), "__IS_MARKER__", False) is True


def _is_list(target: Any) -> bool:
    return (get_origin(target) or target) in (list, Sequence)


def _item_type(target: Any) -> Any:
    if get_origin(target) is Annotated:
        target = get_args(target)[0]
    if target is not Any and not _is_list(target):
        raise ConfigurationError(f"with batch_size it must be a list, as in list[{name_of(target)}]")
    return next(iter(get_args(target)), Any)
