"""Logging in: the one thing that the user waits for."""

import hashlib
import secrets
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from sqlalchemy import Engine, select
from sqlalchemy.dialects.sqlite import insert

from jmsframework import JmsTemplate
from jmsframework.sql import Outbox
from sample_app.database import logins, users
from sample_app.events import LOGIN_TOPIC, SMS_QUEUE, LoginEvent
from sample_app.passwords import hash_password, is_right_password
from sample_app.settings import Account

TOKEN_LIFETIME = timedelta(hours=12)


class Logins:
    def __init__(self, engine: Engine, outbox: Outbox, jms: JmsTemplate) -> None:
        self._engine = engine
        self._outbox = outbox
        self._jms = jms

    def resend_sms(self, event: LoginEvent) -> None:
        # The simple way. Nothing changes in the database, and if the broker is away the user can be told so.
        self._jms.send(SMS_QUEUE, event)

    def log_in(self, username: str, password: str, address: str) -> str | None:
        """Gives a token, or None if the name or the password is wrong."""
        with self._engine.connect() as db:
            user = db.execute(select(users).where(users.c.username == username)).first()
        if not is_right_password(password, user.password_hash if user else None) or user is None:
            return None

        token = secrets.token_urlsafe()
        event = LoginEvent(
            login_id=uuid.uuid4().hex, username=username, phone=user.phone, address=address, at=datetime.now(UTC)
        )
        with self._engine.begin() as db:
            db.execute(logins.insert().values(token_hash=_hash(token), event=event.model_dump_json()))
            # The outbox: the event goes out if and only if the login commits, and never waits for the broker.
            self._outbox.send(db, LOGIN_TOPIC, event)
        return token

    def find(self, token: str) -> LoginEvent | None:
        with self._engine.connect() as db:
            stored = db.scalar(select(logins.c.event).where(logins.c.token_hash == _hash(token)))
        event = LoginEvent.model_validate_json(stored) if stored else None
        return event if event and datetime.now(UTC) - event.at < TOKEN_LIFETIME else None

    def create_accounts(self, accounts: Mapping[str, Account]) -> None:
        for username, account in accounts.items():
            password_hash = hash_password(account.password.get_secret_value())
            row = insert(users).values(username=username, password_hash=password_hash, phone=account.phone)
            with self._engine.begin() as db:
                db.execute(row.on_conflict_do_nothing())


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
