"""Lends the templates their share of a few connections. For any thread."""

import math
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum

from jmsframework.client.options import ConnectionOptions
from jmsframework.client.session import Session
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.concurrency.waiting import Wait
from jmsframework.model.destination import Destination
from jmsframework.model.errors import ClosedError, PoolExhaustedError

_MOST_OWN_SESSIONS = 8
# With this many calls under way, sends have commits to share.
_BUSY_LEASES = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolLimits:
    """Times are seconds, and infinite for no limit."""

    max_connections: int = 1
    max_sessions_per_connection: float = math.inf
    wait_if_full: float = 0.0
    idle_timeout: float = math.inf
    idle_check_period: float = math.inf


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolStats:
    """A snapshot of a template's pool. The first three are present values, and the rest are totals."""

    connections: int
    sessions_in_use: int
    waiting: int
    connections_opened: int
    connections_evicted: int
    connections_replaced: int
    reconnects: int
    times_exhausted: int


class Purpose(IntEnum):
    """Each has a connection of its own. A full store blocks a link that sends, and receives are what makes room."""

    SEND = 0
    RECEIVE = 1
    #: A transaction that begins with a receive, and may go on to send.
    TRANSFER = 2


@dataclass(slots=True, eq=False)
class _Member:
    #: By purpose, or by the one destination that a session is for.
    sessions: dict[Purpose | Destination, Session] = field(default_factory=dict)
    leases: set["Lease"] = field(default_factory=set)
    idle_since: float = field(default_factory=time.monotonic)


class Lease:
    """The right to run one call or transaction, which the settings call a session.

    Make it before the `try` that acquires it, and release it on both ways out. Releasing twice does no harm, so
    an exception from a signal handler cannot leak it, wherever that strikes.
    """

    __slots__ = ("_pool", "member", "turn")

    def __init__(self, pool: "Pool") -> None:
        self._pool = pool
        self.member: _Member | None = None
        self.turn: Future[None] | None = None

    async def acquire(self, wait: Wait, deadline: float) -> None:
        """Raises PoolExhaustedError if none is free in time."""
        await wait(self._pool.line_up(self, deadline))

    def session(self, purpose: Purpose | Destination) -> Session:
        assert self.member is not None
        session = self.member.sessions.get(purpose)
        return self._pool.open(self.member, purpose) if session is None or session.ended.done else session

    def own_session(self, destination: Destination, *, is_bulk: bool = False) -> Session | None:
        """Where that is faster, a busy destination earns a connection that a full queue may block. It may not be up."""
        assert self.member is not None
        sessions = self.member.sessions
        if not self.session(Purpose.SEND).is_slow_for(destination, in_transaction=is_bulk):
            return None
        is_busy = is_bulk or len(self.member.leases) >= _BUSY_LEASES
        has_room = len(sessions) < len(Purpose) + _MOST_OWN_SESSIONS
        return self.session(destination) if (is_busy and has_room) or destination in sessions else None

    def release(self) -> None:
        self._pool.take_back(self)


class Pool:
    """It opens nothing until a lease needs it, and starts afresh in a forked child."""

    def __init__(self, options: ConnectionOptions, limits: PoolLimits) -> None:
        self.options = options
        self.closed = False
        self._limits = limits
        self._start_afresh()
        _pools.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a signal handler may send, in the middle of a send
        self._members: list[_Member] = []
        self._waiting: OrderedDict[Lease, Future[None]] = OrderedDict()
        self._opened = self._evicted = self._replaced = self._exhausted = self._past_reconnects = 0

    async def flush(self, wait: Wait, *, but: Session | None) -> None:
        """Before a receive or a browse, so that it sees what this pool's other connections have done."""
        for flushed in [session.flush() for session in self._sessions() if session is not but]:
            if flushed is not None:
                await wait(flushed)

    def close(self, deadline: float | None = None) -> list[Future[None]]:
        with self._lock:
            self.closed = True
            sessions, self._members = self._sessions(), []
            while self._waiting:
                self._waiting.popitem()[1].fail(_closed_error())
        return [session.close(deadline) for session in sessions]

    def stats(self) -> PoolStats:
        with self._lock:
            return PoolStats(
                connections=len(self._sessions()),
                sessions_in_use=sum(len(member.leases) for member in self._members),
                waiting=len(self._waiting),
                connections_opened=self._opened,
                connections_evicted=self._evicted,
                connections_replaced=self._replaced,
                reconnects=self._past_reconnects + sum(session.reconnects for session in self._sessions()),
                times_exhausted=self._exhausted,
            )

    def lend_now(self, lease: Lease) -> bool:
        """False if the lease must wait in `acquire`. This spares a send the cost of a coroutine."""
        with self._lock:
            return not (self.closed or self._waiting) and self._lend(lease)

    # The next three are called through a Lease.

    def line_up(self, lease: Lease, deadline: float) -> Future[None]:
        with self._lock:
            if self.closed:
                raise _closed_error()
            # In line first and then served, so that a lease that is released meanwhile is not missed.
            turn = self._waiting[lease] = lease.turn = Future()
            self._serve_waiting()
        if not turn.done:
            now, io = time.monotonic(), io_thread()
            patience = max(0, min(deadline - now, self._limits.wait_if_full))
            io.post(io.unless_done, turn, now + patience, lambda: self._turn_away(lease, patience))
            if not patience:
                self._turn_away(lease, 0)
        return turn

    def open(self, member: _Member, purpose: Purpose | Destination) -> Session:
        with self._lock:
            if self.closed:
                raise _closed_error()
            session = member.sessions.get(purpose)
            if session is None or session.ended.done:
                if any(each.links_made for each in self._sessions()):
                    self._trust_url()
                if session is not None:
                    self._replaced += 1
                    self._past_reconnects += session.reconnects
                session = member.sessions[purpose] = Session(
                    self.options, for_one_destination=isinstance(purpose, Destination)
                )
                self._opened += 1
            return session

    def take_back(self, lease: Lease) -> None:
        if lease.turn is not None:
            with self._lock:
                self._waiting.pop(lease, None)
        if member := lease.member:
            member.idle_since = time.monotonic()
            member.leases.discard(lease)
        if self._waiting:
            with self._lock:
                self._serve_waiting()

    def _sessions(self) -> list[Session]:
        with self._lock:
            return [session for member in self._members for session in member.sessions.values()]

    def _serve_waiting(self) -> None:
        while self._waiting and self._lend(lease := next(iter(self._waiting))):
            self._waiting[lease].succeed(None)
            self._waiting.pop(lease, None)

    def _lend(self, lease: Lease) -> bool:
        best = lease.member  # set already if a signal has interrupted an earlier try
        if best is None:
            for member in self._members:
                if best is None or len(member.leases) < len(best.leases):
                    best = member
            if best is None or (best.leases and len(self._members) < self._limits.max_connections):
                best = self._add_member()
            if len(best.leases) >= self._limits.max_sessions_per_connection:
                return False
        lease.member = best
        best.leases.add(lease)
        return True

    def _add_member(self) -> _Member:
        member = _Member()
        if self._limits.idle_timeout != math.inf and not self.options.keeps_broker_alive:
            io = io_thread()
            io.post(io.call_later, self._limits.idle_check_period, self._evict_if_idle, member)
        self._members.append(member)
        return member

    def _turn_away(self, lease: Lease, waited: float) -> None:
        limits = self._limits
        with self._lock:
            if turn := self._waiting.pop(lease, None):
                self._exhausted += 1
                turn.fail(
                    PoolExhaustedError(
                        f"No session became free within {waited:.1f}s: all {limits.max_sessions_per_connection:g} on "
                        f"each of {limits.max_connections} connection(s) are in use, and nothing was sent. End "
                        "transactions sooner, or raise spring.activemq.pool.max-sessions-per-connection."
                    )
                )

    def _trust_url(self) -> None:
        """The URL has proved right, so a broker that is away from now on is waited for, as on a lost link."""
        self.options = replace(self.options, waits_for_broker=True)

    def _evict_if_idle(self, member: _Member) -> None:
        """For the I/O thread."""
        with self._lock:
            if member not in self._members:
                return
            sessions = list(member.sessions.values())
            is_in_use = member.leases or any(session.awaits_replies for session in sessions)
            if is_in_use or time.monotonic() - member.idle_since < self._limits.idle_timeout:
                io_thread().call_later(self._limits.idle_check_period, self._evict_if_idle, member)
                return
            self._members.remove(member)
            self._evicted += len(sessions)
            self._past_reconnects += sum(session.reconnects for session in sessions)
            if any(session.links_made for session in sessions):
                self._trust_url()
        for session in sessions:
            session.close()


def _closed_error() -> ClosedError:
    return ClosedError("The template is closed, or its application has stopped. Make a new one.")


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@contextmanager
def detour(url: str, broker_name: str | None = None) -> Iterator[None]:
    """For the test kit: in this block, every connection in the process goes to this broker instead of its own.

    With a name, that holds only for the connections to the broker of that name.
    """
    previous, target = (ConnectionOptions.detour, ConnectionOptions.named_detours), ConnectionOptions.parse(url)
    if broker_name is None:
        ConnectionOptions.detour, ConnectionOptions.named_detours = target, {}
    else:
        ConnectionOptions.named_detours = {**ConnectionOptions.named_detours, broker_name: target}
    try:
        _disconnect_pools(broker_name)  # a template at module level may be connected already
        yield
    finally:
        ConnectionOptions.detour, ConnectionOptions.named_detours = previous
        _disconnect_pools(broker_name)


def _disconnect_pools(broker_name: str | None) -> None:
    pools = [pool for pool in list(_pools) if broker_name in (None, pool.options.broker_name)]
    for closed in [session.close() for pool in pools for session in pool._sessions()]:
        closed.result()


def _start_pools_afresh() -> None:
    for pool in _pools:
        pool._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pools_afresh)
