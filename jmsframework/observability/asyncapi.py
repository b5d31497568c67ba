"""An AsyncAPI 3 document from the signatures of an application's listeners."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.json_schema import JsonSchemaMode

from jmsframework import Destination, JmsApplication
from jmsframework.application.scan_result import naming
from jmsframework.application.scanning import Found
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.listener.binding import MessagePart, message_parts, result_type
from jmsframework.listener.config import ListenerConfig
from jmsframework.listener.headers import is_standard_header
from jmsframework.messaging.conversion import (
    JsonMessageConverter,
    MessageConverter,
    TypeIds,
    is_message,
    type_ids_of,
    with_type_ids,
)
from jmsframework.messaging.conversion.naming import PropertyNaming
from jmsframework.observability.schemas import Schemas

Json = dict[str, Any]


def asyncapi_document(app: JmsApplication, *, title: str | None = None, version: str = "1.0.0") -> Json:
    """What the listeners receive and return. It connects to nothing, starts no resource and holds no login."""
    document = _Document(app.injectables, app.template.context.converter)
    scanned = app.scan()
    for config, found in scanned.listeners:
        if config.id in scanned.jobs:  # its queue is no part of the application's interface
            continue
        with naming(f"Listener {config.id!r}"):
            document.add_listener(config, _function_of(found))
    document.describe_shared_queues()
    servers: Json = {}
    for broker, template in app.templates.items():
        references = []
        for each in template.context.options.url.endpoints:
            key = _free_key("broker" if broker == DEFAULT_BROKER else broker, servers)
            references.append({"$ref": f"#/servers/{key}"})
            servers[key] = {
                "host": each.address,
                "protocol": "stomp" if each.is_stomp else "jms",
                "description": f"Reached with {each.scheme}://",
            }
        if len(app.templates) > 1:
            document.place_channels(broker, references)
    return {
        "asyncapi": "3.0.0",
        "info": {"title": title or app.settings.spring.application.name or "Application", "version": version},
        "servers": servers,
        "channels": document.channels,
        "operations": document.operations,
        "components": {"schemas": document.finish_schemas()},
    }


class _Document:
    def __init__(self, service_types: Collection[type], converter: MessageConverter) -> None:
        self.channels: Json = {}
        self.operations: Json = {}
        self._converter = converter
        self._type_ids = type_ids_of(converter)
        self._schemas = {_naming_of(converter): Schemas(_naming_of(converter))}
        #: The listeners of each queue and selector, by their operation's key, with their classes and their message.
        self._rivals = defaultdict[object, dict[str, tuple[tuple[type, ...], Json]]](dict)
        self._service_types = service_types
        self._channel_keys: dict[tuple[str, Destination | None], str] = {}

    def add_listener(self, config: ListenerConfig, function: Callable[..., Any]) -> None:
        is_batch = config.batch_size is not None
        parts = list(message_parts(function, batch=is_batch, service_types=self._service_types))
        payload = next((part.target for part in parts if part.header is None and not is_message(part.target)), Any)
        converter = with_type_ids(config.converter or self._converter, self._type_ids)
        received = self._message(payload, "validation", converter) | self._headers(parts)
        details = {
            "description": inspect.getdoc(function),
            "x-selector": config.selector,
            "x-durable-subscription": config.subscription,
        }
        key = _free_key(config.id, self.operations)
        operation = self.operations[key] = {
            "action": "receive",
            **self._place(config.broker, config.destination, key, received),
            **{name: value for name, value in details.items() if value},
        }
        if not config.destination.is_topic:
            self._rivals[config.broker, config.destination, config.selector][key] = (
                TypeIds.classes_in(payload),
                received,
            )

        result = _without_none(result_type(function))
        if result is NoneType:
            return
        if config.send_to is not None:
            sent = self._place(
                config.broker, config.send_to, f"{key}.result", self._message(result, "serialization", converter)
            )
            self.operations[_free_key(f"{key}.result", self.operations)] = {"action": "send", **sent}
        elif result is not Any and not is_batch:
            reply = self._place(config.broker, None, f"{key}.reply", self._message(result, "serialization", converter))
            operation["reply"] = {"address": {"location": "$message.header#/JMSReplyTo"}, **reply}

    def describe_shared_queues(self) -> None:
        """Name the listeners that take from one queue, and the type ids that pick among them."""
        for rivals in self._rivals.values():
            is_routed = len({frozenset(classes) for classes, _ in rivals.values()}) > 1
            for key, (classes, message) in rivals.items():
                if others := [each for each in rivals if each != key]:
                    self.operations[key]["x-shares-queue-with"] = others
                if is_routed and classes and self._type_ids is not None:
                    name, ids = self._type_ids.property_name, dict.fromkeys(map(self._type_ids.id_for, classes))
                    headers = message.setdefault("headers", {"type": "object", "properties": {}, "required": []})
                    headers["properties"][name] = {"type": "string", "enum": list(ids)}
                    headers["required"] = list(dict.fromkeys([*headers["required"], name]))

    def place_channels(self, broker: str, servers: list[dict[str, str]]) -> None:
        """A channel that names no servers would be on all of them."""
        for (its_broker, _), key in self._channel_keys.items():
            if its_broker == broker:
                self.channels[key]["servers"] = servers

    def finish_schemas(self) -> Json:
        return {name: schema for each in self._schemas.values() for name, schema in each.finish().items()}

    def _schemas_for(self, converter: MessageConverter) -> Schemas:
        spelling = _naming_of(converter)
        return self._schemas.setdefault(spelling, Schemas(spelling, f"-{spelling or 'as-declared'}"))

    def _place(self, broker: str, destination: Destination | None, name: str, message: Json) -> Json:
        """Put a message in its channel, and give the references to both. None is wherever a requester asks."""
        if destination is not None:
            destination = type(destination)(destination.name.partition("?")[0])
        if (broker, destination) not in self._channel_keys:
            key = self._channel_keys[broker, destination] = _free_key(
                destination.name if destination else "replies", self.channels
            )
            self.channels[key] = {"address": destination and destination.name, "messages": {}}
            if destination is not None:
                self.channels[key]["x-destination-type"] = destination.scheme
        key = self._channel_keys[broker, destination]
        messages = self.channels[key]["messages"]
        name = _free_key(name, messages)
        messages[name] = message
        return {"channel": {"$ref": f"#/channels/{key}"}, "messages": [{"$ref": f"#/channels/{key}/messages/{name}"}]}

    def _message(self, target: Any, mode: JsonSchemaMode, converter: MessageConverter) -> Json:
        bare = _without_none(get_args(target)[0] if get_origin(target) is Annotated else target)
        if bare is Any or is_message(bare):
            return {"payload": {}}
        if not isinstance(converter, JsonMessageConverter):  # only its author knows the format
            return {"payload": self._schemas_for(converter).of(target, mode)}
        if bare is bytes:
            return {"contentType": "application/octet-stream", "payload": {"type": "string", "format": "binary"}}
        is_text = bare is str and not (converter.type_ids is not None and mode == "serialization")
        content_type = "text/plain" if is_text else "application/json"
        return {"contentType": content_type, "payload": self._schemas_for(converter).of(target, mode)}

    def _headers(self, parts: list[MessagePart]) -> Json:
        """The properties that the handler asks for. JMS's own headers are on every message."""
        named = {part.header.name or part.parameter.name: part for part in parts if part.header is not None}
        named = {name: part for name, part in named.items() if not is_standard_header(name)}
        if not named:
            return {}
        required = [
            name
            for name, part in named.items()
            if part.parameter.default is inspect.Parameter.empty and not _allows_none(part.target)
        ]
        schemas = self._schemas_for(self._converter)
        properties = {name: schemas.of(part.target, "validation") for name, part in named.items()}
        return {"headers": {"type": "object", "properties": properties, "required": required}}


def _naming_of(converter: MessageConverter) -> PropertyNaming | None:
    return converter.property_naming if isinstance(converter, JsonMessageConverter) else None


def _function_of(found: Found) -> Any:
    if found.function is not None or not isinstance(found.owner, type):
        return found.function or getattr(found.owner, found.name)
    # Bound to a stand-in, since making the class would start the services that it needs.
    return inspect.getattr_static(found.owner, found.name).__get__(object(), found.owner)


def _alternatives(target: Any) -> tuple[Any, ...]:
    return get_args(target) if get_origin(target) in (Union, UnionType) else (target,)


def _allows_none(target: Any) -> bool:
    return NoneType in _alternatives(get_args(target)[0] if get_origin(target) is Annotated else target)


def _without_none(target: Any) -> Any:
    return reduce(or_, [each for each in _alternatives(target) if each is not NoneType] or [NoneType])


def _free_key(name: str, taken: Collection[str]) -> str:
    """A name that needs no escaping in a reference."""
    key = stem = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    number = 1
    while key in taken:
        number += 1
        key = f"{stem}-{number}"
    return key
