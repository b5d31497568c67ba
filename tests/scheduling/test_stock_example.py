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

        def start(*arguments):
            process = python("-m", "jmsframework", "run", *arguments, cwd=example, env={"STOCK_POLL": "* * * * * ?"})
            stack.enter_context(process).expect("Started")
            return process

        warehouses = [start("warehouse") for _ in range(3)]
        wait_until(lambda: found("are low", warehouses))  # these events wait for purchasing
        purchasing = start("purchasing", "--workers", 2)
        purchasing.expect("Started")  # the second worker
        # The first process serves the embedded broker, so it goes last.
        for warehouse in reversed(warehouses):
            assert warehouse.terminate() == 0, warehouse.output
        polls = found(r"(\S+): 2 product", warehouses)
        wait_until(lambda: len(found("Buy", [purchasing])) >= 2 * len(polls))
        assert purchasing.terminate() == 0, purchasing.output

    assert len(polls) == len(set(polls))
    assert sorted(found(r"Buy (\d+ [a-z]+)", [purchasing])) == ["3 tea"] * len(polls) + ["8 cocoa"] * len(polls)
    with closing(sqlite3.connect(example / "stock.db")) as database:
        assert dict(database.execute("SELECT * FROM purchases")) == {"tea": 3, "cocoa": 8}
