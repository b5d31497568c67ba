"""Lends sessions on a few shared connections."""

import math
import os
import threading
import time
import weakref
from collections import OrderedDict
from dataclasses import dataclass, field, replace

from jmsframework.client.connection import Connection
from jmsframework.client.options import ConnectionOptions
from jmsframework.client.replies import Replies
from jmsframework.concurrency.future import Future, Wait
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.model.errors import ClosedError, PoolExhaustedError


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
    connections: int
    sessions_in_use: int
    waiting: int
    connections_opened: int
    connections_evicted: int
    connections_replaced: int
    reconnects: int
    times_exhausted: int


@dataclass(slots=True, eq=False)
class Pooled:
    """A connection with its borrowers. A session is the right to run one call or transaction on it."""

    connection: Connection
    replies: Replies
    #: An item for each session in use, since a list can be shortened without a lock.
    sessions: list[None] = field(default_factory=list)
    idle_since: float = field(default_factory=time.monotonic)


class Pool:
    """Safe from any thread. It opens nothing until the first `borrow`, and starts afresh in a forked child."""

    def __init__(self, options: ConnectionOptions, limits: PoolLimits) -> None:
        self.options = options
        self._limits = limits
        self.closed = False
        self._start_afresh()
        _pools.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a signal handler may send, in the middle of a send
        self._members: list[Pooled] = []
        self._waiters: OrderedDict[Future[Pooled], None] = OrderedDict()
        self._opened = self._evicted = self._replaced = self._exhausted = self._past_reconnects = 0

    def borrow_now(self) -> Pooled | None:
        """A session, if one is free. It spares a send the cost of a coroutine."""
        with self._lock:
            return None if self.closed or self._waiters else self._take()

    async def borrow(self, wait: Wait, deadline: float) -> Pooled:
        """Raises PoolExhaustedError if no session is free in time."""
        turn: Future[Pooled] = Future()
        try:
            with self._lock:
                if self.closed:
                    raise _closed_error()
                # In line first and then served, so that a session that is given back meanwhile is not missed.
                self._waiters[turn] = None
                self._serve_waiters()
            if not turn.done:
                self._limit_wait(turn, deadline)
            return await wait(turn)
        except BaseException:
            with self._lock:
                self._waiters.pop(turn, None)
            if turn.done and turn.error is None:  # cancelled just as a session came free
                self.give_back(turn.result())
            raise

    def give_back(self, member: Pooled) -> None:
        member.idle_since = time.monotonic()
        member.sessions.pop()
        if self._waiters:
            with self._lock:
                self._serve_waiters()

    def close(self, deadline: float | None = None) -> list[Future[None]]:
        with self._lock:
            self.closed = True
            members, self._members = self._members, []
            while self._waiters:
                self._waiters.popitem()[0].fail(_closed_error())
        return [member.connection.close(deadline) for member in members]

    def stats(self) -> PoolStats:
        with self._lock:
            return PoolStats(
                connections=len(self._members),
                sessions_in_use=sum(len(member.sessions) for member in self._members),
                waiting=len(self._waiters),
                connections_opened=self._opened,
                connections_evicted=self._evicted,
                connections_replaced=self._replaced,
                reconnects=self._past_reconnects + sum(map(_reconnects, self._members)),
                times_exhausted=self._exhausted,
            )

    def _serve_waiters(self) -> None:
        while self._waiters and (free := self._take()):
            self._waiters.popitem(last=False)[0].succeed(free)

    def _take(self) -> Pooled | None:
        best: Pooled | None = None
        for member in self._members:
            if member.connection.ended.done:
                self._replaced += 1
                self._drop(member)
                return self._take()
            if best is None or len(member.sessions) < len(best.sessions):
                best = member
        if best is None or (best.sessions and len(self._members) < self._limits.max_connections):
            best = self._open()
        if len(best.sessions) >= self._limits.max_sessions_per_connection:
            return None
        best.sessions.append(None)
        return best

    def _limit_wait(self, turn: Future[Pooled], deadline: float) -> None:
        now, io = time.monotonic(), io_thread()
        patience = min(deadline - now, self._limits.wait_if_full)
        if patience > 0:
            io.post(io.unless_done, turn, now + patience, lambda: self._turn_away(turn, patience))
        else:
            self._turn_away(turn, 0)

    def _turn_away(self, turn: Future[Pooled], waited: float) -> None:
        with self._lock:
            if turn in self._waiters:
                del self._waiters[turn]
                self._exhausted += 1
                turn.fail(self._exhausted_error(waited))

    def _open(self) -> Pooled:
        connection = Connection(self.options)
        member = Pooled(connection, Replies(connection))
        self._members.append(member)
        self._opened += 1
        # An embedded broker stops with its last connection, and one in memory would take its messages along.
        if self._limits.idle_timeout != math.inf and not self.options.is_embedded:
            connection.io.post(self._evict_if_idle, member)
        return member

    def _drop(self, member: Pooled) -> None:
        self._members.remove(member)
        if member.connection.links_made:
            # The URL has proved right, so a broker that is away now is waited for, as on a lost link.
            self.options = replace(self.options, waits_for_broker=True)
        self._past_reconnects += _reconnects(member)

    def _evict_if_idle(self, member: Pooled) -> None:
        with self._lock:
            if member not in self._members:
                return
            is_in_use = member.sessions or member.replies.are_awaited
            if is_in_use or time.monotonic() - member.idle_since < self._limits.idle_timeout:
                member.connection.io.call_later(self._limits.idle_check_period, self._evict_if_idle, member)
                return
            self._evicted += 1
            self._drop(member)
        member.connection.close()

    def _exhausted_error(self, waited: float) -> PoolExhaustedError:
        limits = self._limits
        return PoolExhaustedError(
            f"No session became free within {waited:.1f}s: all {limits.max_sessions_per_connection:g} on each of "
            f"{limits.max_connections} connection(s) are in use, and nothing was sent. End transactions sooner, "
            "or raise spring.activemq.pool.max-sessions-per-connection."
        )


def _closed_error() -> ClosedError:
    return ClosedError("The template is closed, or its application has stopped. Make a new one.")


def _reconnects(member: Pooled) -> int:
    return max(0, member.connection.links_made - 1)


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def disconnect_pools() -> None:
    """Close every pooled connection in the process. Each pool opens a new one when it is next used."""
    for closed in [member.connection.close() for pool in list(_pools) for member in pool._members[:]]:
        closed.result()


def _start_pools_afresh() -> None:
    for pool in _pools:
        pool._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pools_afresh)
