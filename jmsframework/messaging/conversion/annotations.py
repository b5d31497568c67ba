"""Takes apart the annotation of a payload."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from jmsframework.model.message import Message


def is_message(target: Any) -> bool:
    """Also for a union, such as `TextMessage | BytesMessage` or `Message | None`."""
    if isinstance(target, type):
        return issubclass(target, Message)
    choices = get_args(target) if get_origin(target) in (Union, UnionType) else [target]
    return all(isinstance(each, type) and issubclass(each, Message | None) for each in choices)


def name_of(target: Any) -> str:
    return target.__name__ if isinstance(target, type) else str(target)


def members_of(target: Any) -> list[Any]:
    """The alternatives of a union, or else the one type, each without its metadata and type arguments."""
    target = _without_alias(target)
    if get_origin(target) is Annotated:
        return members_of(get_args(target)[0])
    if get_origin(target) in (Union, UnionType):
        return [member for each in get_args(target) for member in members_of(each)]
    return [get_origin(target) or target]


def narrow(target: Any, keep: Callable[[Any], bool]) -> Any:
    """The annotation with only the members to keep, of which there must be one. Its validators stay."""
    target = _without_alias(target)
    if get_origin(target) is Annotated:
        inner, *metadata = get_args(target)
        return Annotated[narrow(inner, keep), *metadata]
    if get_origin(target) in (Union, UnionType):
        return reduce(or_, [narrow(each, keep) for each in get_args(target) if any(map(keep, members_of(each)))])
    return target


def has_discriminator(target: Any) -> bool:
    """Whether a field of the payload tells pydantic which member of the union it is."""
    target = _without_alias(target)
    if get_origin(target) is Annotated:
        inner, *metadata = get_args(target)
        return any(getattr(each, "discriminator", None) for each in metadata) or has_discriminator(inner)
    return get_origin(target) in (Union, UnionType) and any(map(has_discriminator, get_args(target)))


def _without_alias(target: Any) -> Any:
    """What a `type` statement stands for."""
    return _without_alias(target.__value__) if type(target).__name__ == "TypeAliasType" else target
