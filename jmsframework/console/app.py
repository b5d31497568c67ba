"""The console's routes."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from jmsframework.application.application import JmsApplication
from jmsframework.console.guard import Guard
from jmsframework.console.pages import Pages
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import ConfigurationError, InvalidDestinationError, InvalidSelectorError, JmsError

View = Callable[[Request, FormData], Response]


def create_console(
    source: JmsApplication | JmsTemplate, *, password: str | None = None, allowed_hosts: Iterable[str] = ()
) -> ASGIApp:
    """An ASGI application, to serve or to mount under any prefix. It connects on the first request.

    Without a password it serves this machine only. It answers to `localhost`, to IP addresses, and to the names
    in `allowed_hosts`. Given an application, it also shows its listeners.
    """
    pages = Pages(source)

    def endpoint(view: View) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                return await run_in_threadpool(view, request, await request.form(max_files=0))
            except HTTPException as error:
                return pages.problem(request, error.detail, error.status_code)
            except (ConfigurationError, InvalidDestinationError, InvalidSelectorError) as error:
                return pages.problem(request, str(error), 400)
            except JmsError as error:
                return pages.problem(request, str(error), 503)

        return respond

    # Names and ids go in the query, since they may hold anything, a slash included.
    reads: dict[str, View] = {
        "/": pages.overview,
        "/subscriptions": pages.subscriptions,
        "/queue": pages.queue,
        "/message": pages.message,
        "/dead-letters": pages.dead_letters,
        "/dead-letter": pages.dead_letter,
        "/send": pages.send_form,
        "/listeners": pages.listeners,
    }
    changes: dict[str, View] = {"/replay": pages.replay, "/send": pages.send, "/listeners": pages.switch_listener}
    routes = [
        *(Route(path, endpoint(view), methods=["GET"]) for path, view in reads.items()),
        *(Route(path, endpoint(view), methods=["POST"]) for path, view in changes.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return Guard(Starlette(routes=routes), password, allowed_hosts)
