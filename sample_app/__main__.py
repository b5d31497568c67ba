"""`python -m sample_app`, from the folder that holds application.yaml."""

import asyncio
import logging
import signal
import sys
from typing import Annotated

import typer
from sqlalchemy.exc import OperationalError

from jmsframework import JmsError, Settings
from sample_app.demo import run_demo
from sample_app.service import Service

cli = typer.Typer(help="A login service built on jmsframework.", add_completion=False, pretty_exceptions_enable=False)
Port = Annotated[int, typer.Option(help="On 127.0.0.1; 0 picks a free one.")]


@cli.command()
def serve(port: Port = 8000) -> None:
    """Run the web part and the listeners."""
    _serve(Service(Settings.load()), port)


@cli.command()
def web(port: Port = 8000) -> None:
    """Run the web part alone, against a shared broker."""
    _serve(Service(Settings.load(), listeners=False), port)


@cli.command()
def listeners() -> None:
    """Run the listeners alone, against a shared broker."""
    Service(Settings.load(), web=False).jms.run()


@cli.command()
def demo() -> None:
    """Log some users in, show what follows, and check it."""
    if not asyncio.run(run_demo(Settings.load())):
        raise typer.Exit(1)


def _serve(service: Service, port: int) -> None:
    async def main() -> None:
        async with service.serving(port) as (url, running):
            logging.info("Log in at %s/ and watch the queues at %s/console/", url, url)
            await running

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s")
    # uvicorn raises the signal again once it has stopped, which must not kill the listeners as they drain.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    asyncio.run(main())


try:
    cli()
except JmsError as error:
    sys.exit(f"error: {error}")
except OperationalError as error:
    sys.exit(f"error: The database cannot be used: {error.orig}. Check sample.database.")
