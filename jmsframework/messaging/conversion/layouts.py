"""What the writer needs to know about a model or a dataclass, found once for each class."""

import dataclasses
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import SchemaSerializer

from jmsframework.messaging.conversion.core_schemas import (
    RECORDS,
    Node,
    Schema,
    fields_of,
    has_own_bytes_format,
    has_own_serializer,
)
from jmsframework.messaging.conversion.naming import camel_case

# What a field can hold that pydantic may write wrongly. The last three can hold anything.
_DOUBTFUL = {"float", "bytes", "timedelta", "any", "is-instance", "function-plain"}
_ROOT = "root"


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    #: The key that pydantic writes, and the one for Java. An alias is both.
    key: str
    camel_key: str
    #: Whether the user chose how it is written, or whether it is.
    has_own_form: bool = False
    is_excluded: bool = False
    is_computed: bool = False


@dataclass(frozen=True, slots=True)
class Layout:
    fields: tuple[Field, ...]
    #: None for a plain dataclass, whose values need not be of the declared types.
    serializer: SchemaSerializer | None = None
    is_root: bool = False
    has_own_form: bool = False
    has_own_bytes_format: bool = False
    writes_nan_as_text: bool = False
    #: The attributes that can hold a doubtful value, and those of them where it need not be a float.
    doubtful: tuple[str, ...] = ()
    doubtful_without_null: tuple[str, ...] = ()
    #: The classes that its fields declare, at any depth.
    nested: tuple[type, ...] = ()


@lru_cache(maxsize=1024)
def layout_of(kind: type) -> Layout | None:
    """None for all but models and dataclasses."""
    is_model = issubclass(kind, BaseModel)
    if not is_model and not dataclasses.is_dataclass(kind):
        return None
    if is_model or is_pydantic_dataclass(kind):
        return _from_schema(kind)
    names = tuple(each.name for each in dataclasses.fields(kind))
    try:
        fields = _from_schema(kind).fields
    except (PydanticUserError, PydanticUndefinedAnnotation):
        fields = tuple(Field(name, name, camel_case(name)) for name in names)
    return Layout(tuple(each for each in fields if each.name in names), doubtful=names, doubtful_without_null=names)


def _from_schema(kind: type) -> Layout:
    adapter: TypeAdapter[Any] = TypeAdapter(kind)
    adapter.rebuild(raise_errors=True)
    schema = Schema(adapter.core_schema)
    path = [schema.root]
    while path[-1]["type"] not in RECORDS and not path[-1].get("root_model") and schema.children(path[-1]):
        path.append(schema.children(path[-1])[0])
    record = path[-1]
    config: Node = next((each["config"] for each in path if "config" in each), {})
    declared = fields_of(record) if record["type"] in RECORDS else {_ROOT: record} if "schema" in record else {}
    computed = {
        each["property_name"]: {"schema": each["return_schema"], "serialization_alias": each.get("alias")}
        for each in record.get("computed_fields", ())
    }
    fields = declared | computed
    kinds = {name: schema.kinds(field["schema"]) & _DOUBTFUL for name, field in fields.items()}
    for name, field in fields.items():
        if any(
            each.get("extra_behavior", each.get("config", {}).get("extra_fields_behavior")) == "allow"
            for each in schema.nodes(field["schema"])
        ):
            kinds[name].add("any")
    if issubclass(kind, BaseModel) and config.get("extra_fields_behavior") == "allow":
        kinds["model_extra"] = {"any"}
    return Layout(
        fields=tuple(_field(schema, name, field, name in computed) for name, field in fields.items()),
        serializer=adapter.serializer,
        is_root=bool(record.get("root_model")),
        has_own_form=any(map(has_own_serializer, path)),
        has_own_bytes_format=has_own_bytes_format(config),
        writes_nan_as_text=config.get("ser_json_inf_nan") == "strings",
        doubtful=tuple(name for name in kinds if kinds[name]),
        doubtful_without_null=tuple(name for name in kinds if kinds[name] - {"float"}),
        nested=tuple(
            {
                node["cls"]
                for field in fields.values()
                for node in schema.nodes(field["schema"])
                if node["type"] in ("model", "dataclass")
            }
        ),
    )


def _field(schema: Schema, name: str, field: Node, is_computed: bool) -> Field:
    alias = field.get("serialization_alias")
    return Field(
        name,
        key=alias or name,
        camel_key=alias or camel_case(name),
        has_own_form=any(map(has_own_serializer, schema.nodes(field["schema"], stop_at=("model", "dataclass")))),
        is_excluded=bool(
            field.get("serialization_exclude") or field.get("serialization_exclude_if") or field.get("init_only")
        ),
        is_computed=is_computed,
    )
