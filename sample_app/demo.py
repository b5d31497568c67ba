"""Runs the service, logs users in over HTTP, shows what follows, and checks it."""

import asyncio
import logging
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

import httpx
from rich.console import Console

from jmsframework import DEAD_LETTER_QUEUE, JmsConnectionError, Message, Settings
from sample_app.events import POINTS_QUEUE, LoginEvent
from sample_app.service import Service

_PATIENCE_SECONDS = 12.0
_LOGINS = 3

console = Console(markup=False, highlight=False, soft_wrap=True)


async def run_demo(settings: Settings) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        # Its own data, so that it can run again and again, and no failures by chance, so that it can be checked.
        own = {
            "sample.database": f"{scratch}/login.db",
            "spring.activemq.embedded.data-dir": scratch,
            "sample.sms.simulation.failure-rate": 0,
        }
        service = Service(settings.with_overrides(own))
        logging.getLogger().addHandler(logging.NullHandler())
        async with service.serving(port=0) as (url, _), httpx.AsyncClient(base_url=url, trust_env=False) as http:
            if not (health := service.jms.health()):
                raise JmsConnectionError(str(health.problem))
            console.print(f"The service is at {url}, and its broker is {health.broker}.")
            demo = Demo(service, http)
            await demo.show_fast_logins()
            await demo.show_failures()
        service.services.engine().dispose()
    if demo.failures:
        console.print(f"\n{demo.failures} check(s) failed.", style="bold red")
    else:
        console.print("\nEverything happened as it should.", style="bold green")
    return not demo.failures


class Demo:
    def __init__(self, service: Service, http: httpx.AsyncClient) -> None:
        self.failures = 0
        self._service = service
        self._http = http
        self._per_login = service.config.points_per_login
        self._narrator = _Narrator()
        for name, level in (("sample_app", logging.INFO), ("jmsframework", logging.WARNING)):
            logging.getLogger(name).setLevel(level)
            logging.getLogger(name).addHandler(self._narrator)

    async def show_fast_logins(self) -> None:
        _heading("1. A login answers at once, and its three jobs follow")
        logins = [await self._log_in("demo") for _ in range(_LOGINS)]
        followed = await asyncio.gather(*(self._wait_for_all_jobs(token, event) for token, event, _ in logins))
        self._check(all(followed), f"each of {_LOGINS} logins got one SMS, {self._per_login} points and an audit entry")

        _heading("2. For comparison, the same three jobs done inline")
        login_ms = statistics.median(seconds for _, _, seconds in logins) * 1000
        jobs_ms = await self._do_jobs_inline(logins[0][1]) * 1000
        console.print(f"\n   login, with the jobs behind it {login_ms:6.0f} ms   (median, mostly the password hash)")
        console.print(
            f"   login, with the jobs inline    {login_ms + jobs_ms:6.0f} ms   (the jobs took {jobs_ms:.0f} ms)"
        )

    async def show_failures(self) -> None:
        _heading("3. One SMS fails once, and another fails for good")
        sms_listener = self._service.jms.listeners["sms"]
        retried_before = sms_listener.stats().retried
        flaky_token, flaky, _ = await self._log_in("flaky")
        is_sent = await self._wait_for_all_jobs(flaky_token, flaky)
        self._check(is_sent and sms_listener.stats().retried > retried_before, "flaky's SMS went out on a retry")

        token, event, _ = await self._log_in("unreachable")
        dead = await self._wait_for(lambda: self._find_dead_letter(event))
        cause = dead.properties["dlqDeliveryFailureCause"] if dead else "it is not there"
        self._check("UnreachableNumberError" in cause, f"unreachable's SMS is on {DEAD_LETTER_QUEUE.name}: {cause}")
        unharmed = await self._wait_for(lambda: self._has_entries(token, event, sms=0, points=1, audit=1))
        self._check(unharmed, "that login, its points and its audit entry are unharmed")
        if dead:
            await self._show_repeat(token, event, dead)

    async def _show_repeat(self, token: str, event: LoginEvent, copy: Message) -> None:
        _heading("4. The same event reaches the points listener a second time")
        jms, points_listener = self._service.jms.async_template, self._service.jms.listeners["points"]
        handled_before = points_listener.stats().handled

        async def was_handled() -> bool:
            return points_listener.stats().handled > handled_before

        # The dead letter is a true copy of the event. Taking it also leaves a shared broker as it was.
        await jms.receive(DEAD_LETTER_QUEUE, selector=f"outboxId = '{copy.properties['outboxId']}'", timeout=2)
        await jms.send(POINTS_QUEUE, copy)
        counted_once = await self._wait_for(was_handled) and await self._has_entries(token, event, points=1)
        self._check(counted_once, f"it credited nothing: that login still has {self._per_login} points")

    async def _log_in(self, username: str) -> tuple[str, LoginEvent, float]:
        password = self._service.config.accounts[username].password.get_secret_value()
        started = time.perf_counter()
        response = await self._http.post("/login", json={"username": username, "password": password})
        seconds = time.perf_counter() - started
        token = response.raise_for_status().json()["token"]
        self._narrator.say(f"POST /login as {username}: {response.status_code} in {seconds * 1000:.0f} ms", "cyan")
        event = self._service.services.logins().find(token)
        assert event is not None
        return token, event, seconds

    async def _do_jobs_inline(self, like: LoginEvent) -> float:
        services, event = self._service.services, like.model_copy(update={"login_id": "inline"})
        started = time.perf_counter()
        await services.login_sms().send(event)
        with services.engine().begin() as db:
            services.points().credit(db, event)
            services.audit_log().write(db, event)
        return time.perf_counter() - started

    async def _wait_for_all_jobs(self, token: str, event: LoginEvent) -> bool:
        return bool(await self._wait_for(lambda: self._has_entries(token, event, sms=1, points=1, audit=1)))

    async def _has_entries(self, token: str, event: LoginEvent, **expected: int) -> bool:
        """Whether the service's pages show exactly this many entries of each kind for one login."""
        for kind, count in expected.items():
            page = (await self._http.get(f"/me/{kind}", headers={"Authorization": f"Bearer {token}"})).json()
            entries = page["entries"] if kind == "points" else page
            if sum(entry["login_id"] == event.login_id for entry in entries) != count:
                return False
        return True

    async def _find_dead_letter(self, event: LoginEvent) -> Message | None:
        letters = self._service.jms.async_template.browse(DEAD_LETTER_QUEUE, selector="outboxId IS NOT NULL")
        return next(iter([letter async for letter in letters if event.login_id in str(letter.body)]), None)

    async def _wait_for(self, look: Callable[[], Awaitable[Any]]) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := await look()) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return found

    def _check(self, holds: bool, claim: str) -> None:
        self.failures += not holds
        console.print(f"   {'ok    ' if holds else 'FAILED'}  {claim}", style="green" if holds else "bold red")


class _Narrator(logging.Handler):
    """Shows the service's log as it happens, without tracebacks."""

    def __init__(self) -> None:
        super().__init__()
        self._started = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage().replace(f", on message {getattr(record, 'message_id', '')},", "")
        self.say(text, "yellow" if record.levelno >= logging.WARNING else "")

    def say(self, text: str, style: str) -> None:
        console.print(f"   {time.monotonic() - self._started:5.2f}s  {text}", style=style)


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")
