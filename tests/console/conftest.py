import httpx
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.routing import Route

from jmsframework import JmsApplication, Retry, jms_listener
from jmsframework.console import create_console
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT
from tests.support.web import chromium, serving, strict_page

PASSWORD = "s3cret"


class Gateway:
    """A listener that fails while it is down."""

    def __init__(self):
        self.is_down = False
        self.sent = []

    @jms_listener("${queue}", id="sms", retry=Retry(max_redeliveries=1, initial_delay=0.001))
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
    with serving(api) as port:
        yield f"http://{HOST}:{port}/ops/console/"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    with strict_page(browser, site) as page:
        yield page


@pytest.fixture
def proxied_page(browser, application, certificates):
    """For a console behind a proxy that ends TLS, and strips a prefix of which the console knows nothing."""
    console = create_console(application, password=PASSWORD)
    with application, serving(console) as port, httpx.Client(trust_env=False, timeout=TIMEOUT) as upstream:

        async def forward(request):
            url = f"http://{HOST}:{port}/{request.path_params['rest']}?{request.url.query}"
            headers = [*request.headers.items(), ("x-forwarded-for", HOST), ("x-forwarded-proto", "https")]
            outgoing = httpx.Request(request.method, url, headers=headers, content=await request.body())
            answer = await run_in_threadpool(upstream.send, outgoing)
            return Response(answer.content, answer.status_code, answer.headers)

        proxy = Starlette(routes=[Route("/team/jms/{rest:path}", forward, methods=["GET", "POST"])])
        options = {"ignore_https_errors": True, "http_credentials": {"username": "me", "password": PASSWORD}}
        with (
            serving(proxy, ssl_certfile=certificates.good.pem) as tls_port,
            strict_page(browser, f"https://{HOST}:{tls_port}/team/jms/", **options) as page,
        ):
            yield page
