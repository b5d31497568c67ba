"""What a listener does to the garbage collector. That is the process's, so each test has a process of its own."""

import textwrap

import pytest

from tests.support.processes import python_script

PRELUDE = """
    import gc, os, threading
    from jmsframework import JmsApplication, Settings, jms_listener
    from tests.support.waiting import wait_until

    busy = threading.Event()

    @jms_listener("backlog?consumer.prefetchSize=1000")
    def handle(number: int):
        if busy.is_set():
            app.template.send("backlog", number)

    def start_with_endless_backlog(size):
        app.start()
        busy.set()
        app.template.send_all("backlog", range(size))
        wait_until(lambda: app.listeners["handle"].stats().handled > size)

    gc.set_threshold(700, 11, 12)
    settings = Settings.of({"spring.activemq.broker-url": "vm://gc?broker.persistent=false"})
    app = JmsApplication(handle, settings=settings)
"""


def printed_by(script):
    with python_script(textwrap.dedent(PRELUDE) + textwrap.dedent(script) + "busy.clear(); app.stop()") as process:
        assert process.wait() == 0, process.output
    return process.lines


def test_the_threshold_is_raised_only_while_a_backlog_drains():
    script = """
        start_with_endless_backlog(200)
        print(*gc.get_threshold())
        busy.clear()
        wait_until(lambda: gc.get_threshold()[0] == 700)
        print(*gc.get_threshold())
    """

    assert printed_by(script) == ["2001 11 12", "700 11 12"]


@pytest.mark.parametrize(("backlog", "threshold"), [(20, 700), (200, 0), (200, 500), (200, 2000)])
def test_a_few_messages_or_a_programs_own_threshold_change_nothing(backlog, threshold):
    script = f"""
        gc.set_threshold({threshold})
        start_with_endless_backlog({backlog})
        print(gc.get_threshold()[0])
    """

    assert printed_by(script) == [str(threshold)]


@pytest.mark.parametrize(("meanwhile", "in_child"), [("pass", 700), ("gc.set_threshold(2000)", 2000)])
def test_a_forked_child_has_the_programs_threshold(meanwhile, in_child):
    script = f"""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
        start_with_endless_backlog(200)
        {meanwhile}
        if not os.fork():
            print(gc.get_threshold()[0], flush=True)
            os._exit(0)
        os.wait()
    """

    assert printed_by(script) == [str(in_child)]
