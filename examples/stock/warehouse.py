"""Polls the stock table and publishes what is low. Start `jms run warehouse` here as often as you like."""

from stock import StockLow, database

from jmsframework import JmsTemplate, Tick, scheduled


# One process runs each tick, and its events are published all together or not at all.
@scheduled(cron="${stock.poll}", zone="Asia/Shanghai")
def check_stock(tick: Tick, jms: JmsTemplate) -> None:
    with database() as db:
        low = db.execute("SELECT sku, minimum - quantity FROM stock WHERE quantity < minimum").fetchall()
    for sku, missing in low:
        jms.send("topic://VirtualTopic.stock.low", StockLow(sku=sku, missing=missing))
    print(f"{tick.due:%H:%M:%S}: {len(low)} product(s) are low")
