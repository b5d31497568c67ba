"""JMS's ConnectionFactory and Connection."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from jmsframework.client import ConnectionOptions
from jmsframework.client import Session as Engine
from jmsframework.concurrency.logs import get_logger
from jmsframework.jms.consumer import as_callback
from jmsframework.jms.resource import Resource
from jmsframework.jms.session import Session
from jmsframework.jms.state import SessionState
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import (
    ClosedError,
    ConfigurationError,
    IllegalStateError,
    InvalidClientIdError,
    JmsError,
    JmsTimeoutError,
)
from jmsframework.transport.tls import TlsOptions

# By the numbers that Java's constants have.
_ACK_MODES = dict(enumerate([AckMode.TRANSACTED, AckMode.AUTO, AckMode.CLIENT, AckMode.DUPS_OK, AckMode.INDIVIDUAL]))

logger = get_logger(__name__)


class ExceptionListener(Protocol):
    def on_exception(self, error: JmsError, /) -> object: ...


class ConnectionFactory:
    """A broker's URL and login. It holds no connection itself, and any thread may use it."""

    def __init__(
        self, url: str, user: str | None = None, password: str | None = None, *, tls: TlsOptions | None = None
    ) -> None:
        self._options = ConnectionOptions.parse(url, user, password, tls=tls)
        for notice in self._options.url.notices():
            logger.warning("In the broker URL: %s", notice)

    def __repr__(self) -> str:
        return f"<ConnectionFactory {self._options.url}>"

    def create_connection(
        self, user: str | None = None, password: str | None = None, *, client_id: str | None = None
    ) -> "Connection":
        """Connect and log in, or raise the cause. A `failover:` URL waits for a broker as long as a send would."""
        options = self._options if user is None else replace(self._options, user=user, password=password)
        return Connection(options, client_id or options.client_id)


class Connection(Resource):
    """A link to the broker that comes back by itself when it is lost. Any thread may use it."""

    def __init__(self, options: ConnectionOptions, client_id: str | None) -> None:
        super().__init__()
        self._client_id = client_id
        self._exception_listener: Callable[[JmsError], object] | None = None
        self._sessions: dict[Session, SessionState] = {}
        self._is_used = False
        self._is_started = False
        self._lock = threading.RLock()
        self._engine = self._connect(options, client_id)

    @property
    def client_id(self) -> str | None:
        """The name under which the broker keeps this connection's durable subscriptions."""
        return self._client_id

    @client_id.setter
    def client_id(self, client_id: str) -> None:
        self.set_client_id(client_id)

    def set_client_id(self, client_id: str) -> None:
        """Allowed once, before any other use. Raises InvalidClientIdError if another connection has this id."""
        with self._lock:
            self._check_open()
            if self._is_used or self._client_id is not None:
                raise IllegalStateError("The client id can be set only once, before start and create_session.")
            if not isinstance(client_id, str) or not client_id:
                raise InvalidClientIdError(f"{client_id!r} is not a client id. Give a string such as 'billing'.")
            # The id is part of the login, so it takes a new one.
            anonymous, self._engine = self._engine, self._connect(self._engine.options, client_id)
            self._client_id = client_id
        anonymous.close().result()

    def set_exception_listener(self, listener: Callable[[JmsError], object] | ExceptionListener | None) -> None:
        """Have this called, on a thread of its own, if the connection fails for good."""
        self._check_open()
        self._exception_listener = None if listener is None else as_callback(listener, "on_exception")

    def create_session(
        self, transacted: bool | AckMode | int = False, acknowledge_mode: AckMode | str | int | None = None
    ) -> Session:
        """A transacted session ignores `acknowledge_mode`. As in JMS 2, the mode may be the only argument."""
        if transacted is True:
            mode = AckMode.TRANSACTED
        elif transacted is False:
            mode = AckMode.AUTO if acknowledge_mode is None else _read_mode(acknowledge_mode)
        elif acknowledge_mode is None:
            mode = _read_mode(transacted)
        else:  # as a mode, 0 would mean transacted and 1 not
            raise ConfigurationError(f"transacted is {transacted!r}. Give True or False, or only the mode.")
        with self._lock:
            self._use()
            state = SessionState(self._engine, mode)
            state.set_started(self._is_started)
            session = Session(self, state, self._client_id, self._forget)
            self._sessions[session] = state
        return session

    def start(self) -> None:
        """Let consumers receive. Sending needs no start."""
        self._use()
        self._set_started(True)

    def stop(self) -> None:
        """Pause delivery until the next `start`, and wait for running listeners."""
        self._check_open()
        for state in self._set_started(False):
            with state.between_deliveries() as is_idle:
                if not is_idle:
                    raise JmsTimeoutError(
                        "Delivery is stopped, but a message listener is still running after "
                        f"{self._engine.options.close_timeout:g}s. Raise jms.closeTimeout to wait longer."
                    )

    def close(self) -> None:
        """Close its sessions, finish the sends under way, and leave the broker."""
        try:
            if not (self._closed or self._engine.is_inherited):
                self._set_started(False)
                for session in list(self._sessions):
                    session.begin_closing()
        finally:
            self._closed = True
            left = self._engine.close()
        left.result()

    def _forget(self, session: Session) -> None:
        with self._lock:
            self._sessions.pop(session, None)

    def _use(self) -> None:
        self._check_open()
        if self._engine.ended.done:
            raise self._engine.problem or self._engine.ended.result()
        self._is_used = True

    def _set_started(self, started: bool) -> list[SessionState]:
        with self._lock:
            self._is_started = started
            states = list(self._sessions.values())
            for state in states:
                state.set_started(started)
        return states

    def _connect(self, options: ConnectionOptions, client_id: str | None) -> Engine:
        engine = Engine(options, client_id)
        try:
            engine.connected().result()
        except BaseException:
            engine.close()
            raise
        engine.ended.on_done(partial(self._report_end, engine))
        return engine

    def _report_end(self, engine: Engine) -> None:
        """For whichever thread ends the connection, so the user's listener gets one of its own."""
        error = engine.problem
        if isinstance(error, ClosedError):
            return
        if listener := self._exception_listener:
            with suppress(RuntimeError):  # no thread is to be had
                threading.Thread(target=listener, args=(error,), name="jms-exception-listener", daemon=True).start()
                return
        logger.error("The connection has failed for good. %s", error)


def _read_mode(mode: AckMode | str | int) -> AckMode:
    try:
        return _ACK_MODES[mode] if isinstance(mode, int) else AckMode(mode)
    except (KeyError, ValueError):
        raise ConfigurationError(
            f"{mode!r} is not an acknowledge mode. Give one of {', '.join(AckMode)}, or a constant of Session."
        ) from None
