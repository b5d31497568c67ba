"""Marks a product sold out when its stock falls below its threshold. Run it in this directory."""

import sqlite3
from contextlib import closing

from pydantic import BaseModel

from jmsframework import JmsApplication, jms_listener, on_startup

DATABASE = "catalog.db"


class StockChanged(BaseModel):
    sku: str
    quantity: int


@on_startup
def create_catalog() -> None:
    with closing(sqlite3.connect(DATABASE)) as database:
        database.executescript("""
            CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, threshold INTEGER, sold_out BOOLEAN);
            INSERT OR IGNORE INTO products VALUES ('tea', 5, FALSE), ('coffee', 10, FALSE);
        """)


# The subscription makes it durable: changes wait on the broker while this program is down.
@jms_listener("/topic/stock.changed", subscription="sold-out")
def mark_sold_out(change: StockChanged) -> None:
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("UPDATE products SET sold_out = :quantity < threshold WHERE sku = :sku", dict(change))
    print(f"{change.sku}: {change.quantity} left")


if __name__ == "__main__":
    JmsApplication(create_catalog, mark_sold_out).run()
