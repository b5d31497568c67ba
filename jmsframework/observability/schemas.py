"""Python types as AsyncAPI's schemas, which follow draft 7 of JSON Schema where pydantic follows 2020-12."""

from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from jmsframework.messaging.conversion.core_schemas import has_own_bytes_format, has_own_serializer
from jmsframework.messaging.conversion.naming import PropertyNaming, camel_case


class Schemas:
    """Gathers types and describes them together, so that each model is defined once, under a name of its own."""

    def __init__(self, naming: PropertyNaming | None, suffix: str = "") -> None:
        """The suffix goes on each definition's name, to keep it apart from the same model's in another naming."""
        self._suffix = suffix
        self._generator = _CamelCaseDraft7 if naming == "camelCase" else _Draft7
        self._wanted: list[tuple[JsonSchemaValue, JsonSchemaMode, TypeAdapter[Any]]] = []

    def of(self, target: Any, mode: JsonSchemaMode) -> JsonSchemaValue:
        """The schema, which stays empty until `finish`. For a type that only a custom converter knows, for good."""
        schema: JsonSchemaValue = {}
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(target)
            adapter.rebuild(raise_errors=True)
        except (PydanticUserError, PydanticUndefinedAnnotation):
            return schema
        self._wanted.append((schema, mode, adapter))
        return schema

    def finish(self) -> dict[str, JsonSchemaValue]:
        """Fill the schemas in, and give the definitions that they refer to."""
        found, shared = TypeAdapter.json_schemas(
            [(number, mode, adapter) for number, (_, mode, adapter) in enumerate(self._wanted)],
            ref_template="#/components/schemas/{model}" + self._suffix,
            schema_generator=self._generator,
        )
        for (number, _), schema in found.items():
            self._wanted[number][0].update(schema)
        return {name + self._suffix: schema for name, schema in shared.get("$defs", {}).items()}


class _Draft7(GenerateJsonSchema):
    _bytes_are_base64 = True

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        outer = self._bytes_are_base64
        if "config" in schema:
            self._bytes_are_base64 = not has_own_bytes_format(schema["config"])
        elif has_own_serializer(schema):
            self._bytes_are_base64 = False
        try:
            return super().generate_inner(schema)
        finally:
            self._bytes_are_base64 = outer

    def bytes_schema(self, schema: core_schema.BytesSchema) -> JsonSchemaValue:
        if self._bytes_are_base64:
            return {"type": "string", "contentEncoding": "base64"}
        return super().bytes_schema(schema)

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        result = super().tuple_schema(schema)
        if "prefixItems" in result:
            if "items" in result:
                result["additionalItems"] = result["items"]
            result["items"] = result.pop("prefixItems")
        return result

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        result = super().tagged_union_schema(schema)
        # AsyncAPI's own would need each tag to be its schema's name. The tags in `oneOf` tell them apart anyway.
        result.pop("discriminator", None)
        return result

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


class _CamelCaseDraft7(_Draft7):
    """Describes copies of the fields, in which those with no alias have Java's spelling as one."""

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        fields = {name: _with_aliases(name, field) for name, field in schema["fields"].items()}
        return super().model_fields_schema(_with_fields(schema, fields))

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        fields = [_with_aliases(field["name"], field) for field in schema["fields"]]
        return super().dataclass_args_schema(_with_fields(schema, fields))


def _with_aliases(name: str, field: dict[str, Any]) -> dict[str, Any]:
    return {"validation_alias": camel_case(name), "serialization_alias": camel_case(name), **field}


def _with_fields(schema: dict[str, Any], fields: object) -> Any:
    computed = [{"alias": camel_case(each["property_name"]), **each} for each in schema.get("computed_fields", ())]
    return {**schema, "fields": fields, "computed_fields": computed}
