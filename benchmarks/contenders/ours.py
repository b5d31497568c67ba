"""jmsframework, with default settings."""

import asyncio
from collections.abc import Callable
from typing import Any

from benchmarks.contenders.common import (
    BATCH,
    CALLERS,
    Countdown,
    Event,
    Stopwatch,
    event,
    serve,
    time_each,
    time_threads,
)
from jmsframework import AsyncJmsTemplate, JmsApplication, JmsTemplate, Settings, jms_listener


def application(url: str, queue: str, handler: Callable[..., Any]) -> JmsApplication:
    return JmsApplication(jms_listener(queue)(handler), settings=Settings.of({"spring.activemq.broker-url": url}))


def connected(url: str, delivery_mode: str = "persistent") -> JmsTemplate:
    settings = {"spring.activemq.broker-url": url, "spring.jms.template.delivery-mode": delivery_mode}
    jms = JmsTemplate.from_settings(Settings.of(settings))
    jms.send("topic://bench.nothing", "connects")
    return jms


def drain_def(url: str, queue: str, count: int) -> Stopwatch:
    countdown = Countdown(count)

    def handle(event: Event) -> None:
        countdown.tick()

    with application(url, queue, handle):
        countdown.done.wait()
    return countdown


def drain_async(url: str, queue: str, count: int) -> Stopwatch:
    countdown = Countdown(count)

    async def handle(event: Event) -> None:
        countdown.tick()

    with application(url, queue, handle):
        countdown.done.wait()
    return countdown


def concurrent_tasks(url: str, queue: str, count: int) -> Stopwatch:
    async def caller(jms: AsyncJmsTemplate, index: int) -> None:
        for number in range(index, count, CALLERS):
            await jms.send(queue, event(number))

    async def main() -> Stopwatch:
        async with AsyncJmsTemplate.from_url(url) as jms:
            await jms.send("topic://bench.nothing", "connects")
            with Stopwatch() as watch:
                await asyncio.gather(*(caller(jms, index) for index in range(CALLERS)))
        return watch

    return asyncio.run(main())


def concurrent_threads(url: str, queue: str, count: int) -> Stopwatch:
    with connected(url) as jms:
        return time_threads(count, lambda _, number: jms.send(queue, event(number)))


def single(url: str, queue: str, count: int) -> Stopwatch:
    with connected(url) as jms:
        return time_each(count, lambda number: jms.send(queue, event(number)))


def batches(url: str, queue: str, count: int) -> Stopwatch:
    with connected(url) as jms, Stopwatch() as watch:
        for first in range(0, count, BATCH):
            jms.send_all(queue, map(event, range(first, first + BATCH)))
    return watch


def non_persistent(url: str, queue: str, count: int) -> Stopwatch:
    jms = connected(url, delivery_mode="non_persistent")
    with Stopwatch() as watch, jms:  # closing waits until the broker has read them all
        for number in range(count):
            jms.send(queue, event(number))
    return watch


def request(url: str, queue: str, count: int) -> Stopwatch:
    def echo(event: Event) -> Event:
        return event

    with application(url, queue, echo), connected(url) as jms:
        return time_each(count, lambda number: jms.send_and_receive(queue, event(number), Event))


if __name__ == "__main__":
    serve(globals())
