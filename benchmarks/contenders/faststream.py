"""faststream-stomp, with its logging off and with receipts."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from urllib.parse import urlsplit

import stompman
from faststream_stomp import StompBroker

from benchmarks.contenders.common import BATCH, CALLERS, Countdown, Event, Stopwatch, event, serve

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


def drain(url: str, queue: str, count: int) -> Stopwatch:
    countdown, broker = Countdown(count), make_broker(url)

    @broker.subscriber(f"/queue/{queue}", headers={"activemq.prefetchSize": "1000"})
    async def handle(event: Event) -> None:
        countdown.tick()

    async def main() -> None:
        async with broker:
            await broker.start()
            await asyncio.to_thread(countdown.done.wait)
            await asyncio.sleep(0.2)  # for its last acks, which it does not confirm

    asyncio.run(main())
    return countdown


def concurrent(url: str, queue: str, count: int, *, callers: int, connections: int) -> Stopwatch:
    async def caller(broker: StompBroker, index: int) -> None:
        for number in range(index, count, callers):
            await broker.publish(event(number), f"/queue/{queue}", **CONFIRMED)

    async def work(*brokers: StompBroker) -> None:
        await asyncio.gather(*(caller(brokers[index % connections], index) for index in range(callers)))

    return timed(url, work, connections)


concurrent_shared = partial(concurrent, callers=CALLERS, connections=1)
concurrent_own = partial(concurrent, callers=CALLERS, connections=CALLERS)
single = partial(concurrent, callers=1, connections=1)


def batches(url: str, queue: str, count: int) -> Stopwatch:
    async def work(broker: StompBroker) -> None:
        # Its batches take no receipt, so the last message of each goes alone, and its receipt covers them all.
        for first in range(0, count, BATCH):
            *events, last = map(event, range(first, first + BATCH))
            await broker.publish_batch(*events, destination=f"/queue/{queue}", headers=PERSISTENT)
            await broker.publish(last, f"/queue/{queue}", **CONFIRMED)

    return timed(url, work)


def non_persistent(url: str, queue: str, count: int) -> Stopwatch:
    async def work(broker: StompBroker) -> None:
        for number in range(count - 1):
            await broker.publish(event(number), f"/queue/{queue}")
        await broker.publish(event(count), f"/queue/{queue}", receipt_timeout=30)

    return timed(url, work)


if __name__ == "__main__":
    serve(globals())
