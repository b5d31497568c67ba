"""`app.run()` in a process of its own: signals, mistakes, and what one process leaves for the next."""

import signal

import pytest

from tests.support.activemq import ADMIN
from tests.support.ports import free_port
from tests.support.processes import python_script

WORKER = """
    import sys, time
    from jmsframework import JmsApplication, jms_listener

    @jms_listener("${queue:orders}", id="worker")
    def handle(text: str, app: JmsApplication):
        print("handling", text)
        while text == "stuck" or (text == "slow" and app.listeners["worker"].running):
            time.sleep(0.01)
        print("done", text)

    JmsApplication(handle).run()
"""


def start_worker(directory, url=None, **variables):
    return python_script(
        WORKER, cwd=directory, env={**variables, **({"SPRING_ACTIVEMQ_BROKER_URL": url} if url else {})}
    )


@pytest.mark.brokers("tcp")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_handler_finish_and_starts_no_other(broker_url, template, name, tmp_path, number):
    template.send_all(name, ["slow", "second", "third"])
    with start_worker(tmp_path, f"{broker_url}?jms.prefetchPolicy.all=10", QUEUE=name) as worker:
        worker.expect("handling slow")
        worker.signal(number)

        assert worker.wait() == 0

    assert [line for line in worker.lines if line.startswith(("handling", "done"))] == ["handling slow", "done slow"]
    rest = [template.receive(name, timeout=10) for _ in range(2)]
    assert [(message.body, message.redelivered) for message in rest] == [("second", False), ("third", False)]


def test_a_signal_that_goes_to_another_thread_stops_it_too(tmp_path):
    program = """
        import signal, threading
        from jmsframework import JmsApplication, jms_listener

        @jms_listener("orders")
        def handle(text: str):
            input()
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        app = JmsApplication(handle)
        app.template.send("orders", "")
        app.run()
    """
    with python_script(program, cwd=tmp_path) as worker:
        worker.expect("handle +queue://orders")
        worker.write_line("now")

        assert worker.wait() == 0


@pytest.mark.brokers("activemq-tcp")
def test_a_handler_that_never_returns_is_named_at_the_deadline_and_its_message_comes_again(
    broker_url, template, name, tmp_path
):
    template.send(name, "stuck")
    with start_worker(tmp_path, broker_url, QUEUE=name, SPRING_LIFECYCLE_TIMEOUTPERSHUTDOWNPHASE="300ms") as worker:
        worker.expect("handling stuck")

        assert worker.terminate() == 0

    assert "Listener worker is still handling 1 message" in worker.output
    assert template.receive(name, timeout=10).redelivered


def test_with_the_broker_down_it_says_so_once_keeps_trying_and_still_stops(tmp_path):
    url = f"tcp://127.0.0.1:{free_port()}"
    with start_worker(tmp_path, url) as worker:
        worker.expect("worker .* connecting")

        assert worker.terminate() == 0

    assert worker.output.count(f"Cannot connect to {url}: Connection refused") == 1
    assert "Traceback" not in worker.output


def test_a_message_sent_by_one_process_on_the_default_broker_is_handled_by_the_next(tmp_path):
    send = "from jmsframework import JmsTemplate; JmsTemplate.from_settings().send('orders', 'left behind')"
    assert python_script(send, cwd=tmp_path).wait() == 0

    with start_worker(tmp_path) as worker:
        worker.expect("done left behind")
        with start_worker(tmp_path) as second:
            assert worker.terminate() == 0
            assert python_script(send.replace("left behind", "shared"), cwd=tmp_path).wait() == 0
            second.expect("done shared")


def test_malformed_settings_end_the_process_with_one_line(tmp_path):
    (tmp_path / "application.yaml").write_text("spring:\n  activemq:\n\tuser: x\n")
    with start_worker(tmp_path) as worker:
        assert worker.wait() == 1

    assert len(worker.lines) == 1
    assert "application.yaml" in worker.output
    assert "line 3" in worker.output


def test_a_wrong_password_ends_the_process_with_one_line(secured_activemq, tmp_path):
    login = {"SPRING_ACTIVEMQ_USER": ADMIN.name, "SPRING_ACTIVEMQ_PASSWORD": "wrong-s3cret"}
    with start_worker(tmp_path, secured_activemq.url, **login) as worker:
        assert worker.wait() == 1

    assert len(worker.lines) == 1
    assert "refused the user 'admin'" in worker.output
    assert "s3cret" not in worker.output
