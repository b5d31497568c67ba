"""What a listener does to the garbage collector. That is the process's, so each test has a process of its own."""

import pytest

from tests.support.processes import python_script

FILL_THE_PREFETCH = """
    import gc, sys, threading
    from jmsframework import JmsApplication, Settings, jms_listener
    from tests.support.waiting import wait_until

    prefetch, at_start, meanwhile = map(int, sys.argv[1:])
    settings = Settings.of({"spring.activemq.broker-url": "vm://gc?broker.persistent=false"})
    go = threading.Event()

    @jms_listener(f"backlog?consumer.prefetchSize={prefetch}")
    def handle(number: int):
        go.wait()

    gc.set_threshold(at_start, 11, 12)
    with JmsApplication(handle, settings=settings) as app:
        app.template.send_all("backlog", range(prefetch))
        wait_until(lambda: app.listeners["handle"].stats().buffered == prefetch - 1)
        print(*gc.get_threshold())
        if meanwhile != at_start:
            gc.set_threshold(meanwhile)
        go.set()
    print(*gc.get_threshold())
"""


@pytest.mark.parametrize(
    ("prefetch", "at_start", "raised", "meanwhile"),
    [
        pytest.param(1000, 700, 6700, 700, id="by what is held"),
        pytest.param(3000, 700, 10_000, 700, id="up to a limit"),
        pytest.param(1000, 700, 6700, 50, id="and a later choice stands"),
        pytest.param(1000, 0, 0, 0, id="unless the collector is off"),
        pytest.param(1000, 2**31 - 1, 2**31 - 1, 2**31 - 1, id="or has room already"),
    ],
)
def test_the_threshold_is_raised_until_the_stop(prefetch, at_start, raised, meanwhile):
    with python_script(FILL_THE_PREFETCH, prefetch, at_start, meanwhile) as process:
        assert process.wait() == 0, process.output

    assert process.lines == [f"{raised} 11 12", f"{meanwhile} 11 12"]
