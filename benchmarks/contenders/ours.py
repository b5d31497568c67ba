"""jmsframework, with default settings."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.contenders.common import (
    CALLERS,
    Countdown,
    Event,
    Run,
    Stopwatch,
    serve,
    time_each,
    time_threads,
)
from jmsframework import (
    AsyncJmsTemplate,
    ConnectionFactory,
    JmsApplication,
    JmsTemplate,
    Message,
    Settings,
    jms_listener,
)


def application(url: str, queue: str, handler: Callable[..., Any], **options: Any) -> JmsApplication:
    settings = Settings.of({"spring.activemq.broker-url": url})
    return JmsApplication(jms_listener(queue, **options)(handler), settings=settings)


def connected(url: str, delivery_mode: str = "persistent") -> JmsTemplate:
    settings = {"spring.activemq.broker-url": url, "spring.jms.template.delivery-mode": delivery_mode}
    jms = JmsTemplate.from_settings(Settings.of(settings))
    jms.send("topic://bench.nothing", "connects")
    return jms


def drain_def(run: Run) -> Stopwatch:
    countdown = Countdown(run.count)

    def handle(event: Event) -> None:
        countdown.tick()

    with application(run.url, run.source, handle):
        countdown.done.wait()
    return countdown


def drain_wide(run: Run) -> Stopwatch:
    return drain_def(replace(run, source=f"{run.source}?consumer.prefetchSize=1000"))


def drain_async(run: Run) -> Stopwatch:
    countdown = Countdown(run.count)

    async def handle(event: Event) -> None:
        countdown.tick()

    with application(run.url, run.source, handle):
        countdown.done.wait()
    return countdown


def concurrent_tasks(run: Run, **options: Any) -> Stopwatch:
    async def caller(jms: AsyncJmsTemplate, index: int) -> None:
        for number in range(index, run.count, CALLERS):
            await jms.send(run.target_of(index), run.event(number), **options)

    async def main() -> Stopwatch:
        async with AsyncJmsTemplate.from_url(run.url) as jms:
            await jms.send("topic://bench.nothing", "connects")
            with Stopwatch() as watch:
                await asyncio.gather(*(caller(jms, index) for index in range(CALLERS)))
        return watch

    return asyncio.run(main())


concurrent_tasks_reply_to = partial(concurrent_tasks, reply_to="bench.replies")


def concurrent_threads(run: Run) -> Stopwatch:
    with connected(run.url) as jms:
        return time_threads(run.count, lambda _, number: jms.send(run.target, run.event(number)))


def single(run: Run) -> Stopwatch:
    with connected(run.url) as jms:
        return time_each(run.count, lambda number: jms.send(run.target, run.event(number)))


def batches(run: Run) -> Stopwatch:
    with connected(run.url) as jms, Stopwatch() as watch:
        for batch in run.event.batches(run.count):
            jms.send_all(run.target, batch)
    return watch


def non_persistent(run: Run) -> Stopwatch:
    jms = connected(run.url, delivery_mode="non_persistent")
    with Stopwatch() as watch, jms:  # closing waits until the broker has read them all
        for number in range(run.count):
            jms.send(run.target, run.event(number))
    return watch


def request(run: Run) -> Stopwatch:
    def echo(event: Event) -> Event:
        return event

    with application(run.url, run.source, echo), connected(run.url) as jms:
        return time_each(run.count, lambda number: jms.send_and_receive(run.source, run.event(number), Event))


def relay(run: Run, concurrency: int = 1) -> Stopwatch:
    countdown = Countdown(run.count)

    def forward(event: Event) -> Event:
        countdown.tick()
        return event

    async def forward_async(event: Event) -> Event:
        return forward(event)

    handler = forward if concurrency == 1 else forward_async
    with application(run.url, run.source, handler, id="it", send_to=run.target, concurrency=concurrency) as app:
        countdown.done.wait()
        while app.listeners["it"].stats().handled < run.count:  # the clock runs until the last commit
            time.sleep(0.001)
        countdown.__exit__()
    return countdown


relay_64 = partial(relay, concurrency=CALLERS)


def receive(run: Run) -> Stopwatch:
    with connected(run.url) as jms:
        return time_each(run.count, lambda _: jms.receive_and_convert(run.source, Event))


def jms_api(run: Run, *, with_listener: bool) -> Stopwatch:
    countdown = Countdown(run.count)

    def handle(message: Message) -> None:
        Event.model_validate_json(message.body)
        countdown.tick()

    with ConnectionFactory(run.url).create_connection() as connection:
        consumer = connection.create_session().create_consumer(run.source)
        if with_listener:
            consumer.set_message_listener(handle)
        connection.start()
        for _ in range(0 if with_listener else run.count):
            handle(consumer.receive())
        countdown.done.wait()
    return countdown


jms_receive = partial(jms_api, with_listener=False)
jms_message_listener = partial(jms_api, with_listener=True)


if __name__ == "__main__":
    serve(globals())
