"""What the warehouse and purchasing share: an event and a database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import BaseModel

SCHEMA = """
    CREATE TABLE IF NOT EXISTS stock (sku TEXT PRIMARY KEY, quantity INTEGER, minimum INTEGER);
    CREATE TABLE IF NOT EXISTS purchases (sku TEXT PRIMARY KEY, quantity INTEGER);
    INSERT OR IGNORE INTO stock VALUES ('tea', 2, 5), ('coffee', 40, 10), ('cocoa', 0, 8);
"""


class StockLow(BaseModel):
    sku: str
    missing: int


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    """One transaction, on a sample database that is made at first use."""
    with closing(sqlite3.connect("stock.db", timeout=30)) as connection, connection:
        connection.executescript(SCHEMA)
        yield connection
