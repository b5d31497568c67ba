"""`jms run --workers`, with real processes."""

import os
import re
import signal
import socket

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from jmsframework import JmsTemplate
from tests.support import http
from tests.support.ports import HOST
from tests.support.processes import python
from tests.support.waiting import wait_until

SHOP = """
    import ctypes, os, pathlib, time
    from jmsframework import jms_listener, scheduled

    def say(text):
        os.write(1, f"{text} in {os.getpid()}\\n".encode())

    @jms_listener("${queue:orders}", id="bill")
    def bill(text: str):
        say(f"began {text}")
        if text == "hold the GIL":
            ctypes.PyDLL(None).sleep(100)
        while text == "slow" and not pathlib.Path("go").exists():
            time.sleep(0.01)
        say(f"billed {text}")

    @scheduled(cron="0 0 0 1 1 ?")
    def yearly():
        pass
"""
SECOND_IN_MEMORY = "spring.activemq.broker-url: vm://a\nspring.jms.brokers.b.broker-url: vm://b?broker.persistent=false"
RUN = "run", "shop", "--workers", 2


@pytest.fixture(autouse=True)
def project(write):
    write("shop.py", SHOP)
    write("application.yaml", "{spring.application.name: shop, management.server.port: 0}")


@pytest.fixture
def local(tmp_path):
    """A client of the project's embedded broker, which never serves it."""
    url = f"vm://localhost?create=false&broker.dataDirectory={tmp_path / 'jms-data'}"
    with JmsTemplate.from_url(url) as template:
        yield template


class Port:
    def __init__(self, supervisor):
        self.url = f"http://{HOST}:{supervisor.expect(r'served on .*port ([0-9]+)')[1]}"

    def get(self, path):
        return http.get(self.url + path)

    def probes(self):
        return self.get("/health/liveness").status_code, self.get("/health/readiness").status_code

    def health(self, status):
        return wait_until(lambda: (health := self.get("/health").json())["status"] == status and health)

    def pids(self):
        """Once all workers are up."""
        return [worker["pid"] for worker in self.health("UP")["details"]["workers"].values()]

    def figure(self, name, **labels):
        samples = [
            each for family in text_string_to_metric_families(self.get("/metrics").text) for each in family.samples
        ]
        return next((each.value for each in samples if (each.name, each.labels) == (name, labels)), None)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def keep_both_busy(supervisor, template, queue="orders"):
    """One worker may have fetched the second message too, so a few are sent."""
    template.send_all(queue, ["slow"] * 4)
    return {int(supervisor.expect(r"began slow in (\d+)")[1]) for _ in range(2)}


@pytest.mark.brokers("tcp")
def test_workers_share_a_queue_and_one_port_reports_for_all(start, template, broker_url, name, tmp_path):
    with start(*RUN, "--url", broker_url, env={"QUEUE": name}) as supervisor:
        port = Port(supervisor)
        pids = port.pids()
        assert keep_both_busy(supervisor, template, name) == set(pids)
        wait_until(lambda: port.figure("jms_messages_in_flight", listener="bill") == 2)
        (tmp_path / "go").touch()
        wait_until(lambda: port.figure("jms_messages_handled_total", listener="bill") == 4)

        assert port.health("UP")["listeners"]["bill"] == "consuming"
        assert port.probes() == (200, 200)
        assert (port.figure("jms_up"), port.figure("jms_workers_up")) == (1, 2)
        new_year = port.figure("jms_next_tick_timestamp_seconds", listener="yearly")
        assert 0 < new_year - psutil.Process(supervisor.pid).create_time() < 367 * 86400
        assert supervisor.terminate() == 0

    assert supervisor.output.count("Health and metrics are served") == 1
    assert not (tmp_path / "jms-data").exists()


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_a_signal_drains_all_also_when_the_whole_group_gets_it(start, local, jms, tmp_path, send, number):
    (tmp_path / "temporary").mkdir()
    with start(*RUN, env={"TMPDIR": str(tmp_path / "temporary")}) as supervisor:
        port = Port(supervisor)
        pids = port.pids()
        keep_both_busy(supervisor, local)
        local.close()
        send(supervisor.pid, number)
        for _ in pids:
            supervisor.expect("Stopping")
        wait_until(lambda: port.probes() == (200, 503))
        (tmp_path / "go").touch()
        assert supervisor.wait() == 0

    assert sorted(map(int, re.findall(r"billed slow in (\d+)", supervisor.output))) == sorted(pids)
    assert [each["redelivered"] for each in jms("browse", "orders", "--json").objects] == [False, False]
    assert "WARNING" not in supervisor.output
    assert list((tmp_path / "temporary").glob("jms-metrics*")) == []


def test_a_dead_worker_is_replaced_ever_later_and_disturbs_no_other(start, local, write, tmp_path):
    with start(*RUN) as supervisor:
        port = Port(supervisor)
        first, second = port.pids()
        keep_both_busy(supervisor, local)
        wait_until(lambda: port.figure("jms_messages_in_flight", listener="bill") == 2)
        write("shop.py", "raise ImportError('half deployed')")
        os.kill(first, signal.SIGKILL)
        supervisor.expect(rf"Worker 1 \(process {first}\) was ended by signal 9 .* in 0.5s")
        supervisor.expect(r"Worker 1 .* exited with status 1. Another starts in 1s")

        assert port.health("DEGRADED")["problem"].startswith("Worker 1: ")
        assert port.probes() == (200, 200)
        assert (port.figure("jms_workers_up"), port.figure("jms_messages_in_flight", listener="bill")) == (1, 1)

        write("shop.py", SHOP)
        (tmp_path / "go").touch()
        replacement, same = port.pids()
        wait_until(lambda: port.figure("jms_messages_handled_total", listener="bill") == 4)
        assert (replacement != first, same) == (True, second)
        assert port.figure("jms_worker_restarts_total") >= 2
        assert port.figure("jms_reconnects_total", connection="listeners") == 0


def test_no_worker_outlives_a_killed_supervisor_not_even_one_that_holds_the_gil(start, local):
    with start(*RUN) as supervisor:
        pids = Port(supervisor).pids()
        local.send("orders", "hold the GIL")
        supervisor.expect("began hold")
        local.close()
        supervisor.signal(signal.SIGKILL)

        wait_until(lambda: all(map(has_ended, pids)))


def test_a_frozen_worker_fails_liveness_and_is_killed_at_the_stop(write, tmp_path):
    script = """
        from jmsframework.cli import app
        from jmsframework.cli.supervision import health, supervisor
        health._SILENT_SECONDS = supervisor._CLOSING_SECONDS = 1
        app()
    """
    write("impatient.py", script)
    env = {"SPRING_LIFECYCLE_TIMEOUTPERSHUTDOWNPHASE": "0"}

    with python("impatient.py", "run", "shop", "--workers", 1, cwd=tmp_path, env=env) as supervisor:
        port = Port(supervisor)
        (pid,) = port.pids()
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: port.probes() == (503, 503))
        assert "has not reported" in port.health("DOWN")["problem"]
        assert supervisor.terminate() == 0

    assert f"Process {pid} has not stopped in time" in supervisor.output


def test_a_worker_that_only_a_restart_can_cure_is_replaced(start, write, jms):
    source = """
        import pathlib, threading
        from jmsframework import jms_listener

        is_first = not pathlib.Path("has run").exists()
        pathlib.Path("has run").touch()

        @jms_listener("orders", concurrency=120, timeout=1)
        def hang(number: int):
            if is_first:
                threading.Event().wait()
    """
    write("shop.py", source)
    jms("send", "orders", "--file", "-", stdin="1\n" * 120)

    with start("run", "shop", "--workers", 1) as supervisor:
        port = Port(supervisor)
        supervisor.expect("Worker 1 is stopped, to be replaced")
        supervisor.expect("Another starts")

        assert port.health("UP")["details"]["workers"]["1"]["restarts"] == 1


def test_a_durable_listener_runs_in_one_worker_and_moves_when_that_dies(start, write, local):
    write("shop.py", SHOP.replace('"${queue:orders}"', '"topic://news", subscription="mine"'))

    with start(*RUN) as supervisor:
        port = Port(supervisor)
        first, _ = port.pids()
        workers = port.health("UP")["details"]["workers"].values()
        assert [worker["listeners"]["bill"] for worker in workers] == ["consuming", "standing by"]
        os.kill(first, signal.SIGKILL)
        local.send("topic://news", "event")

        assert int(supervisor.expect(r"billed event in (\d+)")[1]) in port.pids()


@pytest.mark.parametrize(
    ("file", "text", "advice"),
    [
        ("shop.py", "import absent", "No module named 'absent'"),
        ("shop.py", "import os; os._exit(3)", "exited with status 3 before it had loaded the application"),
        ("shop.py", "from jmsframework import *\nhook = on_startup(lambda: 1 / 0)", "ZeroDivisionError: division"),
        ("application.yaml", SECOND_IN_MEMORY, "A broker in memory"),
        ("application.yaml", "management.server.port: {taken}", "error: The management server cannot listen"),
    ],
)
def test_a_mistake_is_told_once_and_ends_the_command(start, write, file, text, advice):
    with socket.create_server((HOST, 0)) as taken:
        write(file, text.format(taken=taken.getsockname()[1]))
        with start(*RUN) as supervisor:
            assert supervisor.wait() == 1

    assert supervisor.output.count(advice) == 1, supervisor.output


def test_reload_replaces_all_workers_and_waits_out_a_mistake(start, write, tmp_path):
    def save(text):
        write("draft", text)
        (tmp_path / "draft").rename(tmp_path / "shop.py")  # a write would be two changes

    with start(*RUN, "--reload") as supervisor:
        old = Port(supervisor).pids()
        save("def broken(")
        supervisor.expect("SyntaxError")
        supervisor.expect("Waiting for a file to change")
        assert all(map(has_ended, old))

        save(SHOP.replace("orders", "changed"))
        for _ in old:
            supervisor.expect("queue://changed")
        assert supervisor.terminate() == 0


def test_each_worker_comes_through_the_entry_point_of_the_supervisor(write, tmp_path):
    """As under a manage.py, whose set-up the application's imports rely on."""
    script = """
        import sys, types
        from jmsframework.cli import app
        sys.modules["set_up"] = types.ModuleType("set_up")
        app(sys.argv[2:])
    """
    write("manage.py", script)
    write("shop.py", "    import set_up" + SHOP)

    with python("manage.py", "jms", *RUN, cwd=tmp_path) as supervisor:
        assert len(Port(supervisor).pids()) == 2
        assert supervisor.terminate() == 0
