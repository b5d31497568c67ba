"""Run by test_stores.py: the tests in tests/sql that bear on a store, with Django's in place of SQLAlchemy's.

Those tests still look at the tables, and tamper with them, through an engine.
"""

import os
from contextlib import contextmanager
from types import SimpleNamespace

import django
import pymysql
import pytest
from django.conf import settings as django_settings
from django.core.management import call_command
from django.db import connections, transaction
from django.db.migrations.loader import MigrationLoader
from django.test import override_settings
from sqlalchemy import inspect, text

from jmsframework import ConfigurationError, JmsApplication, JmsTemplate, sql
from jmsframework.django import databases
from tests.django.support import database
from tests.sql import test_inbox, test_outbox, test_relay
from tests.sql.conftest import database_url, engine, patient_stop  # noqa: F401
from tests.support.waiting import TIMEOUT, wait_until

pymysql.install_as_MySQLdb()
django_settings.configure(INSTALLED_APPS=["jmsframework.django"])
django.setup()

SHARED = {
    test_outbox: ["every_kind_of_body", "a_bad_message", "it_uses_the_converter", "sending_hooks"],
    test_relay: [
        "several_relays",
        "the_rows_of_a_dead_relay",
        "writes_go_on_while_the_broker_is_down",
        "a_stop_sends_what_was_just_committed",
        "a_damaged_row",
        "a_full_queue_holds_up_only_its_own_rows",
    ],
    test_inbox: ["a_message_is_new_once", "workers_that_race", "old_ids_are_pruned"],
}
for module, starts in SHARED.items():
    for start in starts:
        [found] = [name for name in vars(module) if name.startswith(f"test_{start}")]
        globals()[found] = getattr(module, found)

pytestmark = pytest.mark.brokers("vm")


@pytest.fixture(scope="session")
def postgres():
    return SimpleNamespace(url=os.environ["TEST_POSTGRES"])


@pytest.fixture(scope="session")
def mariadb():
    return SimpleNamespace(url=os.environ["TEST_MARIADB"])


@pytest.fixture(scope="session")
def activemq():
    return SimpleNamespace(url=os.environ["TEST_ACTIVEMQ"])


class Outbox(databases.Outbox):
    """With the signatures of jmsframework.sql. Each has a relay of its own, as each process has."""

    def __init__(self, _engine, **options):
        super().__init__(JmsTemplate.from_url("vm://unused"))
        with override_settings(JMS_OUTBOX=options):
            self.pending()

    def send(self, _db, *arguments, **options):
        return super().send(*arguments, **options)


class Inbox(databases.Inbox):
    def __init__(self, _engine, **options):
        super().__init__()
        self.options = options


@contextmanager
def atomic():
    try:
        with transaction.atomic():
            yield
    finally:
        connections.close_all()


def write(_engine, outbox, destination, *payloads, **options):
    with atomic():
        return [outbox.send(None, destination, payload, **options) for payload in payloads]


def firsts(_engine, inbox, *messages, consumer="points"):
    django_settings.JMS_INBOX = inbox.options
    with atomic():
        return [inbox.first_time(consumer, message) for message in messages]


@pytest.fixture(autouse=True)
def django_store(database_url, engine, monkeypatch, request):  # noqa: F811
    connections.settings.update(connections.configure_settings({"default": database(database_url)}))
    connections["default"] = connections.create_connection("default")
    loader = MigrationLoader(None)
    with connections["default"].schema_editor() as editor:  # much quicker than the command
        loader.get_migration("jmsframework", "0001_initial").apply(loader.project_state([]), editor)
    for module in SHARED:
        for replacement in (Outbox, Inbox, write, firsts):
            monkeypatch.setattr(module, replacement.__name__, replacement, raising=False)
    if request.function.__module__ == test_outbox.__name__:  # these only send in their transactions
        monkeypatch.setattr(engine, "begin", atomic)
    yield
    connections.close_all()


def test_a_rollback_undoes_both_and_a_commit_wakes_the_relay(settings):
    outbox, inbox, message = Outbox(None, poll_interval=3600), databases.Inbox(), test_inbox.received("ID:1")
    with JmsApplication(outbox, settings=settings) as app:
        for _ in range(2):
            with transaction.atomic():
                with transaction.atomic():
                    outbox.send(None, "q", "rolled back")
                    inbox.first_time("points", message)
                    transaction.set_rollback(True)
                outbox.send(None, "q", "committed")
            assert app.template.receive("q", timeout=TIMEOUT).body == "committed"

    assert firsts(None, Inbox(None), message, message) == [True, False]


def test_both_need_a_transaction():
    with pytest.raises(ConfigurationError, match=r"transaction\.atomic\(\)"):
        Outbox(None).send(None, "q", "text")
    with pytest.raises(ConfigurationError, match=r"transaction\.atomic\(\)"):
        databases.Inbox().first_time("points", test_inbox.received("ID:1"))


def test_names_are_compared_exactly():
    message, inbox = test_inbox.received("ID:1"), Inbox(None)
    names = ["points", "Points", "points ", "积分"]

    assert [firsts(None, inbox, message, message, consumer=name) for name in names] == [[True, False]] * 4


def test_one_failed_message_is_retried_or_discarded(settings):
    outbox = Outbox(None)
    first, second = write(None, outbox, "q", "1", "2", properties={"AMQ_SCHEDULED_DELAY": 10**17})
    with JmsApplication(outbox, settings=settings):
        wait_until(lambda: not outbox.pending())

    assert (outbox.retry(first), outbox.discard(second), outbox.discard(second)) == (1, True, False)
    assert (outbox.pending(), outbox.failed()) == (1, [])


def test_each_store_reads_what_the_other_wrote(engine, settings, template):  # noqa: F811
    message, theirs, ours = test_inbox.received("ID:1"), sql.Outbox(engine, create_table=False), Outbox(None)
    for table in sql.metadata.tables.values():
        columns = [(each["name"], each["nullable"]) for each in inspect(engine).get_columns(table.name)]
        assert columns == [(each.name, each.nullable) for each in table.columns]

    with engine.begin() as db:
        theirs.send(db, "q", "from SQLAlchemy")
        sql.Inbox(engine, create_table=False).first_time(db, "points", message)
    with JmsApplication(ours, settings=settings):
        assert template.receive("q", timeout=TIMEOUT).body == "from SQLAlchemy"
        wait_until(lambda: not ours.pending())
    write(None, ours, "q", "from Django")
    with JmsApplication(theirs, settings=settings):
        assert template.receive("q", timeout=TIMEOUT).body == "from Django"
    assert firsts(None, Inbox(None), message) == [False]


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_an_open_transaction_does_not_hold_up_the_relay(engine, settings, template):  # noqa: F811
    outbox = Outbox(None)
    write(None, outbox, "q", "first", "second")
    with transaction.atomic():
        outbox.send(None, "q", "uncommitted")
        with JmsApplication(outbox, settings=settings):
            wait_until(lambda: not sql.Outbox(engine, create_table=False).pending())

    assert test_relay.bodies(template, "q") == ["first", "second"]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_the_relay_replaces_a_connection_that_died_and_closes_its_last(engine, settings, template, name):  # noqa: F811
    def ask(column):
        with engine.connect() as db:
            return db.execute(text(f"SELECT {column} FROM pg_stat_activity WHERE application_name = '{name}'")).all()

    connections.settings["default"]["OPTIONS"]["application_name"] = name
    outbox = Outbox(None)
    connections.close_all()
    wait_until(lambda: not ask("pid"))
    with JmsApplication(outbox, settings=settings):
        wait_until(lambda: ask("pg_terminate_backend(pid)"))
        write(None, outbox, "q", "text")
        assert template.receive("q", timeout=TIMEOUT).body == "text"
    wait_until(lambda: not ask("pid"))


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_migration_matches_the_models():
    call_command("makemigrations", "--check", "--dry-run")
