"""Python types as AsyncAPI's schemas, which follow draft 7 of JSON Schema where pydantic follows 2020-12."""

from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema


class Schemas:
    """Gathers types and describes them together, so that each model is defined once, under a name of its own."""

    def __init__(self) -> None:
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
            ref_template="#/components/schemas/{model}",
            schema_generator=_Draft7,
        )
        for (number, _), schema in found.items():
            self._wanted[number][0].update(schema)
        definitions: dict[str, JsonSchemaValue] = shared.get("$defs", {})
        return definitions


class _Draft7(GenerateJsonSchema):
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
