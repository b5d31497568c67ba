"""The console's routes, and what comes before and after each view."""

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

from jmsframework.admin.outages import find_outage
from jmsframework.application.application import JmsApplication
from jmsframework.console import broker_pages, letter_pages, listener_pages, queue_pages, send_page, tasks
from jmsframework.console.guard import Guard
from jmsframework.console.once import Once
from jmsframework.console.tasks import BusyError, Tasks
from jmsframework.console.visit import Banner, Visit
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import ConfigurationError, InvalidDestinationError, InvalidSelectorError, JmsError

View = Callable[[Visit, Tasks], Response]

# Names and ids go in the query, since they may hold anything, a slash included. That also keeps all pages in one
# folder, so that relative links work under any prefix, even one that a proxy strips.
_VIEWS: dict[tuple[str, str], View] = {
    ("GET", "/"): broker_pages.overview,
    ("GET", "/subscriptions"): broker_pages.subscriptions,
    ("GET", "/delayed"): broker_pages.delayed,
    ("GET", "/queue"): queue_pages.queue,
    ("GET", "/message"): queue_pages.message,
    ("POST", "/move"): queue_pages.move,
    ("POST", "/delete"): queue_pages.delete,
    ("GET", "/dead-letters"): letter_pages.dead_letters,
    ("GET", "/dead-letter"): letter_pages.dead_letter,
    ("POST", "/replay"): letter_pages.replay,
    ("POST", "/discard"): letter_pages.discard,
}
# These work in an outage too.
_OFFLINE_VIEWS: dict[tuple[str, str], View] = {
    ("GET", "/outage"): broker_pages.outage,
    ("GET", "/send"): send_page.form,
    ("POST", "/send"): send_page.send,
    ("GET", "/listeners"): listener_pages.listeners,
    ("POST", "/listeners"): listener_pages.switch,
    ("GET", "/progress"): tasks.progress,
}


def create_console(
    source: JmsApplication | JmsTemplate, *, password: str | None = None, allowed_hosts: Iterable[str] = ()
) -> ASGIApp:
    """An ASGI application, to serve or to mount under any prefix. It connects on the first request.

    Without a password it serves this machine only. It answers to `localhost`, to IP addresses, and to the names
    in `allowed_hosts`. Given an application, it also shows its listeners.
    """
    running, once = Tasks(), Once()

    def endpoint(view: View, needs_broker: bool) -> Callable[[Request], Awaitable[Response]]:
        def answer(visit: Visit) -> Response:
            if needs_broker and (outage := find_outage(visit.template)):
                if visit.is_change:
                    return visit.go_back(Banner("Nothing was changed, since the broker did not answer.", "bad"))
                return visit.page("outage", 503, outage=outage)
            return once.answer(visit, lambda: view(visit, running))

        async def respond(request: Request) -> Response:
            try:
                return await run_in_threadpool(answer, Visit(source, request, await request.form(max_files=0)))
            except (BusyError, HTTPException, JmsError) as error:
                return _explain(Visit(source, request, FormData()), error)

        return respond

    routes = [
        Route(path, endpoint(view, (method, path) in _VIEWS), methods=[method])
        for (method, path), view in (_VIEWS | _OFFLINE_VIEWS).items()
    ]
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return Guard(Starlette(routes=[*routes, static]), password, allowed_hosts)


def _explain(visit: Visit, error: Exception) -> Response:
    if isinstance(error, BusyError):
        banner = Banner("Nothing was changed. Try again once this has finished.", "bad") if visit.is_change else None
        return visit.redirect(error.task.address, banner)
    if isinstance(error, HTTPException):
        return visit.page("problem", error.status_code, errors=[error.detail])
    is_mistake = isinstance(error, ConfigurationError | InvalidDestinationError | InvalidSelectorError)
    return visit.page("problem", 400 if is_mistake else 503, errors=[error])
