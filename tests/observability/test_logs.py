import asyncio
import logging

import pytest

from jmsframework import JmsApplication, Retry, jms_listener
from jmsframework.concurrency.io_thread import io_thread
from jmsframework.observability import LogContext

logger = logging.getLogger("shop")


@pytest.fixture
def logged(caplog):
    context = LogContext()
    caplog.handler.addFilter(context)
    # Only ours: what earlier tests left to the garbage collector may log at any time.
    yield lambda: {
        each.getMessage(): (each.listener_id, each.message_id) for each in caplog.records if each.name == logger.name
    }
    caplog.handler.removeFilter(context)


def test_concurrent_handlers_log_their_own_ids(jms, logged):
    @jms_listener("plain", concurrency=3)
    def plain(text: str):
        logger.warning(text)

    @jms_listener("awaited", concurrency=3)
    async def awaited(text: str):
        await asyncio.sleep(0.001)
        await asyncio.to_thread(logger.warning, text)

    jms.start(plain, awaited)
    sent = {
        f"{queue} {n}": (queue, jms.send(queue, f"{queue} {n}")) for queue in ("plain", "awaited") for n in range(6)
    }
    jms.wait_until_idle()
    logger.warning("outside")

    assert logged() == sent | {"outside": ("-", "-")}


def test_a_batch_has_its_first_id_and_the_error_handler_that_of_its_message(jms, logged):
    @jms_listener("rows", batch_size=2, batch_wait=30, retry=Retry(0))
    def store(rows: list[int]):
        logger.warning("storing %s", rows)
        if 2 in rows:
            raise ValueError

    jms.start(JmsApplication(store, error_handler=lambda *_: logger.warning("failed")))
    first, second = jms.template.send_all("rows", [1, 2])
    jms.wait_until_idle(tolerate=ValueError)

    assert (logged()["storing [1, 2]"], logged()["failed"]) == (("store", first), ("store", second))


def test_the_io_thread_does_not_log_under_the_ids_of_a_handler_that_woke_it(jms, logged):
    @jms_listener("orders")
    def wake(text: str):
        io_thread().post(logger.warning, "on the I/O thread")

    jms.start(wake)
    for _ in range(20):
        jms.send("orders", "hello")
        jms.wait_until_idle()
        assert logged()["on the I/O thread"] == ("-", "-")
