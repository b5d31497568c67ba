"""ActiveMQ's broker URLs: one endpoint, or `failover:(a,b)?options`."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from jmsframework.model.errors import ConfigurationError
from jmsframework.wire.codec import MAX_FRAME_SIZE, WireOptions

T = TypeVar("T")
D = TypeVar("D")

LIKE_ACTIVEMQ_OPTION = "behavesAsActiveMQ"

_DEFAULT_PORTS = {
    "tcp": 61616,
    "nio": 61616,
    "ssl": 61617,
    "nio+ssl": 61617,
    "stomp": 61613,
    "stomp+nio": 61613,
    "stomp+ssl": 61612,
    "stomp+nio+ssl": 61612,
    "auto": 61616,
    "auto+nio": 61616,
    "auto+ssl": 61617,
    "auto+nio+ssl": 61617,
    "vm": 0,
}
_FAILOVER = re.compile(
    r"failover:(?://)?\s*(?:\((?P<list>[^()]*)\)/?(?:\?(?P<query>.*))?|(?P<bare>[^()]*))", re.I | re.S
)
_NEXT_ENDPOINT = re.compile(r",\s*(?=[A-Za-z][\w+]{0,20}://)")
_OPTION_NAME = re.compile(r"\s*[A-Za-z][\w.-]*\s*", re.ASCII)
_COMMA_BEFORE_OPTION = re.compile(r",(?=[A-Za-z][\w.]{0,50}=)")
_SEMICOLON_BEFORE_OPTION = re.compile(r";(?=\w+=|$)")
# Artemis's options that mean the same as one of ActiveMQ's.
_ARTEMIS_OPTIONS = {
    "user": "jms.userName",
    "password": "jms.password",
    "clientID": "jms.clientID",
    "verifyHost": "socket.verifyHostName",
}
_LARGEST_NUMBER = 2**63 - 1


class UrlOptions:
    """The options of a URL. It remembers which were read, so that the others can be reported."""

    def __init__(self, query: str = "") -> None:
        if not re.search(r"(^|&)\s*\w+\.", query):  # Artemis's options have no dot, and may be parted by semicolons
            query = _SEMICOLON_BEFORE_OPTION.sub("&", query)
        pairs = [part.partition("=") for part in query.split("&") if part.strip()]
        if not all(equals and _OPTION_NAME.fullmatch(name) for name, equals, _ in pairs):
            # Not quoted, nor reported as unknown: it is most likely the rest of a password.
            raise ConfigurationError(
                "An option is not written as name=value. Inside a value or password, write & as %26 and ? as %3F."
            )
        values = {name.strip(): unquote(value.strip()) for name, _, value in pairs}
        self._values = {_ARTEMIS_OPTIONS.get(name, name): value for name, value in values.items()}
        self._known: set[str] = set()

    def text(self, name: str) -> str | None:
        self._known.add(name)
        return self._values.get(name)

    def flag(self, name: str, default: D) -> bool | D:
        return self._read(name, default, lambda text: {"true": True, "false": False}[text.lower()], "true or false")

    def integer(self, name: str, default: D, *, least: int = -1) -> int | D:
        return self._read(name, default, lambda text: _within(int(text), least), f"a whole number from {least} up")

    def number(self, name: str, default: D, *, least: int) -> float | D:
        return self._read(name, default, lambda text: _within(float(text), least), f"a number from {least} up")

    def seconds(self, name: str, default: D, *, least: int = -1) -> float | D:
        """A time in milliseconds, as seconds. ActiveMQ's -1 for "no limit" is infinity."""
        millis = self.integer(name, None, least=least)
        if millis is None:
            return default
        return millis / 1000 if millis >= 0 else float("inf")

    def take(self, prefixes: tuple[str, ...]) -> dict[str, str]:
        names = [name for name in self._values if name.startswith(prefixes)]
        return {name: self._values.pop(name) for name in names}

    def add_defaults(self, values: dict[str, str]) -> None:
        self._values = values | self._values

    def notices(self) -> list[str]:
        notices = []
        for name in self._values:
            if name not in self._known:
                nearest = difflib.get_close_matches(name, self._known, n=1, cutoff=0.85)
                hint = f" Did you mean {nearest[0]}?" if nearest else ""
                notices.append(f"The option {name} has no effect here.{hint}")
        return notices

    def _read(self, name: str, default: D, convert: Callable[[str], T], form: str) -> T | D:
        text = self.text(name)
        try:
            return default if text is None else convert(text)
        except (KeyError, ValueError):
            raise ConfigurationError(f"The option {name} must be {form}.") from None


Number = TypeVar("Number", int, float)


def _within(number: Number, least: int) -> Number:
    if not least <= number <= _LARGEST_NUMBER:
        raise ValueError(number)
    return number


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerAddress:
    """One address to connect to or listen on. For `vm://`, `host` is the broker's name."""

    scheme: str
    host: str
    port: int
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    options: UrlOptions = field(repr=False)

    @property
    def is_stomp(self) -> bool:
        return self.scheme.startswith("stomp")

    @property
    def is_tls(self) -> bool:
        return self.scheme.endswith("ssl")

    def is_like_activemq(self) -> bool:
        """Whether the user vouches for a STOMP broker that we do not know."""
        return self.is_stomp and self.options.flag(LIKE_ACTIVEMQ_OPTION, False)

    def wire_options(self) -> WireOptions:
        defaults = WireOptions()
        read = self.options.integer
        return WireOptions(
            max_frame_size=read("wireFormat.maxFrameSize", MAX_FRAME_SIZE, least=1024),
            max_inactivity_ms=max(0, read("wireFormat.maxInactivityDuration", defaults.max_inactivity_ms)),
        )

    @property
    def address(self) -> str:
        if self.scheme == "vm":
            return self.host
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerUrl:
    endpoints: tuple[BrokerAddress, ...]
    #: The `jms.*` and failover options. Those of a socket stay with its endpoint.
    options: UrlOptions = field(repr=False)
    failover: bool

    def notices(self) -> list[str]:
        """One line for each option that nothing has read."""
        everywhere = [self.options, *(endpoint.options for endpoint in self.endpoints)]
        return list(dict.fromkeys(notice for options in everywhere for notice in options.notices()))

    def __str__(self) -> str:
        """Without options or credentials, so that it is safe to log."""
        addresses = ",".join(map(str, self.endpoints))
        return f"failover:({addresses})" if self.failover else addresses


def parse_broker_url(text: str) -> BrokerUrl:
    """Raises ConfigurationError, which never quotes the URL: it may hold a password."""
    text = text.strip()
    if text.startswith("("):  # how Artemis lists brokers
        text = f"failover:{text}"
    if not text.lower().startswith("failover:"):
        endpoint = _with_tls_if_asked(_parse_endpoint(text))
        return BrokerUrl(endpoints=(endpoint,), options=endpoint.options, failover=False)

    match = _FAILOVER.fullmatch(text)
    if match is None:
        raise _malformed("its brackets do not pair up", "failover:(tcp://a:61616,tcp://b:61616)?options")
    if match["bare"] is None:
        addresses, query = match["list"], match["query"] or ""
    else:
        addresses, _, query = match["bare"].partition("?")
        if "://" in query:  # the options belong to one of several endpoints
            addresses, query = match["bare"], ""
    options = UrlOptions(query)
    endpoints = tuple(map(_parse_endpoint, _NEXT_ENDPOINT.split(addresses)))
    shared = options.take(("nested.", "wireFormat.", "socket.", "sslEnabled"))
    for endpoint in endpoints:
        endpoint.options.add_defaults({name.removeprefix("nested."): value for name, value in shared.items()})
        options.add_defaults(endpoint.options.take(("jms.",)))
    return BrokerUrl(endpoints=tuple(map(_with_tls_if_asked, endpoints)), options=options, failover=True)


def _with_tls_if_asked(endpoint: BrokerAddress) -> BrokerAddress:
    """Artemis asks for TLS with an option, and not with the scheme."""
    is_asked = endpoint.scheme == "tcp" and endpoint.options.flag("sslEnabled", False)
    return replace(endpoint, scheme="ssl") if is_asked else endpoint


def parse_endpoint(text: str) -> BrokerAddress:
    """An address of the embedded broker, whose connectors speak one protocol each."""
    endpoint = _parse_endpoint(text)
    if endpoint.scheme.startswith("auto"):
        raise ConfigurationError(
            f"The embedded broker cannot listen on {endpoint.scheme}://. "
            "Give each protocol its own connector, such as tcp://127.0.0.1:61616 and stomp://127.0.0.1:61613."
        )
    return endpoint


def _parse_endpoint(text: str) -> BrokerAddress:
    address, _, query = text.strip().partition("?")
    scheme, separator, _ = address.lower().partition("://")
    if not separator or scheme not in _DEFAULT_PORTS:
        named = f"{scheme}:// is not" if separator and re.fullmatch(r"[a-z+]{1,20}", scheme) else "it lacks"
        raise _malformed(f"{named} a known scheme ({', '.join(_DEFAULT_PORTS)}, or failover:)")
    if re.search(r",\s*[\w+]{1,20}://", address):
        raise _malformed("it lists several brokers", "failover:(tcp://a:61616,tcp://b:61616)")
    try:
        parts = urlsplit(address)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise _malformed("its host or port is not valid") from None
    if not re.fullmatch(r"[\w.:%-]+", host) or parts.path.strip("/") or parts.fragment:
        raise _malformed("it needs a host, and takes no path")
    if scheme == "vm":  # many Java services part these options with commas
        query = _COMMA_BEFORE_OPTION.sub("&", query)
    return BrokerAddress(
        scheme=scheme,
        host=parts.netloc.rpartition("@")[2].partition(":")[0] if scheme == "vm" else host,  # names keep their case
        port=_DEFAULT_PORTS[scheme] if port is None else port,
        user=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
        options=UrlOptions(query),
    )


def _malformed(problem: str, example: str = "tcp://host:61616") -> ConfigurationError:
    return ConfigurationError(f"The broker URL cannot be used: {problem}. Write it like {example}.")
