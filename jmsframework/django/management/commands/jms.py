"""`manage.py jms`, which is the `jms` command with the project's settings and listeners."""

import argparse
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import typer
from django.core.management import BaseCommand, CommandError, CommandParser

from jmsframework import cli

_TARGET = "jmsframework.django.worker"


class Command(BaseCommand):
    help = "Run the listeners, jobs and outbox, or send, inspect and replay messages."
    # They would judge the settings without --profile and --url, and the commands report mistakes themselves.
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        taken_by_django = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for option in ("--settings", "--pythonpath"):
            taken_by_django.add_argument(option)
        _run(taken_by_django.parse_known_args(argv[2:])[1])

    def print_help(self, prog_name: str, subcommand: str) -> None:
        _run(["--help"])

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        output, errors = options.get("stdout") or sys.stdout, options.get("stderr") or sys.stderr
        try:
            with redirect_stdout(output), redirect_stderr(errors):
                _run(list(args))
        except SystemExit as end:
            if end.code:
                raise CommandError(f"jms {args[0]} failed.") from None


def _run(arguments: list[str]) -> None:
    group: Any = typer.main.get_command(cli.app)
    targets = {name: {"target": _TARGET} for name in ("run", "asyncapi", "doctor")}
    group.main(arguments, prog_name="manage.py jms", default_map=targets)
