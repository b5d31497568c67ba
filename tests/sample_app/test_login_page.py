import pytest
from playwright.sync_api import expect

from jmsframework import Settings
from sample_app.events import LOGIN_TOPIC
from sample_app.gateway import SmsGatewayError
from sample_app.service import Service
from tests.support.ports import HOST, free_port
from tests.support.processes import PROJECT_ROOT
from tests.support.waiting import TIMEOUT
from tests.support.web import chromium, serving, strict_page

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture
def service(jms, tmp_path):
    quick = {"database": tmp_path / "login.db", "sms.simulation": {"delay": 0, "failure-rate": 0}}
    service = Service(Settings.load(PROJECT_ROOT, overrides={"sample": quick}))
    jms.start(service.jms)
    yield service
    jms.wait_until_idle(tolerate=SmsGatewayError)


def test_a_login_counts_once_tells_of_its_failed_sms_and_outlives_back_and_a_restart(jms, service):
    port = free_port()
    with chromium() as browser, strict_page(browser, f"http://{HOST}:{port}/") as page:
        with serving(service.api, port):
            page.goto(".")
            page.get_by_label("User name").fill("unreachable")
            page.get_by_label("Password").fill("demo-password")
            page.get_by_role("button", name="Log in").dblclick(delay=100)
            expect(page.get_by_role("alert")).to_contain_text("The SMS has failed: the number is unreachable")

            page.get_by_role("link", name="console").click()
            page.go_back()
            expect(page.locator("#points")).to_have_text("10")
        expect(page.get_by_text("The service does not answer")).to_be_visible()

        with serving(service.api, port):
            expect(page.get_by_text("The service does not answer")).to_be_hidden()
            expect(page.locator("#points")).to_be_visible()
    assert len(jms.messages(LOGIN_TOPIC)) == 1
