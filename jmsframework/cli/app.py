"""The tree of commands, and how any of them fails."""

import io
import sys
from typing import Any, NoReturn

import typer

from jmsframework.cli import applications, dead_letters, doctor, messages, projects, queues, sending, servers, state
from jmsframework.cli.options import Command, Group
from jmsframework.cli.output import tell
from jmsframework.model.errors import JmsError


class _Jms(Group):
    def main(self, *args: Any, **options: Any) -> NoReturn:
        """An error is one line on standard error."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # a narrower encoding would lose what `receive` consumes
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **options) or 0)
        except typer.TyperException as error:
            text = error.format_message()
            tell(f"error: {text}{'' if text.endswith(('.', '?')) else '.'} See --help.")
            sys.exit(error.exit_code)
        except typer.Abort:
            tell("error: Not confirmed, so nothing was changed.")
        except (JmsError, OSError) as error:
            tell(f"error: {' '.join(str(error).splitlines())}")
        sys.exit(1)


def _help_without_command(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _tree(cls: type[Group], summary: str) -> typer.Typer:
    return typer.Typer(
        cls=cls,
        help=summary,
        callback=_help_without_command,
        invoke_without_command=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _tree(_Jms, "Send, inspect and replay messages, and run applications and brokers. It reads application.yaml.")
for function in (
    sending.send,
    messages.receive,
    messages.browse,
    queues.move,
    queues.delete,
    queues.purge,
    state.stats,
    state.config,
    doctor.doctor,
    projects.init,
    applications.run,
    applications.asyncapi,
    servers.broker,
    servers.console,
):
    app.command(cls=Command)(function)

_dlq = _tree(Group, "List, show, replay and delete dead letters.")
_dlq.command("list", cls=Command)(dead_letters.list_letters)
_dlq.command("show", cls=Command)(dead_letters.show_letter)
_dlq.command(cls=Command)(dead_letters.replay)
_dlq.command(cls=Command)(dead_letters.purge)
app.add_typer(_dlq, name="dlq")
