"""The worker that troubles strike, with a healthy listener beside the troubled ones."""

import asyncio
import logging
import signal
import threading
from contextlib import suppress

from jmsframework import JmsError, Message, Retry, jms_listener, on_startup
from tests.soak import troubles
from tests.soak.job import CONCURRENCY, PARKING_RETRY, PlannedFailure, until_told

PAYMENTS, ASYNC_PAYMENTS, CHORES, NEIGHBOUR = "payments", "payments.async", "chores", "neighbour"
_NO_RETRY = Retry(max_redeliveries=0)


def payer(job):
    def trouble_of(key, choices):
        name = key.partition(":")[0]
        if name in choices and (name == troubles.DEADLY or not job.flag(key).exists()):
            job.flag(key).touch()
            job.journal.write("begun", key)
            return choices[name]
        return None

    @jms_listener(PAYMENTS, concurrency=CONCURRENCY, timeout=1, retry=PARKING_RETRY)
    def pay(key: str):
        if job.flag(troubles.OUTAGE).exists():
            job.journal.write("failed", key)
            raise PlannedFailure
        if trouble := trouble_of(key, troubles.IN_A_THREAD):
            trouble(job.flag(trouble.__name__), app)
        job.journal.write("handled", key)

    @jms_listener(ASYNC_PAYMENTS, id="pay_async", retry=PARKING_RETRY)
    async def pay_async(key: str):
        if trouble := trouble_of(key, troubles.ON_THE_LOOP):
            await trouble(app)
        job.journal.write("handled", key)

    @jms_listener(CHORES, ack="auto", retry=_NO_RETRY)
    def chore(key: str):
        if trouble := trouble_of(key, troubles.IN_A_CHORE):
            trouble(job.flag(trouble.__name__), app)
        job.journal.write("handled", key)

    @jms_listener(troubles.UPLOADS, id="upload", concurrency=2, retry=_NO_RETRY)
    async def upload(message: Message):
        while job.flag(troubles.memory_cap.__name__).exists():
            await asyncio.sleep(0.01)
        job.journal.write("handled", message.correlation_id)

    @jms_listener(troubles.SLOW_TOPIC, id="subscriber", retry=_NO_RETRY)
    def subscriber(body: bytes):
        troubles.hang(job.flag(troubles.slow_subscriber.__name__), app)

    @jms_listener(NEIGHBOUR, retry=_NO_RETRY)
    async def neighbour(key: str):
        await asyncio.sleep(0.001)
        job.journal.write("handled", key)

    class LogOverJms(logging.Handler):
        def emit(self, record):
            with suppress(JmsError):
                app.template.send("topic://log", record.getMessage(), persistent=False)

    @on_startup
    def begin():
        # So that there is a link for a child to inherit, and an alarm does not always strike a first call's set-up.
        app.template.send("topic://log", "started")
        logging.getLogger("jmsframework").addHandler(LogOverJms())
        until_told(then=lambda: signal.raise_signal(signal.SIGTERM))

    settings = {
        "spring.activemq.max-transaction-size": troubles.TRANSACTION_BYTES,
        "spring.lifecycle.timeout-per-shutdown-phase": "1s",
    }
    app = job.application(pay, pay_async, chore, upload, subscriber, neighbour, begin, settings=settings)
    threading.stack_size(troubles.MIB // 2)  # or one more thread would use up what the memory cap leaves
    signal.signal(signal.SIGUSR1, lambda *_: troubles.send_under_alarms(app.template))
    app.run()
