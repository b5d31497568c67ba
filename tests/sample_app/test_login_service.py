"""The sample, tested as a user would test their own service: with the `jms` fixture."""

import pytest
from fastapi.testclient import TestClient

from jmsframework import HandlerTimeoutError, Settings
from sample_app.events import LOGIN_TOPIC, POINTS_QUEUE, LoginEvent
from sample_app.gateway import SmsGatewayError
from sample_app.service import Service
from tests.support.processes import PROJECT_ROOT


@pytest.fixture
def web(jms, tmp_path, request):
    quick = {"database": tmp_path / "login.db", "sms.simulation": {"delay": 0, "failure-rate": 0}}
    settings = Settings.load(PROJECT_ROOT, overrides={"sample": quick}).with_overrides(getattr(request, "param", {}))
    service = Service(settings)
    jms.start(service.jms)
    return TestClient(service.api)


def log_in(web, username, password="demo-password"):
    response = web.post("/login", json={"username": username, "password": password})
    if response.is_success:
        web.headers["Authorization"] = f"Bearer {response.json()['token']}"
    return response


def what_followed(web):
    return web.get("/me/points").json()["total"], len(web.get("/me/sms").json()), len(web.get("/me/audit").json())


def test_a_login_publishes_one_event_and_all_three_jobs_follow(jms, web):
    log_in(web, "demo")
    jms.wait_until_idle()

    assert [event.username for event in jms.payloads(LOGIN_TOPIC, LoginEvent)] == ["demo"]
    assert what_followed(web) == (10, 1, 1)


@pytest.mark.parametrize(("username", "password"), [("demo", "wrong"), ("nobody", ""), ("' OR 1=1 --", "x")])
def test_a_failed_login_publishes_nothing_and_shows_nothing(jms, web, username, password):
    assert log_in(web, username, password).status_code == 401
    jms.wait_until_idle()

    assert jms.messages(LOGIN_TOPIC) == []
    assert web.get("/me/points", headers={"Authorization": "Bearer guess"}).status_code == 401


def test_an_sms_that_fails_once_goes_out_on_the_retry(jms, web):
    log_in(web, "flaky")
    jms.wait_until_idle(skip_delays=True, tolerate=SmsGatewayError)

    assert len(jms.failures) == 1
    assert what_followed(web) == (10, 1, 1)


def test_an_sms_that_always_fails_is_dead_lettered_and_harms_nothing_else(jms, web):
    log_in(web, "unreachable")
    jms.wait_until_idle(skip_delays=True, tolerate=SmsGatewayError)

    assert ["unreachable (simulated)" in dead.cause for dead in jms.dead_letters()] == [True]
    assert what_followed(web) == (10, 0, 1)


@pytest.mark.parametrize("web", [{"sample.sms": {"timeout": "50ms", "simulation.delay": "1h"}}], indirect=True)
def test_an_sms_to_a_hanging_provider_times_out_and_gets_two_quick_and_two_late_retries(jms, web):
    log_in(web, "demo")
    jms.wait_until_idle(skip_delays=True, tolerate=HandlerTimeoutError)

    assert len(jms.failures) == 5
    assert ["HandlerTimeoutError" in dead.cause for dead in jms.dead_letters()] == [True]
    assert what_followed(web) == (10, 0, 1)


def test_a_repeated_event_credits_nothing(jms, web):
    log_in(web, "demo")
    jms.wait_until_idle()
    [event] = jms.messages(LOGIN_TOPIC)
    jms.send(POINTS_QUEUE, event, properties={"outboxId": event.properties["outboxId"]})  # as a relay repeats it
    jms.wait_until_idle()

    assert what_followed(web) == (10, 1, 1)


def test_resending_the_sms_repeats_that_job_alone(jms, web):
    log_in(web, "demo")
    assert web.post("/me/sms/resend").status_code == 202
    jms.wait_until_idle()

    assert what_followed(web) == (10, 2, 1)
