"""`jms stats` and `jms config`."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from jmsframework.admin import display
from jmsframework.admin.statistics import Figures, read_statistics
from jmsframework.cli.options import Json, connect, load_settings
from jmsframework.cli.output import make_table, show_json, show_table, tell
from jmsframework.config.schema import settings_schema
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import ConfigurationError

_NUMBERS = ("DEPTH", "CONSUMERS", "IN", "OUT")
_HEADINGS = ("DESTINATION", *_NUMBERS)


def stats(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="DESTINATION", help="All by default.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until interrupted.")] = False,
    interval: Annotated[float, typer.Option(min=0.1, max=86400, metavar="SECONDS")] = 2,
    as_json: Json = False,
) -> None:
    """Show depth, consumers, and messages in and out."""
    with connect(context) as template, suppress(KeyboardInterrupt):
        readings = _readings(template, names or [], interval if watch else None)
        if watch and sys.stdout.isatty() and not as_json:
            from rich.live import Live

            with Live(auto_refresh=False) as live:
                for reading in readings:
                    live.update(make_table(_HEADINGS, map(_row, reading), _NUMBERS), refresh=True)
            return
        for reading in readings:
            if as_json:
                for figures in reading:
                    show_json(_fields(figures))
            else:
                show_table(_HEADINGS, map(_row, reading), _NUMBERS)


def config(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print one flat object, with durations in ms.")] = False,
    show_secrets: Annotated[bool, typer.Option("--show-secrets", help="Do not mask passwords.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print a JSON Schema of the keys, for editors.")] = False,
) -> None:
    """Show each setting, and where its value came from."""
    if schema:
        show_json(settings_schema(), indent=2)
        return
    settings = load_settings(context)
    values = settings.effective(show_secrets) + settings.other_values(show_secrets)
    for notice in settings.notices:
        tell(notice)
    try:
        _ = settings.spring.activemq.url
    except ConfigurationError as refusal:
        tell(f"Nothing can connect with these settings. {refusal}")
    if as_json:
        show_json({key: value for key, value, _ in values})
    else:
        rows = [(key, value if isinstance(value, str) else display.as_json(value), at) for key, value, at in values]
        show_table(("KEY", "VALUE (times in ms)", "FROM"), rows)


def _readings(template: JmsTemplate, names: list[str], interval: float | None) -> Iterator[list[Figures]]:
    wanted, told = list(map(template.context.destination, names)), None
    while True:
        statistics = read_statistics(template, wanted)
        reading = [each for each in statistics.destinations if each.destination in wanted or not wanted]
        notice = statistics.notice
        if absent := sorted(map(str, set(wanted) - {each.destination for each in reading})):
            notice = f"The broker at {template.context.options.url} has no {', '.join(absent)}."
        if notice not in (None, told):
            tell(told := notice)
        yield reading
        if interval is None:
            return
        time.sleep(interval)


def _row(figures: Figures) -> list[object]:
    depth = f"{figures.depth}+" if figures.is_at_least else figures.depth
    cells = figures.destination, depth, figures.consumers, figures.enqueued, figures.dequeued
    return ["-" if cell is None else cell for cell in cells]


def _fields(figures: Figures) -> dict[str, Any]:
    return {
        "destination": figures.destination,
        "depth": figures.depth,
        "depth_is_at_least": figures.is_at_least,
        "consumers": figures.consumers,
        "enqueued": figures.enqueued,
        "dequeued": figures.dequeued,
    }
