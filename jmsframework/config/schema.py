"""A JSON Schema of `application.yaml`, for editors. It passes over unknown keys, which may be another library's."""

import re
from typing import Any

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jmsframework.config.logs import Logging
from jmsframework.config.sections import DEFAULTS
from jmsframework.config.settings import Settings, as_json_value
from jmsframework.model.durations import DURATION_FORM

_PLACEHOLDER = r"\$\{"


def settings_schema() -> JsonSchemaValue:
    sections: dict[str, Any] = {name: (field.annotation, DEFAULTS) for name, field in Settings.model_fields.items()}
    model = create_model("Settings", **sections, logging=(Logging, DEFAULTS))
    schema = model.model_json_schema(schema_generator=_AsTypedInYaml)
    return {"$schema": _AsTypedInYaml.schema_dialect, **schema, "title": "The settings of a jmsframework application"}


class _AsTypedInYaml(GenerateJsonSchema):
    """Pydantic describes the values that the models hold. A file has more ways to spell them."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        keys = super().model_schema(schema)["properties"]
        return {"type": ["object", "null"], "properties": {key.replace("_", "-"): keys[key] for key in keys}}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return as_json_value(dft, show_secrets=False)

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """A text, path or password is taken as typed, even if YAML would call it a number."""
        described = super().generate_inner(schema)
        if described.get("type") == "string":
            return described | {"type": ["string", "number", "boolean", "null"]}
        return described

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return _or_text({"enum": [True, False, 1, 0]}, _in_any_case("true|false|yes|no|on|off|1|0"))

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _or_text(super().int_schema(schema), r"[+-]?[0-9_]+")

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return _or_text(super().float_schema(schema), r"[+-]?[0-9.]+")

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        duration = _in_any_case(r"[+-]?([0-9_.]+ ?(ns|us|ms|s|m|h|d)?|p[0-9tT].*)")
        return {"description": f"Takes {DURATION_FORM}.", **_or_text({"type": "integer"}, duration)}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return _choice(schema["expected"])

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        return _choice([member.value for member in schema["members"]])

    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        return super().list_schema(schema) | {"type": ["array", "string", "null"]}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        # A key with dots, such as a logger's name, may be written as nested keys.
        values = self.generate_inner(schema["values_schema"])
        return {"type": ["object", "null"], "additionalProperties": {"anyOf": [values, {"type": "object"}]}}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """A value with a parser of its own, such as the size `256MB`."""
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": ["string", "integer"]}]}


def _choice(words: list[str]) -> JsonSchemaValue:
    spellings = _in_any_case("|".join(word.replace("_", "[-_]?") for word in words))
    # To an editor that reads YAML 1.1, `off` is false.
    return _or_text({"enum": [*words, False] if "off" in words else words}, spellings)


def _or_text(exact: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
    """Any value may also be empty, or have a placeholder."""
    return {"anyOf": [exact, {"type": ["string", "null"], "pattern": f"^({pattern})?$|{_PLACEHOLDER}"}]}


def _in_any_case(pattern: str) -> str:
    """JSON Schema's patterns have no flag for this. Letters inside brackets must be listed in both cases."""
    return re.sub(r"\[.*?\]|([a-zA-Z])", lambda at: f"[{at[1]}{at[1].swapcase()}]" if at[1] else at[0], pattern)
