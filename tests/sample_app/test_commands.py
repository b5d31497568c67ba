"""`python -m sample_app`, in processes of its own."""

import httpx
import pytest

from jmsframework import BrokerService
from tests.support.ports import free_port
from tests.support.processes import PROJECT_ROOT, python
from tests.support.waiting import wait_until


@pytest.fixture
def sample(tmp_path):
    def start(*arguments, url=None, **variables):
        env = {
            "SAMPLE_DATABASE": str(tmp_path / "login.db"),
            "SPRING_ACTIVEMQ_EMBEDDED_DATADIR": str(tmp_path / "broker"),
            "SAMPLE_SMS_SIMULATION_DELAY": "50ms",
            "SAMPLE_SMS_SIMULATION_FAILURERATE": "0",
            **({"SPRING_ACTIVEMQ_BROKER_URL": url} if url else {}),
            **variables,
        }
        return python("-m", "sample_app", *arguments, cwd=PROJECT_ROOT, env=env)

    return start


def logged_in_client(server):
    web = httpx.Client(base_url=server.expect(r"Log in at (\S+)")[1], trust_env=False, timeout=30)
    token = web.post("/login", json={"username": "demo", "password": "demo-password"}).json()["token"]
    web.headers["Authorization"] = f"Bearer {token}"
    return web


@pytest.mark.parametrize("on_activemq", [False, True], ids=["embedded", "activemq"])
def test_the_demo_passes(sample, request, on_activemq):
    with sample("demo", url=request.getfixturevalue("activemq").url if on_activemq else None) as demo:
        assert demo.wait(60) == 0, demo.output

    assert demo.output.count("   ok  ") == 5


def test_the_demo_fails_if_the_outcome_is_wrong(sample):
    with sample("demo", SAMPLE_SMS_SIMULATION_FAILSONCEFOR="nobody") as demo:
        assert demo.wait(60) == 1

    assert "FAILED  flaky's SMS went out on a retry" in demo.output


def test_the_demo_names_an_unreachable_broker_in_one_line(sample):
    url = f"tcp://127.0.0.1:{free_port()}"
    with sample("demo", url=url) as demo:
        assert demo.wait() == 1

    assert len(demo.lines) == 1
    assert demo.output.startswith(f"error: Cannot connect to {url}")


def test_a_database_that_cannot_be_opened_is_named_in_one_line(sample, tmp_path):
    (tmp_path / "login.db").mkdir()
    with sample("serve", "--port", "0") as server:
        assert server.wait() == 1

    assert len(server.lines) == 1
    assert "Check sample.database" in server.output


def test_serve_runs_everything_with_its_page_and_console_and_stops_cleanly(sample):
    with sample("serve", "--port", "0") as server:
        web = logged_in_client(server)
        wait_until(lambda: web.get("/me/sms").json())

        assert "<form" in web.get("/").text
        assert "Consumer.points.VirtualTopic.login" in web.get("/console/").text
        assert server.terminate() == 0
    assert "Traceback" not in server.output


def test_a_login_succeeds_while_the_broker_is_down_and_separate_listeners_catch_up(sample, name, tmp_path):
    url = f"tcp://127.0.0.1:{free_port()}"
    with sample("web", "--port", "0", url=url) as server:
        web = logged_in_client(server)
        assert (web.get("/health").status_code, web.get("/me/points").json()["total"]) == (503, 0)

        with BrokerService(name, data_dir=tmp_path) as broker:
            broker.add_connector(url)
            with sample("listeners", url=url) as listeners:
                wait_until(lambda: web.get("/me/points").json()["total"] == 10 and web.get("/me/sms").json())

                assert (listeners.terminate(), server.terminate()) == (0, 0)
