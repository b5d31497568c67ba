"""`jms run` and `jms asyncapi`, which import the user's application."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from jmsframework.admin.extras import missing_extra
from jmsframework.application.application import JmsApplication
from jmsframework.cli.logs import start_logging
from jmsframework.cli.options import load_settings, url_overrides
from jmsframework.cli.output import show_json, tell
from jmsframework.cli.targets import find_application, running
from jmsframework.model.errors import ConfigurationError

_SETTINGS_FILES = (".yaml", ".yml", ".properties")
_CLOSING_SECONDS = 5

Target = Annotated[
    str,
    typer.Argument(metavar="MODULE[:app]", help="A module or package. One with no JmsApplication is scanned."),
]


def run(
    context: typer.Context,
    target: Target,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when code or settings change.")] = False,
) -> None:
    """Run an application until it is interrupted."""
    choices = target, context.meta.get("url"), context.meta.get("profile")
    if not reload:
        _serve(*choices)
        return
    try:
        import watchfiles
    except ModuleNotFoundError as error:
        raise missing_extra("--reload", error, "reload") from None
    with running(target):
        settings = load_settings(context)
    drain = settings.spring.lifecycle.timeout_per_shutdown_phase
    watchfiles.run_process(
        *{Path.cwd(), settings.directory},
        target=_serve_in_child,
        args=choices,
        watch_filter=watchfiles.PythonFilter(extra_extensions=_SETTINGS_FILES),
        callback=lambda _: tell("A file has changed: restarting."),
        sigint_timeout=int(drain.total_seconds()) + _CLOSING_SECONDS,
    )


def asyncapi(context: typer.Context, target: Target) -> None:
    """Describe an application's listeners in AsyncAPI 3."""
    from jmsframework.observability.asyncapi import asyncapi_document

    # What the modules print is no part of the document.
    with running(target), redirect_stdout(sys.stderr):
        document = asyncapi_document(load_application(target, context.meta.get("url"), context.meta.get("profile")))
    show_json(document, indent=2)


def _serve(target: str, url: str | None, profiles: str | None) -> None:
    with running(target):
        application = load_application(target, url, profiles)
        start_logging(application.settings)
        application.run()


def _serve_in_child(target: str, url: str | None, profiles: str | None) -> None:
    try:
        _serve(target, url, profiles)
    except ConfigurationError as error:
        tell(f"error: {error}")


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
