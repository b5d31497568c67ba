"""Lists what must be bought. Start `jms run purchasing --workers 2` here: the processes share the events."""

from stock import StockLow, database

from jmsframework import jms_listener


# Each subscriber of a virtual topic has a queue, where its events wait while all of its processes are down.
@jms_listener("Consumer.purchasing.VirtualTopic.stock.low")
def plan_purchase(low: StockLow) -> None:
    with database() as db:
        # A product is reported at each poll until it is restocked, so this must be safe to repeat.
        db.execute("INSERT OR REPLACE INTO purchases VALUES (:sku, :missing)", dict(low))
    print(f"Buy {low.missing} {low.sku}")
