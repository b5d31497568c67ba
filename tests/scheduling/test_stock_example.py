import re
import shutil
import sqlite3
from contextlib import ExitStack, closing

from tests.support.processes import PROJECT_ROOT, python
from tests.support.waiting import wait_until


def found(pattern, processes):
    return [match for process in processes for match in re.findall(pattern, process.output)]


def test_replicas_poll_once_and_subscribers_share_the_events_with_no_broker_to_start(tmp_path):
    leftovers = shutil.ignore_patterns("stock.db", "jms-data")
    example = shutil.copytree(PROJECT_ROOT / "examples" / "stock", tmp_path / "stock", ignore=leftovers)

    with ExitStack() as stack:

        def start(module):
            process = python("-m", "jmsframework", "run", module, cwd=example, env={"STOCK_POLL": "* * * * * ?"})
            stack.enter_context(process).expect("Started")
            return process

        warehouses = [start("warehouse") for _ in range(3)]
        wait_until(lambda: found("are low", warehouses))  # these events wait for purchasing
        buyers = [start("purchasing") for _ in range(2)]
        wait_until(lambda: all("Buy" in buyer.output for buyer in buyers))
        # The first process serves the embedded broker, so it goes last.
        for warehouse in reversed(warehouses):
            assert warehouse.terminate() == 0, warehouse.output
        polls = found(r"(\S+): 2 product", warehouses)
        wait_until(lambda: len(found("Buy", buyers)) >= 2 * len(polls))
        for buyer in buyers:
            assert buyer.terminate() == 0, buyer.output

    assert len(polls) == len(set(polls))
    assert sorted(found(r"Buy (\d+ [a-z]+)", buyers)) == ["3 tea"] * len(polls) + ["8 cocoa"] * len(polls)
    with closing(sqlite3.connect(example / "stock.db")) as database:
        assert dict(database.execute("SELECT * FROM purchases")) == {"tea": 3, "cocoa": 8}
