"""What each page shows and each form does. These block, so they run in a worker thread."""

import threading
from collections.abc import Mapping
from itertools import islice
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from jmsframework.admin import display
from jmsframework.admin.browsing import DEEP_SELECTOR, may_hold_more
from jmsframework.admin.dead_letters import DeadLetters, Refused
from jmsframework.admin.statistics import BROWSE_LIMIT, Figures, read_statistics, read_subscriptions
from jmsframework.admin.typed_properties import parse_properties
from jmsframework.application.application import JmsApplication
from jmsframework.listener.listener import Listener
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import DEAD_LETTER_QUEUE, Queue, parse_destination
from jmsframework.model.errors import ConfigurationError, JmsError
from jmsframework.model.message import Message

_LETTERS_PER_PAGE = 50
_LETTER_IS_GONE = "This dead letter has been replayed or deleted."

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("jmsframework.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "line": display.as_line,
    "text": display.as_text,
    "time": display.as_time,
    "body": display.body_text,
    "headers": display.header_rows,
    "number": lambda count: "–" if count is None else f"{count:,}",
    "query": lambda values: urlencode(values, errors="replace"),
}


class Pages:
    def __init__(self, source: JmsApplication | JmsTemplate) -> None:
        self._source = source
        # A replay holds the letters ahead of its own, and another at the same time would miss them.
        self._dead_letter_lock = threading.Lock()

    @property
    def _template(self) -> JmsTemplate:
        return self._source.template if isinstance(self._source, JmsApplication) else self._source

    def overview(self, request: Request, _: FormData) -> Response:
        statistics = read_statistics(self._template)
        rows = statistics.destinations
        queues = [each for each in rows if not each.destination.is_topic]
        working = [each for each in queues if each.destination != DEAD_LETTER_QUEUE]
        # What a virtual topic gets is counted on its consumers' queues.
        traffic = working + [each for each in rows[len(queues) :] if not _is_virtual(each)]
        return self._page(
            request,
            "overview",
            notice=statistics.notice,
            queues=working,
            topics=rows[len(queues) :],
            dead=next((each for each in queues if each not in working), Figures(DEAD_LETTER_QUEUE, 0)),
            waiting=sum(each.depth or 0 for each in working),
            deepest=max((each.depth or 0 for each in working), default=0),
            consumers=sum(each.consumers or 0 for each in rows),
            enqueued=sum(each.enqueued or 0 for each in traffic),
            dequeued=sum(each.dequeued or 0 for each in traffic),
        )

    def subscriptions(self, request: Request, _: FormData) -> Response:
        subscriptions, notice = read_subscriptions(self._template)
        return self._page(request, "subscriptions", subscriptions=subscriptions, notice=notice)

    def queue(self, request: Request, _: FormData) -> Response:
        queue, selector = self._existing_queue(request), request.query_params.get("selector", "")
        try:
            messages = list(islice(self._template.browse(queue, selector=selector), BROWSE_LIMIT))
        except JmsError as error:
            return self._page(request, "queue", 400, queue=queue, selector=selector, messages=[], errors=[error])
        notice = None
        if len(messages) == BROWSE_LIMIT:
            notice = f"These are the first {BROWSE_LIMIT} messages."
        elif selector and may_hold_more(self._template, queue, BROWSE_LIMIT):
            notice = DEEP_SELECTOR
        return self._page(request, "queue", queue=queue, selector=selector, messages=messages, notice=notice)

    def message(self, request: Request, _: FormData) -> Response:
        queue, wanted = self._existing_queue(request), request.query_params.get("id")
        messages = self._template.browse(queue, selector=request.query_params.get("selector"))
        for message in islice(messages, BROWSE_LIMIT):
            if message.message_id == wanted:
                return self._page(request, "message", queue=queue, message=message)
        raise HTTPException(404, "This message has left the queue.")

    def dead_letters(self, request: Request, _: FormData) -> Response:
        return self._dead_letters(request, [])

    def dead_letter(self, request: Request, _: FormData) -> Response:
        with self._dead_letter_lock:
            letters = DeadLetters(self._template).read()
        for letter in letters:
            if letter.key == request.query_params.get("key"):
                return self._page(request, "dead-letter", letter=letter)
        raise HTTPException(404, _LETTER_IS_GONE)

    def replay(self, request: Request, form: FormData) -> Response:
        store, to = DeadLetters(self._template), str(form.get("to", "")).strip()
        with self._dead_letter_lock:
            letters = [each for each in store.read() if "all" in form or each.key == form.get("key")]
            if not (letters or "all" in form):
                raise HTTPException(404, _LETTER_IS_GONE)
            outcomes = list(store.replay(letters, parse_destination(to) if to else None))
        refused = [f"{each.id} was not replayed. {each.reason}" for each in outcomes if isinstance(each, Refused)]
        if refused:
            return self._dead_letters(request, refused, len(outcomes) - len(refused))
        return _redirect(request, f"dead-letters?replayed={len(outcomes)}")

    def send_form(self, request: Request, _: FormData) -> Response:
        form = {"destination": request.query_params.get("destination", "")}
        return self._page(request, "send", form=form, was_sent="sent" in request.query_params)

    def send(self, request: Request, form: FormData) -> Response:
        fields = {name: str(value) for name, value in form.items()}
        try:
            self._template.send(
                fields.get("destination", ""),
                fields.get("body", "").replace("\r\n", "\n"),  # a browser sends each line break as CRLF
                properties=parse_properties(filter(str.strip, fields.get("properties", "").splitlines())),
                priority=_whole_number(fields, "priority"),
                delay=_whole_number(fields, "delay"),
                correlation_id=fields.get("correlation_id") or None,
            )
        except JmsError as error:
            return self._page(request, "send", 400, form=fields, was_sent=False, errors=[error])
        return _redirect(request, f"send?{urlencode({'destination': fields['destination'], 'sent': 1})}")

    def listeners(self, request: Request, _: FormData) -> Response:
        return self._page(request, "listeners", listeners=[(each, each.stats()) for each in self._listeners().values()])

    def switch_listener(self, request: Request, form: FormData) -> Response:
        listeners = self._listeners()
        if listener := listeners.get(str(form.get("start"))):
            listener.start()
        elif listener := listeners.get(str(form.get("stop"))):
            listener.stop()
        else:
            raise HTTPException(404, "The application has no such listener.")
        return _redirect(request, "listeners")

    def problem(self, request: Request, text: str, status: int) -> Response:
        return self._page(request, "problem", status, errors=[text])

    def _dead_letters(self, request: Request, errors: list[str], replayed: int = 0) -> Response:
        store = DeadLetters(self._template)
        with self._dead_letter_lock:
            letters = store.read()[::-1]
        if search := request.query_params.get("search", "").strip():
            letters = [each for each in letters if search.casefold() in _searchable(each.message)]
        last_page = max(0, len(letters) - 1) // _LETTERS_PER_PAGE
        page = min(_whole_number(request.query_params, "page") or 0, last_page)
        return self._page(
            request,
            "dead-letters",
            409 if errors else 200,
            letters=letters[page * _LETTERS_PER_PAGE :][:_LETTERS_PER_PAGE],
            search=search,
            notice=store.notice,
            total=len(letters),
            page=page,
            last_page=last_page,
            replayed=replayed or _whole_number(request.query_params, "replayed"),
            errors=errors,
        )

    def _existing_queue(self, request: Request) -> Queue:
        queue = Queue(request.query_params.get("name", ""))
        # Browsing a queue would create it, and a GET must change nothing.
        if all(each.destination != queue for each in read_statistics(self._template).destinations):
            raise HTTPException(404, "The broker has no such queue.")
        return queue

    def _listeners(self) -> Mapping[str, Listener]:
        if not isinstance(self._source, JmsApplication):
            raise HTTPException(404, "Listeners show only in a console that their application has mounted.")
        return self._source.listeners

    def _page(self, request: Request, name: str, status: int = 200, **values: Any) -> Response:
        common = {
            "root": _root(request),
            "broker": self._template.context.options.url,
            "has_listeners": isinstance(self._source, JmsApplication),
            "notice": None,
            "errors": [],
        }
        return HTMLResponse(_templates.get_template(f"{name}.html").render(common | values), status)


def _root(request: Request) -> str:
    return f"{request.scope.get('root_path', '').rstrip('/')}/"


def _redirect(request: Request, page: str) -> Response:
    return RedirectResponse(_root(request) + page, 303)


def _searchable(message: Message) -> str:
    headers = (value for _, value in display.header_rows(message))
    return "\n".join([str(message.original_destination), *headers, display.body_text(message)]).casefold()


def _is_virtual(figures: Figures) -> bool:
    return figures.destination.name.startswith("VirtualTopic.")


def _whole_number(fields: Mapping[str, str], name: str) -> int | None:
    text = fields.get(name, "").strip()
    if text and not (text.isdecimal() and len(text) < 10):
        raise ConfigurationError(f"The {name} must be a whole number, zero or more.")
    return int(text) if text else None
