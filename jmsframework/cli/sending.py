"""`jms send`."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterable
from typing import Annotated

import orjson
import typer

from jmsframework.admin.typed_properties import parse_properties
from jmsframework.cli.options import connect
from jmsframework.cli.output import show
from jmsframework.messaging.outgoing import SendOptions
from jmsframework.model.errors import MessageFormatError
from jmsframework.model.message import BytesMessage, TextMessage

# Not str.splitlines, which also breaks at characters that a JSON string may hold.
_LINE_BREAK = re.compile(r"\r*\n|\r")
_AROUND_A_LINE = f" \t{codecs.BOM_UTF8.decode()}"


def send(
    context: typer.Context,
    destination: Annotated[str, typer.Argument(help="A name, queue://NAME or topic://NAME.")],
    body: Annotated[str | None, typer.Argument(help="The text, or - for all of standard input.")] = None,
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Option("--file", "-f", metavar="FILE", help="Send each JSON line of it, or of -, in one transaction."),
    ] = None,
    properties: Annotated[
        list[str] | None,
        typer.Option("--property", "-p", metavar="NAME=TEXT", help="Or NAME:=7 for a number or boolean. Repeatable."),
    ] = None,
    as_bytes: Annotated[bool, typer.Option("--bytes", help="Send a BytesMessage.")] = False,
    priority: Annotated[int | None, typer.Option(min=0, max=9)] = None,
    time_to_live: Annotated[float | None, typer.Option("--time-to-live", "--ttl", metavar="SECONDS")] = None,
    delay: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    persistent: Annotated[bool | None, typer.Option("--persistent/--non-persistent")] = None,
    correlation_id: str | None = None,
    reply_to: str | None = None,
    group: str | None = None,
    jms_type: Annotated[str | None, typer.Option("--type", help="The JMSType header.")] = None,
) -> None:
    """Send a message, or a file of them, and print each id."""
    options = SendOptions(
        properties=parse_properties(properties or ()),
        priority=priority,
        time_to_live=time_to_live,
        delay=delay,
        persistent=persistent,
        correlation_id=correlation_id,
        reply_to=reply_to,
        group=group,
    )
    bodies: list[str] | list[bytes]
    if file is not None and body is None:
        lines = _json_lines(file.read())
        bodies = [line.encode() for line in lines] if as_bytes else lines
    elif body is None or file is not None:
        raise typer.BadParameter("Give either a body or --file.")
    elif body.endswith((".json", ".jsonl", ".ndjson")) and os.path.isfile(body):
        raise typer.BadParameter(f"{body} is a file. Send its lines with --file, or pipe it to - as one message.")
    else:
        content = sys.stdin.buffer.read() if body == "-" else os.fsencode(body)
        bodies = [content] if as_bytes else [_decode(content, "utf-8-sig")]

    kind = BytesMessage if as_bytes else TextMessage
    messages = [kind(each, type=jms_type) for each in bodies]
    with connect(context) as template:
        if file is None:
            ids = [template.send(destination, messages[0], **options)]
        else:
            ids = template.send_all(destination, _with_progress(messages), **options)
    show("\n".join(ids))


def _json_lines(content: bytes) -> list[str]:
    """Each line as it was written, so that no number is rounded."""
    lines = []
    for number, line in enumerate(_LINE_BREAK.split(_decode(content, json.detect_encoding(content))), 1):
        if line.strip():
            lines.append(line.strip(_AROUND_A_LINE))
            try:
                orjson.loads(lines[-1])
            except orjson.JSONDecodeError as error:
                raise MessageFormatError(
                    f"Line {number} is not JSON: {error.msg}, at column {error.colno}. "
                    "Each line must be one whole value. Nothing was sent."
                ) from None
    if not lines:
        raise MessageFormatError("The file has no lines, so nothing was sent.")
    return lines


def _decode(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MessageFormatError(
            f"Line {line} is not {error.encoding.upper()} text, and nothing was sent. "
            "Save it as UTF-8, or pipe it to - with --bytes."
        ) from None


def _with_progress(messages: list[BytesMessage | TextMessage]) -> Iterable[object]:
    if not sys.stderr.isatty():
        return messages
    from rich.console import Console
    from rich.progress import track

    return track(messages, "Sending", console=Console(stderr=True), transient=True)
