"""The three things that follow a login. None of them knows about messaging."""

import asyncio
import logging
from typing import Any

from sqlalchemy import Connection, Engine, Table, select

from sample_app.database import audit_log, failed_sms, points, sent_sms
from sample_app.events import LoginEvent
from sample_app.gateway import SmsGateway, SmsGatewayError

logger = logging.getLogger(__name__)


class LoginSms:
    def __init__(self, engine: Engine, gateway: SmsGateway) -> None:
        self._engine = engine
        self._gateway = gateway

    async def send(self, event: LoginEvent) -> None:
        text = f"New login to {event.username} at {event.at:%H:%M:%S} UTC. Not you? Change your password."
        try:
            await self._gateway.send(event.phone, text)
        except SmsGatewayError as error:
            await asyncio.to_thread(self._record, event, failed_sms, str(error))
            raise
        await asyncio.to_thread(self._record, event, sent_sms, text)
        logger.info("SMS sent to %s", event.username)

    def _record(self, event: LoginEvent, journal: Table, text: str) -> None:
        with self._engine.begin() as db:
            db.execute(failed_sms.delete().where(failed_sms.c.login_id == event.login_id))  # only the last try counts
            _add_entry(db, journal, event, text=text)


class Points:
    def __init__(self, per_login: int) -> None:
        self._per_login = per_login

    def credit(self, db: Connection, event: LoginEvent) -> None:
        _add_entry(db, points, event, amount=self._per_login)
        logger.info("%d points credited to %s", self._per_login, event.username)


class AuditLog:
    def write(self, db: Connection, event: LoginEvent) -> None:
        _add_entry(db, audit_log, event, text=f"Logged in from {event.address} at {event.at:%Y-%m-%d %H:%M:%S} UTC")
        logger.info("Audit entry written for %s", event.username)


def entries_of(engine: Engine, journal: Table, username: str) -> list[dict[str, Any]]:
    with engine.connect() as db:
        rows = db.execute(select(journal).where(journal.c.username == username).order_by(journal.c.id))
        return [dict(row) for row in rows.mappings()]


def _add_entry(db: Connection, journal: Table, event: LoginEvent, **detail: object) -> None:
    db.execute(journal.insert().values(username=event.username, login_id=event.login_id, **detail))
