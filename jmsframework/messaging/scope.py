"""The transaction that a template's calls join, found through a context variable."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from jmsframework.client import (
    ConnectionOptions,
    Delivery,
    HandlerCommit,
    HeldSends,
    Purpose,
    Session,
    Subscription,
    Transaction,
)
from jmsframework.concurrency.future import Future
from jmsframework.model.errors import IllegalStateError, TransactionRolledBackError


class TransactionScope:
    """One handler call or `transaction()` block. Tasks and threads that copy its context share it."""

    __slots__ = (
        "_deliveries",
        "_is_revoked",
        "_lock",
        "_open_session",
        "_received",
        "_session",
        "_subscriptions",
        "_transaction",
        "can_be_joined",
        "is_open",
        "options",
        "rollback_only",
        "shared_commits",
    )

    def __init__(
        self,
        options: ConnectionOptions,
        open_session: Callable[[Purpose], Session],
        deliveries: Sequence[Delivery] = (),
        can_be_joined: bool = True,
        shared_commits: HandlerCommit | None = None,
        lock: "threading.RLock | None" = None,
    ) -> None:
        """A worker gives the same `lock` to each of its scopes, since making one costs a quick handler a tenth."""
        #: Templates for this broker and user join.
        self.options = options
        #: False for a handler that is not transacted. Its scope only ends its sends at a time-out, and marks a bridge.
        self.can_be_joined = can_be_joined
        #: Set if its sends may wait in memory for `take_held`, to go in these.
        self.shared_commits = shared_commits
        self.is_open, self._is_revoked = True, False
        #: Why a joined block failed, so that its caller cannot commit half of it.
        self.rollback_only: BaseException | None = None
        self._open_session = open_session
        self._deliveries = deliveries
        self._lock = lock or threading.RLock()
        self._session: Session | None = None
        self._transaction: Transaction | None = None
        # Most handlers never use their scope, so these two come with the session.
        self._received: list[Delivery]
        #: Each with what it was opened for, while it is free to be used again.
        self._subscriptions: dict[Subscription, object]

    def session(self, purpose: Purpose) -> Session:
        """The purpose of the first call chooses it."""
        with self._lock:
            self.check_open()
            if self._session is None:
                self._received, self._subscriptions = [], {}
                self._session = self._open_session(purpose)
            return self._session

    def transaction(self) -> Transaction:
        with self._lock:
            session = self.session(Purpose.SEND)
            self._transaction = self._transaction or session.transaction(self._deliveries, self.shared_commits)
            return self._transaction

    def consume(self, delivery: Delivery, subscription: Subscription) -> None:
        """Acknowledge a message with the commit, and close its subscription at the end."""
        with self._lock:
            self.transaction()
            delivery.seen = True
            self._received.append(delivery)
            self._subscriptions[subscription] = None

    def borrow_subscription(self, source: object) -> Subscription | None:
        """One that this transaction has open. A new one would get nothing of the message groups that it owns."""
        with self._lock:
            subscription = next((each for each, its in self._subscriptions.items() if its == source), None)
            if subscription is not None:
                self._subscriptions[subscription] = None
            return subscription

    def keep_subscription(self, subscription: Subscription, source: object) -> bool:
        """Have it used again, and tell whether this scope will close it."""
        with self._lock:
            is_ours = subscription in self._subscriptions
            if is_ours and not subscription.is_full:
                self._subscriptions[subscription] = source
            return is_ours

    def end_if_unused(self) -> bool:
        """False, and it stays open, if there is something to commit or to refuse."""
        with self._lock:
            if self._transaction is not None or self.rollback_only is not None:
                return False
            self.is_open = False
            return True

    def take_held(self) -> HeldSends | None:
        """If all that joined is a few sends that are still in memory, end the scope and give them."""
        with self._lock:
            if self._transaction is None or self._received or self.rollback_only is not None:
                return None
            if held := self._transaction.take_held():
                self._close()
            return held

    def commit(self, patience: float = 0) -> Future[None] | None:
        """Gives None if nothing joined, so that a plain ack will do."""
        if self.rollback_only is not None:
            self.check_can_commit()
        if (transaction := self._close()) is None:
            return None
        committed = transaction.commit(self._received, patience=patience)
        committed.on_done(self._close_subscriptions)
        return committed

    def check_can_commit(self) -> None:
        if self.rollback_only is not None:
            self.rollback()
            raise TransactionRolledBackError(
                "The transaction was rolled back, because a block inside it failed. Nothing of it took effect."
            ) from self.rollback_only

    def rollback(self) -> None:
        if transaction := self._close():
            transaction.rollback()
            self._close_subscriptions()

    def revoke(self) -> None:
        """Its handler has run out of time."""
        self._is_revoked = True
        self.rollback()

    def check_in_time(self) -> None:
        if self._is_revoked:
            raise IllegalStateError(
                "This handler has run out of time, and its message is tried again. Nothing was sent."
            )

    def check_open(self) -> None:
        if self._is_revoked:
            self.check_in_time()
        if not self.is_open and self.can_be_joined:
            raise IllegalStateError(
                "This task has outlived the handler or transaction block that started it, so its transaction is "
                "over and nothing was sent. Await the task inside, or send in `with template.outside_transaction():`."
            )

    def _close(self) -> Transaction | None:
        with self._lock:
            self.is_open = False
            transaction, self._transaction = self._transaction, None
            return transaction

    def _close_subscriptions(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()


#: The open scopes, outermost first: at most one for each broker and user.
current_scopes: ContextVar[tuple[TransactionScope, ...]] = ContextVar("jms_scopes", default=())


def scope_for(options: ConnectionOptions) -> TransactionScope | None:
    for scope in current_scopes.get():
        if scope.options.has_same_login(options):
            scope.check_open()
            if scope.can_be_joined:
                return scope
        else:
            scope.check_in_time()
    return None


def is_bridging(options: ConnectionOptions) -> bool:
    """Whether the caller may go on to acknowledge a message on another broker, so that a send must be confirmed."""
    return any(not scope.options.has_same_login(options) for scope in current_scopes.get())


class OutsideTransaction:
    """A block in which the templates for one broker and user join nothing. Enter it with `with` or `async with`."""

    def __init__(self, options: ConnectionOptions) -> None:
        self._options = options

    def __enter__(self) -> None:
        others = tuple(scope for scope in current_scopes.get() if not scope.options.has_same_login(self._options))
        self._token = current_scopes.set(others)

    def __exit__(self, *_: object) -> None:
        current_scopes.reset(self._token)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


if hasattr(os, "register_at_fork"):
    # A transaction belongs to its connection, and so to the parent. The child's sends go out at once.
    os.register_at_fork(after_in_child=lambda: current_scopes.set(()))
