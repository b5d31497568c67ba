"""`app.run()` with handlers that fork, or that never return."""

import signal
from contextlib import ExitStack

import pytest

from tests.support.brokers import bodies
from tests.support.processes import python_script
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.brokers("embedded-tcp"), pytest.mark.usefixtures("plain_python")]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def start(source, url, **variables):
    # Python 3.12 warns of any fork in a process that has threads.
    variables |= {"SPRING_ACTIVEMQ_BROKER_URL": url, "PYTHONWARNINGS": "ignore:This process"}
    return python_script(source, env=variables)


def test_a_handlers_forked_children_can_send_and_die_of_a_signal(broker_url, template):
    program = """
        import multiprocessing, signal, time
        from jmsframework import JmsApplication, jms_listener

        fork = multiprocessing.get_context("fork")

        def send(number):
            app.template.send("out", f"child {number}")

        @jms_listener("orders", send_to="out")
        def handle(text: str):
            app.template.send("out", "parent, before the fork")
            with fork.Pool(2) as pool:  # which ends its children with SIGTERM
                pool.map(send, range(2))
            child = fork.Process(target=time.sleep, args=(1000,))
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -signal.SIGTERM
            print("handled")
            return "parent, after the fork"

        app = JmsApplication(handle)
        app.run()
    """
    template.send("orders", "")
    with start(program, broker_url) as worker:
        worker.expect("^handled$")
        assert worker.running
        assert worker.terminate() == 0

    sent = bodies(template, "out")
    assert sorted(sent[:2]) == ["child 0", "child 1"]  # at once, since the transaction is the parent's
    assert sent[2:] == ["parent, before the fork", "parent, after the fork"]
    assert bodies(template, "orders") == []


STUCK = """
    import asyncio, concurrent.futures, contextlib, os, threading, time
    from jmsframework import JmsApplication, Retry, jms_listener

    def hang():
        print("stuck")
        time.sleep(1000)

    def own_thread(body):
        thread = threading.Thread(target=hang, daemon=False)
        thread.start()
        thread.join()

    def executor(body):
        concurrent.futures.ThreadPoolExecutor().submit(hang).result()

    async def to_thread(body):
        await asyncio.to_thread(hang)

    async def blocked_loop(body):
        hang()

    async def deaf(body):
        print("stuck")
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(1000)

    way, _, timeout = os.environ["WAY"].partition(" ")
    listen = jms_listener(way + timeout, timeout=timeout or None, retry=Retry(max_redeliveries=0))
    JmsApplication(listen(globals()[way])).run()
    time.sleep(2.5 if timeout else 0)  # longer than a stuck thread is waited for
    print("the program went on")
"""


def test_no_stuck_handler_keeps_its_process_from_ending(broker_url, template, stack):
    ways = ["own_thread", "executor", "to_thread", "blocked_loop", "deaf"]
    # Side by side, since each takes a few seconds to end.
    workers = {
        way: stack.enter_context(start(STUCK, broker_url, WAY=way, SPRING_LIFECYCLE_TIMEOUTPERSHUTDOWNPHASE="100ms"))
        for way in [*ways, "to_thread 200ms"]
    }
    for way in workers:
        template.send(way.replace(" ", ""), way)
    workers["to_thread 200ms"].expect("dead-lettered")
    for worker in workers.values():
        wait_until(lambda worker=worker: "stuck" in worker.lines)
        worker.signal(signal.SIGTERM)

    assert [worker.wait() for worker in workers.values()] == [0] * len(workers)
    assert all("the program went on" in worker.lines for worker in workers.values())
    assert [bodies(template, way) for way in ways] == [[way] for way in ways]
