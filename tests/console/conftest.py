import shutil
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import sync_playwright

from jmsframework import JmsApplication, Retry, jms_listener
from jmsframework.console import create_console
from tests.support import NotInstalledError
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT, wait_until

NO_NETWORK = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Gateway:
    """A listener that fails while it is down."""

    def __init__(self):
        self.is_down = False
        self.sent = []

    @jms_listener("${queue}", id="sms", retry=Retry(max_redeliveries=0))
    def send(self, text: str):
        if self.is_down:
            raise ConnectionError(f"cannot send {text}")
        self.sent.append(text)


@pytest.fixture
def gateway():
    return Gateway()


@pytest.fixture
def application(gateway, settings, name):
    return JmsApplication(gateway, settings=settings.with_overrides({"queue": name}))


@pytest.fixture
def site(application):
    """The URL of a console that is mounted before its application starts."""
    api = FastAPI(lifespan=application.lifespan)
    api.mount("/ops/console", create_console(application))
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, ws="none"))
    with socket.create_server((HOST, 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        yield f"http://{HOST}:{listening.getsockname()[1]}/ops/console/"
        server.should_exit = True
        thread.join(TIMEOUT)


# Not for the session: Playwright keeps an event loop running on this thread, which async tests cannot share.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        raise NotInstalledError("Chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK)


@pytest.fixture
def page(browser, site):
    """It fails its test on a script error or a breach of the content security policy."""
    complaints = []
    with browser.new_context(base_url=site) as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        yield page
    assert complaints == []
