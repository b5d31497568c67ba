"""Spring's `logging.*` keys. Only commands bind them, so a mistake in one never stops a program of the user's."""

from typing import Literal

from jmsframework.config.sections import DEFAULTS, Name, Section

Level = Literal["trace", "debug", "info", "warn", "warning", "error", "fatal", "critical", "off"]


class StructuredFormat(Section):
    console: Literal["ecs", "logstash", "gelf"] | None = None


class EcsService(Section):
    name: Name | None = None
    version: Name | None = None
    environment: Name | None = None
    node_name: Name | None = None


class Ecs(Section):
    service: EcsService = DEFAULTS


class GelfService(Section):
    version: Name | None = None


class Gelf(Section):
    host: Name | None = None
    service: GelfService = DEFAULTS


class Structured(Section):
    format: StructuredFormat = DEFAULTS
    ecs: Ecs = DEFAULTS
    gelf: Gelf = DEFAULTS


class Logging(Section):
    level: dict[str, Level] = DEFAULTS
    group: dict[str, list[Name]] = DEFAULTS
    structured: Structured = DEFAULTS
