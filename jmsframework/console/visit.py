"""One request, and the ways to answer it. The views that get it block, so they run in a worker thread."""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from jmsframework.admin import display
from jmsframework.admin.search import without_escapes
from jmsframework.application.application import JmsApplication
from jmsframework.client import read_postponement
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import ConfigurationError

PAGE_LENGTH = 50

_COOKIE = "jms-banner"
# A cookie holds 4 KiB, and one character can take twelve bytes of that.
_LONGEST_COOKIE, _BANNER_SECONDS = 3500, 60


def address(page: str, /, **query: object) -> str:
    """Relative to the console's folder. Empty values are left out."""
    given = {name: value for name, value in query.items() if value}
    return f"{page}?{urlencode(given, errors='replace')}" if given else page


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True, slots=True)
class Banner:
    """What an action did. A cookie carries it to the next page alone, whichever process serves that."""

    text: str
    tone: str = "good"
    link: str = ""
    label: str = ""


@dataclass(frozen=True, slots=True)
class Visit:
    source: JmsApplication | JmsTemplate
    request: Request
    form: FormData

    @property
    def template(self) -> JmsTemplate:
        return self.source.template if isinstance(self.source, JmsApplication) else self.source

    @property
    def is_change(self) -> bool:
        return self.request.method == "POST"

    @property
    def back(self) -> str:
        """The page that a form was on, with its search."""
        return self.get("back")

    def get(self, name: str) -> str:
        """A field of the form, or else of the query."""
        return str(self.form.get(name, self.request.query_params.get(name, "")))

    def get_all(self, name: str) -> list[str]:
        """A button for one row names it in the query, and so beats the rows that are ticked."""
        return list(dict.fromkeys(self.request.query_params.getlist(name) or map(str, self.form.getlist(name))))

    def number(self, name: str) -> int | None:
        text = self.get(name).strip()
        if text and not (text.isdecimal() and len(text) < 10):
            raise ConfigurationError(f"The {name} must be a whole number, zero or more.")
        return int(text) if text else None

    def page(self, name: str, status: int = 200, **values: Any) -> Response:
        # A refresh in another tab must not take the banner.
        stored = None if "x-refresh" in self.request.headers else self.request.cookies.get(_COOKIE)
        common = {
            "broker": self.template.context.options.url,
            "has_listeners": isinstance(self.source, JmsApplication),
            "banner": dict(parse_qsl(stored or "")),
            "once": secrets.token_urlsafe(9),
            "notice": None,
            "outage": None,
            "errors": [],
        }
        response = HTMLResponse(_templates.get_template(f"{name}.html").render(common | values), status)
        if stored:
            response.set_cookie(_COOKIE, max_age=0, path=None, httponly=True, samesite="strict")
        return response

    def ask(self, question: str, verb: str, agreed: Mapping[str, object], **values: Any) -> Response:
        """A page whose button sends this form again, along with what the user has then agreed to."""
        kept = [(name, value) for name, value in self.form.multi_items() if name not in ("once", "to", *agreed)]
        fields = [*kept, *agreed.items()]
        action = f"{self.request.url.path.rpartition('/')[2]}?{self.request.url.query}"
        return self.page(
            "question", question=question, verb=verb, action=action, fields=fields, back=self.back, **values
        )

    def redirect(self, page: str, banner: Banner | None = None) -> Response:
        response = RedirectResponse(f"./{page}", 303)
        if banner is not None:
            # With no path, it belongs to the console's folder, wherever that is mounted.
            response.set_cookie(_COOKIE, _encode(banner), _BANNER_SECONDS, path=None, httponly=True, samesite="strict")
        return response

    def go_back(self, banner: Banner) -> Response:
        return self.redirect(self.back, banner)


def _encode(banner: Banner) -> str:
    fields = asdict(banner)
    while len(encoded := urlencode(fields, errors="replace")) > _LONGEST_COOKIE:
        fields = {"text": f"{fields['text'][: len(fields['text']) * 3 // 4]}…", "tone": banner.tone}
    return encoded


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("jmsframework.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"address": address, "counted": counted, "PAGE_LENGTH": PAGE_LENGTH}
_templates.filters |= {
    "line": display.as_line,
    "text": display.as_text,
    "time": display.as_time,
    "moment": lambda moment: display.as_time(int(moment.timestamp() * 1000)),
    "body": display.body_text,
    "preview": lambda message: display.as_line(without_escapes(display.body_text(message)[:1000]), 160),
    "headers": display.header_rows,
    "postponement": read_postponement,
    "number": lambda count: "–" if count is None else f"{count:,}",
}
