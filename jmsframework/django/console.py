"""The web console inside a Django site: `path("jms/", include("jmsframework.django.console"))`."""

import base64
import secrets
from functools import lru_cache
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, re_path, reverse
from django.views.decorators.csrf import csrf_exempt

from jmsframework.console import create_console
from jmsframework.django.project import template

# Django decides who may enter, and then shows the console this. No user ever learns it.
_PASSWORD = secrets.token_urlsafe()


@csrf_exempt  # the console itself takes changes only from its own origin
def console(request: HttpRequest, page: str) -> HttpResponse:
    if not request.user.is_authenticated:
        return redirect_to_login(request.get_full_path(), _admin_login())
    if not (request.user.is_active and getattr(request.user, "is_staff", False)):
        raise PermissionDenied
    host = request.get_host()  # one of ALLOWED_HOSTS
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers |= {"host": host, "authorization": f"Basic {base64.b64encode(f':{_PASSWORD}'.encode()).decode()}"}
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(page).rstrip("/"),
        "query_string": request.META.get("QUERY_STRING", "").encode(),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
    }
    body, response = request.body, HttpResponse()

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    async def send(message: dict[str, Any]) -> None:
        response.status_code = message.get("status", response.status_code)
        for name, value in message.get("headers", ()):
            response[name.decode("latin-1")] = value.decode("latin-1")
        response.write(message.get("body", b""))

    async_to_sync(_console_for(host))(scope, receive, send)
    return response


@lru_cache(maxsize=32)
def _console_for(host: str) -> Any:
    return create_console(template, password=_PASSWORD, allowed_hosts=[host])


def _admin_login() -> str | None:
    """None stands for LOGIN_URL."""
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return None


app_name = "jms"
urlpatterns = [re_path(r"^(?P<page>.*)\Z", console, name="console")]
