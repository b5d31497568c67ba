"""`jms doctor`."""

import sys
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from typing import Annotated

import typer

from jmsframework.admin.display import as_line
from jmsframework.cli.applications import load_application
from jmsframework.cli.options import Json, load_settings
from jmsframework.cli.output import show, show_json
from jmsframework.cli.targets import running
from jmsframework.doctor.examination import examine
from jmsframework.doctor.findings import Finding, Status

_STATUS_WIDTH = max(map(len, Status)) + 2


def doctor(
    context: typer.Context,
    target: Annotated[
        str | None, typer.Argument(metavar="[MODULE[:app]]", help="Also check what its listeners and jobs need.")
    ] = None,
    dead_letter: Annotated[
        bool, typer.Option("--dead-letter", help="Dead-letter one message, see where it goes, and take it back.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find out what the broker will do for an application. It fails if a guarantee would not hold."""
    if target is None:
        settings, found = load_settings(context), None
    else:
        with running(target), redirect_stdout(sys.stderr):  # what the modules print is no finding
            application = load_application(target, context.meta.get("url"), context.meta.get("profile"))
            settings, found = application.settings, application.scan()
    has_failed = False
    with closing(examine(settings, found, tries_dead_letter=dead_letter)) as findings:
        for finding in findings:
            has_failed |= finding.status is Status.FAILED
            if as_json:
                show_json(asdict(finding))
            else:
                _show(finding)
    raise typer.Exit(int(has_failed))


def _show(finding: Finding) -> None:
    show(as_line(f"{finding.status:{_STATUS_WIDTH}}{finding.check}: {finding.detail}"))
    if finding.cure:
        show(as_line(f"{'':{_STATUS_WIDTH}}  cure: {finding.cure}"))
