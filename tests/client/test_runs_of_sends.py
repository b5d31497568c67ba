"""A thread that sends one message after another gets to use the socket itself, and loses no guarantee by it."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from jmsframework import JmsSecurityError, MessageTooLargeError, SendTimeoutError
from tests.support.activemq import GUEST
from tests.support.brokers import bodies, template_at, unless_timed_out
from tests.support.processes import python_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("tcp")

#: Where a signal can strike a send in a run.
STEPS = BEFORE_WRITE, AFTER_WRITE, BEFORE_PEEK, AFTER_PEEK, BEFORE_READ, AFTER_READ = range(6)


def reaches(step, send, react=lambda connection: None):
    """Whether `send` takes that step on a TCP socket on this thread. `react` runs there, like a signal handler."""
    steps = []

    def note(frame, event, function):
        owner = getattr(function, "__self__", None)
        if event in ("c_call", "c_return") and isinstance(owner, socket.socket) and owner.family == socket.AF_INET:
            steps.append(event)
            if len(steps) == step + 1:
                react(owner)

    try:
        sys.setprofile(note)
        with suppress(KeyboardInterrupt):
            send()
    finally:
        sys.setprofile(None)
    return len(steps) > step


def start_run(sender, queue):
    """Send until this thread reads its own confirmation."""
    wait_until(lambda: reaches(AFTER_READ, lambda: unless_timed_out(sender.send, queue, "in the run")), interval=0)


def send_in_run(sender, queue, text, step, react):
    """Gives how many sends it took to reach the step, since a pause of this thread ends a run."""
    for count in range(1, 100):
        start_run(sender, f"{queue}.run")
        if reaches(step, lambda: sender.send(queue, text), react):
            return count
    raise AssertionError("No run lasted")


def test_a_run_is_stored_in_order_with_the_sends_that_take_another_way(template, name):
    start_run(template, f"{name}.run")
    ids = []
    for number in range(60):
        text = "large" * 20_000 if number % 25 == 24 else "small"
        ids.append(template.send(name, text))

    assert [message.message_id for message in template.browse(name)] == ids


@pytest.mark.brokers("embedded-tcp")
def test_a_send_in_a_run_does_not_overtake_an_unconfirmed_one(template, name):
    for _ in range(10):
        start_run(template, f"{name}.run")
        template.send(name, "unconfirmed", persistent=False)
        template.send(name, "confirmed")

    assert bodies(template, name) == ["unconfirmed", "confirmed"] * 10


@pytest.mark.parametrize("reached_the_broker", [False, True])
def test_an_unanswered_send_of_a_run_is_stored_once(link, template, name, reached_the_broker):
    with template_at(link.url) as sender:
        cut = link.cut_on(b"unanswered", deliver=reached_the_broker)
        start_run(sender, f"{name}.run")
        ids = [sender.send(name, text) for text in ("before", "unanswered", "after")]

    assert cut.is_set()
    assert [message.message_id for message in template.browse(name)] == ids


@pytest.mark.brokers("embedded-tcp")
def test_a_send_in_a_run_times_out_and_says_that_it_may_have_arrived(link, name):
    with template_at(link.url, send_timeout="500ms") as sender:
        start_run(sender, name)
        link.stall()
        with pytest.raises(SendTimeoutError, match="may have arrived"):
            sender.send(name, "stuck")
        link.resume()


@pytest.mark.brokers("embedded-tcp")
def test_a_link_that_is_lost_after_a_run_comes_back_by_itself(link, name):
    with template_at(link.url) as sender:
        start_run(sender, name)
        link.cut()
        wait_until(lambda: sender.pool_stats().reconnects == 1)


def test_a_refusal_in_a_run_raises(secured_activemq, name):
    url = f"{secured_activemq.url}?wireFormat.maxFrameSize=8192"
    with template_at(url, user=GUEST.name, password=GUEST.password) as sender:
        start_run(sender, f"public.{name}")
        with pytest.raises(JmsSecurityError, match="not authorized to write"):
            sender.send(f"readonly.{name}", "forbidden")
        start_run(sender, f"public.{name}")
        with pytest.raises(MessageTooLargeError):
            sender.send(f"public.{name}", "x" * 10_000)

        assert sender.pool_stats().reconnects == 0


def test_other_threads_work_on_the_connection_in_the_middle_of_a_run(template, name):
    def cut_in(connection):
        threads.submit(template.send, name, "cuts in").result(timeout=30)

    with ThreadPoolExecutor() as threads:
        count = send_in_run(template, name, "in the run", BEFORE_PEEK, cut_in)

    assert bodies(template, name) == ["in the run"] * count + ["cuts in"]
    assert template.pool_stats().reconnects == 0


@pytest.mark.brokers("embedded-tcp")
def test_a_send_that_the_socket_takes_only_in_part_arrives_whole(template, name):
    text = "0123456789" * 6000

    def shrink_buffer(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)

    count = send_in_run(template, name, text, BEFORE_WRITE, shrink_buffer)

    assert bodies(template, name) == [text] * count
    assert template.pool_stats().reconnects == 0


@pytest.mark.brokers("activemq-tcp")
@pytest.mark.parametrize("step", STEPS)
def test_ctrl_c_in_a_run_doubles_nothing_and_leaves_the_template_working(template, name, step):
    def interrupt(connection):
        raise KeyboardInterrupt

    count = send_in_run(template, name, "interrupted", step, interrupt)
    template.send(name, "after")

    assert bodies(template, name) == ["interrupted"] * count + ["after"]


@pytest.mark.brokers("activemq-tcp")
@pytest.mark.parametrize("step", STEPS)
def test_an_alarms_timeout_error_in_a_run_reaches_the_caller(template, name, step):
    def alarm(connection):
        raise TimeoutError("alarm")

    with pytest.raises(TimeoutError, match="alarm"):
        send_in_run(template, name, "interrupted", step, alarm)


@pytest.mark.brokers("activemq-tcp")
@pytest.mark.parametrize("step", [BEFORE_WRITE, AFTER_WRITE, BEFORE_PEEK, AFTER_READ])
def test_a_signal_handler_can_send_in_the_middle_of_a_run(template, name, step):
    count = send_in_run(template, name, "interrupted", step, lambda _: template.send(name, "from the handler"))

    assert sorted(bodies(template, name)) == ["from the handler", *["interrupted"] * count]


@pytest.mark.brokers("activemq-tcp")
def test_a_child_that_is_forked_in_a_run_does_not_keep_the_socket(link, name):
    script = """
        import os, sys, time
        from jmsframework import JmsTemplate

        template = JmsTemplate.from_url(sys.argv[1])
        for _ in range(30):
            template.send(sys.argv[2], "in the run")
        if not os.fork():
            print("forked")
            time.sleep(60)
        os.wait()
    """
    with python_script(script, link.url, name) as parent:
        parent.expect("forked")
        parent.signal(signal.SIGKILL)
        wait_until(lambda: link.open_connections == 0)
