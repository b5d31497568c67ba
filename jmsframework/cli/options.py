"""The options that every command takes, before or after its name, and the settings that they lead to."""

from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from jmsframework.config import Settings
from jmsframework.config.sections import URL_KEY
from jmsframework.messaging.template import JmsTemplate
from jmsframework.transport.url import parse_broker_url

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def _remember(context: typer.Context, option: typer.CallbackParam, value: str | None) -> None:
    if value is not None:
        context.meta[str(option.name)] = value  # which nested commands share


def _shared(name: str, metavar: str, summary: str) -> Any:
    return typer.Option(None, name, metavar=metavar, help=summary, callback=_remember, expose_value=False)


@cache
def _shared_options() -> list[Any]:
    holder = typer.Typer(add_completion=False)

    @holder.command()
    def declare(
        url: str | None = _shared("--url", "URL", f"The broker, in place of {URL_KEY}."),
        profile: str | None = _shared("--profile", "NAMES", "The active profiles, with commas between them."),
    ) -> None:
        """Typer makes options from a signature only."""

    return typer.main.get_command(holder).params


class Command(TyperCommand):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.params.extend(_shared_options())


class Group(TyperGroup):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.params.extend(_shared_options())


def url_overrides(url: str | None) -> dict[str, str | None]:
    if url is None:
        return {}
    parsed = parse_broker_url(url)
    if parsed.endpoints[0].user or parsed.options.text("jms.userName"):  # otherwise the file's login would win
        return {URL_KEY: url, "spring.activemq.user": None, "spring.activemq.password": None}
    return {URL_KEY: url}


def load_settings(context: typer.Context) -> Settings:
    return Settings.load(profiles=context.meta.get("profile"), overrides=url_overrides(context.meta.get("url")))


def connect(context: typer.Context) -> JmsTemplate:
    return JmsTemplate.from_settings(load_settings(context))
