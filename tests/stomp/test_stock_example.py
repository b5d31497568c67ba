import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.stomp.raw import address
from tests.support.processes import PROJECT_ROOT, python


@pytest.mark.brokers("stomp")
def test_the_catalog_misses_no_change_while_it_is_restarted(broker_url, tmp_path):
    example = shutil.copytree(PROJECT_ROOT / "examples" / "stock", tmp_path / "stock", ignore=lambda *_: ["catalog.db"])

    def start_catalog():
        return python("catalog.py", cwd=example, env={"SPRING_ACTIVEMQ_BROKER_URL": broker_url})

    def publish(sku, quantity):
        with python("warehouse.py", sku, quantity, address(broker_url)[1], cwd=example) as warehouse:
            assert warehouse.wait() == 0, warehouse.output

    def sold_out():
        with closing(sqlite3.connect(example / "catalog.db")) as database:
            return [sku for (sku,) in database.execute("SELECT sku FROM products WHERE sold_out")]

    with start_catalog() as catalog:
        catalog.expect("Started")
        publish("tea", 4)
        catalog.expect("tea: 4 left")
        assert catalog.terminate() == 0
    assert sold_out() == ["tea"]

    publish("coffee", 9)
    publish("tea", 5)

    with start_catalog() as catalog:
        catalog.expect("tea: 5 left")
    assert sold_out() == ["coffee"]
