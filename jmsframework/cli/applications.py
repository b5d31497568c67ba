"""`jms run` and `jms asyncapi`, which import the user's application."""

import os
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jmsframework.application.application import JmsApplication
from jmsframework.cli.logs import start_logging
from jmsframework.cli.options import load_settings, url_overrides
from jmsframework.cli.output import show_json
from jmsframework.cli.targets import find_application, running
from jmsframework.model.errors import ConfigurationError

Target = Annotated[
    str,
    typer.Argument(metavar="MODULE[:app]", help="A module or package. One with no JmsApplication is scanned."),
]


def run(
    context: typer.Context,
    target: Target,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Run N processes, and replace one that dies.")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when code or settings change.")] = False,
) -> None:
    """Run an application until it is interrupted."""
    load = partial(load_application, target, context.meta.get("url"), context.meta.get("profile"))
    with running(target):
        if workers or reload:
            from jmsframework.cli.supervision.launch import launch

            launch(load, workers or 1, partial(_watched_folders, context) if reload else None)
        else:
            application = load()
            start_logging(application.settings)
            application.run()


def asyncapi(context: typer.Context, target: Target) -> None:
    """Describe an application's listeners in AsyncAPI 3."""
    from jmsframework.observability.asyncapi import asyncapi_document

    # What the modules print is no part of the document.
    with running(target), redirect_stdout(sys.stderr):
        document = asyncapi_document(load_application(target, context.meta.get("url"), context.meta.get("profile")))
    show_json(document, indent=2)


def _watched_folders(context: typer.Context) -> set[Path]:
    return {Path.cwd(), load_settings(context).directory}


def load_application(target: str, url: str | None, profiles: str | None) -> JmsApplication:
    # Through the environment, so that they hold for whatever settings the module loads as it is imported.
    if profiles is not None:
        os.environ["SPRING_PROFILES_ACTIVE"] = profiles
    if url is not None:
        os.environ["SPRING_ACTIVEMQ_BROKERURL"] = url
    application = find_application(target)
    settings = application.settings
    if missing := {name.strip() for name in (profiles or "").split(",")} - {"", *settings.profiles}:
        raise ConfigurationError(
            f"{target} makes its own settings, in which the profile {missing.pop()} is not active. "
            "Let it call Settings.load(), or give it no settings."
        )
    if url is not None:
        application.reconfigure(settings.with_overrides(url_overrides(url)))
    return application
