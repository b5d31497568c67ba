"""Forks, pre-fork servers, and the interpreter's exit."""

import signal
import urllib.request

import pytest

from tests.support.brokers import bodies
from tests.support.ports import HOST, free_port
from tests.support.processes import python, python_script
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = [pytest.mark.brokers("activemq-tcp"), pytest.mark.usefixtures("plain_python")]

# Python 3.12 warns of any fork in a process that has threads.
FORK_QUIETLY = {"PYTHONWARNINGS": "ignore:This process"}


def run(source, *arguments):
    with python_script(source, *arguments, env=FORK_QUIETLY) as process:
        assert process.wait() == 0, process.output
    assert process.output == ""


@pytest.mark.brokers("activemq-tcp", "embedded-stomp")
def test_forked_children_send_on_their_own_connections_and_leave_the_parents_intact(link, template, name):
    script = """
        import os, sys
        from jmsframework import JmsTemplate

        url, queue = sys.argv[1:]
        template = JmsTemplate.from_url(url.replace("127.0.0.1", "localhost"))
        template.send(queue, "before")
        for number in range(4):
            if not os.fork():
                template.send(queue, f"child {number}")
                sys.exit()  # with the exit handlers that it inherited
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
        template.send(queue, "after")
    """
    run(script, link.url, name)

    messages = list(template.browse(name))
    assert sorted(each.body for each in messages) == ["after", "before", *(f"child {number}" for number in range(4))]
    assert len({each.message_id for each in messages}) == 6
    assert link.connections == 5


def test_a_child_does_not_keep_the_socket_of_a_parent_that_was_killed(link, name):
    script = """
        import os, sys, time
        from jmsframework import JmsTemplate

        JmsTemplate.from_url(sys.argv[1]).send(sys.argv[2], "connects")
        if not os.fork():
            print("forked")
            time.sleep(60)
        os.wait()
    """
    with python_script(script, link.url, name) as parent:
        parent.expect("forked")
        assert link.open_connections == 1
        parent.signal(signal.SIGKILL)
        wait_until(lambda: link.open_connections == 0, timeout=10)


SITE = """
import os
from jmsframework import JmsApplication, JmsTemplate, jms_listener

queue = os.environ["QUEUE"]

@jms_listener(queue, send_to=f"{queue}.out")
def pass_on(text: str):
    return text

app = JmsApplication(pass_on)
app.start()
template = JmsTemplate.from_settings()
for each in (template, app.template):
    each.send(queue, "preloading")

def site(environ, start_response):
    for each in (template, app.template):
        each.send(queue, environ["PATH_INFO"])
    start_response("200 OK", [])
    return []
"""


def test_gunicorn_workers_use_the_templates_and_the_application_that_were_preloaded(link, template, name, tmp_path):
    (tmp_path / "shop.py").write_text(SITE)
    address, env = (
        f"{HOST}:{free_port()}",
        {"SPRING_ACTIVEMQ_BROKER_URL": link.url, "QUEUE": name, "HOME": str(tmp_path)},
    )
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    paths = [f"/{number}" for number in range(6)]
    # Each worker is replaced after two requests, so that exits and late forks are tried too.
    options = ["--preload", "--workers=2", "--max-requests=2", f"--bind={address}"]
    options.append("--graceful-timeout=5")  # a worker that has only just been forked misses the SIGTERM
    with python("-m", "gunicorn", *options, "shop:site", cwd=tmp_path, env=env) as server:
        server.expect("Listening at")
        for path in paths:
            browser.open(f"http://{address}{path}", timeout=TIMEOUT).close()
        wait_until(lambda: len(bodies(template, f"{name}.out")) >= 14)
        assert server.terminate() == 0

    assert sorted(bodies(template, f"{name}.out")) == sorted(2 * ["preloading", *paths])
    assert "Traceback" not in server.output
    assert "Reconnecting" not in server.output


@pytest.mark.brokers("activemq-tcp", "embedded-stomp")
def test_the_interpreter_waits_for_the_sends_under_way(broker_url, template, name):
    script = """
        import asyncio, sys
        from jmsframework import AsyncJmsTemplate

        async def main(url, queue):
            template = AsyncJmsTemplate.from_url(url)
            for _ in range(100):
                await template.send(queue, "unconfirmed", persistent=False)
            sends = [asyncio.create_task(template.send(queue, "abandoned")) for _ in range(100)]
            await asyncio.sleep(0)

        asyncio.run(main(*sys.argv[1:]))
    """
    run(script, broker_url, name)
    assert sorted(bodies(template, name)) == ["abandoned"] * 100 + ["unconfirmed"] * 100


@pytest.mark.brokers("embedded-tcp")
def test_ctrl_c_at_any_point_of_a_send_leaves_the_template_working(broker_url, name):
    script = """
        import itertools, logging, sys, warnings
        from jmsframework import JmsTemplate

        def interrupt(frame, event, argument):
            # Python runs a signal handler where a function begins, and where a call into C returns.
            if event in ("call", "c_return") and next(points) == chosen:
                raise KeyboardInterrupt

        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        logging.disable(logging.WARNING)  # an interrupted write costs a reconnect
        url, queue = sys.argv[1:]
        with JmsTemplate.from_url(url) as template:
            for chosen in itertools.count():
                template.send(queue, "after an interrupt")
                points = itertools.count()
                try:
                    sys.setprofile(interrupt)
                    template.send(queue, "interrupted")
                    sys.setprofile(None)
                    break
                except KeyboardInterrupt:
                    pass
        assert chosen > 20
    """
    run(script, broker_url, f"topic://{name}")


@pytest.mark.parametrize("call", ["send('q', '')", "send_all('q', [''])", "receive('q', timeout=0)"])
def test_ctrl_c_at_any_point_of_a_call_leaks_no_session_and_strands_no_other_thread(call):
    script = f"""
        import gc, itertools, sys, threading, warnings
        from jmsframework import JmsTemplate

        def interrupt(frame, event, argument):
            if event in ("call", "c_return") and next(points) == chosen:
                raise KeyboardInterrupt

        def send_until_done():
            while not done.wait(0.001):
                template.send("q", "")

        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        sys.unraisablehook = lambda _: None  # the interrupt also strikes finalizers
        done, interrupts = threading.Event(), 0
        with JmsTemplate.from_url("vm://crowd?broker.persistent=false") as template:
            template.{call}
            others = [threading.Thread(target=send_until_done, daemon=True) for _ in range(4)]
            for thread in others:
                thread.start()
            for chosen in range(500):
                points = itertools.count()
                try:
                    sys.setprofile(interrupt)
                    template.{call}
                    sys.setprofile(None)
                except KeyboardInterrupt:
                    interrupts += 1
            done.set()
            for thread in others:
                thread.join(30)
                assert not thread.is_alive()
            gc.collect()
            assert template.pool_stats().sessions_in_use == 0, template.pool_stats()
            template.{call}
        assert 20 < interrupts < 500, interrupts  # so every point has had its turn
    """
    run(script)


def test_a_thread_or_an_exit_handler_can_connect_after_the_main_thread_has_ended(broker_url, template, name):
    script = """
        import atexit, sys, threading
        from jmsframework import JmsTemplate

        def send_late():
            threading.main_thread().join()
            template.send(queue, "from a thread")

        url, queue = sys.argv[1:]
        template = JmsTemplate.from_url(url.replace("127.0.0.1", "localhost"))
        threading.Thread(target=send_late).start()
        atexit.register(template.send, queue, "from an exit handler")
    """
    run(script, broker_url, name)
    assert bodies(template, name) == ["from a thread", "from an exit handler"]


LARGE_THEN_SMALL = """
    import sys
    from jmsframework import JmsTemplate

    url, queue = sys.argv[1:]
    with JmsTemplate.from_url(url) as jms:
        for line in sys.stdin:
            jms.send(queue, bytes(260 * 1024), persistent=False)
            jms.send(queue, line.strip(), persistent=False)
"""


def test_the_last_of_a_burst_of_unconfirmed_sends_goes_out_with_no_further_call(broker_url, template, name):
    with python_script(LARGE_THEN_SMALL, broker_url, name) as sender:
        for number in range(30):
            sender.write_line(number)

            assert len(template.receive(name, timeout=20).body) == 260 * 1024
            assert template.receive(name, timeout=20).body == str(number)
