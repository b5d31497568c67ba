"""Who may use the console, and what a browser may do with its pages."""

import base64
import ipaddress
import secrets
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jmsframework.model.errors import ConfigurationError

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


class Guard:
    def __init__(self, app: ASGIApp, password: str | None, allowed_hosts: Iterable[str]) -> None:
        if password == "":
            raise ConfigurationError("The console's password is empty. Give it one, or None for this machine only.")
        self._app = app
        self._password = password
        self._hosts = {
            "localhost",
            *map(_host_name, [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = _host_name(headers.get("host", ""))
        # Another site can point a name of its own at this machine, but cannot pass for an address.
        if host not in self._hosts and _address(host) is None:
            return PlainTextResponse("The console does not answer to this name. Add it to its allowed hosts.", 400)
        if self._password is None:
            if not (is_loopback(host) and _comes_from_this_machine(scope, headers)):
                return PlainTextResponse("The console has no password, so it serves this machine only.", 403)
        elif not secrets.compare_digest(_given_password(headers), self._password.encode()):
            challenge = {"www-authenticate": 'Basic realm="jms console", charset="UTF-8"'}
            return PlainTextResponse("Give the console's password, with any user name.", 401, challenge)
        if scope["method"] not in ("GET", "HEAD") and not _is_same_origin(headers):
            return PlainTextResponse("Changes are taken only from the console's own pages.", 403)
        return None


def _comes_from_this_machine(scope: Scope, headers: Headers) -> bool:
    # A Unix socket has no client address, and usually a proxy at its other end.
    if not scope.get("client") or any(name in headers for name in _PROXY_HEADERS):
        return False
    address = _address(scope["client"][0])
    return address is None or address.is_loopback  # a test client, in this process, has a name


def _is_same_origin(headers: Headers) -> bool:
    # Browsers send the first header only to loopback and over TLS. No page can forge either.
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    return headers.get("origin", "").partition("://")[2] == headers["host"]


def _given_password(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    return b""


def _host_name(host_and_port: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host_and_port}").hostname or "?"
    return "?"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    return None
