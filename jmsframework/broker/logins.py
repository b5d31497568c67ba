"""Who may connect, and who is connected. I/O thread only."""

import hashlib
import hmac
from collections.abc import Iterator, Mapping
from typing import Protocol

from jmsframework.broker.consumer import Consumer
from jmsframework.broker.limits import BrokerLimits
from jmsframework.model.errors import (
    InvalidClientIdError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    ResourceAllocationError,
)
from jmsframework.wire.commands import ConnectionInfo
from jmsframework.wire.ids import ConnectionId, ConsumerId


class Client(Protocol):
    """What `Logins` needs of a `Connection`."""

    trusted: bool
    consumers: dict[ConsumerId, Consumer]

    @property
    def is_busy(self) -> bool: ...
    def close(self) -> None: ...
    def abort(self, error: JmsError) -> None: ...


class Logins:
    def __init__(self, users: Mapping[str, str] | None, limits: BrokerLimits) -> None:
        #: Every connection, with its login once it has one.
        self.connections: dict[Client, ConnectionInfo | None] = {}
        self._digests = [_digest(user, password) for user, password in (users or {}).items()]
        self._limit = limits.connections
        self._awaiting_login: dict[Client, None] = {}
        self._remote: set[Client] = set()
        self._by_id: dict[ConnectionId, Client] = {}
        self._client_ids: set[str | None] = set()

    def consumers(self) -> Iterator[Consumer]:
        return (consumer for connection in self.connections for consumer in connection.consumers.values())

    def arrive(self, connection: Client) -> None:
        self.connections[connection] = None
        if not connection.trusted:
            self._awaiting_login[connection] = None
            if len(self._awaiting_login) > self._limit:
                next(iter(self._awaiting_login)).abort(JmsConnectionError("too many connections wait to log in"))

    def log_in(self, connection: Client, login: ConnectionInfo) -> None:
        if self._digests and not connection.trusted:
            offered = _digest(login.user_name or "", login.password or "")
            # Every digest is compared, so the time taken tells nothing about the name or the password.
            if not sum(hmac.compare_digest(offered, known) for known in self._digests):
                raise JmsSecurityError("The user name or password is invalid.")
        if not login.client_id:
            raise InvalidClientIdError("The connection has no client id. Give it one.")
        if old := self._by_id.get(login.connection_id):
            old_login = self.connections[old]
            if old_login is not None and old_login.user_name != login.user_name:
                raise JmsSecurityError("The connection id belongs to another user.")
            old.abort(JmsConnectionError("the client has connected again"))
        if login.client_id in self._client_ids:
            raise InvalidClientIdError(f"The client id {login.client_id!r} is already connected, and must be unique.")
        if not connection.trusted:
            if len(self._remote) >= self._limit:
                raise ResourceAllocationError(
                    f"The broker has its limit of {self._limit} connections. "
                    "Close some, or raise the limit `connections`."
                )
            self._remote.add(connection)
        self._awaiting_login.pop(connection, None)
        self.connections[connection] = login
        self._by_id[login.connection_id] = connection
        self._client_ids.add(login.client_id)

    def log_out(self, connection: Client) -> None:
        if login := self.connections.get(connection):
            self.connections[connection] = None
            self._remote.discard(connection)
            self._client_ids.remove(login.client_id)
            del self._by_id[login.connection_id]

    def leave(self, connection: Client) -> None:
        self._awaiting_login.pop(connection, None)
        self.connections.pop(connection, None)


def _digest(user: str, password: str) -> bytes:
    return hashlib.sha256(ascii((user, password)).encode()).digest()
