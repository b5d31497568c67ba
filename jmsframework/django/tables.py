"""The outbox's and the inbox's statements in Django's ORM, on the calling thread's connection."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import nullcontext
from typing import Any

from django.apps import apps
from django.db import IntegrityError, connections, transaction
from django.db.models import Count, Max, Min, Q, QuerySet
from django.db.models.functions import Coalesce, Length

from jmsframework.outbox.store import Row, Values, epoch_ms

_SUMMARY = ("outbox_id", "destination", "created_ms", "error")
_INBOX_KEY = ("consumer", "message_id", "body_hash")
_INSERT = (
    "INSERT INTO jms_inbox (consumer, message_id, body_hash, keep_until_ms) "
    "VALUES (%(consumer)s, %(message_id)s, %(body_hash)s, %(keep_until_ms)s)"
)
_SELECT_NAMES = (
    "SELECT consumer, message_id FROM jms_inbox "
    "WHERE consumer = %(consumer)s AND message_id = %(message_id)s AND body_hash = %(body_hash)s"
)


def model(name: str) -> Any:
    """By name, since this package is imported before models may be."""
    return apps.get_model("jmsframework", name)


class DjangoOutboxTable:
    def __init__(self, alias: str) -> None:
        self.database: Hashable = alias
        self._alias = alias
        self._rows = model("OutboxMessage").objects.using(alias).order_by("position")

    def insert(self, row: Values) -> None:
        self._rows.bulk_create([self._rows.model(**row)])  # unlike `create`, it sends no signal to an audit log

    def last_position(self) -> int:
        return self._rows.aggregate(last=Max("position"))["last"] or 0

    def measure_waiting(self, after: int | None) -> tuple[int, int | None]:
        measured = self._after(after).filter(error=None).aggregate(count=Count("*"), oldest=Min("created_ms"))
        return measured["count"], measured["oldest"]

    def first_waiting(self) -> Row | None:
        return self._rows.filter(error=None).values_list(*_SUMMARY, named=True).first()

    def preview_waiting(
        self, after: int | None, most: int, *, only: str | None, without: Collection[str]
    ) -> Sequence[Row]:
        rows = self._after(after).filter(error=None)
        rows = rows.exclude(destination__in=without) if only is None else rows.filter(destination=only)
        rows = rows.annotate(size=Length("properties") + Coalesce(Length("body"), 0))
        return list(
            rows.values_list("position", "destination", "claimed_by", "claimed_until_ms", "size", named=True)[:most]
        )

    def claim(self, positions: list[int], owners: Collection[str], values: Values) -> int:
        free = self._rows.filter(Q(claimed_by__in=owners) | Q(claimed_until_ms__lte=epoch_ms()), error=None)
        return self._change(free, positions, lambda rows: rows.update(**values))

    def update_claimed(self, positions: list[int], owners: Collection[str], values: Values) -> None:
        self._change(self._rows.filter(claimed_by__in=owners), positions, lambda rows: rows.update(**values))

    def read(self, positions: list[int]) -> Sequence[Row]:
        return [  # psycopg2 gives memoryviews
            row._replace(properties=bytes(row.properties), body=None if row.body is None else bytes(row.body))
            for row in self._rows.filter(position__in=positions).values_list(named=True)
        ]

    def delete(self, rows: Sequence[Row]) -> None:
        connection, positions = connections[self._alias], [row.position for row in rows]
        if connection.vendor != "mysql":
            _delete(self._rows.filter(position__in=positions))
        elif rows:
            # Without the hint it may scan, and wait for rows of open transactions. It may also reuse a position.
            table, marks = connection.ops.quote_name(self._rows.model._meta.db_table), ", ".join(["%s"] * len(rows))
            with connection.cursor() as cursor:
                cursor.execute(
                    f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY) "
                    f"WHERE `position` IN ({marks}) AND `outbox_id` IN ({marks})",
                    [*positions, *(row.outbox_id for row in rows)],
                )

    def failed(self, after: int | None) -> Sequence[Row]:
        return list(self._after(after).exclude(error=None).values_list(*_SUMMARY, named=True))

    def clear_error(self, after: int | None, outbox_id: str | None) -> int:
        failed = self._after(after).exclude(error=None)
        chosen = failed if outbox_id is None else failed.filter(outbox_id=outbox_id)
        return self._change(chosen, None, lambda rows: rows.update(error=None))

    def discard(self, outbox_id: str) -> int:
        return self._change(self._rows.filter(outbox_id=outbox_id), None, _delete)

    def _after(self, position: int | None) -> Any:
        return self._rows if position is None else self._rows.filter(position__gt=position)

    def _change(self, rows: Any, positions: list[int] | None, change: Callable[[QuerySet[Any]], int]) -> int:
        """MySQL locks each row that a change scans, and would wait for every open transaction that has sent a message.

        There, the rows are found without locks and changed one by one.
        """
        if connections[self._alias].vendor != "mysql":
            return change(rows if positions is None else rows.filter(position__in=positions))
        positions = list(rows.values_list("position", flat=True)) if positions is None else positions
        with transaction.atomic(self._alias):
            return sum(change(rows.filter(position=each)) for each in positions)


def _delete(rows: QuerySet[Any]) -> int:
    return rows.only("position").delete()[0]  # a receiver of `post_delete` makes Django load the rows first


class DjangoInboxTable:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._connection = connections[alias]
        self._rows = model("InboxEntry").objects.using(alias)
        self.compares_exactly = self._connection.vendor in ("postgresql", "sqlite")

    def insert_if_new(self, row: Values) -> bool:
        """In SQL, since the ORM does not tell whether an insert that ignores conflicts has added a row."""
        with self._connection.cursor() as cursor:
            if self.compares_exactly:
                cursor.execute(f"{_INSERT} ON CONFLICT DO NOTHING", row)
                return bool(cursor.rowcount == 1)
            try:
                # MySQL undoes only the failed statement. After a deadlock it has no savepoint to go back to.
                with nullcontext() if self._connection.vendor == "mysql" else transaction.atomic(self._alias):
                    cursor.execute(_INSERT, row)
            except IntegrityError:
                return False
        return True

    def stored_names(self, row: Values) -> Collection[tuple[str, str]]:
        # The ORM has only an exclusive lock, on which two repeats would deadlock.
        lock = " LOCK IN SHARE MODE" if self._connection.vendor == "mysql" else ""
        with self._connection.cursor() as cursor:
            cursor.execute(_SELECT_NAMES + lock, _key_of(row))
            return [tuple(each) for each in cursor.fetchall()]

    def keep_as_long(self, row: Values) -> None:
        until = row["keep_until_ms"]
        self._rows.filter(**_key_of(row), keep_until_ms__lt=until).update(keep_until_ms=until)

    def delete_expired(self, most: int) -> int:
        # In the index's order, so that MySQL scans and locks no other rows.
        old, features = self._rows.filter(keep_until_ms__lt=epoch_ms()), self._connection.features
        if features.has_select_for_update_skip_locked and features.supports_select_for_update_with_limit:
            old = old.select_for_update(skip_locked=True)
        keys = list(old.order_by("keep_until_ms").values(*_INBOX_KEY)[:most])
        for key in keys:
            self._rows.filter(**key).delete()
        return len(keys)


def _key_of(row: Values) -> Values:
    return {column: row[column] for column in _INBOX_KEY}
