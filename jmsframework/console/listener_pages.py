"""The listeners and jobs of the application that has mounted the console."""

from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.responses import Response

from jmsframework.application.application import JmsApplication
from jmsframework.console.tasks import Tasks
from jmsframework.console.visit import Banner, Visit
from jmsframework.listener.listener import Listener
from jmsframework.model.errors import JmsError

# Each button names the state that it wants, so a second click undoes nothing.
_ACTIONS: dict[str, tuple[Callable[[Listener], object], str]] = {
    "pause": (Listener.pause, "Paused"),
    "resume": (Listener.resume, "Resumed"),
    "stop": (Listener.stop, "Stopped"),
    "start": (Listener.start, "Started"),
}


def listeners(visit: Visit, _: Tasks) -> Response:
    application = _application(visit)
    jobs = application.jobs
    plain = [each for each in application.listeners.values() if each.id not in jobs]
    return visit.page("listeners", listeners=plain, jobs=list(jobs.values()))


def switch(visit: Visit, _: Tasks) -> Response:
    for name, (action, verb) in _ACTIONS.items():
        if listener := _application(visit).listeners.get(visit.get(name)):
            try:
                action(listener)
            except JmsError as error:
                return visit.redirect("listeners", Banner(str(error), "bad"))
            return visit.redirect("listeners", Banner(f"{verb} {listener.id}, in this process."))
    raise HTTPException(404, "The application has no such listener.")


def _application(visit: Visit) -> JmsApplication:
    if not isinstance(visit.source, JmsApplication):
        raise HTTPException(404, "Listeners show only in a console that their application has mounted.")
    return visit.source
