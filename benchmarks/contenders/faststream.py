"""faststream-stomp, with its logging off and with receipts."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from urllib.parse import urlsplit

import stompman
from faststream_stomp import StompBroker

from benchmarks.contenders.common import CALLERS, Countdown, Event, Run, Stopwatch, serve

PERSISTENT = {"persistent": "true"}
CONFIRMED = {"headers": PERSISTENT, "receipt_timeout": 30}


def make_broker(url: str) -> StompBroker:
    address = urlsplit(url)
    server = stompman.ConnectionParameters(address.hostname, address.port, "", "")
    return StompBroker(stompman.Client([server], heartbeat=stompman.Heartbeat(30_000, 30_000)), logger=None)


def timed(url: str, work: Callable[..., Awaitable[object]], connections: int = 1) -> Stopwatch:
    """`work` gets a broker for each connection."""

    async def main() -> Stopwatch:
        async with AsyncExitStack() as stack:
            brokers = [await stack.enter_async_context(make_broker(url)) for _ in range(connections)]
            with Stopwatch() as watch:
                await work(*brokers)
        return watch

    return asyncio.run(main())


def drain(run: Run) -> Stopwatch:
    countdown, broker = Countdown(run.count), make_broker(run.url)

    @broker.subscriber(f"/queue/{run.source}", headers={"activemq.prefetchSize": "1000"})
    async def handle(event: Event) -> None:
        countdown.tick()

    async def main() -> None:
        async with broker:
            await broker.start()
            await asyncio.to_thread(countdown.done.wait)
            await asyncio.sleep(0.2)  # for its last acks, which it does not confirm

    asyncio.run(main())
    return countdown


def concurrent(run: Run, *, callers: int, connections: int) -> Stopwatch:
    async def caller(broker: StompBroker, index: int) -> None:
        for number in range(index, run.count, callers):
            await broker.publish(run.event(number), f"/queue/{run.target}", **CONFIRMED)

    async def work(*brokers: StompBroker) -> None:
        await asyncio.gather(*(caller(brokers[index % connections], index) for index in range(callers)))

    return timed(run.url, work, connections)


concurrent_own = partial(concurrent, callers=CALLERS, connections=CALLERS)
single = partial(concurrent, callers=1, connections=1)


def batches(run: Run) -> Stopwatch:
    async def work(broker: StompBroker) -> None:
        # Its batches take no receipt, so the last message of each goes alone, and its receipt covers them all.
        for *events, last in run.event.batches(run.count):
            await broker.publish_batch(*events, destination=f"/queue/{run.target}", headers=PERSISTENT)
            await broker.publish(last, f"/queue/{run.target}", **CONFIRMED)

    return timed(run.url, work)


def non_persistent(run: Run) -> Stopwatch:
    async def work(broker: StompBroker) -> None:
        for number in range(run.count - 1):
            await broker.publish(run.event(number), f"/queue/{run.target}")
        await broker.publish(run.event(run.count), f"/queue/{run.target}", receipt_timeout=30)

    return timed(run.url, work)


if __name__ == "__main__":
    serve(globals())
