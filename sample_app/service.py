"""The web part, the listeners or both, as one runnable service."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn

from jmsframework import ConfigurationError, JmsApplication, Provide, Settings, on_startup
from jmsframework.observability import Tracing
from sample_app.container import Services
from sample_app.logins import Logins
from sample_app.settings import SampleSettings
from sample_app.web import create_api


@on_startup
def create_accounts(
    logins: Logins = Provide[Services.logins], config: SampleSettings = Provide[Services.config]
) -> None:
    logins.create_accounts(config.accounts)


class Service:
    def __init__(self, settings: Settings, *, web: bool = True, listeners: bool = True) -> None:
        self.services = Services(settings=settings)
        self.config = self.services.config()
        sources: list[object] = ["sample_app.listeners"] if listeners else []
        if web:
            sources += [create_accounts, self.services.outbox()]  # the application relays the outbox while it runs
        # With an OpenTelemetry SDK set up, one login is one trace through the outbox and all three listeners.
        self.jms = JmsApplication(*sources, Tracing(), container=self.services, settings=settings)
        self.api = create_api(self.services, self.jms)

    @asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[tuple[str, asyncio.Task[None]]]:
        """Gives the service's URL, and the web server's task, which SIGINT or SIGTERM ends."""
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise ConfigurationError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(self.api, log_level="warning"))
        # `FastAPI(lifespan=jms.lifespan)` would do too, but uvicorn shows a failed start as a long traceback.
        with listener:
            async with self.jms:
                running = asyncio.create_task(server.serve([listener]))
                try:
                    yield url, running
                finally:
                    server.should_exit = True
                    await running
