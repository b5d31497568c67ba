"""Whatever a handler does to its task, its loop or its context concerns its own message alone."""

import asyncio
import sys
import threading
from contextlib import AsyncExitStack
from contextvars import ContextVar

import anyio
import pytest

from jmsframework import AsyncJmsTemplate, JmsApplication, Retry, jms_listener, on_shutdown
from tests.support.brokers import bodies
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, async_wait_until, wait_until

pytestmark = pytest.mark.brokers("vm")

NEVER = Retry(max_redeliveries=0)


async def fail_soon():
    await asyncio.sleep(0)
    raise KeyError("a child failed")


async def fail_in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(fail_soon())
        group.create_task(asyncio.sleep(TIMEOUT))


async def fail_in_an_anyio_task_group():
    async with anyio.create_task_group() as group:
        group.start_soon(fail_soon)
        await anyio.sleep(TIMEOUT)


async def be_cancelled():
    asyncio.current_task().cancel()
    await asyncio.sleep(TIMEOUT)


async def run_out_of_time():
    async with asyncio.timeout(0):
        await asyncio.sleep(TIMEOUT)


async def exit_in_a_child_task():
    async def leave():
        sys.exit(3)

    await asyncio.create_task(leave())


async def catch_a_task_groups_failure():
    with pytest.raises(ExceptionGroup):
        await fail_in_a_task_group()


async def leave_a_cancellation():
    asyncio.current_task().cancel()


async def leave_a_timer_that_cancels():
    asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)


async def leave_a_time_out_open():
    await asyncio.timeout(0).__aenter__()


async def leave_a_cancelled_scope_open():
    anyio.CancelScope().__enter__().cancel()


async def stop_the_loop():
    asyncio.get_running_loop().stop()


async def exit_in_a_callback():
    asyncio.get_running_loop().call_soon(sys.exit, 3)


FAILURES = [fail_in_a_task_group, fail_in_an_anyio_task_group, be_cancelled, run_out_of_time, exit_in_a_child_task]
LEFTOVERS = [
    catch_a_task_groups_failure,
    leave_a_cancellation,
    leave_a_timer_that_cancels,
    leave_a_time_out_open,
    leave_a_cancelled_scope_open,
    stop_the_loop,
    exit_in_a_callback,
]


@pytest.mark.parametrize("sends", [False, True], ids=["plain ack", "commit"])
@pytest.mark.parametrize("deed", FAILURES + LEFTOVERS)
def test_what_an_async_handler_does_to_its_task_or_loop_does_not_reach_the_next_message(
    settings, template, name, deed, sends
):
    calls = []

    @jms_listener(name + "?consumer.prefetchSize=10", id="worker", retry=NEVER)
    async def handle(text: str, jms: AsyncJmsTemplate):
        calls.append(text)
        if sends:
            await jms.send("out", text)
        await (deed() if text == "odd" else asyncio.sleep(0.001))

    template.send_all(name, ["before", "odd", "after", "last"])
    with JmsApplication(handle, settings=settings) as app:
        wait_until(lambda: "last" in calls)
        assert app.health().status == "UP"

    failed = ["odd"] if deed in FAILURES else []
    assert calls == ["before", "odd", "after", "last"]
    assert [letter.body for letter in dead_letters(template, name, len(failed))] == failed
    assert bodies(template, "out") == [text for text in calls if sends and text not in failed]
    assert bodies(template, name) == []


def test_each_message_starts_from_the_applications_context(settings, template, name, handler_kind):
    tenant, region, found = ContextVar("tenant", default=None), ContextVar("region"), []

    @jms_listener(name, retry=Retry(initial_delay=0))
    @handler_kind
    def handle(number: int):
        found.append((tenant.get(), region.get()))
        (tenant if number % 2 else region).set(number)
        if len(found) == 10:
            raise KeyError

    template.send_all(name, range(50))
    region.set("at the start")
    with JmsApplication(handle, settings=settings):
        wait_until(lambda: len(found) == 51)

    assert set(found) == {(None, "at the start")}


def test_a_handler_that_awaits_the_stop_of_its_own_listener_finishes_and_is_acknowledged(settings, template, name):
    calls = []

    @jms_listener(name, id="worker")
    async def handle(text: str, app: JmsApplication):
        await app.listeners["worker"].stop()
        await asyncio.to_thread(app.listeners["worker"].stop)
        calls.append(text)

    template.send_all(name, ["first", "second"])
    with JmsApplication(handle, settings=patient(settings)) as app:
        wait_until(lambda: calls)
        assert app.listeners["worker"].state == "stopped"

    assert (calls, bodies(template, name)) == (["first"], ["second"])


@pytest.mark.parametrize("block", ["with", "async with"])
async def test_a_block_does_not_end_before_the_stop_that_its_handler_began(settings, name, block):
    steps = []

    @jms_listener(name)
    async def handle(text: str, app: JmsApplication):
        app.stop()
        await asyncio.sleep(0.1)
        steps.append("handled")

    app = JmsApplication(handle, on_shutdown(lambda: steps.append("shut down")), settings=settings)
    async with AsyncExitStack() as stack:
        stack.enter_context(app) if block == "with" else await stack.enter_async_context(app)
        await app.async_template.send(name, "stop")
        await async_wait_until(lambda: not app.health())

    assert steps == ["handled", "shut down"]


@pytest.mark.parametrize("by", ["asyncio", "anyio"])
async def test_a_cancelled_async_with_lets_the_handler_finish_and_stops(settings, template, name, by):
    has_begun, may_finish, scope, calls = asyncio.Event(), asyncio.Event(), anyio.CancelScope(), []

    @jms_listener(name, id="worker")
    async def handle(text: str):
        has_begun.set()
        await may_finish.wait()
        calls.append(text)

    async def serve():
        with scope:
            async with app:
                await asyncio.Event().wait()

    template.send_all(name, ["first", "second"])
    app = JmsApplication(handle, settings=settings)
    task = asyncio.create_task(serve())
    await has_begun.wait()
    cancel = task.cancel if by == "asyncio" else scope.cancel
    cancel()
    await async_wait_until(lambda: not app.listeners["worker"].running)
    cancel()  # in the middle of the stop, too
    await asyncio.sleep(0)
    may_finish.set()
    await asyncio.wait([task])

    assert task.cancelled() if by == "asyncio" else scope.cancelled_caught
    assert (calls, app.health().status) == (["first"], "DOWN")
    assert [(message.body, message.redelivered) for message in template.browse(name)] == [("second", False)]


@pytest.mark.parametrize("turns", range(1, 12, 2))
async def test_an_async_with_that_is_cancelled_while_it_starts_leaves_no_listener(settings, template, name, turns):
    async def serve():
        async with app:
            await asyncio.Event().wait()

    app = JmsApplication(jms_listener(name, id="worker")(lambda body: None), settings=settings)
    task = asyncio.create_task(serve())
    for _ in range(turns):
        await asyncio.sleep(0.0005)
    task.cancel()
    await asyncio.wait([task])

    template.send(name, "nobody takes it")
    assert task.cancelled()
    assert template.receive(name, timeout=TIMEOUT).delivery_count == 1
    await async_wait_until(lambda: "jms-container-worker" not in [each.name for each in threading.enumerate()])


def patient(settings):
    """So that a stop which waits for its own handler cannot end by its deadline instead."""
    return settings.with_overrides({"spring.lifecycle.timeout-per-shutdown-phase": f"{2 * TIMEOUT:.0f}s"})
