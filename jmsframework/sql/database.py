"""Runs work that is written once, for a blocking Connection, on blocking and async databases alike."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

from sqlalchemy import Connection, Engine, Sequence, SingletonThreadPool, StaticPool, Table, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from jmsframework import ConfigurationError, IllegalStateError
from jmsframework.sql.atomicity import enclose_savepoints, require_transaction

T = TypeVar("T")
Work = Callable[[Connection], T]
Around = Callable[[Callable[[], Awaitable[T]]], Awaitable[T]]
BlockingDb = Connection | Session | scoped_session[Any]
AsyncDb = AsyncConnection | AsyncSession | async_scoped_session[Any]


class Database:
    """Runs work in transactions of its own."""

    def __init__(self, engine: Engine | AsyncEngine) -> None:
        if not isinstance(engine, Engine | AsyncEngine):
            raise ConfigurationError(
                f"This {type(engine).__name__} is not an engine. Pass the result of SQLAlchemy's create_engine."
            )
        self._is_async = isinstance(engine, AsyncEngine)
        self.engine = engine.sync_engine if isinstance(engine, AsyncEngine) else engine
        enclose_savepoints(self.engine)

    @property
    def has_one_connection(self) -> bool:
        """As SQLite in memory has, where a new connection is a new database."""
        return isinstance(self.engine.pool, SingletonThreadPool | StaticPool)

    def create(self, item: Table | Sequence) -> None:
        try:
            self.run_blocking(lambda connection: item.create(connection, checkfirst=True))
        except DBAPIError:
            # Another process may have made it between the check and the CREATE.
            self.run_blocking(lambda connection: item.create(connection, checkfirst=True))

    async def run(self, work: Work[T]) -> T:
        if self._is_async:
            return await _run_async(self.engine, work)
        return await asyncio.to_thread(self.run_blocking, work)

    def run_blocking(self, work: Work[T]) -> T:
        if self._is_async:
            with ThreadPoolExecutor(1) as thread:  # this one may have a running loop already
                return thread.submit(asyncio.run, self._run_on_a_passing_loop(work)).result()
        with self.engine.begin() as connection:
            return work(connection)

    def run_outside_pool(self, work: Work[T]) -> T:
        """For a background thread, which must neither wait for the user's pool nor leave a connection in it."""
        if self._is_async:
            return asyncio.run(self._run_on_a_passing_loop(work))
        own = self._engine_with_new_pool()
        try:
            with own.begin() as connection:
                return work(connection)
        finally:
            own.dispose()

    def _engine_with_new_pool(self) -> Engine:
        engine = self.engine
        return Engine(
            engine.pool.recreate(), engine.dialect, engine.url, execution_options=engine.get_execution_options()
        )

    async def _run_on_a_passing_loop(self, work: Work[T]) -> T:
        if self.has_one_connection:
            return await _run_async(self.engine, work)
        # An async connection belongs to the loop that opened it, so it must stay out of the user's pool.
        own = self._engine_with_new_pool()
        try:
            return await _run_async(own, work)
        finally:
            await AsyncEngine(own).dispose()


async def _run_async(engine: Engine, work: Work[T]) -> T:
    async with AsyncEngine(engine).begin() as connection:
        return await connection.run_sync(work)


def is_async(db: object) -> bool:
    return isinstance(db, AsyncConnection | AsyncSession | async_scoped_session)


def join(
    db: BlockingDb | AsyncDb, work: Work[T], call: str, around: Around[T] = lambda run: run()
) -> T | Coroutine[Any, Any, T]:
    """Run work in the caller's transaction: at once, or if that is async when awaited, and inside `around`."""
    if isinstance(db, scoped_session | async_scoped_session):
        db = db()
    if isinstance(db, AsyncConnection | AsyncSession):
        return _MustBeAwaited(db, work, call, around)
    if isinstance(db, Connection | Session):
        return work(_connection_of(db, call))
    raise ConfigurationError(
        f"{call} takes first the Connection or Session of your transaction, not this {type(db).__name__}. "
        "Call it inside `with engine.begin() as db:`."
    )


def _connection_of(db: Connection | Session, call: str) -> Connection:
    connection = db.connection() if isinstance(db, Session) else db
    require_transaction(connection, call)
    return connection


class _MustBeAwaited(Coroutine[Any, Any, T]):
    """Left unawaited, a plain coroutine would count as true, and let the transaction commit without its work."""

    def __init__(self, db: AsyncConnection | AsyncSession, work: Work[T], call: str, around: Around[T]) -> None:
        self._call = call
        guarded = db.sync_session if isinstance(db, AsyncSession) else db.sync_connection
        moment = "before_commit" if isinstance(db, AsyncSession) else "commit"

        def refuse_commit(committing: Connection | Session) -> None:
            if isinstance(committing, Connection):
                committing.connection.rollback()  # SQLAlchemy takes a failed commit to have ended the transaction
            self._complain()

        async def run() -> T:
            event.remove(guarded, moment, refuse_commit)
            return await around(lambda: db.run_sync(lambda blocking: work(_connection_of(blocking, call))))

        event.listen(guarded, moment, refuse_commit, once=True)
        self._coroutine = run()

    def __bool__(self) -> bool:
        self._complain()

    def _complain(self) -> NoReturn:
        self.close()
        raise IllegalStateError(f"{self._call} was not awaited. On an async database, write `await {self._call}(...)`.")

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()
