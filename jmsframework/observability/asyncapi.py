"""An AsyncAPI 3 document from the signatures of an application's listeners."""

import inspect
import re
from collections.abc import Callable, Collection
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.json_schema import JsonSchemaMode

from jmsframework import Destination, JmsApplication
from jmsframework.application.scan_result import naming
from jmsframework.application.scanning import Found
from jmsframework.listener.binding import MessagePart, message_parts, result_type
from jmsframework.listener.config import ListenerConfig
from jmsframework.listener.headers import is_standard_header
from jmsframework.messaging.conversion import JsonMessageConverter, MessageConverter, is_message
from jmsframework.observability.schemas import Schemas

Json = dict[str, Any]


def asyncapi_document(app: JmsApplication, *, title: str | None = None, version: str = "1.0.0") -> Json:
    """What the listeners receive and return. It connects to nothing, starts no resource and holds no login."""
    document = _Document(app.injectables, app.template.context.converter)
    for config, found in app.scan().listeners:
        with naming(f"Listener {config.id!r}"):
            document.add_listener(config, _function_of(found))
    servers: Json = {}
    for each in app.template.context.options.url.endpoints:
        servers[_free_key("broker", servers)] = {
            "host": each.address,
            "protocol": "stomp" if each.is_stomp else "jms",
            "description": f"Reached with {each.scheme}://",
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": title or app.settings.spring.application.name or "Application", "version": version},
        "servers": servers,
        "channels": document.channels,
        "operations": document.operations,
        "components": {"schemas": document.schemas.finish()},
    }


class _Document:
    def __init__(self, service_types: Collection[type], converter: MessageConverter) -> None:
        self.channels: Json = {}
        self.operations: Json = {}
        json = converter if isinstance(converter, JsonMessageConverter) else JsonMessageConverter()
        self.schemas = Schemas(json.property_naming)
        self._sends_text_as_json = json.type_ids is not None
        self._service_types = service_types
        self._channel_keys: dict[Destination | None, str] = {}

    def add_listener(self, config: ListenerConfig, function: Callable[..., Any]) -> None:
        is_batch = config.batch_size is not None
        parts = list(message_parts(function, batch=is_batch, service_types=self._service_types))
        payload = next((part.target for part in parts if part.header is None and not is_message(part.target)), Any)
        received = self._message(payload, "validation") | self._headers(parts)
        details = {
            "description": inspect.getdoc(function),
            "x-selector": config.selector,
            "x-durable-subscription": config.subscription,
        }
        key = _free_key(config.id, self.operations)
        operation = self.operations[key] = {
            "action": "receive",
            **self._place(config.destination, key, received),
            **{name: value for name, value in details.items() if value},
        }

        result = _without_none(result_type(function))
        if result is NoneType:
            return
        if config.send_to is not None:
            sent = self._place(config.send_to, f"{key}.result", self._message(result, "serialization"))
            self.operations[_free_key(f"{key}.result", self.operations)] = {"action": "send", **sent}
        elif result is not Any and not is_batch:
            reply = self._place(None, f"{key}.reply", self._message(result, "serialization"))
            operation["reply"] = {"address": {"location": "$message.header#/JMSReplyTo"}, **reply}

    def _place(self, destination: Destination | None, name: str, message: Json) -> Json:
        """Put a message in its channel, and give the references to both. None is wherever a requester asks."""
        if destination is not None:
            destination = type(destination)(destination.name.partition("?")[0])
        if destination not in self._channel_keys:
            key = self._channel_keys[destination] = _free_key(
                destination.name if destination else "replies", self.channels
            )
            self.channels[key] = {"address": destination and destination.name, "messages": {}}
            if destination is not None:
                self.channels[key]["x-destination-type"] = destination.scheme
        key = self._channel_keys[destination]
        messages = self.channels[key]["messages"]
        name = _free_key(name, messages)
        messages[name] = message
        return {"channel": {"$ref": f"#/channels/{key}"}, "messages": [{"$ref": f"#/channels/{key}/messages/{name}"}]}

    def _message(self, target: Any, mode: JsonSchemaMode) -> Json:
        bare = _without_none(get_args(target)[0] if get_origin(target) is Annotated else target)
        if bare is Any or is_message(bare):
            return {"payload": {}}
        if bare is bytes:
            return {"contentType": "application/octet-stream", "payload": {"type": "string", "format": "binary"}}
        is_text = bare is str and not (self._sends_text_as_json and mode == "serialization")
        content_type = "text/plain" if is_text else "application/json"
        return {"contentType": content_type, "payload": self.schemas.of(target, mode)}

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
        properties = {name: self.schemas.of(part.target, "validation") for name, part in named.items()}
        return {"headers": {"type": "object", "properties": properties, "required": required}}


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
