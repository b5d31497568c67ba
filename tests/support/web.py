"""A web server on loopback, and Chromium to look at it."""

import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import sync_playwright

from tests.support import NotInstalledError
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT, wait_until

NO_NETWORK = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(app, port=0, **options):
    """Gives the port."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1, **options))
    with socket.create_server((HOST, port)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield listening.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join(TIMEOUT)


@contextmanager
def chromium():
    """Not for a session: Playwright keeps an event loop running on this thread, which async tests cannot share."""
    if not (path := shutil.which("chromium")):
        raise NotInstalledError("Chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_NETWORK)


@contextmanager
def strict_page(browser, url, **options):
    """It fails its test on a script error or a breach of the content security policy."""
    complaints = []
    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        yield page
    assert complaints == []
