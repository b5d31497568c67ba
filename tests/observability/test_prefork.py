"""Metrics under gunicorn, with prometheus-client's multiprocess mode."""

import os
import signal
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jmsframework import JmsTemplate
from tests.support.processes import python
from tests.support.waiting import TIMEOUT, wait_until

WEB = """
from prometheus_client import generate_latest

from jmsframework import JmsApplication, JmsTemplate, jms_listener
from jmsframework.observability import Metrics


@jms_listener("topic://news")
def read(text: str, jms: JmsTemplate):
    jms.send("copies", text)


metrics = Metrics()
jms = JmsApplication(read, metrics)


def app(environ, start_response):
    start_response("200 OK", [])
    return [generate_latest(metrics.registry)]
"""
CONFIG = """
import os

from prometheus_client import multiprocess


def post_worker_init(worker):
    import web

    web.jms.start()
    os.write(1, f"listening in {worker.pid}\\n".encode())


def child_exit(server, worker):
    multiprocess.mark_process_dead(worker.pid)
"""


@pytest.mark.brokers("embedded-tcp")
@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_any_worker_reports_for_all(broker_url, tmp_path, options):
    (tmp_path / "web.py").write_text(WEB)
    (tmp_path / "gunicorn.conf.py").write_text(CONFIG)
    (tmp_path / "metrics").mkdir()
    env = {
        "PROMETHEUS_MULTIPROC_DIR": str(tmp_path / "metrics"),
        "SPRING_ACTIVEMQ_BROKER_URL": broker_url,
        "HOME": str(tmp_path),
        "XDG_RUNTIME_DIR": str(tmp_path),
    }
    command = ["-m", "gunicorn", "--workers", "2", "--bind", "127.0.0.1:0", *options, "web:app"]

    def figures():
        with build_opener(ProxyHandler({})).open(address, timeout=TIMEOUT) as answer:
            families = text_string_to_metric_families(answer.read().decode())
        samples = [sample for family in families for sample in family.samples]
        names = ("messages_handled_total", "messages_sent_total", "handler_seconds_count", "messages_in_flight", "up")
        return [sample.value for name in names for sample in samples if sample.name == f"jms_{name}"]

    with python(*command, env=env, cwd=tmp_path) as server, JmsTemplate.from_url(broker_url) as template:
        address = server.expect(r"Listening at: (\S+)")[1]
        workers = [int(server.expect(r"listening in (\d+)")[1]) for _ in range(2)]
        template.send_all("topic://news", ["a", "b", "c"])
        wait_until(lambda: figures() == [6, 6, 6, 0, 1])

        os.kill(workers[0], signal.SIGKILL)
        server.expect("listening in")
        template.send("topic://news", "d")
        wait_until(lambda: figures() == [8, 8, 8, 0, 1])
